//! Runs a range of a nest's rows, tile by tile, and moves data between tiles and buffers where a kernel cannot.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;
use tenzr_elementwise::Func;

use crate::calls::{TileCall, TileOperand};
use crate::layout::{LANES, Layout};
use crate::memory::{Base, Memory};
use crate::nest::Dims;
use crate::ports::{Hints, Mode, Port, Ports};
use crate::program::{FRESH, NARROW, Program, Slot, TileKernel};
use crate::tile::{Tile, fill_identity};

/// The most terms that a kernel folds in one call, along a row and down a column. It bounds a sum's error.
const FOLDED_COLUMNS: usize = 4096;
const FOLDED_ROWS: usize = 256;

/// A program of more steps may have too few copies of its body to split a row's sum among, and so takes fewer terms.
const LIGHT_STEPS: usize = 24;
const HEAVY_FOLDED_COLUMNS: usize = 1024;

/// The bytes of all the packed operands of a tile.
const PACKED_BYTES: usize = 16 << 10;

/// The most ports of a nest that runs as one prepared call.
const QUICK_PORTS: usize = 32;

/// The most steps of a program that is written out for each vector of a row, to keep its folds in registers.
const FRESH_STEPS: usize = 100;

/// A port of a nest that is one tile.
struct Prepared {
    /// The bytes from one row to the next, as the kernel sees them.
    step: isize,
    staged: bool,
    /// The rows to copy into scratch memory first.
    gathered: usize,
}

/// A nest with its kernel.
pub struct TiledNest {
    dims: Dims,
    /// The axes that a tile spans, and its greatest extent along them.
    axes: [usize; 2],
    tile: [usize; 2],
    /// The phase's rows cover this many leading axes, with `per_row` of their points each.
    leading: usize,
    per_row: usize,
    ports: Vec<Port>,
    kernel: TileKernel,
    /// If the whole nest is one tile with no fold to stage, what to do for each port.
    quick: Option<Vec<Prepared>>,
    /// The ports of such a nest that are copied out afterward, with their rows.
    scattered: Vec<(usize, usize)>,
    /// Whether any port is not `Direct`.
    staged: bool,
    /// Whether a fold down columns may write past the end of a row.
    needs_padding: bool,
    /// The offsets in scratch memory of room for folds, and of the kernel's own.
    spare: usize,
    frame: usize,
}

