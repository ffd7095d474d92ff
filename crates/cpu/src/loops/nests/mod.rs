//! The arithmetic of a step, as the loop nests of a fused region.
//!
//! By `cost`, a nest is `unrolled` if it is tiny, `looped` mostly where it is strided or has a mask along which it can
//! be `split`, and else `tiled`.

mod cost;
mod looped;
mod split;
mod tiled;
mod unrolled;

use std::rc::Rc;

use cranelift_codegen::ir::types;
use rustc_hash::FxHashMap;
use split::Piece;
use tenzr_elementwise::Lane;
use tenzr_fused::{Affine, Buffer, Home, Nest, Sink, Term};
use tenzr_ir::{Kernel, Op};
use tiled::Tiles;

use super::memory::{Array, REGISTER_ELEMENTS, SCALAR_ELEMENTS, carrier};
use super::scalar::register_type;
use super::{Emitter, Reg};
use crate::schedule::callee::Callee;
use crate::schedule::transfer::Transfer;

/// The most multiplications of a product that is written as a nest.
const PRODUCT_WORK: usize = 256;

/// The most terms that a nest of more than [`REGISTER_ELEMENTS`] points is unrolled to.
const UNROLLED_TERMS: usize = 512;

/// Tile code shares a region of more instructions among threads, and keeps its blocks in cache.
const THREADED_INSTRUCTIONS: usize = 40_000;

/// How a nest runs.
enum Form {
    Unrolled,
    Looped(Piece),
    Tiled,
}

/// A nest, or several that run together.
enum Part {
    Unrolled(Nest),
    Looped(Nest, Piece),
    Tiled(Tiles),
}

struct Region {
    buffers: Vec<Buffer>,
    /// For each buffer that the parts share, whether one needs it in memory.
    in_memory: Vec<Option<bool>>,
    parts: Vec<Part>,
    work: usize,
}

/// What is known of each callee, by its address: its region, unless it is best called as it is.
#[derive(Default)]
pub struct Regions(FxHashMap<*const Callee, Option<Rc<Region>>>);

fn size(nest: &Nest) -> usize {
    nest.dims.iter().product()
}

/// Every buffer that the nest uses, and whether it writes it.
fn accesses(nest: &Nest) -> impl Iterator<Item = (usize, bool)> {
    let reads = nest.loads().map(|(buffer, _)| buffer).chain(nest.whole_reads());
    reads.map(|buffer| (buffer, false)).chain(nest.sinks.iter().map(|sink| (sink.buffer, true)))
}

/// The best form, with its instructions and those of tile code.
fn choose(nest: &Nest, buffers: &[Buffer], is_product: bool) -> (Form, usize, usize) {
    let (terms, tiled) = (size(nest).saturating_mul(nest.terms().len()), cost::tiled(nest));
    let is_small = size(nest) <= REGISTER_ELEMENTS
        || accesses(nest).all(|(buffer, _)| buffers[buffer].len <= 2 * REGISTER_ELEMENTS);
    let unrolled = (size(nest) <= SCALAR_ELEMENTS || (is_small && terms <= UNROLLED_TERMS))
        .then(|| cost::unrolled(nest, buffers));
    if let Some(cost) = unrolled.filter(|_| is_product || size(nest) <= SCALAR_ELEMENTS) {
        return (Form::Unrolled, cost, tiled);
    }
    let (form, cost) = match Piece::new(nest, buffers).filter(|piece| piece.cost <= tiled) {
        Some(piece @ Piece { cost, .. }) => (Form::Looped(piece), cost),
        None => (Form::Tiled, tiled),
    };
    match unrolled.filter(|&own| own <= cost + cost::handover(nest, buffers)) {
        Some(cost) => (Form::Unrolled, cost, tiled),
        None => (form, cost, tiled),
    }
}

