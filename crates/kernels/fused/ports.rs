//! Turns a nest's terms into the steps of a tile program, and its accesses into that program's ports.

use smallvec::SmallVec;
use tenzr_elementwise::Lane;

use crate::affine::Affine;
use crate::layout::{Layout, is_interleaved, is_strided};
use crate::memory::{Base, Origin};
use crate::nest::{Nest, Sink, Term};
use crate::program::{Operand, Step, Varies};
use crate::tile::Folder;

/// How an operand reaches the kernel. All but `Direct` may go through scratch memory.
#[derive(Clone, Copy)]
pub enum Mode {
    Direct,
    Gather,
    /// A store, or a fold over an axis outside the tile.
    Scatter(Option<Folder>),
    FoldRow(Folder),
    FoldColumns(Folder),
}

pub struct Port {
    pub origin: Origin,
    /// In bytes.
    pub strides: SmallVec<[isize; 4]>,
    pub size: usize,
    pub mode: Mode,
    /// The offset of its room in scratch memory.
    pub scratch: usize,
}

/// What a nest should do about memory, beyond what its results need.
#[derive(Default)]
pub struct Hints {
    /// Buffers as large as the nest to bring into cache, each this many elements ahead.
    pub prefetch: Vec<(usize, Lane, usize)>,
    /// A buffer whose stores should go around the cache.
    pub stream: Option<usize>,
}

pub struct Ports<'a> {
    nest: &'a Nest,
    accesses: Vec<(usize, &'a Affine)>,
    axes: [usize; 2],
    base: &'a dyn Fn(usize) -> Base,
    pub ports: Vec<Port>,
    pub operands: Vec<Operand>,
    pub steps: Vec<(Step, Lane)>,
}

fn in_bytes(at: &Affine, size: usize) -> SmallVec<[isize; 4]> {
    at.strides.iter().map(|stride| stride * size as isize).collect()
}

