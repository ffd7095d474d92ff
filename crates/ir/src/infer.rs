//! The type rule of every primitive. MLIR cannot verify our ops, so these rules are the only check before XLA.

use anyhow::Result;
use smallvec::{SmallVec, smallvec};

use super::op::*;
use super::{Binary, DType, Region, Shape, Type, Unary, other_axes, pick};

pub type Types = SmallVec<[Type; 1]>;

/// The result types of `op`, or an error that names it and its inputs.
pub fn infer(op: &Op, inputs: &[&Type]) -> Result<Types> {
    match rule(op, inputs) {
        Ok(types) => types.iter().try_for_each(Type::validate).map(|()| types),
        Err(reason) => {
            let shown: Vec<String> = inputs.iter().take(8).map(|t| t.to_string()).collect();
            fail!(Type, "{} cannot take ({}): {reason}", op.name(), shown.join(", "))
        }
    }
}

type Rule<T> = std::result::Result<T, &'static str>;

fn need(condition: bool, reason: &'static str) -> Rule<()> {
    if condition { Ok(()) } else { Err(reason) }
}

fn exactly<'a, const N: usize>(inputs: &[&'a Type]) -> Rule<[&'a Type; N]> {
    inputs.try_into().map_err(|_| "the number of inputs is wrong")
}

