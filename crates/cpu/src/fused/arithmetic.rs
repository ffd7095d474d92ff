//! Writes the terms of elementwise ops, with shortcuts for constant powers and for index arithmetic.

use smallvec::SmallVec;
use tenzr_elementwise::{Func, Lane};
use tenzr_fused::{Affine, Id, Nest, Term};
use tenzr_ir::threefry::{Step, spell_out};

/// The type in which a type computes.
pub fn wide(lane: Lane) -> Lane {
    if matches!(lane, Lane::BF16 | Lane::F16) { Lane::F32 } else { lane }
}

pub fn convert(nest: &mut Nest, x: Id, to: Lane) -> Id {
    let from = nest.lane(x);
    if from == to {
        return x;
    }
    let x = if to.size() < 8 { narrow_index(nest, x).unwrap_or(x) } else { x };
    let is_exact = match nest.term(x) {
        Term::Index(at) => matches!(at.range(&nest.dims), (0.., ..=0x100_0000)),
        _ => nest.lane(x).size() < 4 || nest.lane(x) == Lane::F32,
    };
    let x = if wide(to) != to && !is_exact { rounded_to_odd(nest, x) } else { x };
    [wide(nest.lane(x)), wide(to), to].into_iter().fold(x, |x, lane| match (nest.lane(x), nest.term(x)) {
        (from, _) if from == lane => x,
        (Lane::BF16, Term::Constant(bits)) => nest.push(Term::Constant(bits << 16), lane),
        _ => nest.apply(Func::Convert(lane), &[x], lane),
    })
}

/// A number as a float32 whose last bit is set if it is inexact. Rounding that to fewer bits is as rounding once.
fn rounded_to_odd(nest: &mut Nest, x: Id) -> Id {
    let exact = convert(nest, x, Lane::F64);
    let near = convert(nest, exact, Lane::F32);
    let back = convert(nest, near, Lane::F64);
    let sizes = [back, exact].map(|side| nest.apply(Func::Abs, &[side], Lane::F64));
    let [past, inexact] = [Func::Gt, Func::Ne].map(|func| {
        let holds = nest.apply(func, &sizes, Lane::Bool);
        convert(nest, holds, Lane::U32)
    });
    let bits = nest.push(Term::Bitcast(near), Lane::U32);
    let truncated = nest.apply(Func::Sub, &[bits, past], Lane::U32);
    let odd = nest.apply(Func::Or, &[truncated, inexact], Lane::U32);
    nest.push(Term::Bitcast(odd), Lane::F32)
}

fn float(nest: &mut Nest, value: f64, lane: Lane) -> Id {
    nest.push(
        Term::Constant(if lane == Lane::F64 { value.to_bits() } else { (value as f32).to_bits().into() }),
        lane,
    )
}

/// A 64-bit integer as a function of the loop indices, if it is one and fits 32 bits.
fn as_index(nest: &Nest, x: Id) -> Option<Affine> {
    let at = match nest.term(x) {
        Term::Index(at) => at.clone(),
        Term::Constant(bits) => Affine::constant(*bits as isize, nest.dims.len()),
        _ => return None,
    };
    let (low, high) = at.range(&nest.dims);
    (nest.lane(x) == Lane::I64 && i32::try_from(low).is_ok() && i32::try_from(high).is_ok()).then_some(at)
}

/// The same index in 32 bits, of which a vector holds twice as many.
fn narrow_index(nest: &mut Nest, x: Id) -> Option<Id> {
    as_index(nest, x).map(|at| nest.push(Term::Index(at), Lane::I32))
}

fn on_indices(nest: &mut Nest, func: Func, a: Id, b: Id) -> Option<Id> {
    let (mut at, other) = (as_index(nest, a)?, as_index(nest, b)?);
    match func {
        Func::Add | Func::Sub => {
            at.add(&other, if func == Func::Add { 1 } else { -1 });
            Some(nest.push(Term::Index(at), Lane::I64))
        }
        Func::Eq | Func::Ne | Func::Lt | Func::Le | Func::Gt | Func::Ge => {
            let sides = [narrow_index(nest, a)?, narrow_index(nest, b)?];
            Some(nest.apply(func, &sides, Lane::Bool))
        }
        _ => None,
    }
}

