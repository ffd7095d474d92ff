//! Runs one nest of a streamed product, as calls of generated loops over register tiles.

use smallvec::SmallVec;
use tenzr_elementwise::Lane;
use tenzr_simd::{Scratch, pool};

use super::Summand;
use super::tiling::{Segment, Tiling};
use crate::affine::Affine;
use crate::nest::{Buffer, Dims, Home, Id, Nest, Term};
use crate::program::{Slot, Step, TileKernel};

/// The most steps that the points of a tile may come to.
const MOST_STEPS: usize = 8192;

/// Where a port's pointer starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Input(usize),
    Rows,
    Sums,
    /// At zero: the address is a loop index.
    Index,
    /// At a word whose bits are all set if the sums are begun, and else clear.
    Keep,
}

/// All in bytes.
struct Port {
    source: Source,
    origin: isize,
    strides: SmallVec<[isize; 4]>,
    /// What it moves in a turn of a call's two loops, and when the call is repeated.
    turns: [isize; 3],
}

/// A product of two steps, which is added to the element at an offset from a port.
pub struct Sum {
    pub factors: [Id; 2],
    pub port: usize,
    pub offset: i32,
}

/// One vector of a tile.
pub struct Point {
    /// The bytes by which it is further on in each port.
    pub shifts: Vec<i32>,
    pub is_partial: bool,
}

/// A loop over tiles of results, around a loop over tiles of terms, whose sums stay in registers.
pub struct SumTile<'a> {
    pub steps: &'a [(Step, Lane)],
    pub sums: &'a [Sum],
    pub points: Vec<Point>,
    /// The lanes that a partial vector uses.
    pub partial: usize,
    /// For each port, the bytes from one lane to the next, and from one turn of the inner loop to the next.
    pub strides: Vec<[isize; 2]>,
    /// The port of [`Source::Keep`].
    pub keep: usize,
}

pub struct Sweep {
    pub tiling: Tiling,
    ports: Vec<Port>,
    /// The axes that end in a smaller tile, and a kernel for each set of those, by its bits.
    ragged: Dims,
    kernels: Vec<TileKernel>,
    /// The bytes from one part's sums to the next one's.
    pitch: usize,
    adds: bool,
}

/// The port of a position, and its offset from that. Near positions with equal strides share one.
fn port(ports: &mut Vec<Port>, source: Source, at: &Affine, size: usize) -> (usize, i32) {
    let (origin, strides) =
        (at.offset * size as isize, at.strides.iter().map(|s| s * size as isize).collect());
    let reach = if source == Source::Index { 1 } else { 1 << 28 };
    let fits = |port: &Port| {
        port.source == source && port.strides == strides && port.origin.abs_diff(origin) < reach
    };
    let index = ports.iter().position(fits).unwrap_or(ports.len());
    if index == ports.len() {
        ports.push(Port { source, origin, strides, turns: [0; 3] });
    }
    (index, (origin - ports[index].origin) as i32)
}

impl Tiling {
    /// The vectors of the tile that is the smaller one along the axes `rests`, and the lanes of a partial one.
    fn points(&self, ports: &[Port], rests: &[usize]) -> Option<(Vec<Point>, usize)> {
        let extent = |axis: usize| {
            let own = self.axes[axis];
            if rests.contains(&axis) { own.len % own.tile } else { own.tile }
        };
        // Terms come first and rows last, so that each of the matrix's vectors is soon done with.
        let mut corners = vec![Dims::from_elem(0, self.axes.len())];
        for &axis in [1, 0, 2].iter().flat_map(|&group| &self.order[group]) {
            let own = self.axes[axis];
            let spacing = if own.apart && !rests.contains(&axis) { own.len / own.tile } else { 1 };
            let indices = (0..extent(axis)).step_by(if axis == self.vector { self.lanes } else { 1 });
            let at = |corner: &Dims, index: usize| {
                let mut corner = corner.clone();
                corner[axis] = index * spacing;
                corner
            };
            corners = corners.iter().flat_map(|corner| indices.clone().map(move |i| at(corner, i))).collect();
        }
        let point = |corner: &Dims| {
            let shift =
                |port: &Port| corner.iter().zip(&port.strides).map(|(&i, s)| i as isize * s).sum::<isize>();
            let shifts =
                ports.iter().map(|port| i32::try_from(shift(port)).ok().filter(|s| s.abs() < 3 << 29));
            Some(Point {
                shifts: shifts.collect::<Option<_>>()?,
                is_partial: corner[self.vector] + self.lanes > extent(self.vector),
            })
        };
        Some((corners.iter().map(point).collect::<Option<_>>()?, extent(self.vector) % self.lanes))
    }
}

