//! Products, linear algebra, Fourier transforms and batch normalisation.

use anyhow::Result;
use smallvec::smallvec;
use tenzr_ir::{Axes, Comparison, Conv, DType, Dot, Fft, Kind, Linalg, Monoid, Op, Precision, Unary, Window};
use tenzr_ir::{other_axes, pick};
use tenzr_trace::expr::{Expr, Exprs};
use tenzr_trace::ops::{self, general};
use tenzr_trace::transform::term::{Term, term};

use super::attributes::pairs;
use super::elementwise::cast;
use super::{Importer, Inst};
use crate::syntax::Attribute;

pub fn precision(inst: &Inst) -> Precision {
    let Some(Attribute::Array(sides)) = inst.get("precision_config") else { return Precision::Fastest };
    let asks = |name: &[u8]| sides.iter().any(|side| matches!(side, Attribute::Text(own) if **own == *name));
    match (asks(b"HIGHEST"), asks(b"HIGH")) {
        (true, _) => Precision::Highest,
        (false, true) => Precision::High,
        (false, false) => Precision::Fastest,
    }
}

/// Orders dtypes by the values that they hold.
pub fn breadth(dtype: DType) -> (Kind, usize) {
    (dtype.kind().max(Kind::Signed), dtype.bits())
}

/// Multiplies in the widest dtype of the operands and the result, and gives the result's.
pub fn product(inst: &Inst, op: Op, [a, b]: [Term; 2]) -> Result<Expr> {
    let result = inst.dtype(0)?;
    let dtypes = [a.dtype(), b.dtype(), result];
    let common = match dtypes.into_iter().max_by_key(|&dtype| breadth(dtype)).unwrap_or(result) {
        DType::Bool => DType::I64,
        // Neither of two narrow floats need hold the other's values.
        widest if widest.is_narrow_float() && dtypes.iter().any(|&dtype| dtype != widest) => DType::F32,
        DType::C64 if dtypes.contains(&DType::F64) => DType::C128,
        widest => widest,
    };
    cast(&cast(&a, common).apply(op, &[cast(&b, common)]), result).get()
}

fn dot_numbers(inst: &Inst) -> Result<Dot> {
    let batch = [inst.sizes("lhs_batching_dimensions")?, inst.sizes("rhs_batching_dimensions")?];
    let contract = [inst.sizes("lhs_contracting_dimensions")?, inst.sizes("rhs_contracting_dimensions")?];
    Ok(Dot { batch, contract, precision: precision(inst) })
}

pub fn dot_general(inst: &Inst) -> Result<Expr> {
    product(inst, Op::Dot(Box::new(dot_numbers(inst)?)), inst.terms()?)
}

pub fn dot(inst: &Inst) -> Result<Expr> {
    let [a, b] = inst.terms()?;
    let contract = [smallvec![a.rank().saturating_sub(1)], smallvec![0]];
    product(
        inst,
        Op::Dot(Box::new(Dot { batch: Default::default(), contract, precision: precision(inst) })),
        [a, b],
    )
}

