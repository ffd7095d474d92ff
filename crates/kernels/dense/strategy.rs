//! How a nest maps onto the kernels: which loops are rows and columns, what is packed, and the block sizes.
//!
//! Each candidate gets a rough cost in cycles, and the cheapest wins.

use crate::nest::{A, B, Loop, Nest, OUT, Walk, shifted};
use crate::streaming::STREAMS;
use crate::tile::ROWS;

/// The rows of `a` or of the result that are packed together.
pub(crate) const ROW_BLOCK: usize = 8 * ROWS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Blocks of `b` are copied into panels. It takes any strides.
    Packed,
    /// `b` is read where it lies: for few rows or small matrices.
    Direct,
    /// Like `Direct`, but the columns run through `a` as well.
    Lanewise,
    /// Vectors run along the sums: for a matrix times a few vectors.
    Dots,
    /// Whole rows of `b` are scaled and added up: for a few vectors times a matrix.
    Multiples,
}

impl Method {
    pub fn uses_tiles(self) -> bool {
        !matches!(self, Method::Dots | Method::Multiples)
    }
}

/// What the choice depends on, besides the nest.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    pub lanes: usize,
    pub width: usize,
    /// The bytes in a lane.
    pub size: usize,
    /// Whether each operand must be widened before use.
    pub narrow: [bool; 2],
    /// Whether both operands have one type.
    pub alike: bool,
    /// Whether there are kernels only for `Packed` and `Direct`.
    pub only_tiles: bool,
    /// Whether elements are words of several terms. Those are always packed, and `a` and `b` keep their places.
    pub has_words: bool,
}

#[derive(Debug)]
pub(crate) struct Strategy {
    pub method: Method,
    /// Whether `a` and `b` have changed places in the walks below.
    pub swapped: bool,
    /// What to add to the nest's start, since loops may have been reversed.
    pub start: [isize; 3],
    pub batch: Walk,
    pub rows: Walk,
    pub cols: Walk,
    pub depth: Walk,
    pub packs_a: bool,
    /// Whether results go through a buffer, because their columns are not side by side.
    pub unpacks: bool,
    /// The most terms and columns in a block.
    pub block_depth: usize,
    pub block_cols: usize,
    /// The columns in a tile.
    pub panel: usize,
    /// The cycles that it takes on one core, and the share of them that each further split of the rows adds.
    pub cost: f32,
    pub repacking: f32,
    /// The cycles that each further split of the columns adds, by cutting the long rows of `b` short.
    pub restarting: f32,
}

/// The cycles per element of a copy, by the innermost loops of a block's sides in the strided buffer.
fn copy_cost(along: Loop, across: Loop, which: usize, lanes: usize) -> f32 {
    let per_vector = |len: usize| len.div_ceil(lanes) as f32 / len as f32;
    match (along.steps[which], across.steps[which]) {
        (1, _) => 2.0 * per_vector(along.len) + 1.0 / along.len as f32,
        (2, _) => 6.0 * per_vector(along.len) + 1.0 / along.len as f32,
        (_, 1) => (5.0 * lanes as f32 * per_vector(along.len) * per_vector(across.len)).min(1.5),
        _ => 1.5,
    }
}

/// The bytes between the terms of `a`, if each takes a cache line that several tiles share.
fn spread(rows: &Walk, depth: &Walk, size: usize) -> Option<usize> {
    let step = depth.inner().steps[A].unsigned_abs() * size;
    (step >= 1024 && rows.len() > ROWS && depth.len() > 32).then_some(step)
}

impl Strategy {
    /// The nest must have results, and terms to sum.
    pub fn choose(nest: &Nest, machine: Machine) -> Strategy {
        let mut best: Option<Strategy> = None;
        for swapped in [false, true].into_iter().filter(|&swapped| !(swapped && machine.has_words)) {
            let (mut loops, mut machine, mut start) = (nest.loops.clone(), machine, [0; 3]);
            loops.retain(|l| l.len > 1);
            if swapped {
                loops.iter_mut().for_each(|l| l.steps.swap(A, B));
                machine.narrow.swap(A, B);
            }
            // A reversed kernel is read forwards, and its input backwards.
            for l in loops.iter_mut().filter(|l| l.steps[B] < 0) {
                start = shifted(start, l.steps, l.len - 1);
                l.steps = l.steps.map(|step| -step);
            }
            let nest = Nest { start, loops };
            for method in [Method::Direct, Method::Packed, Method::Lanewise, Method::Dots, Method::Multiples]
            {
                let candidate = Strategy::candidate(&nest, method, swapped, machine);
                best = best.into_iter().chain(candidate).min_by(|x, y| x.cost.total_cmp(&y.cost));
            }
        }
        best.expect("packing takes any nest")
    }