impl Sweep {
    /// With `adds`, the sums are begun before it runs.
    pub fn new(
        nest: &Nest,
        buffers: &[Buffer],
        summands: &[Summand],
        tiling: Tiling,
        pitch: usize,
        adds: bool,
    ) -> Option<Sweep> {
        let (mut ports, mut steps) = (Vec::new(), Vec::new());
        let still = Affine::constant(0, nest.dims.len());
        let input = |buffer: usize| match buffers[buffer].home {
            Home::Input(index) => Some(Source::Input(index)),
            Home::Output(_) | Home::Temporary => None,
        };
        let mut wanted = vec![false; nest.terms().len()];
        summands.iter().for_each(|summand| wanted[summand.weight] = true);
        for (id, (term, _)) in nest.terms().iter().enumerate().rev() {
            term.inputs().iter().for_each(|&input| wanted[input] |= wanted[id]);
        }
        nest.positions().all(|at| at.shifts.is_empty()).then_some(())?;
        for (&(ref term, lane), wanted) in nest.terms().iter().zip(wanted) {
            let step = match *term {
                _ if !wanted => Step::Constant(0),
                Term::Constant(bits) => Step::Constant(bits),
                Term::Index(ref at) => Step::Index {
                    port: port(&mut ports, Source::Index, at, 1).0,
                    step: at.strides[tiling.vector],
                },
                Term::Load(buffer, ref at) => {
                    let (port, offset) = port(&mut ports, input(buffer)?, at, lane.size());
                    Step::Load { port, offset }
                }
                Term::Lookup { buffer, position, last } => {
                    // The table starts at its port, which therefore is its own.
                    ports.push(Port {
                        source: input(buffer)?,
                        origin: 0,
                        strides: still.strides.clone(),
                        turns: [0; 3],
                    });
                    Step::Lookup { port: ports.len() - 1, position, last }
                }
                Term::Apply(func, ref inputs) => Step::Apply(func, inputs.clone()),
                Term::Bitcast(input) => Step::Bitcast(input),
            };
            steps.push((step, lane));
        }
        let lane = nest.lane(summands[0].weight);
        let sum = |Summand { weight, row, result }: &Summand| {
            let (row, offset) = port(&mut ports, Source::Rows, row, lane.size());
            steps.push((Step::Load { port: row, offset }, lane));
            let (port, offset) = port(&mut ports, Source::Sums, result, lane.size());
            Sum { factors: [*weight, steps.len() - 1], port, offset }
        };
        let sums: Vec<Sum> = summands.iter().map(sum).collect();
        let keep = port(&mut ports, Source::Keep, &still, 1).0;

        let axes = &tiling.axes;
        for port in &mut ports {
            let turn = |axis: usize| port.strides[axis] * axes[axis].step() as isize;
            port.turns = [tiling.loops[0], tiling.loops[1], tiling.repeat].map(|axis| axis.map_or(0, turn));
        }
        let ragged: Dims = (0..axes.len()).filter(|&i| !axes[i].len.is_multiple_of(axes[i].tile)).collect();
        let kernel = |bits: usize| {
            let rests: Dims = (0..ragged.len()).filter(|i| bits >> i & 1 == 1).map(|i| ragged[i]).collect();
            let (points, partial) = tiling.points(&ports, &rests)?;
            (points.len() * steps.len() <= MOST_STEPS).then_some(())?;
            let strides = ports.iter().map(|port| [port.strides[tiling.vector], port.turns[1]]).collect();
            TileKernel::summing(&SumTile { steps: &steps, sums: &sums, points, partial, strides, keep })
        };
        let kernels = (0..1 << ragged.len()).map(kernel).collect::<Option<_>>()?;
        Some(Sweep { tiling, ports, ragged, kernels, pitch, adds })
    }