impl Region {
    fn new(callee: &Callee) -> Option<Region> {
        let (kernel, mut body) = callee.body();
        match &callee.op {
            Op::Native { .. } if kernel != Kernel::Fused => return None,
            Op::Dot(dot) => {
                let terms: usize = dot.contract[0].iter().map(|&axis| callee.inputs[0].shape[axis]).product();
                (1..=PRODUCT_WORK).contains(&terms.saturating_mul(callee.outputs[0].size())).then_some(())?;
                body = crate::fused::expand_all_products(&body).into();
            }
            _ => {}
        }
        let (buffers, nests) = crate::fused::nests(&body).ok()?;
        let (mut nests, mut forms, mut work, mut tiled) =
            (tenzr_fused::merge(&nests, &buffers), Vec::new(), 0usize, 0usize);
        for nest in &nests {
            let (form, own, called) = choose(nest, &buffers, matches!(callee.op, Op::Dot(_)));
            (work, tiled) = (work.saturating_add(own), tiled.saturating_add(called));
            forms.push(form);
        }
        if tiled >= THREADED_INSTRUCTIONS && (work >= tiled / 3 * 2 || work >= 4 * THREADED_INSTRUCTIONS) {
            return None;
        }
        let lengths: Vec<usize> =
            forms.chunk_by(|a, b| matches!((a, b), (Form::Tiled, Form::Tiled))).map(<[Form]>::len).collect();
        let mut forms = forms.into_iter();
        let groups: Vec<(Vec<Nest>, Form)> = lengths
            .into_iter()
            .filter_map(|n| Some((nests.drain(..n).collect(), forms.nth(n - 1)?)))
            .collect();
        // The first and the last group that use each buffer.
        let (mut spans, mut in_memory) = (vec![(usize::MAX, 0); buffers.len()], vec![None; buffers.len()]);
        for (i, (nests, form)) in groups.iter().enumerate() {
            for (buffer, _) in nests.iter().flat_map(accesses) {
                spans[buffer] = (spans[buffer].0.min(i), i);
                *in_memory[buffer].get_or_insert(false) |= !matches!(form, Form::Unrolled);
            }
        }
        for (buffer, &(first, last)) in spans.iter().enumerate() {
            if buffers[buffer].home == Home::Temporary
                && first == last
                && matches!(groups[last].1, Form::Tiled)
            {
                in_memory[buffer] = None;
            }
        }
        let part = |(mut nests, form): (Vec<Nest>, Form)| match form {
            Form::Unrolled => Part::Unrolled(nests.remove(0)),
            Form::Looped(piece) => Part::Looped(nests.remove(0), piece),
            Form::Tiled => Part::Tiled(Tiles::new(&nests, &buffers, &|buffer| in_memory[buffer].is_none())),
        };
        let parts = groups.into_iter().map(part).collect();
        Some(Region { buffers, in_memory, parts, work })
    }
}

impl Regions {
    fn get(&mut self, callee: &Callee) -> Option<Rc<Region>> {
        self.0.entry(callee).or_insert_with(|| Region::new(callee).map(Rc::new)).clone()
    }

    /// The positions, among its inputs and then its outputs, of the arrays that a callee needs in memory.
    pub fn arguments_in_memory(&mut self, callee: &Callee) -> Vec<usize> {
        let Some(region) = self.get(callee) else { return (0..callee.sizes.len()).collect() };
        let needed =
            region.buffers.iter().zip(&region.in_memory).filter(|(_, in_memory)| **in_memory == Some(true));
        needed.filter_map(|(buffer, _)| argument(callee, buffer)).collect()
    }
}

fn argument(callee: &Callee, buffer: &Buffer) -> Option<usize> {
    match buffer.home {
        Home::Input(index) => Some(index),
        Home::Output(index) => Some(callee.inputs.len() + index),
        Home::Temporary => None,
    }
}