    fn candidate(nest: &Nest, method: Method, swapped: bool, machine: Machine) -> Option<Strategy> {
        let has_kernels = match method {
            Method::Packed => true,
            _ if machine.has_words => false,
            Method::Direct => machine.narrow == [false; 2],
            _ if machine.only_tiles => false,
            Method::Lanewise => machine.narrow == [false; 2],
            Method::Dots => machine.alike,
            Method::Multiples => true,
        };
        if !has_kernels {
            return None;
        }
        let is_col = |steps: &[isize; 3]| match method {
            Method::Packed | Method::Dots => steps[A] == 0 && steps[B] != 0 && steps[OUT] != 0,
            Method::Direct | Method::Multiples => *steps == [0, 1, 1],
            Method::Lanewise => *steps == [1, 1, 1],
        };
        let is_row = |steps: &[isize; 3]| steps[B] == 0 && steps[OUT] != 0;
        let results = nest.walk(OUT, |steps| steps[OUT] != 0);
        let cols = Walk::new(results.0.iter().copied().filter(|l| is_col(&l.steps)), B);
        let rows = Walk::new(results.0.iter().copied().filter(|l| is_row(&l.steps)), OUT);
        let batch =
            Walk::new(results.0.iter().copied().filter(|l| !is_col(&l.steps) && !is_row(&l.steps)), OUT);
        let transposes = method == Method::Packed && cols.inner().steps[B] != 1;
        let mut depth = nest.walk(if transposes { B } else { A }, |steps| steps[OUT] == 0);
        // Packing words of a few taps at a time would go mostly to calls.
        if machine.has_words && depth.inner().len < 8 {
            depth.0.sort_by_key(|l| l.len);
        }
        // Dot products can gather a few short columns of `b` first.
        let gathers =
            machine.narrow == [false; 2] && depth.0.len() == 1 && cols.len() <= 16 && batch.len() == 1;
        let [in_a, in_b, _] = depth.inner().steps;
        if method == Method::Dots && !(in_a == 1 && (in_b == 1 || gathers)) {
            return None;
        }
        let (m, n, k) = (rows.len(), cols.len(), depth.len());
        let is_long = n >= 4 * machine.lanes * machine.width && n * k >= 1 << 16;
        if method == Method::Multiples
            && !(is_long && m <= STREAMS && rows.0.len() <= 1 && depth.0.len() == 1)
        {
            return None;
        }
        let side_by_side = n == 1 || cols.only(OUT).0 == [Loop { len: n, steps: [0, 0, 1] }];
        // Such terms compete for the same few sets of the cache.
        let collides = spread(&rows, &depth, machine.size).is_some_and(|step| step.is_multiple_of(512));
        let mut strategy = Strategy {
            method,
            swapped,
            start: nest.start,
            packs_a: method == Method::Packed && (machine.narrow[A] || collides),
            unpacks: method == Method::Packed && !side_by_side,
            batch,
            rows,
            cols,
            depth,
            block_depth: 0,
            block_cols: 0,
            panel: 0,
            cost: 0.0,
            repacking: 0.0,
            restarting: 0.0,
        };
        strategy.size_blocks(machine);
        strategy.estimate(machine);
        Some(strategy)
    }

