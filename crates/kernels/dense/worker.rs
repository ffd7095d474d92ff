//! One thread's share of a product: its blocks, and the sweep of tiles over each.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::ahead::Ahead;
use crate::blocked::{Blocked, Finish};
use crate::kernels::{Grid, TileKernel};
use crate::nest::{A, B, OUT, shifted};
use crate::product::Buffers;
use crate::split::{Part, chunks, pieces};
use crate::strategy::{Method, ROW_BLOCK};
use crate::tile::{Pass, ROWS, Requests, Row, Tile, regular_steps};
use crate::vector::Real;
use crate::wording::Wording;
use crate::{Finished, OutOfMemory, Scratch};

/// Some of a block's columns, which one call of a kernel computes for a few rows.
pub(crate) struct Strip<T: 'static> {
    tile: Tile,
    kernels: &'static Grid<TileKernel<T>>,
    vectors: usize,
}

impl<T> Strip<T> {
    /// # Safety
    /// Its columns of these rows must lie in their buffers.
    #[inline(always)]
    pub unsafe fn run(&self, pass: &Pass<T>, rows: &[Row<T>], ahead: &Requests) {
        // SAFETY: as for the caller; the kernels are those of this CPU.
        unsafe { self.kernels[rows.len() - 1][self.vectors - 1](&self.tile, pass, rows, ahead) }
    }
}

impl<T: Real> Blocked<T> {
    /// Lists the offsets of some terms in `a` and `b`.
    pub fn list_terms(&self, range: &Range<usize>, terms: &mut Vec<[isize; 2]>) {
        let steps = self.strategy.depth.inner().steps;
        terms.clear();
        self.strategy.depth.stretches(range.clone(), |at, len| {
            terms.extend((0..len as isize).map(|i| [at[A] + i * steps[A], at[B] + i * steps[B]]));
        });
    }

    /// Points listed terms at the packed copies of whichever operands have one.
    pub fn pack_terms(&self, terms: &mut [[isize; 2]], [a_step, b_step]: [usize; 2]) {
        let strategy = &self.strategy;
        for (which, packs, step) in
            [(A, strategy.packs_a, a_step), (B, strategy.method == Method::Packed, b_step)]
        {
            if packs {
                terms.iter_mut().enumerate().for_each(|(i, term)| term[which] = (i * step) as isize);
            }
        }
    }

    /// Gives the epilogue some rows and columns of the batch entry at `entry`.
    fn report(&self, Finish { epilogue, origin }: Finish, entry: isize, [rows, cols]: [Range<usize>; 2]) {
        let [down, across] = self.result.each_ref().map(|walk| walk.inner().steps[OUT] as usize);
        self.result[0].stretches(rows, |row, rows| {
            self.result[1].stretches(cols.clone(), |col, cols| {
                let start = (origin + entry + row[OUT] + col[OUT]) as usize;
                let [rows, pitch, len] = if across == 1 { [rows, down, cols] } else { [cols, across, rows] };
                epilogue(Finished { start, rows, pitch, len });
            });
        });
    }

    /// Cuts a block's columns into strips. A tile repeats over several batch `entries`, whose packed copies
    /// are `slot` apart, or else over full panels.
    pub fn list_strips(
        &self,
        cols: usize,
        depth: usize,
        [entries, slot]: [usize; 2],
        strips: &mut Vec<Strip<T>>,
    ) {
        let (kernels, strategy) = (self.kernels, &self.strategy);
        let mut col_steps = [isize::from(strategy.method == Method::Lanewise), 1, 1];
        let (mut entry_steps, mut done) = (strategy.batch.inner().steps, 0);
        if strategy.method == Method::Packed {
            (col_steps[B], entry_steps[B]) = (depth as isize, slot as isize);
        }
        strips.clear();
        while done < cols {
            let width = (cols - done).min(strategy.panel);
            let panels = if entries == 1 { (cols - done) / width } else { 1 };
            let (repeats, steps) = if entries == 1 {
                (panels, shifted([0; 3], col_steps, width))
            } else {
                (entries, entry_steps)
            };
            let (vectors, last) = (width.div_ceil(kernels.lanes), (width - 1) % kernels.lanes + 1);
            let kernels = match strategy.method {
                Method::Lanewise => &kernels.lanewise,
                _ if last < kernels.lanes => &kernels.ragged,
                _ => &kernels.whole,
            };
            let start = shifted([0; 3], col_steps, done);
            strips.push(Strip { tile: Tile { start, last, repeats, steps }, kernels, vectors });
            done += panels * width;
        }
    }
}

