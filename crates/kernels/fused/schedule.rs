//! Groups nests into phases, sizes their tasks, and finds room for temporaries.
//!
//! The nests of a phase split into the same number of rows, and a row of one needs only that row of those before.
//! So a thread runs them all on one block of rows while it is in cache. No choice here depends on the number of
//! threads where it could change a result's bits.

use tenzr_simd::pool;

use crate::affine::Affine;
use crate::cluster::{Item, cluster};
use crate::kernel::Phase;
use crate::layout::{Layout, depth, gcd, layout};
use crate::memory::Base;
use crate::nest::{Buffer, Dims, Home, Nest, Sink, Term};
use crate::ports::Hints;
use crate::tiled::TiledNest;

/// The bytes that a block of rows should touch, so that it stays in the second cache. Blocks that fit the first
/// are slower, since every nest ends in a chain of dependent instructions that the next must wait for.
const BLOCK_BYTES: usize = 128 << 10;

/// Past these bytes, a phase's buffers cannot come from a core's own cache, or stay in the shared one.
const PREFETCHED_BYTES: usize = 2 << 20;
const STREAMED_BYTES: usize = 32 << 20;

/// A row that touches more than this gains nothing from a shared phase.
const MOST_ROW_BYTES: usize = 4 << 20;

/// The least work that is worth a second thread, and a task beyond that.
const SHARED_CYCLES: usize = 9_000;
const TASK_CYCLES: usize = 8_000;

/// The most work of a task, since a run stops only between two.
const LONGEST_CYCLES: usize = 1 << 26;

struct Group {
    layouts: Vec<Layout>,
    rows: usize,
}

impl Item for Group {
    fn reads(&self) -> impl Iterator<Item = usize> {
        self.layouts.iter().flat_map(|layout| layout.nest.reads())
    }

    fn writes(&self) -> impl Iterator<Item = usize> {
        self.layouts.iter().flat_map(|layout| layout.nest.writes())
    }
}

impl Group {
    fn new(nest: Nest, buffers: &[Buffer]) -> Group {
        let layout = layout(nest, buffers);
        Group { rows: layout.rows, layouts: vec![layout] }
    }

    /// Each access: its buffer, whether it writes, and the most rows for which it stays within a row.
    fn accesses<'a>(&'a self, buffers: &'a [Buffer]) -> impl Iterator<Item = (usize, bool, usize)> + 'a {
        self.layouts.iter().flat_map(move |Layout { nest, .. }| {
            let accesses =
                nest.loads().map(|load| (load, false)).chain(nest.stores().map(|store| (store, true)));
            accesses
                .map(move |((buffer, at), writes)| (buffer, writes, at.rows(&nest.dims, buffers[buffer].len)))
                .chain(nest.whole_reads().map(|buffer| (buffer, false, 1)))
        })
    }

    /// The bytes of one of `rows` rows, in all the buffers that split so.
    fn row_bytes(&self, rows: usize, buffers: &[Buffer]) -> usize {
        let mut split: Vec<usize> =
            self.accesses(buffers).filter(|a| a.2.is_multiple_of(rows)).map(|a| a.0).collect();
        split.sort_unstable();
        split.dedup();
        split.iter().map(|&buffer| buffers[buffer].len / rows * buffers[buffer].lane.size()).sum()
    }

    fn join(&mut self, other: Group, buffers: &[Buffer]) -> Option<Group> {
        let (mut rows, mut shared) = (gcd(self.rows, other.rows), Vec::new());
        let earlier: Vec<(usize, bool, usize)> = self.accesses(buffers).collect();
        for (buffer, writes, most) in other.accesses(buffers) {
            for &(_, earlier_writes, earlier_most) in earlier.iter().filter(|access| access.0 == buffer) {
                shared.push(gcd(most, earlier_most));
                if writes != earlier_writes {
                    rows = gcd(rows, gcd(most, earlier_most));
                }
            }
        }
        let enough = rows >= 64 || (rows >= 8 && rows == self.rows.min(other.rows));
        let gains = shared.iter().any(|most| most.is_multiple_of(rows));
        if !(enough && gains && self.layouts.len() < 64)
            || self.row_bytes(rows, buffers) + other.row_bytes(rows, buffers) > MOST_ROW_BYTES
        {
            return Some(other);
        }
        self.layouts.extend(other.layouts);
        self.rows = rows;
        None
    }

