//! Random numbers. The generators lay out their bits as XLA's CPU back end does.

use anyhow::Result;
use smallvec::smallvec;
use tenzr_ir::{Binary, Comparison, DType, Kind, Op, Shape, Unary};
use tenzr_trace::expr::{Expr, Exprs};
use tenzr_trace::ops::{self, integer_dtype};
use tenzr_trace::transform::term::{Like, Term, term};

use super::bits::{bitcast, side_by_side};
use super::elementwise::cast;
use super::{Importer, Inst};

/// The low and the high half of a uint64.
fn halves(x: &Term) -> [Term; 2] {
    [cast(x, DType::U32), cast(&x.binary(Binary::Shr, 32), DType::U32)]
}

fn joined(low: &Term, high: &Term) -> Term {
    cast(low, DType::U64) | cast(high, DType::U64).binary(Binary::Shl, 32)
}

/// The scalar `first` and the uint64 that follow it.
fn counters(first: &Term, count: usize) -> Term {
    first.place(&[count], &[]) + first.then(|_| ops::iota(DType::U64, &[count], 0))
}

/// Two words for each of `count` counters.
fn threefry(key: &Term, first: &Term, count: usize) -> Result<[Term; 2]> {
    let inputs = halves(&key.place(&[count], &[])).into_iter().chain(halves(&counters(first, count)));
    let words = Expr::apply_all(Op::Threefry, inputs.map(Term::get).collect::<Result<Exprs>>()?)?;
    Ok([term(&words[0]), term(&words[1])])
}

/// The bits of this shape, as uint64 if `wide` or else as uint32, and the number of counters that they took.
fn threefry_bits(key: &Term, first: &Term, shape: &[usize], wide: bool) -> Result<(Term, usize)> {
    let size = shape.iter().product();
    if wide || shape.is_empty() {
        let [low, high] = threefry(key, first, size)?;
        return Ok((if wide { joined(&low, &high) } else { low }.reshape(shape), size));
    }
    // A counter's two words are neighbours along the first even axis, or else along the first longest.
    let longest = || (0..shape.len()).rev().max_by_key(|&axis| shape[axis]);
    let axis = shape.iter().position(|n| n % 2 == 0).or_else(longest).unwrap_or(0);
    let mut half = Shape::from_slice(shape);
    half[axis] = shape[axis].div_ceil(2);
    let count = half.iter().product();
    let pairs = side_by_side(&threefry(key, first, count)?.map(|word| word.reshape(&half))).get()?;
    Ok((
        term(&pairs).move_axis(shape.len(), axis + 1).merge_axis(axis, axis).slice(axis, 0, shape[axis]),
        count,
    ))
}

/// The high half of a 128-bit counter, once its low half has gone from `before` to `after`.
fn carried(high: &Term, before: &Term, after: &Term) -> Term {
    high + cast(&after.is(Comparison::Lt, before), DType::U64)
}

/// As [`threefry_bits`], by Philox-4x32 with 10 rounds (Salmon and others, 2011).
fn philox_bits(key: &Term, [low, high]: [&Term; 2], shape: &[usize], wide: bool) -> (Term, usize) {
    let (size, each) = (shape.iter().product::<usize>(), if wide { 2 } else { 4 });
    let count = size.div_ceil(each);
    let (spread, lows) = (|x: &Term| x.place(&[count], &[]), counters(low, count));
    let ([a, b], [c, d]) = (halves(&lows), halves(&carried(&spread(high), &spread(low), &lows)));
    let (mut words, mut key) = ([a, b, c, d], halves(key));
    for _ in 0..10 {
        let [first, second] = [(0, 0xD251_1F53), (2, 0xCD9E_8D57)]
            .map(|(i, by): (usize, i64)| halves(&(cast(&words[i], DType::U64) * by)));
        let mix = |high: &Term, word: &Term, key: &Term| {
            high.binary(Binary::Xor, word).binary(Binary::Xor, spread(key))
        };
        words = [
            mix(&second[1], &words[1], &key[0]),
            second[0].clone(),
            mix(&first[1], &words[3], &key[1]),
            first[0].clone(),
        ];
        key = [&key[0] + 0x9E37_79B9, &key[1] + 0xBB67_AE85];
    }
    let [a, b, c, d] = &words;
    let bits = if wide { side_by_side(&[joined(a, b), joined(c, d)]) } else { side_by_side(&words) };
    (bits.reshape(&[count * each]).slice(0, 0, size).reshape(shape), count)
}

impl<'a> Importer<'a> {
    pub fn rng_bit_generator(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let (([state], shape), dtype) = (self.with_shape(inst, 1)?, inst.dtype(1)?);
        let (DType::U64, &[length @ (2 | 3)]) = (state.dtype(), state.shape()) else {
            fail!(NotImplemented, "the state must be two or three uint64, not {}", state.ty())
        };
        let Some(unsigned) = integer_dtype(Kind::Unsigned, dtype.bits()) else {
            fail!(Value, "it cannot give {dtype}")
        };
        // A state of two words has its key as the counter's high half too.
        let [key, low, high] = [0, 1, 2 % length].map(|i| term(state).slice(0, i, i + 1).reshape(&[]));
        let (bits, count) = match inst.text("rng_algorithm") {
            "THREE_FRY" => threefry_bits(&key, &low, &shape, unsigned == DType::U64)?,
            "PHILOX" | "DEFAULT" => philox_bits(&key, [&low, &high], &shape, unsigned == DType::U64),
            _ => return Err(inst.unknown("rng_algorithm")),
        };
        let next = &low + count as i64;
        let state = side_by_side(&[key, next.clone(), carried(&high, &low, &next)][..length]);
        Ok(smallvec![state.get()?, bitcast(&cast(&bits, unsigned), dtype).get()?])
    }

    /// The op has no state, so it takes a new key each time that it runs.
    pub fn rng(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let ([a, b], shape) = self.with_shape(inst, 0)?;
        let (dtype, size) = (a.dtype(), shape.iter().product());
        let words = term(&Expr::apply_all(Op::Entropy(smallvec![2]), [])?[0]);
        let key = joined(&words.slice(0, 0, 1), &words.slice(0, 1, 2)).reshape(&[]);
        let [low, high] = threefry(&key, &0.like(&key), size)?;
        let bits = joined(&low, &high).reshape(&shape);
        let [a, b] = [a, b].map(|x| term(x).place(&shape, &[]));
        let fraction = (cast(&bits.binary(Binary::Shr, 12), DType::F64) + 0.5) * 2f64.powi(-52);
        let wide = |x: &Term| cast(x, if dtype.is_float() { DType::F64 } else { DType::U64 });
        match inst.text("rng_distribution") {
            "NORMAL" => {
                let normal = (fraction * 2.0 - 1.0).unary(Unary::ErfInv) * 2f64.sqrt();
                cast(&(wide(&a) + wide(&b) * normal), dtype)
            }
            "UNIFORM" if dtype.is_float() => {
                let drawn = cast(&(wide(&a) + (wide(&b) - wide(&a)) * fraction), dtype);
                drawn.when(&drawn.is(Comparison::Lt, b), a)
            }
            "UNIFORM" => cast(&(wide(&a) + bits.binary(Binary::Rem, wide(&b) - wide(&a))), dtype),
            _ => return Err(inst.unknown("rng_distribution")),
        }
        .get()
    }
}