    fn size_blocks(&mut self, machine: Machine) {
        let (m, n, k) = (self.rows.len(), self.cols.len(), self.depth.len());
        // Narrow tiles load more per product, so a few vectors are shared out evenly.
        let vectors = n.div_ceil(machine.lanes);
        let panel = machine.lanes * vectors.div_ceil(vectors.div_ceil(machine.width));
        self.panel = panel;
        // Cores with wide vectors have a second-level cache of a megabyte or more, and others half of that.
        let is_wide = machine.lanes * machine.size == 64;
        let cached = if is_wide { 400 << 10 } else { 256 << 10 } / machine.size;
        // Whether `b` has long rows and is too large to be in a near cache already.
        let streams = self.cols.inner().steps[B] == 1 && n > panel && n * k > cached / 4;
        let (depth, elements) = match self.method {
            Method::Dots => (4096, cached),
            Method::Multiples => (k, usize::MAX),
            Method::Lanewise => (64, usize::MAX),
            // A few long rows at a time are what the hardware prefetches well.
            Method::Direct if streams && m <= ROWS => (24, 32 << 10),
            Method::Packed if streams && m <= ROWS => (16, 8192),
            Method::Direct if streams => (128, 48 << 10),
            // Words come from fewer bytes, and their tiles end sooner.
            Method::Packed if machine.has_words && m > 64 => (256, cached),
            // With few rows to share a block, the next one must fit in cache beside it.
            Method::Packed if m <= 256 && n * k > cached => (if streams { 96 } else { 512 }, 32 << 10),
            Method::Direct | Method::Packed if k <= 2048 && k * n.next_multiple_of(panel) <= cached => {
                (k, cached)
            }
            // An `a` that lies across its terms is dear to read, so shallow blocks share it among more columns.
            Method::Packed if !is_wide && spread(&self.rows, &self.depth, machine.size).is_some() => {
                (128, cached)
            }
            Method::Direct | Method::Packed => (512.min(cached / (3 * panel)), cached),
        };
        self.restarting = if streams { (100 * k * self.batch.len()) as f32 } else { 0.0 };
        self.block_depth = k.div_ceil(k.div_ceil(depth));
        self.block_cols = (elements / self.block_depth / panel).clamp(1, n.div_ceil(panel)) * panel;
        if self.unpacks {
            self.block_cols = self.block_cols.min(8 * panel);
        }
    }

    fn estimate(&mut self, Machine { lanes, width, size, narrow, .. }: Machine) {
        let (m, n, k) = (self.rows.len(), self.cols.len(), self.depth.len());
        let (passes, row_tiles) = (k.div_ceil(self.block_depth) as f32, m.div_ceil(ROWS) as f32);
        let (vectors, steps) = match self.method {
            Method::Dots => (n, k / self.depth.inner().len * (self.depth.inner().len.div_ceil(lanes) + 1)),
            _ => (n.div_ceil(lanes), k),
        };
        let panels = vectors.div_ceil(width) as f32;
        let (rows, vectors) = (m as f32 / row_tiles, vectors as f32 / panels);
        // Two multiplications or two loads fit in a cycle, and each sum waits four cycles for the last.
        let loads = if self.method == Method::Lanewise { rows * vectors } else { rows } + vectors;
        let step = ((rows * vectors).max(loads) / 2.0).max(if k > 16 { 4.0 } else { 2.0 });
        let finish = if self.method == Method::Dots {
            (if self.batch.len() > 1 { 8.0 } else { 30.0 }) + 5.0 * rows * vectors
        } else {
            6.0 + rows * vectors
        };
        let mut cost = row_tiles * panels * (step * steps as f32 + finish * passes);
        let (a_size, b_size) = ((m as f32) * k as f32, (n as f32) * k as f32);
        let mut packing = 0.0;
        match self.method {
            Method::Packed => {
                let per_element = copy_cost(self.cols.only(B).inner(), self.depth.only(B).inner(), B, lanes);
                packing = 150.0 + per_element * b_size;
            }
            // Rows of `b` that are unaligned or far apart make each use of them a little slower.
            Method::Direct if m > ROWS => cost *= if b_size * size as f32 > 32768.0 { 1.04 } else { 1.02 },
            Method::Multiples => cost *= 0.9,
            Method::Dots if self.depth.inner().steps[B] != 1 => packing = 150.0 + 1.5 * b_size,
            // Each column is a pass of its own, which widens the rows again.
            Method::Dots if narrow[A] => cost *= (n as f32).min(3.0),
            Method::Direct | Method::Lanewise | Method::Dots => {}
        }
        let (row, term) = (self.rows.only(A).inner(), self.depth.only(A).inner());
        let reading = match (self.packs_a, term.steps[A].abs()) {
            (true, 1) => copy_cost(term, row, A, lanes),
            // Short pieces of many rows come slowly from memory.
            (true, _) => copy_cost(row, term, A, lanes) + 0.5,
            (false, _) if k > 128 && spread(&self.rows, &self.depth, size).is_some() => 0.7,
            (false, _) => 0.0,
        };
        cost += packing + reading * a_size * n.div_ceil(self.block_cols) as f32;
        if self.unpacks {
            let per_element = copy_cost(self.cols.only(OUT).inner(), self.rows.only(OUT).inner(), OUT, lanes);
            cost += 50.0 + per_element * passes * m as f32 * n as f32;
        }
        let fetching = if b_size * size as f32 > 500e3 { 0.4 * b_size } else { 0.0 };
        (self.cost, self.repacking) = (cost * self.batch.len() as f32, (packing + fetching) / cost);
    }
}