/// Gives the left operand one more axis, along which each element is zero but in its own group.
pub fn ragged_dot(inst: &Inst) -> Result<Expr> {
    let ([a, b, sizes], mut dot) = (inst.terms()?, dot_numbers(inst)?);
    let ([ragged], group) = (
        *inst.sizes("lhs_ragged_dimensions")?.first_chunk().unwrap_or(&[a.rank()]),
        inst.sizes("rhs_group_dimensions")?,
    );
    let valid = general::are_distinct(&[&dot.batch[0][..], &dot.contract[0]].concat(), a.rank());
    require!(
        valid && ragged < a.rank() && sizes.rank() > 0,
        Value,
        "it needs a ragged axis, and group sizes"
    );
    if dot.batch[0].contains(&ragged) {
        return product(inst, Op::Dot(Box::new(dot)), [a, b]);
    }
    // The sizes have the batch axes, then those of the ragged axis's kind that come before it, then the groups.
    let (is_contracted, last) = (dot.contract[0].contains(&ragged), sizes.rank() - 1);
    let kind = if is_contracted { dot.contract[0].clone() } else { dot.free(0, a.rank()) };
    let leading = dot.batch[0].iter().copied().chain(kind.into_iter().take_while(|&axis| axis != ragged));
    let axes: Axes = leading.take(last).chain([a.rank()]).collect();
    let shape = [a.shape(), &[sizes.shape()[last]]].concat();
    let spread = |x: &Term| x.then(|x| super::layout::place(x, &shape, &axes));
    let sizes = sizes.then(general::to_index);
    let ends = sizes.apply(Op::Cumulative { monoid: Monoid::Sum, axis: last, reverse: false }, &[]);
    let copies = term(&a.repeat(&shape, &[a.rank()]).get()?);
    let at = copies.positions(ragged);
    let masked = copies
        .when(&(at.is(Comparison::Lt, spread(&ends)) & at.is(Comparison::Ge, spread(&(ends - sizes)))), 0);
    if !is_contracted {
        dot.contract[0].push(a.rank());
        dot.contract[1].extend(group);
        return product(inst, Op::Dot(Box::new(dot)), [masked, b]);
    }
    let groups = a.rank() - dot.contract[0].len();
    ops::move_axis(&product(inst, Op::Dot(Box::new(dot)), [masked, b])?, groups, 0)
}

impl<'a> Importer<'a> {
    pub fn convolution(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let ([x, weights], [padding]) = self.with_lists(inst, ["padding"])?;
        let axes = |first: &str, second: &str, spatial: &str| -> Result<Axes> {
            Ok([inst.size(first, None)?, inst.size(second, None)?]
                .into_iter()
                .chain(inst.sizes(spatial)?)
                .collect())
        };
        let kernel = axes(
            "kernel_output_feature_dimension",
            "kernel_input_feature_dimension",
            "kernel_spatial_dimensions",
        )?;
        let rank = kernel.len() - 2;
        let reversal = inst.ints("window_reversal")?;
        let reversed: Axes =
            kernel[2..].iter().zip(reversal).filter(|(_, flag)| *flag != 0).map(|(&axis, _)| axis).collect();
        let conv = Conv {
            input: axes("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions")?,
            output: axes("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions")?,
            kernel,
            window: Window {
                strides: inst.steps("window_strides", rank)?,
                padding: pairs(&padding, rank)?,
                base_dilation: inst.steps("lhs_dilation", rank)?,
                window_dilation: inst.steps("rhs_dilation", rank)?,
            },
            feature_groups: inst.size("feature_group_count", Some(1))?,
            batch_groups: inst.size("batch_group_count", Some(1))?,
            precision: precision(inst),
        };
        product(inst, Op::Conv(Box::new(conv)), [term(x), term(&ops::reverse(weights, &reversed)?)])
    }
}

pub fn transposed(x: Term, when: bool) -> Term {
    if when { x.then(ops::matrix_transpose) } else { x }
}

/// The upper factor of a matrix is the transpose of the lower factor of its transpose.
pub fn cholesky_factor(a: &Term, lower: bool) -> Result<Expr> {
    let factor = transposed(cast(a, a.dtype().wide()), !lower).apply(Op::Linalg(Linalg::Cholesky), &[]);
    cast(&transposed(factor, !lower), a.dtype()).get()
}

pub fn cholesky(inst: &Inst) -> Result<Expr> {
    cholesky_factor(&inst.terms::<1>()?[0], inst.flag("lower")?)
}

/// How a triangular matrix stands in a system.
pub struct Triangle {
    pub left: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposed: bool,
}

impl Triangle {
    /// Solving from the right is solving the transposed system from the left.
    pub fn solve(&self, a: &Term, b: &Term) -> Result<Expr> {
        let (flips, wide) = (self.transposed == self.left, |x: &Term| cast(x, x.dtype().wide()));
        let op = Linalg::TriangularSolve { lower: self.lower != flips, unit_diagonal: self.unit_diagonal };
        let x = transposed(wide(a), flips).apply(Op::Linalg(op), &[transposed(wide(b), !self.left)]);
        cast(&transposed(x, !self.left), b.dtype()).get()
    }
}