    /// The folds that run across rows.
    fn shared_folds<'a>(&'a self, buffers: &'a [Buffer]) -> impl Iterator<Item = (&'a Nest, &'a Sink)> {
        let folds =
            self.layouts.iter().flat_map(|Layout { nest, .. }| nest.folds().map(move |sink| (nest, sink)));
        folds.filter(|(nest, sink)| {
            !sink.at.rows(&nest.dims, buffers[sink.buffer].len).is_multiple_of(self.rows)
        })
    }

    /// The rows of a task, and of a block.
    fn sizes(&self, buffers: &[Buffer]) -> (usize, usize) {
        let cycles = self.layouts.iter().fold(0, |sum: usize, layout| sum.saturating_add(layout.cycles));
        // With a fold across rows, each task has its own results. They must be few, and yet keep sums short.
        let most = match self.shared_folds(buffers).map(|(nest, sink)| depth(nest, sink)).min() {
            Some(depth) => (depth / 256).clamp(4, 64).max((depth / 1024).min(1024)),
            None if pool::threads() == 1 => (cycles / LONGEST_CYCLES).max(1),
            None => (cycles / LONGEST_CYCLES).max(8 * pool::threads()),
        };
        let least = if cycles >= SHARED_CYCLES { 2 } else { 1 };
        let tasks = (cycles / TASK_CYCLES).max(least).min(most);
        let tasks = if tasks > 8 { tasks.next_multiple_of(8) } else { 1 << tasks.ilog2() };
        let rounded = |rows: usize| if rows >= 64 { rows.next_multiple_of(16) } else { rows };
        // Rows may be single elements, of which a task should have whole vectors, but not at the price of its balance.
        let share = self.rows.div_ceil(tasks);
        let task = share.next_multiple_of(if share >= 256 {
            16
        } else if share >= 96 {
            8
        } else {
            1
        });
        if self.layouts.len() == 1 {
            return (task, task);
        }
        let bytes = self.row_bytes(self.rows, buffers).max(1);
        let fitting = (BLOCK_BYTES / bytes).max(1);
        // Packing pays only over many rows.
        let least =
            if self.layouts.iter().any(Layout::is_packed) { (4 * BLOCK_BYTES / bytes).min(32) } else { 1 };
        (task, rounded(fitting.max(least)).min(task))
    }

    /// What each nest should do about memory, for blocks of `block` rows.
    fn hints(&self, block: usize, buffers: &[Buffer], base: &dyn Fn(usize) -> Base) -> Vec<Hints> {
        let mut hints: Vec<Hints> = self.layouts.iter().map(|_| Hints::default()).collect();
        let mut outside: Vec<usize> =
            self.reads().chain(self.writes()).filter(|&b| !matches!(base(b), Base::Local { .. })).collect();
        outside.sort_unstable();
        outside.dedup();
        // A nest that works on a window touches only so much of its buffer.
        let points = self.layouts.iter().map(|layout| layout.nest.size()).max().unwrap_or(0);
        let bytes = |buffer: usize| buffers[buffer].len.min(points) * buffers[buffer].lane.size();
        let total = outside.iter().fold(0, |sum: usize, &buffer| sum.saturating_add(bytes(buffer)));
        // Results that cannot stay in cache need not be read into it first.
        for (Layout { nest, vector, .. }, hints) in
            self.layouts.iter().zip(&mut hints).filter(|_| total > STREAMED_BYTES)
        {
            let suits = |&buffer: &usize| {
                outside.contains(&buffer)
                    && bytes(buffer) >= total / 8
                    && self.reads().all(|read| read != buffer)
            };
            hints.stream = nest.writes().find(suits).filter(|_| nest.dims[*vector] >= 256);
        }
        // While the slowest nest computes, it fetches what the others will wait for.
        let slowest = (0..hints.len()).max_by_key(|&i| self.layouts[i].cycles).expect("a phase has a nest");
        let Layout { nest, vector, .. } = &self.layouts[slowest];
        let in_order = nest.dims[vector + 1..].iter().all(|&n| n == 1);
        for &buffer in outside.iter().filter(|_| in_order && total > PREFETCHED_BYTES) {
            let Buffer { lane, len, .. } = buffers[buffer];
            let first = self
                .layouts
                .iter()
                .position(|layout| layout.nest.accesses().any(|(other, _)| other == buffer));
            let ahead = if first < Some(slowest) { block * (len / self.rows) } else { 0 };
            if len == nest.size()
                && first.is_some()
                && first != Some(slowest)
                && hints.iter().all(|hints| hints.stream != Some(buffer))
            {
                hints[slowest].prefetch.push((buffer, lane, ahead));
            }
        }
        hints
    }

    /// Points each fold across rows at a buffer with a part for each task, and returns the nests that join those.
    fn split_folds(&mut self, tasks: usize, buffers: &mut Vec<Buffer>) -> Vec<Nest> {
        let mut joins = Vec::new();
        for Layout { nest, .. } in &mut self.layouts {
            for sink in nest.sinks.iter_mut().filter(|sink| sink.fold.is_some()) {
                let Buffer { lane, len, .. } = buffers[sink.buffer];
                if sink.at.rows(&nest.dims, len).is_multiple_of(self.rows) {
                    continue;
                }
                let kept: Dims = (0..nest.dims.len()).filter(|&axis| sink.at.strides[axis] != 0).collect();
                let mut join =
                    Nest::new([tasks].into_iter().chain(kept.iter().map(|&axis| nest.dims[axis])).collect());
                let value = join.push(Term::Load(buffers.len(), Affine::dense(&join.dims, |_| true)), lane);
                let mut at = sink.at.picked(&kept);
                at.strides.insert(0, 0);
                join.sinks.push(Sink { at, value, ..*sink });
                (sink.buffer, sink.at) =
                    (buffers.len(), Affine::dense(&nest.dims, |axis| kept.contains(&axis)));
                buffers.push(Buffer { lane, len: join.size(), home: Home::Temporary });
                joins.push(join.simplified());
            }
        }
        joins
    }
}