/// A small power whose exponent is a constant multiple of a half, from products and a square root.
fn constant_power(nest: &mut Nest, x: Id, y: Id) -> Option<Id> {
    let (lane, &Term::Constant(bits)) = (nest.lane(y), nest.term(y)) else { return None };
    let exponent = if lane == Lane::F64 { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() };
    if (2.0 * exponent).fract() != 0.0 || exponent == 0.0 || !(-3.0..=4.0).contains(&exponent) {
        return None;
    }
    let (has_root, mut base) = (exponent.fract() != 0.0, x);
    if has_root {
        // Unlike a square root, such a power takes negative zero and negative infinity as positive.
        let [zero, lowest, highest] =
            [0.0, f64::NEG_INFINITY, f64::INFINITY].map(|value| float(nest, value, lane));
        let (unsigned, is_lowest) =
            (nest.apply(Func::Add, &[x, zero], lane), nest.apply(Func::Eq, &[x, lowest], Lane::Bool));
        base = nest.apply(Func::Select, &[is_lowest, highest, unsigned], lane);
    }
    if exponent == -0.5 {
        return Some(nest.apply(Func::Rsqrt, &[base], lane));
    }
    // Inverting first keeps the products from overflowing where the power does not.
    if exponent < 0.0 {
        let one = float(nest, 1.0, lane);
        base = nest.apply(Func::Div, &[one, base], lane);
    }
    let root = has_root.then(|| nest.apply(Func::Sqrt, &[base], lane));
    let factors = root.into_iter().chain(std::iter::repeat_n(base, exponent.abs() as usize));
    factors.reduce(|product, factor| nest.apply(Func::Mul, &[product, factor], lane))
}

/// Applies a function whose result is of type `lane`. A 16-bit float is rounded after each.
pub fn apply(nest: &mut Nest, func: Func, inputs: &[Id], lane: Lane) -> Id {
    if func == Func::Select {
        return nest.apply(func, inputs, lane);
    }
    let inputs: SmallVec<[Id; 2]> = inputs.iter().map(|&x| convert(nest, x, wide(nest.lane(x)))).collect();
    let shortcut = match inputs[..] {
        [x, y] if func == Func::Pow => constant_power(nest, x, y),
        [a, b] => on_indices(nest, func, a, b),
        _ => None,
    };
    let result = shortcut.unwrap_or_else(|| nest.apply(func, &inputs, wide(lane)));
    convert(nest, result, lane)
}

/// Reduces a few terms in order, without rounding between them.
pub fn reduce(nest: &mut Nest, func: Func, terms: &[Id]) -> Id {
    let lane = nest.lane(terms[0]);
    // A sum starts from positive zero.
    let mut total = (func == Func::Add).then(|| nest.push(Term::Constant(0), wide(lane)));
    for &term in terms {
        let term = convert(nest, term, wide(lane));
        total = Some(total.map_or(term, |total| nest.apply(func, &[term, total], wide(lane))));
    }
    convert(nest, total.expect("there is a term"), lane)
}

/// Threefry-2x32 with 20 rounds.
pub fn threefry(nest: &mut Nest, inputs: [Id; 4]) -> [Id; 2] {
    spell_out(inputs, |step| {
        let (func, operands) = match step {
            Step::Constant(word) => return nest.push(Term::Constant(word.into()), Lane::U32),
            Step::Add(a, b) => (Func::Add, [a, b]),
            Step::Xor(a, b) => (Func::Xor, [a, b]),
            Step::RotateLeft(a, count) => {
                (Func::Rotate, [a, nest.push(Term::Constant(count.into()), Lane::U32)])
            }
        };
        nest.apply(func, &operands, Lane::U32)
    })
}