pub fn triangular_solve(inst: &Inst) -> Result<Expr> {
    let [a, b] = inst.terms()?;
    let (a, transposed) = match inst.text("transpose_a") {
        "NO_TRANSPOSE" => (a, false),
        "TRANSPOSE" => (a, true),
        "ADJOINT" => (a.conj(), true),
        _ => return Err(inst.unknown("transpose_a")),
    };
    let (left, lower, unit_diagonal) =
        (inst.flag("left_side")?, inst.flag("lower")?, inst.flag("unit_diagonal")?);
    Triangle { left, lower, unit_diagonal, transposed }.solve(&a, &b)
}

pub fn fft(inst: &Inst) -> Result<Expr> {
    let kind = match inst.text("fft_type") {
        "FFT" => Fft::Forward,
        "IFFT" => Fft::Inverse,
        "RFFT" => Fft::RealForward,
        "IRFFT" => Fft::RealInverse,
        _ => return Err(inst.unknown("fft_type")),
    };
    let lengths = inst.sizes("fft_length")?;
    if lengths.contains(&0) {
        return ops::zeros(&inst.ty(0)?);
    }
    Expr::apply(Op::Fft { kind, lengths }, inst.inputs.clone())
}

/// The features of an array that is normalised along all its other axes.
struct Features {
    x: Term,
    axis: usize,
    epsilon: f64,
}

impl Features {
    fn of(inst: &Inst, x: &Term) -> Result<Features> {
        Ok(Features { x: x.clone(), axis: inst.axis("feature_index", x)?, epsilon: inst.float("epsilon")? })
    }

    fn spread(&self, values: &Term) -> Term {
        values.place(self.x.shape(), &[self.axis])
    }

    fn sum(&self, values: &Term) -> Term {
        values.reduce(Monoid::Sum, &other_axes(self.x.rank(), &[self.axis]))
    }

    fn mean(&self, values: &Term) -> Term {
        let count: usize = pick(self.x.shape(), &other_axes(self.x.rank(), &[self.axis])).iter().product();
        self.sum(values) / count as f64
    }

    fn deviation(&self, variance: &Term) -> Term {
        self.spread(&(variance + self.epsilon).unary(Unary::Sqrt))
    }

    fn normalized(&self, mean: &Term, variance: &Term) -> Term {
        (&self.x - self.spread(mean)) / self.deviation(variance)
    }
}

pub fn batch_norm_inference(inst: &Inst) -> Result<Expr> {
    let [x, scale, offset, mean, variance] = inst.terms()?;
    let features = Features::of(inst, &x)?;
    (features.spread(&scale) * features.normalized(&mean, &variance) + features.spread(&offset)).get()
}

pub fn batch_norm_training(inst: &Inst) -> Result<Exprs> {
    let [x, scale, offset] = inst.terms()?;
    let features = Features::of(inst, &x)?;
    let mean = features.mean(&x);
    let centered = x - features.spread(&mean);
    let variance = features.mean(&(&centered * &centered));
    let y = features.spread(&scale) * features.normalized(&mean, &variance) + features.spread(&offset);
    [y, mean, variance].into_iter().map(Term::get).collect()
}

pub fn batch_norm_grad(inst: &Inst) -> Result<Exprs> {
    let [x, scale, mean, variance, grad] = inst.terms()?;
    let features = Features::of(inst, &x)?;
    let normalized = features.normalized(&mean, &variance);
    let along = &grad * &normalized;
    let rest =
        &grad - features.spread(&features.mean(&grad)) - normalized * features.spread(&features.mean(&along));
    let of_x = features.spread(&scale) / features.deviation(&variance) * rest;
    [of_x, features.sum(&along), features.sum(&grad)].into_iter().map(Term::get).collect()
}
