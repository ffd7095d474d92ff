//! What tiles ask memory for while they compute, so that later tiles find it in cache.

use crate::blocked::Blocked;
use crate::nest::{A, B};
use crate::split::Part;
use crate::strategy::ROW_BLOCK;
use crate::tile::{LINE, ROWS, Requests, lines_per_request};

#[derive(Default)]
pub(crate) struct Ahead {
    /// The address of the next block of `b`.
    base: usize,
    /// The offsets in bytes of `count` requests for it, and then a tile's worth of zeros.
    lines: Vec<i32>,
    count: usize,
    used: usize,
    /// For each term, the offset in bytes from a tile's first row of something in `a` that a later tile reads.
    rows: Vec<i32>,
}

impl Ahead {
    /// Plans the requests for `a` during a block with these terms, unless it is small enough to be in cache.
    pub fn plan_a<T>(&mut self, plan: &Blocked<T>, terms: &[[isize; 2]]) {
        let strategy = &plan.strategy;
        let lead = if strategy.packs_a { ROW_BLOCK } else { 2 * ROWS };
        self.rows.clear();
        // Cores with narrow vectors fetch a row that lies along its terms sooner if they are left to it.
        let helps = plan.kernels.lanes * size_of::<T>() == LINE
            || !plan.operands[A].is_along(strategy.depth.inner().steps[A]);
        if helps && strategy.rows.len() > 2 * lead && strategy.rows.len() * strategy.depth.len() > 1 << 15 {
            let (size, step) = (plan.operands[A].size as isize, strategy.rows.inner().steps[A]);
            let offset = |(i, term): (usize, &[isize; 2])| {
                ((term[A] + (lead + i % ROWS) as isize * step) * size) as i32
            };
            self.rows.extend(terms.iter().enumerate().map(offset));
        }
    }

    /// Plans the requests for the next block of `b`, if there is one and it lies in a few long runs.
    pub fn plan_b<T>(&mut self, plan: &Blocked<T>, buffer: *const u8, next: Option<&Part>) {
        let (strategy, b) = (&plan.strategy, &plan.operands[B]);
        self.used = self.count;
        let Some(next) = next.filter(|next| next.batch.len() == 1) else { return };
        let mut sides = [(&b.depth, &next.depth), (&b.lines, &next.cols)];
        if b.lines.inner().steps[B] != 1 {
            sides.reverse();
        }
        let [(across, runs), (along, run)] = sides;
        // A word's terms lie either along a run, or in runs of their own.
        let (step, per_word) = (along.inner().steps[B], b.wording.map_or(1, |wording| wording.per_word));
        let (each, bytes) = (per_word / step.unsigned_abs().max(1), b.size * step.unsigned_abs());
        let plain = along.0.len() == 1 && b.is_along(step) && across.0.len() == 1;
        let (spacing, count) =
            (across.inner().steps[B] * b.size as isize / each.max(1) as isize, runs.len() * each);
        if !plain || spacing.unsigned_abs() * count >= 1 << 30 {
            return;
        }
        let first = strategy.start[B]
            + strategy.batch.at(next.batch.start)[B]
            + across.at(runs.start)[B]
            + along.at(run.start)[B];
        self.base = buffer.wrapping_offset(first * b.size as isize).addr();
        // The requests are spread over as many of the tiles as can be, since memory takes them slowly.
        let row_tiles = next.rows.len().div_ceil(ROWS);
        let lines = (strategy.panel * b.size * per_word).div_ceil(LINE * row_tiles);
        let pitch = LINE * lines.min(lines_per_request(next.rows.len() / row_tiles));
        let per_run = (run.len() * bytes + (self.base | spacing as usize) % LINE).div_ceil(pitch);
        if self.count != per_run * count {
            self.lines.clear();
            for run in 0..count as i32 {
                self.lines.extend((0..per_run).map(|line| run * spacing as i32 + (line * pitch) as i32));
            }
            self.count = self.lines.len();
            self.lines.resize(self.count + strategy.block_depth, 0);
        }
        self.used = 0;
    }

    /// The requests for up to `repeats` tiles: for `b` until all are made, and then for what follows `row` in `a`.
    #[inline(always)]
    pub fn take(&mut self, terms: usize, repeats: usize, row: Option<*const u8>) -> Requests {
        let first = self.used;
        if first >= self.count {
            let repeats = usize::from(row.is_some() && !self.rows.is_empty());
            return Requests { base: row.unwrap_or_default(), offsets: self.rows.as_ptr(), repeats };
        }
        let repeats = repeats.min((self.count - first).div_ceil(terms));
        self.used += terms * repeats;
        Requests {
            base: std::ptr::without_provenance(self.base),
            offsets: self.lines[first..self.used].as_ptr(),
            repeats,
        }
    }
}