impl<'a> Ports<'a> {
    pub fn new(layout: &'a Layout, base: &'a dyn Fn(usize) -> Base, hints: &Hints) -> Ports<'a> {
        let (nest, axes) = (&layout.nest, [layout.row, layout.vector]);
        let accesses = nest.accesses().collect();
        let mut p =
            Ports { nest, accesses, axes, base, ports: Vec::new(), operands: Vec::new(), steps: Vec::new() };
        // A sink comes as soon as it can, to free its register, but after every load of its buffer.
        let last_load = |buffer: usize| {
            nest.terms.iter().rposition(|(term, _)| matches!(term, Term::Load(b, _) if *b == buffer))
        };
        let due: Vec<usize> =
            nest.sinks.iter().map(|sink| last_load(sink.buffer).unwrap_or(0).max(sink.value)).collect();
        let mut ids = Vec::new();
        for (id, &(ref term, lane)) in nest.terms.iter().enumerate() {
            let step = match term {
                Term::Constant(bits) => Step::Constant(*bits),
                Term::Index(at) => {
                    Step::Index { port: p.port(Base::Index, at, 1, Mode::Direct), step: at.strides[axes[1]] }
                }
                Term::Load(buffer, at) => p.load(*buffer, at, lane),
                &Term::Lookup { buffer, position, last } => {
                    let port = p.direct(base(buffer), &Affine::constant(0, nest.dims.len()), lane.size());
                    Step::Lookup { port, position: ids[position], last }
                }
                Term::Apply(func, inputs) => {
                    Step::Apply(*func, inputs.iter().map(|&input| ids[input]).collect())
                }
                Term::Bitcast(input) => Step::Bitcast(ids[*input]),
            };
            ids.push(p.steps.len());
            p.steps.push((step, lane));
            for (sink, _) in nest.sinks.iter().zip(&due).filter(|(_, due)| **due == id) {
                let step = p.sink(sink, ids[sink.value], hints.stream == Some(sink.buffer));
                p.steps.push((step, nest.lane(sink.value)));
            }
        }
        for &(buffer, lane, ahead) in &hints.prefetch {
            let at = Affine { offset: ahead as isize, ..Affine::dense(&nest.dims, |_| true) };
            let port = p.port(base(buffer), &at, lane.size(), Mode::Direct);
            p.steps.push((Step::Prefetch { port }, lane));
        }
        p
    }

    fn port(&mut self, base: Base, at: &Affine, size: usize, mode: Mode) -> usize {
        let [down, across] = self.axes.map(|axis| at.strides[axis]);
        let varies = match (mode, down, across) {
            (Mode::FoldRow(_), ..) => Varies::ByRow,
            (_, 0, 0) => Varies::Never,
            (_, _, 0) => Varies::ByRow,
            _ => Varies::ByColumn,
        };
        let period =
            if matches!(mode, Mode::Direct) && base != Base::Index { across.max(1) as usize } else { 1 };
        let is_among = |accesses: &mut dyn Iterator<Item = (usize, &Affine)>| {
            accesses.map(|(buffer, _)| (self.base)(buffer)).any(|other| other == base)
        };
        let rewritten = matches!(mode, Mode::FoldColumns(_))
            || (is_among(&mut self.nest.stores()) && is_among(&mut self.nest.loads()));
        self.operands.push(Operand {
            varies,
            repeats: down == 0,
            period,
            streams: false,
            rewritten,
            fresh: false,
        });
        let (origin, strides) = (Origin::new(base, at, size, self.base), in_bytes(at, size));
        self.ports.push(Port { origin, strides, size, mode, scratch: 0 });
        self.ports.len() - 1
    }

    /// The direct port at this position, which is made if there is none.
    fn direct(&mut self, base: Base, at: &Affine, size: usize) -> usize {
        let (origin, strides) = (Origin::new(base, at, size, self.base), in_bytes(at, size));
        let same = |port: &Port| {
            matches!(port.mode, Mode::Direct) && port.origin == origin && port.strides == strides
        };
        self.ports.iter().position(same).unwrap_or_else(|| self.port(base, at, size, Mode::Direct))
    }

    /// A direct port and an offset from it. Shifted views of a buffer, as in a stencil, share one pointer, and so
    /// do interleaved ones that lie within one period.
    fn shared(&mut self, buffer: usize, at: &Affine, size: usize) -> (usize, i32) {
        let (base, period) = ((self.base)(buffer), at.strides[self.axes[1]]);
        let alike = self.accesses.iter().filter(|(other, place)| {
            *other == buffer && place.strides == at.strides && place.shifts == at.shifts
        });
        let reach = if period > 1 { period } else { 1 << 26 };
        let offset = (at.offset - alike.map(|(_, place)| place.offset).min().unwrap_or(0)) % reach;
        let start = Affine { offset: at.offset - offset, ..at.clone() };
        (self.direct(base, &start, size), offset as i32 * size as i32)
    }

    fn load(&mut self, buffer: usize, at: &Affine, lane: Lane) -> Step {
        let [row, vector] = self.axes;
        // An operand that the rows share is best packed once.
        let is_shared = at.strides[row] == 0 && self.nest.dims[row] > 1;
        let (port, offset) = match at.strides[vector] {
            stride if is_strided(stride) && (is_shared || !is_interleaved(stride, lane)) => {
                (self.port((self.base)(buffer), at, lane.size(), Mode::Gather), 0)
            }
            _ => self.shared(buffer, at, lane.size()),
        };
        Step::Load { port, offset }
    }

    fn sink(&mut self, sink: &Sink, value: usize, streams: bool) -> Step {
        let (lane, base) = (self.nest.lane(sink.value), (self.base)(sink.buffer));
        let strides = [sink.at.strides[self.axes[0]], sink.at.strides[self.axes[1]]];
        let mut staged = |mode| self.port(base, &sink.at, lane.size(), mode);
        let (port, offset) = match (sink.fold.map(|func| Folder::new(func, lane)), strides) {
            (Some(folder), [_, 0]) => {
                return Step::FoldRow { port: staged(Mode::FoldRow(folder)), value, func: folder.func };
            }
            (Some(folder), [0, _]) => {
                return Step::FoldColumns {
                    port: staged(Mode::FoldColumns(folder)),
                    value,
                    func: folder.func,
                };
            }
            (None, [_, 1]) if streams => (staged(Mode::Direct), 0),
            (None, [_, stride]) if !is_strided(stride) || is_interleaved(stride, lane) => {
                self.shared(sink.buffer, &sink.at, lane.size())
            }
            (folder, _) => (staged(Mode::Scatter(folder)), 0),
        };
        self.operands[port].varies = Varies::ByColumn;
        self.operands[port].streams = streams && strides[1] == 1 && sink.fold.is_none() && lane.size() >= 4;
        Step::Store { port, offset, value }
    }
}
