//! Estimates of the instructions that a nest takes. They do not depend on the machine, so neither do results.

use tenzr_elementwise::{Func, Lane};
use tenzr_fused::{Affine, Buffer, Nest, Sink, Term};

use super::{accesses, size};
use crate::loops::memory::{REGISTER_ELEMENTS, SCALAR_ELEMENTS};
use crate::loops::scalar::is_float;
use crate::loops::vector::{VECTOR_BYTES, has_vector_form};

/// What it takes to call tile code, to pack an operand or go round a tile in the driver, and to start a row of a tile
/// and a loop of ours.
const CALL: usize = 60;
const TILE: usize = 70;
const TILE_ROW: usize = 4;
const LOOP: usize = 10;

/// What a vector's load waits for the stores of its elements.
const HANDOVER: usize = 40;

/// A conversion to or from a 16-bit float.
const NARROW: usize = 20;

/// The bytes of a vector in tile code.
const TILE_BYTES: usize = 32;

/// For each term, a bit for each axis along which it changes.
pub fn variation(nest: &Nest) -> Vec<u64> {
    let mut axes = Vec::<u64>::with_capacity(nest.terms().len());
    for (term, _) in nest.terms() {
        axes.push(match term {
            Term::Index(at) | Term::Load(_, at) => {
                at.strides.iter().rev().fold(0, |bits, &s| bits << 1 | u64::from(s != 0))
            }
            _ => term.inputs().iter().fold(0, |bits, &input| bits | axes[input]),
        });
    }
    axes
}

/// The count of a term that shifts or rotates by a constant below its width, which vectors can do.
pub fn constant_shift(nest: &Nest, id: usize) -> Option<u32> {
    let Term::Apply(Func::Shl | Func::Shr | Func::Rotate, ids) = nest.term(id) else { return None };
    let &Term::Constant(count) = nest.term(ids[1]) else { return None };
    (count < 8 * nest.lane(id).size() as u64).then_some(count as u32)
}

/// A function's instructions in Cranelift's code, which loads each constant of a formula on its own.
fn emitted(func: Func) -> usize {
    match tenzr_fused::cost(func) {
        cost @ ..=12 => cost,
        cost => 2 * cost,
    }
}

/// What one step of the loop over an axis does.
struct Body {
    /// Instructions that take a whole vector, and that take one element.
    whole: usize,
    each: usize,
    /// The elements that move one by one to or from a vector.
    scattered: usize,
    /// The narrowest and the widest element that is no boolean.
    widths: (usize, usize),
}

/// Folds across the axis take part in it only if their totals are `in_memory`.
fn body(nest: &Nest, axis: usize, in_memory: bool) -> Body {
    let (mut body, varies) =
        (Body { whole: 0, each: 0, scattered: 0, widths: (usize::MAX, 0) }, variation(nest));
    let note = |body: &mut Body, lane: Lane, stride: Option<isize>| {
        if lane != Lane::Bool {
            body.widths = (body.widths.0.min(lane.size()), body.widths.1.max(lane.size()));
        }
        match stride {
            Some(1) if lane != Lane::Bool => body.whole += 1,
            Some(_) => body.scattered += 1,
            None => {}
        }
    };
    for (id, (term, lane)) in nest.terms().iter().enumerate().filter(|(id, _)| varies[*id] >> axis & 1 == 1) {
        note(
            &mut body,
            nest.lane(id),
            if let Term::Load(_, at) = term { Some(at.strides[axis]) } else { None },
        );
        match term {
            Term::Apply(func, ids) => {
                let from = nest.lane(ids[ids.len() - 1]);
                match func {
                    _ if [from, *lane].iter().any(|lane| matches!(lane, Lane::BF16 | Lane::F16)) => {
                        body.each += NARROW
                    }
                    Func::Max | Func::Min if matches!(lane, Lane::F32 | Lane::F64) => body.whole += 6,
                    _ if constant_shift(nest, id).is_some() => {
                        body.whole += if *func == Func::Rotate { 3 } else { 1 }
                    }
                    _ if has_vector_form(*func, from) => body.whole += emitted(*func),
                    _ => body.each += tenzr_fused::cost(*func),
                }
            }
            Term::Index(_) => body.whole += 2,
            Term::Lookup { .. } => body.each += 4,
            _ => {}
        }
    }
    for sink in &nest.sinks {
        let stride = Some(sink.at.strides[axis]).filter(|&stride| stride != 0 && in_memory);
        note(&mut body, nest.lane(sink.value), stride);
        if let Some(func) = sink.fold {
            body.whole += if matches!(func, Func::Add | Func::Mul) { 1 } else { 4 };
            note(&mut body, nest.lane(sink.value), stride);
        }
    }
    body
}

/// How to loop over a nest: the axis of its vectors, the elements of one, and the instructions in all.
#[derive(Clone, Copy)]
pub struct Looping {
    pub axis: usize,
    pub count: usize,
    /// A bit for each axis that loops inside that one, with the folds' totals in registers.
    pub inner: u64,
    /// Whether a step is so short that several should share the loop's own instructions.
    pub is_light: bool,
    pub cost: usize,
}

/// The axes over which every sink folds, if that is the same for all and leaves out `axis`.
fn folded_across(nest: &Nest, axis: usize) -> u64 {
    let folded = |sink: &Sink| sink.at.strides.iter().rev().fold(0, |bits, &s| bits << 1 | u64::from(s == 0));
    let first = nest.sinks.first().map_or(0, folded);
    let alike = nest.sinks.iter().all(|sink| sink.fold.is_some() && folded(sink) == first);
    if alike && first >> axis & 1 == 0 { first } else { 0 }
}