pub(crate) struct Worker<'a, T: 'static> {
    plan: &'a Blocked<T>,
    buffers: Buffers,
    finish: Option<Finish<'a>>,
    /// The offsets of the current block's terms in `a` and `b`, or in their packed copies.
    terms: Vec<[isize; 2]>,
    steps: Option<[isize; 2]>,
    strips: Vec<Strip<T>>,
    ahead: Ahead,
    /// The packed blocks of `a` and `b`, and the results that wait to be unpacked.
    packed: [*mut T; 3],
    /// The steps between rows and between terms in the packed `a`.
    a_steps: [usize; 2],
    /// How many batch entries are taken at a time, and the room for each one's packed `b`.
    together: usize,
    slot: usize,
    /// The width of the one panel that those entries share, if their columns continue one another in `b`.
    abreast: Option<usize>,
    /// Whether all words so far were fit for their instruction.
    is_exact: bool,
    _scratch: Scratch,
}

impl<'a, T: Real> Worker<'a, T> {
    pub fn new(
        plan: &'a Blocked<T>,
        buffers: Buffers,
        finish: Option<Finish<'a>>,
    ) -> Result<Self, OutOfMemory> {
        let strategy = &plan.strategy;
        let (depth, cols) = (strategy.block_depth.next_multiple_of(16), strategy.block_cols);
        let panel = strategy.panel;
        let slot = usize::from(strategy.method == Method::Packed)
            * depth
            * cols.min(strategy.cols.len().next_multiple_of(panel));
        // Small entries are taken a few at a time, each tile running through all of them.
        let small = !strategy.packs_a
            && !strategy.unpacks
            && strategy.rows.len() * strategy.cols.len().min(cols) <= 1024;
        let together = if small { (4096 / slot.max(1)).clamp(1, 32) } else { 1 };
        let (n, lines) = (strategy.cols.len(), &plan.operands[B].lines);
        let continues =
            lines.0.len() == 1 && strategy.batch.inner().steps[B] == lines.inner().steps[B] * n as isize;
        let abreast = (slot > 0 && n <= panel && continues).then_some(together * n).filter(|_| together > 1);
        let sizes = [
            usize::from(strategy.packs_a) * ROW_BLOCK * depth,
            slot * together,
            usize::from(strategy.unpacks) * ROW_BLOCK * cols,
        ];
        let scratch = Scratch::new(sizes.iter().sum::<usize>() * size_of::<T>())?;
        let packed =
            [0, sizes[0], sizes[0] + sizes[1]].map(|at| scratch.as_ptr().cast::<T>().wrapping_add(at));
        let by_rows = plan.operands[A].is_along(plan.operands[A].depth.inner().steps[A]);
        Ok(Worker {
            plan,
            buffers,
            finish,
            terms: Vec::with_capacity(depth),
            steps: None,
            ahead: Ahead::default(),
            strips: Vec::new(),
            packed,
            a_steps: if by_rows { [depth, 1] } else { [1, ROW_BLOCK] },
            together,
            slot: if abreast.is_some() { n } else { slot },
            abreast,
            is_exact: true,
            _scratch: scratch,
        })
    }

    /// Computes a part of the product, in place of what the result holds or added to it. It answers as [`Blocked::run`] does.
    ///
    /// # Safety
    /// The buffers must hold all that the nest reaches, and no other thread may use this part of the result.
    pub unsafe fn run(&mut self, part: &Part, add: bool) -> bool {
        let strategy = &self.plan.strategy;
        let panel = strategy.panel;
        let panels = pieces(0..part.cols.len().div_ceil(panel), strategy.block_cols / panel);
        let col_blocks = panels
            .map(|p| part.cols.start + p.start * panel..part.cols.end.min(part.cols.start + p.end * panel));
        let mut blocks = col_blocks
            .flat_map(|cols| {
                chunks(part.depth.clone(), strategy.block_depth).map(move |depth| (cols.clone(), depth))
            })
            .map(|(cols, depth)| Part { cols, depth, ..part.clone() })
            .peekable();
        while let Some(block) = blocks.next() {
            let add = add || block.depth.start > part.depth.start;
            // SAFETY: the block lies in the part.
            unsafe {
                self.plan.list_terms(&block.depth, &mut self.terms);
                self.ahead.plan_a(self.plan, &self.terms);
                self.plan.pack_terms(&mut self.terms, [self.a_steps[1], self.abreast.unwrap_or(panel)]);
                self.steps = regular_steps(&self.terms);
                self.ahead.plan_b(self.plan, self.buffers.b, blocks.peek());
                let steps = strategy.batch.inner().steps;
                strategy.batch.stretches(block.batch.clone(), |at, len| {
                    for entries in chunks(0..len, self.together) {
                        let at = shifted(strategy.start, shifted(at, steps, entries.start), 1);
                        self.entries(&block, at, entries.len(), add);
                    }
                });
            }
        }
        self.is_exact
    }