/// The first `N` inputs, and the rest.
fn leading<'a, 'b, const N: usize>(inputs: &'b [&'a Type]) -> Rule<([&'a Type; N], &'b [&'a Type])> {
    inputs.split_first_chunk().map(|(head, rest)| (*head, rest)).ok_or("there are too few inputs")
}

fn ascending(axes: &[usize], rank: usize) -> Rule<()> {
    need(
        axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&a| a < rank),
        "the axes are out of range or order",
    )
}

fn distinct(axes: &[usize], rank: usize) -> Rule<()> {
    let valid = axes.iter().enumerate().all(|(i, a)| *a < rank && !axes[..i].contains(a));
    need(valid, "an axis is out of range or repeated")
}

fn permutation(axes: &[usize], rank: usize) -> Rule<()> {
    need(axes.len() == rank, "the axes do not match the rank").and(distinct(axes, rank))
}

fn supported(accepted: bool) -> Rule<()> {
    need(accepted, "the dtype is not supported")
}

/// The type of `shape` that holds elements of both, which is weak if both are.
fn joined(a: &Type, b: &Type, shape: &[usize]) -> Rule<Type> {
    need(a.dtype == b.dtype, "the dtypes differ")?;
    Ok(Type { dtype: a.dtype, shape: Shape::from_slice(shape), weak: a.weak && b.weak })
}

fn paired(a: &Type, b: &Type) -> Rule<Type> {
    need(a.shape == b.shape, "the shapes differ")?;
    joined(a, b, &a.shape)
}

fn starts(x: &Type, size: &[usize], starts: &[&Type]) -> Rule<()> {
    need(size.len() == x.rank() && size.iter().zip(&x.shape).all(|(s, n)| s <= n), "the slice does not fit")?;
    let scalars = starts.iter().all(|s| s.dtype == DType::I64 && s.rank() == 0);
    need(starts.len() == x.rank() && scalars, "it needs one int64 scalar start per axis")
}

fn gathered(x: &Type, indexing: &Indexing, indices: &[&Type]) -> Rule<Shape> {
    ascending(&indexing.axes, x.rank())?;
    need(!indices.is_empty() && indices.len() == indexing.axes.len(), "it needs an index array per axis")?;
    let alike = indices.iter().all(|i| i.dtype == DType::I64 && i.shape == indices[0].shape);
    need(alike, "the indices must be int64 and of one shape")?;
    let mut shape = pick(&x.shape, &other_axes(x.rank(), &indexing.axes));
    need(indexing.at <= shape.len(), "the indices' position is out of range")?;
    shape.insert_from_slice(indexing.at, &indices[0].shape);
    Ok(shape)
}

/// The length of `n` elements spread `step` apart, with padding.
fn padded(n: usize, step: usize, (low, high): (i64, i64)) -> i128 {
    let spread = if n == 0 { 0 } else { (n as i128 - 1) * step as i128 + 1 };
    spread + low as i128 + high as i128
}

fn length(n: i128) -> Rule<usize> {
    usize::try_from(n).map_err(|_| "a dimension would be negative or too large")
}

/// The number of positions that a window of `size` takes along each axis of `shape`.
fn slid(shape: &[usize], size: &[usize], w: &Window) -> Rule<Shape> {
    let steps = [&w.strides, &w.base_dilation, &w.window_dilation];
    let fits = size.len() == shape.len() && w.padding.len() == shape.len();
    need(fits && steps.iter().all(|s| s.len() == shape.len()), "the window does not match the rank")?;
    need(steps.iter().all(|s| !s.contains(&0)), "strides and dilations must be positive")?;
    (0..shape.len())
        .map(|i| {
            let base = length(padded(shape[i], w.base_dilation[i], w.padding[i]))?;
            let span = length(padded(size[i], w.window_dilation[i], (0, 0)))?;
            Ok(if base == 0 || span > base { 0 } else { (base - span) / w.strides[i] + 1 })
        })
        .collect()
}

fn dot(dot: &Dot, a: &Type, b: &Type) -> Rule<Type> {
    supported(a.dtype != DType::Bool)?;
    for (side, x) in [a, b].into_iter().enumerate() {
        distinct(&[&dot.batch[side][..], &dot.contract[side]].concat(), x.rank())?;
    }
    let mut shape = pick(&a.shape, &dot.batch[0]);
    need(shape == pick(&b.shape, &dot.batch[1]), "the batch dimensions differ")?;
    let contracted = pick(&a.shape, &dot.contract[0]) == pick(&b.shape, &dot.contract[1]);
    need(contracted, "the contracted dimensions differ")?;
    shape.extend(pick(&a.shape, &dot.free(0, a.rank())));
    shape.extend(pick(&b.shape, &dot.free(1, b.rank())));
    joined(a, b, &shape)
}

fn conv(conv: &Conv, x: &Type, w: &Type) -> Rule<Type> {
    supported(x.dtype != DType::Bool)?;
    need(x.rank() >= 2 && w.rank() == x.rank(), "both need one rank, of 2 or more")?;
    [&conv.input, &conv.kernel, &conv.output].iter().try_for_each(|axes| permutation(axes, x.rank()))?;
    let (input, kernel) = (pick(&x.shape, &conv.input), pick(&w.shape, &conv.kernel));
    let (features, batches) = (conv.feature_groups, conv.batch_groups);
    need(features.min(batches) == 1, "group counts must be positive, and only one may exceed 1")?;
    let consumed = kernel[1].checked_mul(features) == Some(input[1]);
    need(consumed, "the input's features must be the kernel's input features times the groups")?;
    let divides = kernel[0].is_multiple_of(features * batches) && input[0].is_multiple_of(batches);
    need(divides, "the groups do not divide the output features or the batch")?;
    let spatial = slid(&input[2..], &kernel[2..], &conv.window)?;
    let mut shape: Shape = smallvec![0; x.rank()];
    for (&axis, n) in conv.output.iter().zip([input[0] / batches, kernel[0]].into_iter().chain(spatial)) {
        shape[axis] = n;
    }
    joined(x, w, &shape)
}

fn fft(kind: Fft, lengths: &[usize], x: &Type) -> Rule<Type> {
    need((1..=x.rank().min(3)).contains(&lengths.len()), "it transforms 1 to 3 axes")?;
    need(!lengths.contains(&0), "an axis is empty")?;
    let signal: Shape = x.shape[..x.rank() - lengths.len()].iter().chain(lengths).copied().collect();
    let mut half = signal.clone();
    half[x.rank() - 1] = signal[x.rank() - 1] / 2 + 1;
    let (real, complex) = (x.dtype.complex().real(), x.dtype.complex());
    let (from, to) = match kind {
        Fft::Forward | Fft::Inverse => (Type::new(complex, &signal), Type::new(complex, &signal)),
        Fft::RealForward => (Type::new(real, &signal), Type::new(complex, &half)),
        Fft::RealInverse => (Type::new(complex, &half), Type::new(real, &signal)),
    };
    need(x.matches(&from), "the dtype or the lengths do not match")?;
    Ok(to)
}

fn linalg(op: Linalg, inputs: &[&Type]) -> Rule<Types> {
    let ([a], rest) = leading(inputs)?;
    supported(matches!(a.dtype.real(), DType::F32 | DType::F64))?;
    let (batch, &[m, n]) = a.shape.split_last_chunk().ok_or("it needs a matrix")?;
    let of = |dtype, tail: &[usize]| Type::new(dtype, &[batch, tail].concat());
    let (dtype, k) = (a.dtype, m.min(n));
    let solves = matches!(op, Linalg::TriangularSolve { .. });
    need(rest.len() == usize::from(solves), "the number of inputs is wrong")?;
    let square =
        matches!(op, Linalg::Cholesky | Linalg::Eigh | Linalg::Hessenberg | Linalg::Eig | Linalg::Schur);
    need(m == n || !(solves || square), "the matrix is not square")?;
    Ok(match op {
        Linalg::Cholesky => smallvec![of(dtype, &[n, n])],
        Linalg::TriangularSolve { .. } => {
            let x = of(dtype, &[n, rest[0].shape.last().copied().unwrap_or(0)]);
            need(x.matches(rest[0]), "the right-hand side does not match the matrix")?;
            smallvec![x]
        }
        Linalg::Lu => smallvec![of(dtype, &[m, n]), of(DType::I64, &[m])],
        Linalg::Qr { full } => {
            let k = if full { m } else { k };
            smallvec![of(dtype, &[m, k]), of(dtype, &[k, n])]
        }
        Linalg::Eigh => smallvec![of(dtype.real(), &[n]), of(dtype, &[n, n])],
        Linalg::Svd { full } => {
            let (left, right) = if full { (m, n) } else { (k, k) };
            smallvec![of(dtype, &[m, left]), of(dtype.real(), &[k]), of(dtype, &[right, n])]
        }
        Linalg::SingularValues => smallvec![of(dtype.real(), &[k])],
        Linalg::Householder { .. } => smallvec![of(dtype, &[m, n]), of(dtype, &[k]), of(DType::I64, &[n])],
        Linalg::Hessenberg => smallvec![of(dtype, &[n, n]), of(dtype, &[n.saturating_sub(1)])],
        Linalg::Eig => smallvec![of(dtype.complex(), &[n]), of(dtype.complex(), &[n, n])],
        Linalg::Schur => smallvec![of(dtype, &[n, n]); 2],
    })
}

fn all_match(a: &[&Type], b: &[Type]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.matches(b))
}