    /// # Safety
    /// `start` must give buffers that hold all that the nest reaches, and room for each part's sums.
    pub unsafe fn run(&self, start: impl Fn(Source) -> *mut u8) {
        let Tiling { axes, order, parts, .. } = &self.tiling;
        let origin = |port: &Port| start(port.source).wrapping_offset(port.origin).expose_provenance();
        let origins: SmallVec<[usize; 8]> = self.ports.iter().map(origin).collect();
        let counts: Dims = axes.iter().map(|axis| axis.segments()).collect();
        let [units, depth, reuses] =
            order.each_ref().map(|group| group.iter().map(|&i| counts[i]).product::<usize>());
        let (jobs, frame) = (parts * units, self.kernels.iter().map(TileKernel::scratch).max().unwrap_or(0));
        let tasks = self.tiling.tasks(jobs);
        pool::run(tasks, &|task| {
            // Every axis is chosen before a call.
            let mut at = SmallVec::<[Segment; 4]>::from_elem(Segment::default(), axes.len());
            let choose = |at: &mut [Segment], group: usize, mut index: usize| {
                for &axis in order[group].iter().rev() {
                    (at[axis], index) = (axes[axis].segment(index % counts[axis]), index / counts[axis]);
                }
            };
            let frame = Scratch::expect(frame);
            let mut slots =
                SmallVec::<[Slot; 7]>::from_elem(Slot { at: std::ptr::null_mut(), step: 0 }, origins.len());
            for job in jobs * task / tasks..jobs * (task + 1) / tasks {
                let part = job / units;
                let terms = depth * part / parts..depth * (part + 1) / parts;
                choose(&mut at, 0, job % units);
                for term in terms.clone() {
                    tenzr_simd::interrupt::poll();
                    choose(&mut at, 1, term);
                    for reuse in 0..reuses {
                        choose(&mut at, 2, reuse);
                        // SAFETY: the segments lie in the nest, and no other job has these sums.
                        unsafe {
                            self.call(
                                &at,
                                &origins,
                                part,
                                self.adds || term > terms.start,
                                (&mut slots, frame.as_ptr()),
                            )
                        };
                    }
                }
            }
        });
    }

    /// Has the contract of [`Sweep::run`]. There must be a slot for each port, and `frame` must be the kernels'
    /// scratch memory.
    unsafe fn call(
        &self,
        at: &[Segment],
        origins: &[usize],
        part: usize,
        is_begun: bool,
        (slots, frame): (&mut [Slot], *mut u8),
    ) {
        static KEEP: [u64; 2] = [0, u64::MAX];
        let [outer, inner] = self.tiling.loops.map(|axis| axis.map_or(1, |axis| at[axis].tiles));
        let bits = self.ragged.iter().rev().fold(0, |bits, &axis| bits << 1 | usize::from(at[axis].is_rest));
        let repeat = self.tiling.repeat;
        for turn in 0..repeat.map_or(1, |axis| at[axis].tiles as isize) {
            // A kernel moves its slots.
            for ((slot, port), &origin) in slots.iter_mut().zip(&self.ports).zip(origins) {
                let start = match port.source {
                    Source::Keep => std::ptr::from_ref(&KEEP[usize::from(is_begun)]).cast_mut().cast(),
                    Source::Sums => std::ptr::with_exposed_provenance_mut::<u8>(origin + part * self.pitch),
                    _ => std::ptr::with_exposed_provenance_mut(origin),
                };
                let offset: isize = at
                    .iter()
                    .zip(&port.strides)
                    .map(|(segment, stride)| segment.start as isize * stride)
                    .sum();
                let [across, along, again] = port.turns;
                *slot = Slot {
                    at: start.wrapping_offset(offset + turn * again),
                    step: across - inner as isize * along,
                };
            }
            // SAFETY: the caller's promise.
            unsafe { self.kernels[bits].run(slots, outer, inner, frame) }
        }
    }
}