    /// Computes a block for `count` neighbouring batch entries, of which the first is `at`.
    unsafe fn entries(&mut self, block: &Part, at: [isize; 3], count: usize, add: bool) {
        let (plan, strategy) = (self.plan, &self.plan.strategy);
        let (a, b, out) = self.buffers.at::<T, T>(shifted(at, strategy.cols.at(block.cols.start), 1));
        let (a_entry, _, out_entry) = plan.addresses(&self.buffers, at);
        let [packed_a, packed_b, packed_out] = self.packed;
        plan.list_strips(block.cols.len(), block.depth.len(), [count, self.slot], &mut self.strips);
        let pass = Pass {
            b: if self.slot > 0 { packed_b } else { b },
            terms: &self.terms,
            steps: self.steps,
            add: add && !strategy.unpacks,
        };
        let (row_step, mut listed) =
            (strategy.rows.inner().steps, [const { MaybeUninit::<Row<T>>::uninit() }; ROW_BLOCK]);
        // SAFETY: every pointer is to a row of the block, in its buffer or in the packed one.
        unsafe {
            let entry =
                |index| plan.addresses(&self.buffers, shifted(at, strategy.batch.inner().steps, index)).1;
            if let Some(width) = self.abreast {
                let cols = block.cols.start..(count - 1) * self.slot + block.cols.end;
                self.is_exact &=
                    plan.pack_lines(B, entry(0), [cols, block.depth.clone()], [1, width], packed_b);
            } else if self.slot > 0 {
                for index in 0..count {
                    self.is_exact &= plan.pack_b(entry(index), block, packed_b.add(index * self.slot));
                }
            }
            for rows in chunks(block.rows.clone(), ROW_BLOCK) {
                tenzr_simd::interrupt::poll();
                let mut offsets = [0; ROW_BLOCK];
                if strategy.packs_a {
                    self.is_exact &= plan.pack_lines(
                        A,
                        a_entry,
                        [rows.clone(), block.depth.clone()],
                        self.a_steps,
                        packed_a,
                    );
                }
                if let Some(Wording { flips: true, routines, .. }) = plan.operands[B].wording {
                    (routines.flip_offsets)(
                        packed_a.cast(),
                        self.a_steps,
                        block.depth.len(),
                        &mut offsets[..rows.len()],
                    );
                }
                let mut slots = listed.iter_mut().enumerate();
                strategy.rows.stretches(rows.clone(), |first, len| {
                    for (row, (i, slot)) in (0..len).map(|i| shifted(first, row_step, i)).zip(&mut slots) {
                        slot.write(Row {
                            a: if strategy.packs_a {
                                packed_a.add(i * self.a_steps[0])
                            } else {
                                a.wrapping_offset(row[A])
                            },
                            out: if strategy.unpacks {
                                packed_out.add(i * strategy.block_cols)
                            } else {
                                out.wrapping_offset(row[OUT])
                            },
                            source: a_entry.wrapping_offset(row[A] * plan.operands[A].size as isize),
                            offset: offsets[i],
                        });
                    }
                });
                let listed = listed[..rows.len()].assume_init_ref();
                for rows in pieces(0..listed.len(), ROWS).map(|tile| &listed[tile]) {
                    let mut source = Some(rows[0].source);
                    for strip in &self.strips {
                        let ahead = self.ahead.take(self.terms.len(), strip.tile.repeats, source.take());
                        strip.run(&pass, rows, &ahead);
                    }
                }
                if strategy.unpacks {
                    plan.unpack(packed_out, [rows.clone(), block.cols.clone()], out_entry, add);
                }
                if let Some(finish) = self.finish.filter(|_| block.depth.end == strategy.depth.len()) {
                    for entry in (0..count).map(|index| shifted(at, strategy.batch.inner().steps, index)) {
                        plan.report(finish, entry[OUT], [rows.clone(), block.cols.clone()]);
                    }
                }
            }
        }
    }
}