fn call(region: &Region, inputs: &[&Type]) -> Rule<Types> {
    need(all_match(inputs, region.input_types()), "the inputs do not match the region's")?;
    Ok(region.output_types().into())
}

fn cond(branches: &[Region], inputs: &[&Type]) -> Rule<Types> {
    let ([index], operands) = leading(inputs)?;
    need(index.matches(&Type::scalar(DType::I64)), "the index must be an int64 scalar")?;
    let (first, others) = branches.split_first().ok_or("there are no branches")?;
    others.iter().try_fold(call(first, operands)?, |types, branch| {
        let results = call(branch, operands)?;
        need(results.len() == types.len(), "the branches return different numbers of results")?;
        types.iter().zip(&results).map(|(a, b)| paired(a, b)).collect()
    })
}

fn scan(scan: &Scan, inputs: &[&Type]) -> Rule<Types> {
    let (whole, xs) =
        inputs.split_at_checked(scan.consts.saturating_add(scan.carries)).ok_or("too few inputs")?;
    need(xs.iter().all(|x| x.shape.first() == Some(&scan.length)), "a scanned input has the wrong length")?;
    let rows: Vec<Type> = xs.iter().map(|x| x.with_shape(&x.shape[1..])).collect();
    let mut results = call(&scan.body, &whole.iter().copied().chain(&rows).collect::<Vec<_>>())?;
    let (carries, ys) = results.split_at_mut_checked(scan.carries).ok_or("the body returns too little")?;
    need(all_match(&whole[scan.consts..], carries), "the body changes a carry's type")?;
    ys.iter_mut().for_each(|y| y.shape.insert(0, scan.length));
    Ok(results)
}