impl TiledNest {
    /// Prepares a nest for a phase of `rows` rows, which it runs `block` at a time.
    pub fn new(
        layout: &Layout,
        [rows, block]: [usize; 2],
        base: &dyn Fn(usize) -> Base,
        hints: &Hints,
    ) -> TiledNest {
        let (nest, axes) = (&layout.nest, [layout.row, layout.vector]);
        let Ports { mut ports, mut operands, steps, .. } = Ports::new(layout, base, hints);
        let mut tile = tile_shape(&ports, axes, axes.map(|axis| nest.dims[axis]));
        if steps.len() > LIGHT_STEPS
            && ports.iter().any(|port| matches!(port.mode, Mode::FoldRow(folder) if folder.func == Func::Add))
        {
            tile[1] = tile[1].min(HEAVY_FOLDED_COLUMNS);
        }
        let (mut spare, mut largest) = (0, 0);
        for port in &mut ports {
            let padded = tile[1].next_multiple_of(LANES);
            let elements = match port.mode {
                Mode::Direct => 0,
                Mode::Gather if port.strides[axes[0]] == 0 => padded,
                Mode::Gather | Mode::Scatter(_) => tile[0] * padded,
                Mode::FoldRow(_) => tile[0],
                Mode::FoldColumns(_) => padded,
            };
            let bytes = (elements * port.size).next_multiple_of(64);
            (port.scratch, spare, largest) = (spare, spare + bytes, largest.max(bytes));
        }
        let points = |axes: usize| nest.dims[..axes].iter().product::<usize>();
        let leading = (1..=nest.dims.len())
            .find(|&axes| points(axes).is_multiple_of(rows))
            .expect("the rows divide the nest");
        let in_place = nest.loads().any(|(buffer, _)| nest.stores().any(|(other, _)| other == buffer));
        // The order of a fold must not depend on the threads. Blocks may, but not where they could cut a fold's row.
        let is_uncut = leading <= axes[1] || rows == 1 || (block >= rows && tile[0] * tile[1] == nest.size());
        let whole_rows = tile[1] == nest.dims[axes[1]] && is_uncut;
        let (per_row, frame) = (points(leading) / rows, spare + 2 * largest + 64);
        let is_short = whole_rows && tile[1] <= FRESH && steps.len() <= FRESH_STEPS;
        let prepare = |port: &Port| {
            let (down, packed) = (port.strides[axes[0]], (tile[1] * port.size) as isize);
            let (step, staged, gathered) = match port.mode {
                Mode::Direct => (down, false, 0),
                Mode::FoldRow(_) if down != 0 || tile[0] == 1 => (down, false, 0),
                Mode::FoldColumns(_) if is_short => (0, port.strides[axes[1]] != port.size as isize, 0),
                Mode::Gather if down == 0 => (0, true, 1),
                Mode::Gather => (packed, true, tile[0]),
                Mode::Scatter(None) => (packed, true, 0),
                _ => return None,
            };
            Some(Prepared { step, staged, gathered })
        };
        let is_quick = block >= rows && tile[0] * tile[1] == nest.size() && ports.len() <= QUICK_PORTS;
        let quick: Option<Vec<Prepared>> = is_quick.then(|| ports.iter().map(prepare).collect()).flatten();
        for (port, operand) in ports.iter().zip(&mut operands) {
            operand.fresh = quick.is_some() && matches!(port.mode, Mode::FoldColumns(_));
        }
        let [rows, columns] = tile;
        let kernel = TileKernel::new(Program { steps, ports: operands, rows, columns, whole_rows, in_place });
        let written = |(index, (port, prepared)): (usize, (&Port, &Prepared))| match port.mode {
            Mode::Scatter(_) => Some((index, rows)),
            Mode::FoldColumns(_) if prepared.staged => Some((index, 1)),
            _ => None,
        };
        let scattered = ports.iter().zip(quick.iter().flatten()).enumerate().filter_map(written).collect();
        TiledNest {
            quick,
            scattered,
            dims: nest.dims.clone(),
            axes,
            tile,
            leading,
            per_row,
            ports,
            kernel,
            staged: largest > 0,
            needs_padding: tile[1] < NARROW && !(whole_rows && tile[1].is_multiple_of(LANES)),
            spare,
            frame,
        }
    }

    /// The bytes of scratch memory that a run needs.
    pub fn scratch(&self) -> usize {
        self.frame + self.kernel.scratch()
    }

    /// The whole nest as one call, if it stages nothing. The phase's temporaries and then its own scratch memory lie at
    /// these offsets.
    pub fn call(&self, locals: usize, scratch: usize) -> Option<TileCall> {
        let operand = |(port, prepared): (&Port, &Prepared)| {
            (!prepared.staged).then(|| TileOperand::new(&port.origin, prepared.step, locals))
        };
        let operands = self.ports.iter().zip(self.quick.as_ref()?).map(operand).collect::<Option<_>>()?;
        Some(TileCall {
            entry: self.kernel.entry()?,
            operands,
            shape: self.tile,
            frame: scratch + self.frame,
        })
    }

    /// Runs all the rows of a phase that has one task. It has the contract of [`TiledNest::run`].
    #[inline]
    pub unsafe fn run_all(&self, memory: &Memory) {
        let Some(quick) = &self.quick else {
            // SAFETY: the caller's promise. The box is the nest.
            return unsafe { self.run_whole(memory) };
        };
        let ([rows, columns], mut slots) = (self.tile, [MaybeUninit::uninit(); QUICK_PORTS]);
        let own = |port: &Port, at: *mut u8| Tile { at, strides: self.axes.map(|axis| port.strides[axis]) };
        // SAFETY: the tile is the nest, each port has room for what it stages, and the kernel gets written slots.
        unsafe {
            let room = |port: &Port| Tile::dense(memory.scratch.add(port.scratch), columns, port.size);
            for ((slot, port), prepared) in slots.iter_mut().zip(&self.ports).zip(quick) {
                let mut at = memory.locate(&port.origin);
                if prepared.staged {
                    if prepared.gathered > 0 {
                        own(port, at).copy_to(room(port), [prepared.gathered, columns], port.size);
                    }
                    at = room(port).at;
                }
                slot.write(Slot { at, step: prepared.step });
            }
            let slots = std::slice::from_raw_parts_mut(slots.as_mut_ptr().cast(), quick.len());
            self.kernel.run(slots, rows, columns, memory.scratch.add(self.frame));
            for (port, rows) in self.scattered.iter().map(|&(index, rows)| (&self.ports[index], rows)) {
                room(port).copy_to(own(port, memory.locate(&port.origin)), [rows, columns], port.size);
            }
        }
    }

