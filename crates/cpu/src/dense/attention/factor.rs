//! A product that makes or consumes one block of scores.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use tenzr_dense::{Loop, Nest, Product, View};
use tenzr_simd::{Lane, OutOfMemory};

use super::family::{Family, Labels};
use crate::dense::views::{self, Placed};
use tenzr_eval::dense::{element, nest};
use tenzr_ir::{Graph, Node, Op, Value};

/// The position of the result among a product's three buffers.
pub const RESULT: usize = 2;

/// A block: the indices of its first score, and its rows and columns.
pub type Place<'a> = (&'a [usize], [usize; 2]);

pub struct Factor {
    /// The values behind the operands and the result, but for the one that is the block.
    pub buffers: [Option<Value>; 3],
    pub elements: [Lane; 2],
    /// The steps in the three buffers along each axis of the scores, but for that between the block's rows.
    pub steps: Vec<[isize; 3]>,
    /// The loops that are not axes of the scores.
    others: Nest,
    axes: [usize; 2],
    /// Plans by the block's rows and columns, and the number of columns used.
    plans: Mutex<FxHashMap<[usize; 3], Arc<Product>>>,
}

impl Factor {
    /// Buffer `block` of the product holds a block, and its axes have `labels`.
    pub fn new(
        graph: &Graph,
        family: &Family,
        node: &Node,
        block: usize,
        labels: &Labels,
        out: Option<Placed>,
    ) -> Option<Factor> {
        let Op::Dot(dot) = &node.op else { return None };
        let [a, b] = views::operands(graph, node);
        let mut placed = [Some(a), Some(b), out];
        placed[block] = None;
        if placed.iter().flatten().any(|placed| family.labels.contains_key(&placed.base)) {
            return None;
        }
        // The block's strides at first only name its axes, so that each loop shows which of them it is.
        let named = View {
            shape: labels.iter().map(|label| label.map_or(1, |axis| family.frame[axis])).collect(),
            strides: labels.iter().map(|label| label.map_or(0, |axis| axis as isize + 1)).collect(),
            start: 0,
        };
        let mut others =
            nest(dot, [0, 1, 2].map(|i| placed[i].as_ref().map_or(&named, |placed| &placed.view)));
        let mut steps = vec![[0; 3]; family.frame.len()];
        for l in others.loops.extract_if(.., |l| l.steps[block] != 0) {
            let axis = l.steps[block] as usize - 1;
            steps[axis] = l.steps;
            steps[axis][block] = (axis == family.col).into();
        }
        let buffers = placed.map(|placed| placed.map(|placed| placed.base));
        let element = |side: usize| element(graph.ty(buffers[side].unwrap_or(node.inputs[side])).dtype);
        let (elements, axes) = ([element(0)?, element(1)?], [family.row, family.col]);
        Some(Factor { buffers, elements, steps, others, axes, plans: Mutex::default() })
    }

    fn plan(&self, size @ [rows, width, used]: [usize; 3]) -> Arc<Product> {
        let plan = || {
            let down =
                [0, 1, 2].map(|i| self.buffers[i].map_or(width as isize, |_| self.steps[self.axes[0]][i]));
            let own = [Loop { len: rows, steps: down }, Loop { len: used, steps: self.steps[self.axes[1]] }];
            let nest = Nest { start: self.others.start, loops: [&self.others.loops[..], &own].concat() };
            Arc::new(Product::for_threads(self.elements, &nest, 1))
        };
        self.plans.lock().unwrap_or_else(PoisonError::into_inner).entry(size).or_insert_with(plan).clone()
    }

    /// Runs on some columns of a block.
    ///
    /// # Safety
    /// `out` must be writable, and nothing else may use this block's results in it.
    pub unsafe fn run(
        &self,
        [a, b]: [&[u8]; 2],
        out: *mut [u8],
        (at, [rows, width]): Place,
        cols: Range<usize>,
        add: bool,
    ) -> Result<(), OutOfMemory> {
        let shift = [0, 1, 2].map(|i| {
            let corner = at.iter().zip(&self.steps).map(|(&index, steps)| index as isize * steps[i]);
            cols.start as isize * self.steps[self.axes[1]][i]
                + if self.buffers[i].is_some() { corner.sum() } else { 0 }
        });
        // SAFETY: as for the caller.
        unsafe { self.plan([rows, width, cols.len()]).run_shared(a, b, out, shift, add, None) }.map(drop)
    }
}