pub fn looping(nest: &Nest) -> Looping {
    let along = |axis: usize| {
        let (inner, len) = (folded_across(nest, axis), nest.dims[axis]);
        let Body { whole, each, scattered, widths } = body(nest, axis, inner == 0);
        let scalar = whole + each + scattered + 1;
        let count = if widths.0 == widths.1 && widths.0 >= 4 { VECTOR_BYTES / widths.0 } else { 1 };
        let vector = whole + 1 + count * 3 * each + (count * 5 * scattered).div_ceil(4);
        let (count, step) =
            if len >= count && vector < count * scalar { (count, vector) } else { (1, scalar) };
        let start = if inner == 0 { LOOP } else { LOOP / 2 * (len.div_ceil(4 * count) + len % count) };
        let row = start + (len / count).saturating_mul(step) + len % count * scalar;
        Looping { axis, count, inner, is_light: step <= 24, cost: (size(nest) / len).saturating_mul(row) }
    };
    (0..nest.dims.len()).rev().map(along).min_by_key(|looping| looping.cost).expect("a nest has an axis")
}

/// The instructions of a nest that is written out point by point.
pub fn unrolled(nest: &Nest, buffers: &[Buffer]) -> usize {
    let access = |buffer: usize| usize::from(buffers[buffer].len > REGISTER_ELEMENTS);
    let func = |func: Func, lane: Lane| match func {
        Func::Convert(to) if [to, lane].iter().any(|lane| matches!(lane, Lane::BF16 | Lane::F16)) => NARROW,
        // These are branches.
        Func::Max | Func::Min | Func::Select if is_float(lane) => 5,
        _ if emitted(func) > 12 => emitted(func) * lane.size() / VECTOR_BYTES + 2,
        _ => emitted(func),
    };
    let term = |((term, _), varies): (&(Term, Lane), u64)| {
        let points: usize = nest
            .dims
            .iter()
            .enumerate()
            .filter(|(axis, _)| varies >> axis & 1 == 1)
            .map(|(_, n)| n)
            .product();
        points
            * match term {
                Term::Apply(own, ids) => func(*own, nest.lane(ids[ids.len() - 1])),
                Term::Load(buffer, _) => access(*buffer),
                Term::Lookup { .. } => 4,
                _ => 0,
            }
    };
    let sink = |sink: &Sink| {
        size(nest) * sink.fold.map_or(access(sink.buffer), |own| func(own, nest.lane(sink.value)))
    };
    let plain: usize =
        nest.terms().iter().zip(variation(nest)).map(term).chain(nest.sinks.iter().map(sink)).sum();
    // Many of the values wait on the stack.
    plain + plain / 2
}

/// What it costs to keep a nest's small arrays in memory.
pub fn handover(nest: &Nest, buffers: &[Buffer]) -> usize {
    let is_small =
        |(buffer, _): (usize, bool)| (SCALAR_ELEMENTS + 1..=REGISTER_ELEMENTS).contains(&buffers[buffer].len);
    if accesses(nest).any(is_small) { HANDOVER } else { 0 }
}

/// The instructions of a call of tile code.
pub fn tiled(nest: &Nest) -> usize {
    let varies = variation(nest);
    let along = |axis: usize| {
        let len = nest.dims[axis];
        let vectors = |lane: Lane| (len * lane.size().max(4)).div_ceil(TILE_BYTES);
        let (mut row, mut start) = (TILE_ROW, 0);
        let mut access = |at: &Affine, lane: Lane| match at.strides[axis] {
            0 => 1,
            1 => vectors(lane),
            stride @ 2..=8 if lane.size() >= 4 => vectors(lane) * (2 + stride as usize),
            _ => {
                start += TILE;
                3 * len
            }
        };
        for ((term, lane), varies) in nest.terms().iter().zip(&varies) {
            row = row.saturating_add(match term {
                Term::Load(_, at) => access(at, *lane),
                _ if varies >> axis & 1 == 0 => 0,
                Term::Apply(Func::Max | Func::Min, _) if is_float(*lane) => 4 * vectors(*lane),
                Term::Apply(func, ids) => {
                    tenzr_fused::cost(*func) * vectors(*lane).max(vectors(nest.lane(ids[0])))
                }
                Term::Lookup { .. } => 3 * len,
                _ => vectors(*lane),
            });
        }
        for sink in &nest.sinks {
            let lane = nest.lane(sink.value);
            row = row.saturating_add(match sink.fold {
                None => access(&sink.at, lane),
                Some(func) => {
                    let each = if is_float(lane) && matches!(func, Func::Max | Func::Min) { 3 } else { 1 };
                    each * (vectors(lane) + if sink.at.strides[axis] == 0 { 5 } else { 0 })
                }
            });
        }
        let others = (0..nest.dims.len()).filter(|&other| other != axis);
        let tiles = size(nest) / len / others.map(|other| nest.dims[other]).max().unwrap_or(1);
        // The driver joins the rows of a fold over the whole tile.
        let is_staged = |sink: &Sink| {
            sink.fold.is_some() && len < size(nest) && sink.at.strides.iter().all(|&stride| stride == 0)
        };
        let driven = tiles > 1 || nest.sinks.iter().any(is_staged);
        (size(nest) / len)
            .saturating_mul(row)
            .saturating_add(tiles.saturating_mul(start + if driven { 2 * TILE } else { 0 }))
    };
    let ports = nest.loads().count().min(8) + nest.sinks.len();
    (0..nest.dims.len()).map(along).min().unwrap_or(0).saturating_add(CALL + 2 * ports)
}