    /// Has the contract of [`TiledNest::run`].
    #[inline(never)]
    unsafe fn run_whole(&self, memory: &Memory) {
        // SAFETY: the caller's promise.
        unsafe { self.run_box(&Dims::from_elem(0, self.dims.len()), &self.dims, memory) }
    }

    /// Runs a block of the phase's rows.
    ///
    /// # Safety
    /// `memory` must hold the buffers of the nest, and scratch memory for it.
    pub unsafe fn run(&self, rows: Range<usize>, memory: &Memory) {
        if self.quick.is_some() {
            // SAFETY: the caller's promise. The phase of such a nest is one block.
            return unsafe { self.run_all(memory) };
        }
        let (mut point, last) = (rows.start * self.per_row, rows.end * self.per_row);
        // A range of points in row-major order is a few boxes. Each is the largest that starts at `point`.
        while point < last {
            let (mut start, mut end) = (Dims::from_elem(0, self.dims.len()), self.dims.clone());
            let (mut axis, mut unit, mut rest) = (self.leading - 1, 1, point);
            while axis > 0 && rest.is_multiple_of(self.dims[axis]) && point + unit * self.dims[axis] <= last {
                (rest, unit) = (rest / self.dims[axis], unit * self.dims[axis]);
                axis -= 1;
            }
            for outer in (1..=axis).rev() {
                (start[outer], rest) = (rest % self.dims[outer], rest / self.dims[outer]);
                end[outer] = start[outer] + 1;
            }
            (start[0], end[0]) = (rest, rest + 1);
            let count = (self.dims[axis] - start[axis]).min((last - point) / unit);
            end[axis] = start[axis] + count;
            // SAFETY: the box lies in the nest.
            unsafe { self.run_box(&start, &end, memory) };
            point += count * unit;
        }
    }

