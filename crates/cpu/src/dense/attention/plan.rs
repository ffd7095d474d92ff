//! Cuts the scores into blocks and tasks, and prepares the code for each size of block.

use std::ops::Range;
use std::sync::OnceLock;

use super::factor::{Factor, RESULT};
use super::family::Family;
use super::hidden::certify;
use super::recipe::{BlockGraph, Drain, Recipe};
use crate::dense::outline::Users;
use crate::{Runner, evaluate, fused};
use tenzr_ir::{DType, Region, Type};

/// Columns are left out this many at a time.
pub const UNIT: usize = 32;

/// The most widths that blocks come in.
const WIDTHS: usize = 12;

/// Sums over rows are cut so that there are at least this many tasks, whatever the number of threads.
const LEAST_TASKS: usize = 8;

/// A recipe for blocks of one size, with runners for its gate and its middle. A gate may need none.
pub struct Block {
    /// The rows and the columns.
    pub size: [usize; 2],
    pub recipe: Recipe,
    pub gate: Option<Box<dyn Runner>>,
    pub middle: Box<dyn Runner>,
    /// Whether leaving out hidden columns needs the operands of the products to be of moderate size.
    pub needs_moderate: bool,
}

/// The blocks of one height.
pub struct Band {
    pub whole: Block,
    /// Blocks that leave out hidden columns, narrowest first. They are prepared when first needed.
    narrow: [OnceLock<Option<Block>>; WIDTHS],
}

pub struct Attention {
    body: Region,
    users: Users,
    pub family: Family,
    /// Bands of the full height, and then the last one if it is shorter.
    pub bands: Vec<Band>,
    /// The axes that tasks go through, outermost first, with their lengths. Rows come last, and count in blocks.
    pub order: Vec<(usize, usize)>,
    /// How many blocks in a row add to the same results.
    pub together: usize,
    /// How many tasks share those blocks, each with sums of its own.
    pub shares: usize,
    /// For each output, its dtype if blocks add to it.
    pub sums: Vec<Option<DType>>,
}

fn runner(stage: &BlockGraph) -> Option<Box<dyn Runner>> {
    let body = Region::from(stage.graph.clone());
    fused::prepare(&body).or_else(|_| evaluate::prepare(&body)).ok()
}

/// The height of a block: as tall as stays in cache, but tall enough to repay reading the keys and values.
fn height(rows: usize, sample: &Recipe) -> usize {
    let types = [sample.middle.graph.input_types(), &sample.middle.graph.output_types()].concat();
    let row_bytes = types.iter().filter(|ty| ty.rank() == 2).map(Type::bytes).sum::<usize>().max(1);
    let least = ((16 << 20) / row_bytes).clamp(6, 60);
    // Under a causal mask, shorter blocks leave more out.
    let most =
        ((640 << 10) / row_bytes).min(if sample.gate.is_some() { rows / 6 } else { 192 }).clamp(least, 192);
    rows.div_ceil(rows.div_ceil(most)).next_multiple_of(6).min(rows)
}

impl Attention {
    pub fn new(body: &Region, family: Family) -> Option<Attention> {
        let (users, frame, row, col) = (Users::new(body), family.frame.clone(), family.row, family.col);
        let sample = Recipe::new(body, &users, &family, &body.outputs, [1, frame[col]])?;
        if sample.inputs().iter().any(|value| value.index() >= body.num_inputs()) {
            return None;
        }
        let rows = height(frame[row], &sample);
        let factors = sample
            .drains
            .iter()
            .map(|(_, drain)| if let Drain::Product(factor) = drain { Some(factor) } else { None });
        let is_summed = |factor: &Factor, axis: usize| frame[axis] > 1 && factor.steps[axis][RESULT] == 0;
        let adds = |factor: &Factor| (0..frame.len()).any(|axis| is_summed(factor, axis) != (axis == col));
        let sums = factors
            .clone()
            .zip(body.output_types())
            .map(|(factor, ty)| factor.filter(|f| adds(f)).map(|_| ty.dtype))
            .collect();
        let is_shared = |axis: usize| factors.clone().flatten().any(|factor| is_summed(factor, axis));
        let mut order: Vec<_> =
            frame.iter().copied().enumerate().filter(|&(axis, _)| axis != row && axis != col).collect();
        order.sort_by_key(|&(axis, _)| is_shared(axis));
        order.push((row, frame[row].div_ceil(rows)));
        let (apart, shared) = order.split_at(order.iter().take_while(|&&(axis, _)| !is_shared(axis)).count());
        let [entries, together] = [apart, shared].map(|axes| axes.iter().map(|&(_, n)| n).product::<usize>());
        // Each further share needs zeroed copies of the sums, which only several blocks repay.
        let shares = LEAST_TASKS.div_ceil(entries).min(together.div_ceil(if entries == 1 { 1 } else { 4 }));
        let mut kernel =
            Attention { body: body.clone(), users, family, bands: Vec::new(), order, together, shares, sums };
        for rows in [rows, frame[row] % rows].into_iter().filter(|&rows| rows > 0) {
            kernel.bands.push(Band { whole: kernel.block([rows, frame[col]])?, narrow: Default::default() });
        }
        Some(kernel)
    }

    fn block(&self, size: [usize; 2]) -> Option<Block> {
        let mut recipe = Recipe::new(&self.body, &self.users, &self.family, &self.body.outputs, size)?;
        let is_narrow = size[1] < self.family.frame[self.family.col];
        let needs_moderate = is_narrow && certify(&mut recipe.middle, size[0], recipe.gate.as_ref()?.1)?;
        let gate = match recipe.gate.as_ref().filter(|(stage, _)| !stage.graph.nodes().is_empty()) {
            Some((stage, _)) => Some(runner(stage)?),
            None => None,
        };
        Some(Block { size, gate, middle: runner(&recipe.middle)?, recipe, needs_moderate })
    }

    /// A block that covers the `shown` columns and leaves out enough others to pay, and its first column.
    pub fn narrow<'a>(&self, band: &'a Band, shown: Range<usize>) -> Option<(&'a Block, usize)> {
        let [rows, width] = band.whole.size;
        let step = width.div_ceil(WIDTHS).next_multiple_of(UNIT);
        let steps = shown.len().div_ceil(step).max(1);
        let left_out =
            width.checked_sub(steps * step).filter(|&cols| cols * rows >= 2048 && cols >= width / 16)?;
        let block = band.narrow[steps - 1].get_or_init(|| self.block([rows, steps * step])).as_ref()?;
        Some((block, shown.start.min(left_out)))
    }
}