/// A group, its rows per task and per block, and the buffers that have a part for each task.
struct Sized {
    group: Group,
    task: usize,
    block: usize,
    partials: std::ops::Range<usize>,
}

/// The phases that run `nests` on so many `inputs`, and the bytes of the temporaries that they share.
pub fn schedule(nests: Vec<Nest>, buffers: &mut Vec<Buffer>, inputs: usize) -> (Vec<Phase>, usize) {
    let groups = nests.into_iter().map(|nest| Group::new(nest, buffers)).collect();
    let mut sized = Vec::new();
    for mut group in cluster(groups, buffers.len(), |group, other| group.join(other, buffers)) {
        let ((task, block), first) = (group.sizes(buffers), buffers.len());
        let tasks = group.rows.div_ceil(task);
        let joins = if tasks > 1 { group.split_folds(tasks, buffers) } else { Vec::new() };
        sized.push(Sized { group, task, block, partials: first..buffers.len() });
        for join in joins {
            let group = Group { rows: 1, ..Group::new(join, buffers) };
            sized.push(Sized { group, task: 1, block: 1, partials: 0..0 });
        }
    }

    let mut spans = vec![(usize::MAX, 0); buffers.len()];
    for (phase, Sized { group, .. }) in sized.iter().enumerate() {
        group
            .reads()
            .chain(group.writes())
            .for_each(|buffer| spans[buffer] = (spans[buffer].0.min(phase), phase));
    }
    let (mut bases, mut arena) = (vec![None; buffers.len()], Arena::default());
    let phases = sized.iter().enumerate().map(|(phase, Sized { group, task, block, partials })| {
        let (mut locals, mut resets) = (0, Vec::new());
        for buffer in group.reads().chain(group.writes()) {
            let Buffer { lane, len, home } = buffers[buffer];
            bases[buffer].get_or_insert_with(|| match home {
                Home::Input(index) => Base::Argument(index),
                Home::Output(index) => Base::Argument(inputs + index),
                Home::Temporary if spans[buffer].1 == phase => {
                    let (offset, pitch) = (locals, len / group.rows * lane.size());
                    locals += (pitch * block).next_multiple_of(64);
                    Base::Local { offset, pitch }
                }
                Home::Temporary => {
                    Base::Shared { offset: arena.take(len * lane.size(), phase, spans[buffer].1), pitch: 0 }
                }
            });
        }
        let mut own = Vec::new();
        for sink in group
            .layouts
            .iter()
            .flat_map(|layout| layout.nest.folds())
            .filter(|sink| partials.contains(&sink.buffer))
        {
            let Buffer { lane, len, .. } = buffers[sink.buffer];
            if let (Some(Base::Shared { offset, .. }), Some(func)) = (bases[sink.buffer], sink.fold) {
                let pitch = len / group.rows.div_ceil(*task) * lane.size();
                own.push((sink.buffer, Base::Shared { offset, pitch }));
                resets.push((offset, pitch, func, lane));
            }
        }
        let base = |buffer: usize| {
            let part = own.iter().find(|(other, _)| *other == buffer).map(|&(_, base)| base);
            part.or(bases[buffer]).expect("every buffer of the phase has a place")
        };
        let hints = group.hints(*block, buffers, &base);
        let streams = hints.iter().any(|hints| hints.stream.is_some());
        let nests = group
            .layouts
            .iter()
            .zip(&hints)
            .map(|(layout, hints)| TiledNest::new(layout, [group.rows, *block], &base, hints))
            .collect();
        Phase { nests, rows: group.rows, task: *task, block: *block, locals, resets, streams }
    });
    (phases.collect(), arena.bytes)
}

/// Room for temporaries, which is used again once their last phase is over.
#[derive(Default)]
struct Arena {
    /// The start, the end and the last phase of each live temporary, in address order.
    live: Vec<(usize, usize, usize)>,
    bytes: usize,
}

impl Arena {
    fn take(&mut self, bytes: usize, now: usize, last: usize) -> usize {
        self.live.retain(|block| block.2 >= now);
        let (bytes, mut start, mut index) = (bytes.next_multiple_of(64), 0usize, 0);
        while self.live.get(index).is_some_and(|block| block.0 < start.saturating_add(bytes)) {
            start = self.live[index].1;
            index += 1;
        }
        let end = start.saturating_add(bytes);
        self.live.insert(index, (start, end, last));
        self.bytes = self.bytes.max(end);
        start
    }
}
