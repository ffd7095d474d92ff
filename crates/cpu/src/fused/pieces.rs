//! A value as expressions that store nothing, for kernels that compute an operand as they use it.

use tenzr_elementwise::{Func, Lane};
use tenzr_eval::is_view;
use tenzr_fused::{Affine, Buffer, Home, Id, Nest, Term};
use tenzr_ir::{DType, Format, Graph, Kind, Node, Op, Specials};

use super::arithmetic::convert;
use super::inline::{Inliner, Obstacle, Scope};
use super::position::{Domain, Indices, unflatten};
use super::support::{is_supported, lane};

/// The most pieces that concatenations and pads may cut a value into.
const MOST_PIECES: usize = 64;

/// Loops over a part of a value.
#[derive(Clone)]
pub struct Piece {
    pub nest: Nest,
    pub value: Id,
    /// The value's own indices.
    pub indices: Indices,
}

/// The lane that holds a real dtype. Those that no lane computes in are bytes.
pub fn stored_lane(dtype: DType) -> Lane {
    lane(dtype).unwrap_or(Lane::U8)
}

/// Whether [`pieces`] takes the node.
pub fn is_inlinable(graph: &Graph, node: &Node) -> bool {
    let is_packed = |dtype: DType| !dtype.is_complex() && lane(dtype).is_none();
    let from_packed =
        node.inputs.first().is_some_and(|&x| is_packed(graph.ty(x).dtype) && graph.ty(x).size() > 0);
    match node.op {
        Op::DynamicSlice(_) | Op::DynamicUpdateSlice | Op::Reduce { .. } => false,
        Op::Convert { dtype, .. } if from_packed => lane(dtype).is_some(),
        ref op if from_packed => {
            is_view(op) && !matches!(op, Op::Bitcast(_)) && graph.ty(node.result()).size() > 0
        }
        _ => is_supported(graph, node) && !super::complex::is_complex(graph, node),
    }
}

/// The buffers of a graph's inputs, and the pieces of its one output. None if some value would have to be stored.
pub fn pieces(graph: &Graph) -> Option<(Vec<Buffer>, Vec<Piece>)> {
    let buffer = |(index, ty): (usize, &tenzr_ir::Type)| Buffer {
        lane: stored_lane(ty.dtype),
        len: ty.size(),
        home: Home::Input(index),
    };
    let buffers: Vec<Buffer> = graph.input_types().iter().enumerate().map(buffer).collect();
    let places: Vec<_> =
        (0..graph.num_values()).map(|index| Some(index).filter(|&i| i < buffers.len())).collect();
    let (scope, value) = (Scope { graph, buffers: &buffers, places: &places }, graph.outputs[0]);
    let shape = &graph.ty(value).shape;
    let whole = Affine::dense(shape, |_| true);
    let (mut domains, mut pieces) =
        (vec![Domain { dims: shape.clone(), source: whole.clone(), target: whole }], Vec::new());
    while let Some(domain) = domains.pop() {
        let mut inliner = Inliner::new(scope, domain.dims.clone());
        match inliner.inline(value, &domain.source) {
            Ok(value) => {
                let indices = unflatten(&domain.source, shape, &domain.dims).ok()?;
                pieces.push(Piece { nest: inliner.nest, value, indices });
            }
            Err(Obstacle(_, remedy)) => domains.extend(domain.changed(&remedy?).into_iter().rev()),
        }
        (pieces.len() + domains.len() <= MOST_PIECES).then_some(())?;
    }
    Some((buffers, pieces))
}

/// Writes terms on 32-bit words.
struct Words<'a>(&'a mut Nest);

impl Words<'_> {
    fn constant(&mut self, bits: u32, lane: Lane) -> Id {
        self.0.push(Term::Constant(bits.into()), lane)
    }

    fn op(&mut self, func: Func, x: Id, bits: u32) -> Id {
        let lane = self.0.lane(x);
        let y = self.constant(bits, lane);
        self.0.apply(func, &[x, y], if matches!(func, Func::Eq | Func::Lt) { Lane::Bool } else { lane })
    }

    fn bitcast(&mut self, x: Id, lane: Lane) -> Id {
        self.0.push(Term::Bitcast(x), lane)
    }

    /// `x`, but the float with these bits where `word` is `pattern`.
    fn replace(&mut self, x: Id, word: Id, pattern: u32, bits: u32) -> Id {
        let (matches, special) = (self.op(Func::Eq, word, pattern), self.constant(bits, Lane::F32));
        self.0.apply(Func::Select, &[matches, special, x], Lane::F32)
    }

    fn float(&mut self, word: Id, Format { exponent_bits, mantissa_bits, bias, specials }: Format) -> Id {
        let (width, nan) = (exponent_bits + mantissa_bits, f32::NAN.to_bits());
        let top = (1 << width) - 1;
        let magnitude = self.op(Func::And, word, top);
        let moved = self.op(Func::Shl, magnitude, 23 - mantissa_bits);
        let rebiased = self.op(Func::Add, moved, ((127 - bias) as u32) << 23);
        let normal = self.bitcast(rebiased, Lane::F32);
        if specials == Specials::PowersOfTwo {
            let least = self.replace(normal, word, 0, 1 << 22);
            return self.replace(least, word, top, nan);
        }
        let (count, unit) =
            (convert(self.0, magnitude, Lane::F32), 2f32.powi(1 - bias - mantissa_bits as i32));
        let (subnormal, is_small) =
            (self.op(Func::Mul, count, unit.to_bits()), self.op(Func::Lt, magnitude, 1 << mantissa_bits));
        let mut size = self.0.apply(Func::Select, &[is_small, subnormal, normal], Lane::F32);
        size = match specials {
            Specials::Ieee => {
                let infinity = top >> mantissa_bits << mantissa_bits;
                let (is_finite, other) = (
                    self.op(Func::Lt, magnitude, infinity),
                    self.op(Func::Or, moved, f32::INFINITY.to_bits()),
                );
                let other = self.bitcast(other, Lane::F32);
                self.0.apply(Func::Select, &[is_finite, size, other], Lane::F32)
            }
            Specials::TopNan => self.replace(size, magnitude, top, nan),
            Specials::ZeroNan => self.replace(size, word, top + 1, nan),
            Specials::Finite | Specials::PowersOfTwo => size,
        };
        let (raised, size) = (self.op(Func::Shl, word, 31 - width), self.bitcast(size, Lane::I32));
        let sign = self.op(Func::And, raised, 1 << 31);
        let signed = self.0.apply(Func::Or, &[size, sign], Lane::I32);
        self.bitcast(signed, Lane::F32)
    }
}

/// A stored element in a lane that computes.
pub fn unpacked(nest: &mut Nest, x: Id, dtype: DType) -> Id {
    if lane(dtype).is_some() {
        return x;
    }
    let (word, spare) = (convert(nest, x, Lane::I32), 32 - dtype.bits() as u32);
    let mut words = Words(nest);
    match (dtype.format(), dtype.kind()) {
        (Some(format), _) => words.float(word, format),
        (None, Kind::Signed) => {
            let top = words.op(Func::Shl, word, spare);
            words.op(Func::Shr, top, spare)
        }
        (None, _) => words.op(Func::And, word, u32::MAX >> spare),
    }
}