fn rule(op: &Op, inputs: &[&Type]) -> Rule<Types> {
    let only = || exactly(inputs).map(|[x]| x);
    let result = match op {
        Op::Constant { value, weak } => exactly::<0>(inputs).map(|_| value.ty().with_weak(*weak))?,
        Op::Iota { dtype, shape, axis } => {
            exactly::<0>(inputs)?;
            supported(dtype.is_integer() || dtype.is_float()).and(ascending(&[*axis], shape.len()))?;
            Type::new(*dtype, shape)
        }
        Op::Unary(op) => {
            let x = only()?;
            supported(op.accepts(x.dtype))?;
            match op {
                Unary::IsFinite => x.with_dtype(DType::Bool),
                Unary::Abs | Unary::Real | Unary::Imag => {
                    Type { dtype: x.dtype.real(), ..x.with_shape(&x.shape) }
                }
                _ => x.with_shape(&x.shape),
            }
        }
        Op::Binary(op) => {
            let [a, b] = exactly(inputs)?;
            let mut ty = paired(a, b)?;
            supported(op.accepts(ty.dtype))?;
            if *op == Binary::Complex {
                supported(matches!(ty.dtype, DType::F32 | DType::F64))?;
                ty.dtype = ty.dtype.complex();
            }
            ty
        }
        Op::Compare(op) => {
            let [a, b] = exactly(inputs)?;
            supported(op.accepts(a.dtype)).and(paired(a, b))?.with_dtype(DType::Bool)
        }
        Op::Select => {
            let [predicate, a, b] = exactly(inputs)?;
            need(
                predicate.dtype == DType::Bool && predicate.shape == a.shape,
                "it needs a bool of the same shape",
            )?;
            paired(a, b)?
        }
        Op::Fma => {
            let [a, b, c] = exactly(inputs)?;
            supported(matches!(a.dtype, DType::F32 | DType::F64))?;
            paired(&paired(a, b)?, c)?
        }
        Op::Entropy(shape) => exactly::<0>(inputs).map(|_| Type::new(DType::U32, shape))?,
        Op::Convert { dtype, weak } => Type { weak: *weak, ..only()?.with_dtype(*dtype) },
        Op::Bitcast(dtype) => {
            let x = only()?;
            supported([x.dtype, *dtype].iter().all(|d| d.is_integer() || d.is_float()))?;
            need(x.dtype.bits() == dtype.bits(), "the widths differ")?;
            x.with_dtype(*dtype)
        }
        Op::Broadcast { shape, axes } => {
            let x = only()?;
            ascending(axes, shape.len())?;
            let fits = x.shape.iter().zip(axes).all(|(&n, &axis)| n == 1 || n == shape[axis]);
            need(axes.len() == x.rank() && fits, "it does not fit the new shape")?;
            x.with_shape(shape)
        }
        Op::Reshape(shape) => {
            let size = shape.iter().try_fold(1usize, |n, &d| n.checked_mul(d));
            need(size == Some(only()?.size()), "the number of elements would change")?;
            only()?.with_shape(shape)
        }
        Op::Transpose(axes) => {
            let x = only()?;
            permutation(axes, x.rank())?;
            x.with_shape(&pick(&x.shape, axes))
        }
        Op::Reverse(axes) => distinct(axes, only()?.rank()).and(only())?.clone(),
        Op::Slice(slice) => {
            let (x, Slice { start, limit, step }) = (only()?, &**slice);
            need(
                [start, limit, step].iter().all(|s| s.len() == x.rank()),
                "the bounds do not match the rank",
            )?;
            let shape = (0..x.rank()).map(|i| {
                need(
                    start[i] <= limit[i] && limit[i] <= x.shape[i] && step[i] > 0,
                    "the bounds are out of range",
                )?;
                Ok((limit[i] - start[i]).div_ceil(step[i]))
            });
            x.with_shape(&shape.collect::<Rule<Shape>>()?)
        }
        Op::Pad(pad) => {
            let [x, fill] = exactly(inputs)?;
            need(fill.rank() == 0, "the fill must be a scalar")?;
            need(
                pad.edges.len() == x.rank() && pad.interior.len() == x.rank(),
                "it needs widths for every axis",
            )?;
            let axis = |i: usize| length(padded(x.shape[i], pad.interior[i].saturating_add(1), pad.edges[i]));
            joined(x, fill, &(0..x.rank()).map(axis).collect::<Rule<Shape>>()?)?
        }
        Op::Concat(axis) => {
            let ([first], rest) = leading(inputs)?;
            ascending(&[*axis], first.rank())?;
            rest.iter().try_fold(first.clone(), |mut ty, x| {
                let fits =
                    x.rank() == ty.rank() && (0..x.rank()).all(|i| i == *axis || x.shape[i] == ty.shape[i]);
                need(fits, "the shapes differ off the joined axis")?;
                ty.shape[*axis] = ty.shape[*axis].saturating_add(x.shape[*axis]);
                joined(&ty, x, &ty.shape)
            })?
        }
        Op::DynamicSlice(size) => {
            let ([x], rest) = leading(inputs)?;
            starts(x, size, rest)?;
            x.with_shape(size)
        }
        Op::DynamicUpdateSlice => {
            let ([x, update], rest) = leading(inputs)?;
            starts(x, &update.shape, rest)?;
            joined(x, update, &x.shape)?
        }
        Op::Gather(indexing) => {
            let ([x], indices) = leading(inputs)?;
            let shape = gathered(x, indexing, indices)?;
            need(x.size() > 0 || shape.contains(&0), "an indexed axis is empty")?;
            x.with_shape(&shape)
        }
        Op::Scatter { indexing, combine } => {
            let ([x, updates], indices) = leading(inputs)?;
            supported(combine.is_none_or(|monoid| Binary::from(monoid).accepts(x.dtype)))?;
            need(updates.shape == gathered(x, indexing, indices)?, "the updates have the wrong shape")?;
            joined(x, updates, &x.shape)?
        }
        Op::Reduce { monoid, axes } => {
            let x = only()?;
            supported(Binary::from(*monoid).accepts(x.dtype)).and(ascending(axes, x.rank()))?;
            x.with_shape(&pick(&x.shape, &other_axes(x.rank(), axes)))
        }
        Op::ArgReduce { axis, .. } => {
            let x = only()?;
            supported(!x.dtype.is_complex()).and(ascending(&[*axis], x.rank()))?;
            need(x.shape[*axis] > 0, "the axis is empty")?;
            Type::new(DType::I64, &pick(&x.shape, &other_axes(x.rank(), &[*axis])))
        }
        Op::Cumulative { monoid, axis, .. } => {
            let x = only()?;
            supported(Binary::from(*monoid).accepts(x.dtype)).and(ascending(&[*axis], x.rank()))?;
            x.clone()
        }
        Op::ReduceWindow { monoid, size, window } => {
            let x = only()?;
            supported(Binary::from(*monoid).accepts(x.dtype))
                .and(need(!size.contains(&0), "the window is empty"))?;
            x.with_shape(&slid(&x.shape, size, window)?)
        }
        Op::Dot(dims) => exactly(inputs).and_then(|[a, b]| dot(dims, a, b))?,
        Op::Conv(dims) => exactly(inputs).and_then(|[x, w]| conv(dims, x, w))?,
        Op::Sort { axis, keys } => {
            need((1..=inputs.len()).contains(keys), "the number of keys is out of range")?;
            supported(inputs[..*keys].iter().all(|x| !x.dtype.is_complex()))?;
            need(inputs.iter().all(|x| x.shape == inputs[0].shape), "the shapes differ")?;
            ascending(&[*axis], inputs[0].rank())?;
            return Ok(inputs.iter().copied().cloned().collect());
        }
        Op::TopK(k) => {
            let mut x = only()?.clone();
            supported(!x.dtype.is_complex())?;
            *x.shape.last_mut().filter(|n| **n >= *k).ok_or("k is larger than the last axis")? = *k;
            let positions = x.with_dtype(DType::I64);
            return Ok(smallvec![x, positions]);
        }
        Op::SearchSorted { .. } => {
            let [sorted, queries] = exactly(inputs)?;
            let batch = |x: &Type| x.shape.split_last().map(|(_, batch)| Shape::from_slice(batch));
            need(sorted.rank() > 0 && batch(sorted) == batch(queries), "the leading dimensions differ")?;
            supported(!sorted.dtype.is_complex())?;
            joined(sorted, queries, &queries.shape)?.with_dtype(DType::I64)
        }
        Op::Fft { kind, lengths } => fft(*kind, lengths, only()?)?,
        Op::Threefry => {
            let word = exactly::<4>(inputs)?[0].with_dtype(DType::U32);
            need(inputs.iter().all(|x| x.matches(&word)), "it needs uint32 arrays of one shape")?;
            return Ok(smallvec![word; 2]);
        }
        Op::Linalg(op) => return linalg(*op, inputs),
        Op::Cond(branches) => return cond(branches, inputs),
        Op::While { cond, body, consts } => {
            let scalar = all_match(&[&Type::scalar(DType::Bool)], &call(cond, inputs)?);
            need(scalar, "the condition must return a scalar bool")?;
            let carries = call(body, inputs)?;
            let kept = inputs.get(*consts..).is_some_and(|initial| all_match(initial, &carries));
            return need(kept, "the body changes a carry's type").and(Ok(carries));
        }
        Op::Scan(attributes) => return scan(attributes, inputs),
        Op::Checkpoint(body) | Op::Custom { body, .. } | Op::Native { body, .. } => {
            return call(body, inputs);
        }
        Op::Transposable { results, .. } => return Ok(results.iter().cloned().collect()),
        Op::StopGradient | Op::AxisSum(_) => only()?.clone(),
        Op::Barrier => return Ok(inputs.iter().copied().cloned().collect()),
        Op::Shard(sharding) => {
            need(sharding.axes.len() == only()?.rank(), "the sharding does not match the rank")?;
            distinct(&sharding.axes.concat(), sharding.mesh.len()).and(only())?.clone()
        }
        Op::Check(_) => {
            let [failed, detail] = exactly(inputs)?;
            let fits = failed.dtype == DType::Bool && detail.matches(&failed.with_dtype(DType::I64));
            return need(fits, "it needs a bool and an int64 of one shape").and(Ok(Types::new()));
        }
        Op::Callback { results, .. } => {
            let ([live], _) = leading(inputs)?;
            need(live.matches(&Type::scalar(DType::Bool)), "the first input must be a scalar bool")?;
            return Ok(results.iter().cloned().collect());
        }
    };
    Ok(Types::from_buf([result]))
}