impl Emitter<'_> {
    /// Emits a callee's work and gives a measure of it, unless the callee is best called.
    pub fn region(&mut self, callee: &Callee, arguments: &[Array]) -> Option<usize> {
        let region = self.regions.get(callee)?;
        let array =
            |(buffer, &in_memory): (&Buffer, &Option<bool>)| match (argument(callee, buffer), in_memory) {
                (Some(index), _) => arguments[index].clone(),
                (None, Some(in_memory)) => self.temporary(buffer.lane, buffer.len, in_memory),
                (None, None) => Array::at(self.scratch),
            };
        let arrays: Vec<Array> = region.buffers.iter().zip(&region.in_memory).map(array).collect();
        for part in &region.parts {
            match part {
                Part::Unrolled(nest) => self.unrolled(nest, &arrays, matches!(callee.op, Op::Dot(_))),
                Part::Looped(nest, piece) => self.looped(nest, piece, &arrays),
                Part::Tiled(tiles) => self.tiled(tiles, &region.buffers, &arrays),
            }
        }
        Some(region.work)
    }

    /// Emits a copy from the first array to the second, unless it is best left to the routine.
    pub fn transfer(&mut self, transfer: &Transfer, arrays: &[Array]) -> bool {
        const MEMCPY_BYTES: usize = 512;
        const MOST_ELEMENTS: usize = 2048;
        if let Some(bytes) = transfer.short_run().filter(|&bytes| bytes > MEMCPY_BYTES) {
            let bytes = self.int(bytes as isize);
            self.code.call_memcpy(self.target, arrays[1].address, arrays[0].address, bytes);
            return true;
        }
        let lane = carrier(transfer.dtype);
        let parts = (transfer.dtype.size() / lane.size()) as isize;
        let axes = transfer.axes.iter().map(|axis| (axis.len, axis.from * parts, axis.to * parts));
        let axes: Vec<_> = axes.chain([(parts as usize, 1, 1)]).collect();
        let mut nest = Nest::new(axes.iter().map(|axis| axis.0).collect());
        let start = Affine::constant(0, 0);
        let value = nest.push(Term::Load(0, start.with_strides(axes.iter().map(|axis| axis.1))), lane);
        nest.sinks.push(Sink {
            buffer: 1,
            at: start.with_strides(axes.iter().map(|axis| axis.2)),
            value,
            fold: None,
        });
        if transfer.size <= MOST_ELEMENTS {
            self.plain(&nest, arrays);
        }
        transfer.size <= MOST_ELEMENTS
    }

    /// Emits a short nest that has no folds.
    pub fn plain(&mut self, nest: &Nest, arrays: &[Array]) {
        let nest = nest.simplified();
        if size(&nest) <= 4
            || (size(&nest) <= 2 * REGISTER_ELEMENTS && arrays.iter().any(Array::in_registers))
        {
            self.unrolled(&nest, arrays, false);
        } else {
            self.looped(&nest, &Piece::whole(nest.clone()), arrays);
        }
    }

    /// `start` plus `scale` times the part of a position that scalars decide.
    fn shifted(&mut self, start: Reg, at: &Affine, scale: usize, arrays: &[Array]) -> Reg {
        at.shifts.iter().fold(start, |start, shift| {
            let count = self.load(&arrays[shift.buffer], Lane::I64, 0);
            let count = self.clamped(count, shift.most);
            self.stepped(start, count, shift.stride * scale as isize)
        })
    }

    /// The value of a term that takes only other terms, from one element of each.
    fn compute(&mut self, nest: &Nest, id: usize, inputs: &[Reg], arrays: &[Array]) -> Reg {
        let (term, lane) = (nest.term(id), nest.lane(id));
        match *term {
            Term::Constant(bits) => self.literal(lane, bits),
            Term::Apply(func, ref ids) => self.apply(func, [nest.lane(ids[ids.len() - 1]), lane], inputs),
            Term::Bitcast(_) => self.cast(inputs[0], register_type(lane)),
            Term::Lookup { buffer, last, .. } => {
                let position = self.resize(inputs[0], types::I64, true);
                let position = self.clamped(position, last as usize);
                let address = self.stepped(arrays[buffer].address, position, lane.size() as isize);
                self.read(register_type(lane), address, 0)
            }
            Term::Index(_) | Term::Load(..) => unreachable!("these depend on the point"),
        }
    }

    /// Runs `emit` with the buffers that `needs_memory` there, and then takes back what it wrote to those.
    fn in_memory(
        &mut self,
        nest: &Nest,
        arrays: &[Array],
        needs_memory: &dyn Fn(&Affine) -> bool,
        emit: impl FnOnce(&mut Self, &[Array]),
    ) {
        let loads = nest.loads().filter(|(_, at)| needs_memory(at)).map(|(buffer, _)| buffer);
        let tables = nest.terms().iter().filter_map(|(term, _)| match term {
            Term::Lookup { buffer, .. } => Some(*buffer),
            _ => None,
        });
        let stores = nest.sinks.iter().filter(|sink| needs_memory(&sink.at)).map(|sink| sink.buffer);
        let mut buffers: Vec<usize> = loads.chain(tables).chain(stores).collect();
        buffers.sort_unstable();
        buffers.dedup();
        let mut own = arrays.to_vec();
        for &buffer in &buffers {
            self.spill(&arrays[buffer]);
            own[buffer] = Array::at(arrays[buffer].address);
        }
        emit(self, &own);
        for buffer in
            buffers.into_iter().filter(|&buffer| nest.sinks.iter().any(|sink| sink.buffer == buffer))
        {
            self.reload(&arrays[buffer]);
        }
    }
}