    /// Runs the points from `start` up to `end` along each axis. It has the contract of [`TiledNest::run`].
    unsafe fn run_box(&self, start: &[usize], end: &[usize], memory: &Memory) {
        let ([row, vector], mut corner) = (self.axes, Dims::from_slice(start));
        let corner = &mut corner[..];
        let mut slots: SmallVec<[Slot; 16]> =
            SmallVec::from_elem(Slot { at: memory.scratch, step: 0 }, self.ports.len());
        'tiles: loop {
            let shape =
                [self.tile[0].min(end[row] - corner[row]), self.tile[1].min(end[vector] - corner[vector])];
            // SAFETY: the tile lies in the box.
            unsafe { self.run_tile(corner, shape, corner[row] == start[row], &mut slots, memory) };
            let others =
                (0..corner.len()).rev().filter(|axis| !self.axes.contains(axis)).map(|axis| (axis, 1));
            for (axis, step) in [(row, shape[0]), (vector, shape[1])].into_iter().chain(others) {
                corner[axis] += step;
                if corner[axis] < end[axis] {
                    continue 'tiles;
                }
                corner[axis] = start[axis];
            }
            return;
        }
    }

    /// Runs one tile. Unless it is the `top` one, the tile above it ran just before.
    #[inline]
    unsafe fn run_tile(
        &self,
        corner: &[usize],
        shape: [usize; 2],
        top: bool,
        slots: &mut [Slot],
        memory: &Memory,
    ) {
        let [rows, columns] = shape;
        let target = |port: &Port| {
            let offset = corner.iter().zip(&port.strides).fold(0, |sum, (&i, s)| sum + i as isize * s);
            Tile {
                // SAFETY: the caller vouches for the buffers, and shifts come from earlier phases.
                at: unsafe { memory.locate(&port.origin) }.wrapping_offset(offset),
                strides: self.axes.map(|axis| port.strides[axis]),
            }
        };
        // Whether the tile has a fold's first terms. A task's own results start as the identity instead.
        let first = |port: &Port| {
            !matches!(port.origin.base, Base::Shared { pitch: 1.., .. })
                && corner.iter().zip(&port.strides).all(|(&i, &stride)| stride != 0 || i == 0)
        };
        let direct = |port: &Port, to: &Tile| match port.mode {
            Mode::Direct => true,
            Mode::FoldRow(_) => (to.strides[0] != 0 || rows == 1) && first(port),
            Mode::FoldColumns(_) => {
                rows < FOLDED_ROWS / 4 && !self.needs_padding && to.strides[1] == port.size as isize
            }
            Mode::Gather | Mode::Scatter(_) => false,
        };
        let mut pending = false;
        // SAFETY: the tile lies in each port's buffer, and `new` gave each port room for what its mode stages.
        unsafe {
            for (port, slot) in self.ports.iter().zip(&mut *slots) {
                let to = target(port);
                *slot = Slot { at: to.at, step: to.strides[0] };
                if !self.staged {
                    continue;
                }
                let (staged, direct) =
                    (Tile::dense(memory.scratch.add(port.scratch), columns, port.size), direct(port, &to));
                if !direct {
                    let step = match port.mode {
                        Mode::FoldRow(_) => port.size as isize,
                        _ if to.strides[0] == 0 => 0,
                        _ => staged.strides[0],
                    };
                    *slot = Slot { at: staged.at, step };
                    pending |= !matches!(port.mode, Mode::Gather);
                }
                match port.mode {
                    Mode::Gather if to.strides[0] != 0 => to.copy_to(staged, shape, port.size),
                    Mode::Gather if top => to.copy_to(staged, [1, columns], port.size),
                    Mode::FoldColumns(folder) if !direct || first(port) => {
                        let count = if direct { columns } else { columns.next_multiple_of(LANES) };
                        fill_identity(slot.at, count, folder.func, folder.lane);
                    }
                    _ => {}
                }
            }
            self.kernel.run(slots, rows, columns, memory.scratch.add(self.frame));
            for port in
                self.ports.iter().filter(|port| pending && !matches!(port.mode, Mode::Direct | Mode::Gather))
            {
                let (to, staged, spare) =
                    (target(port), memory.scratch.add(port.scratch), memory.scratch.add(self.spare));
                match port.mode {
                    _ if direct(port, &to) => {}
                    Mode::Scatter(Some(folder)) => folder.deposit(staged, to, shape, first(port), spare),
                    Mode::FoldColumns(folder) => folder.deposit(staged, to, [1, columns], first(port), spare),
                    Mode::FoldRow(folder) if to.strides[0] == 0 => {
                        folder.reduce(staged, spare, [1, rows, 1]);
                        folder.deposit(spare, to, [1, 1], first(port), spare.add(64));
                    }
                    Mode::FoldRow(folder) => folder.deposit(staged, to, [rows, 1], first(port), spare),
                    _ => Tile::dense(staged, columns, port.size).copy_to(to, shape, port.size),
                }
            }
        }
    }
}

/// The greatest extent of a tile, within `[rows, columns]`.
fn tile_shape(ports: &[Port], [row, _]: [usize; 2], [mut rows, mut columns]: [usize; 2]) -> [usize; 2] {
    let (mut per_element, mut per_column, mut transposes) = (0, 0, false);
    for port in ports {
        match port.mode {
            Mode::Direct => {}
            Mode::Gather if port.strides[row] == 0 => per_column += port.size,
            Mode::Gather | Mode::Scatter(_) => {
                per_element += port.size;
                transposes |= port.strides[row] == port.size as isize;
            }
            Mode::FoldRow(_) | Mode::FoldColumns(_) => {
                (rows, columns) = (rows.min(FOLDED_ROWS), columns.min(FOLDED_COLUMNS))
            }
        }
    }
    let height = if transposes { rows.min(16) } else { 1 };
    if let Some(fitting) = PACKED_BYTES.checked_div(per_column + per_element * height) {
        columns = columns.min(fitting.next_multiple_of(4 * LANES).max(4 * LANES));
    }
    if let Some(fitting) = PACKED_BYTES.checked_div(per_element * columns) {
        rows = rows.min((fitting / height).max(1) * height);
    }
    [rows, columns]
}

impl std::fmt::Debug for TiledNest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "loops {:?}, tiles {:?} on axes {:?}:", self.dims, self.tile, self.axes)?;
        self.ports.iter().try_for_each(|port| {
            let mode = match port.mode {
                Mode::Direct => "",
                Mode::Gather => "gather ",
                Mode::Scatter(_) => "scatter ",
                Mode::FoldRow(_) | Mode::FoldColumns(_) => "fold ",
            };
            write!(f, " {mode}{:?}{:?}", port.origin.base, port.strides)
        })
    }
}
