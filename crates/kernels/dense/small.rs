//! Products of one block and one task, whose tables are all made when they are planned.
//!
//! A recurrent network runs such a product at every step, and making the tables would take longer than the sums.

use crate::blocked::Blocked;
use crate::nest::{A, OUT, shifted};
use crate::product::Buffers;
use crate::split::{Part, pieces};
use crate::strategy::Method;
use crate::tile::{Pass, ROWS, Requests, Row, regular_steps};
use crate::vector::Real;
use crate::worker::Strip;
use crate::{OutOfMemory, Scratch};

const MOST_ROWS: usize = 128;

pub(crate) struct Small<T: 'static> {
    terms: Vec<[isize; 2]>,
    steps: Option<[isize; 2]>,
    strips: Vec<Strip<T>>,
    /// For each row of tiles, its height and its rows' offsets in `a` and `out`.
    tiles: Vec<(usize, [[isize; 2]; ROWS])>,
    /// The elements in the packed `b`; none if it is read in place.
    packed: usize,
}

impl<T: Real> Small<T> {
    pub fn new(plan: &Blocked<T>, all: &Part) -> Option<Small<T>> {
        let strategy = &plan.strategy;
        let [rows, cols, depth] = [&all.rows, &all.cols, &all.depth].map(|range| range.len());
        let is_plain = strategy.method.uses_tiles() && !strategy.packs_a && !strategy.unpacks;
        let fits = rows <= MOST_ROWS && cols <= strategy.block_cols && depth <= strategy.block_depth;
        if !is_plain || !fits || all.batch.len() > 1 {
            return None;
        }
        let (mut terms, mut strips) = (Vec::new(), Vec::new());
        plan.list_terms(&all.depth, &mut terms);
        plan.pack_terms(&mut terms, [0, strategy.panel]);
        plan.list_strips(cols, depth, [1, 0], &mut strips);
        let tile = |rows: std::ops::Range<usize>| {
            let row =
                |r: usize| shifted(strategy.start, strategy.rows.at(rows.start + r.min(rows.len() - 1)), 1);
            (rows.len(), std::array::from_fn(|r| [row(r)[A], row(r)[OUT]]))
        };
        let packed =
            usize::from(strategy.method == Method::Packed) * depth * cols.next_multiple_of(strategy.panel);
        Some(Small {
            steps: regular_steps(&terms),
            terms,
            strips,
            tiles: pieces(0..rows, ROWS).map(tile).collect(),
            packed,
        })
    }

    /// # Safety
    /// The buffers must hold all that the nest reaches.
    #[inline]
    pub unsafe fn run(
        &self,
        plan: &Blocked<T>,
        all: &Part,
        buffers: &Buffers,
        add: bool,
    ) -> Result<(), OutOfMemory> {
        let (mut b, scratch) =
            (plan.addresses(buffers, plan.strategy.start).1, Scratch::new(self.packed * size_of::<T>())?);
        // SAFETY: the tables were made from the nest.
        unsafe {
            if self.packed > 0 {
                _ = plan.pack_b(b, all, scratch.as_ptr().cast());
                b = scratch.as_ptr();
            }
            let pass = Pass { b: b.cast(), terms: &self.terms, steps: self.steps, add };
            for (height, offsets) in &self.tiles {
                let rows: [Row<T>; ROWS] = std::array::from_fn(|r| {
                    let (a, _, out) = buffers.at::<T, T>([offsets[r][0], 0, offsets[r][1]]);
                    Row { a, out, source: a.cast(), offset: 0 }
                });
                self.strips.iter().for_each(|strip| strip.run(&pass, &rows[..*height], &Requests::NONE));
            }
        }
        Ok(())
    }
}
