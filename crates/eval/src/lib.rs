//! The host evaluator: runs primitives and graphs without compiling anything.

#[macro_use]
extern crate tenzr_ir;

pub mod dense;
mod effects;
pub mod elementwise;
mod index;
mod interpreter;
mod linalg;
mod moves;
mod nans;
mod order;

use anyhow::Result;
use smallvec::{SmallVec, smallvec};

pub use effects::{call_host, draw_entropy, failure};
pub use index::Selection;
pub use interpreter::{Interpreter, OutOfFuel, has_nan};
pub use order::arrange_by;

use tenzr_ir::{DType, Graph, Loc, Op, Tensor, Type};

pub type Tensors = SmallVec<[Tensor; 1]>;

/// Runs one primitive. `results` are its result types, and `loc` goes into a failed check's message.
pub fn op(op: &Op, inputs: &[Tensor], results: &[Type], loc: Loc) -> Result<Vec<Tensor>> {
    Ok(Interpreter::default().op(op, &mut inputs.to_vec(), results, loc)?.into_vec())
}

/// Runs a graph, effects included.
pub fn graph(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    Interpreter::default().graph(graph, inputs)
}

/// Runs a graph, and fails with the first op whose NaN reaches a result. Callbacks that return nothing are skipped.
pub fn find_nan(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    Interpreter::find_nan(graph, inputs)
}

/// Whether the op's result is a view of its first input, at least if that is dense.
pub fn is_view(op: &Op) -> bool {
    op.is_rearrangement() || matches!(op, Op::Bitcast(_) | Op::DynamicSlice(_) | Op::StopGradient)
}

/// Whether the op's result is its first input with some elements changed.
pub fn is_update(op: &Op) -> bool {
    matches!(op, Op::DynamicUpdateSlice | Op::Scatter { .. })
}

/// Whether [`write`] can run the op.
pub fn writes(op: &Op) -> bool {
    is_update(op)
        || matches!(
            op,
            Op::Pad(_)
                | Op::Concat(_)
                | Op::Gather(_)
                | Op::ArgReduce { .. }
                | Op::Cumulative { .. }
                | Op::Sort { .. }
                | Op::TopK(_)
                | Op::SearchSorted { .. }
                | Op::Fft { .. }
                | Op::Threefry
                | Op::Linalg(_)
        )
}

/// Runs an op that [`writes`] accepts, into dense buffers of the types `results`.
pub fn write(op: &Op, inputs: &[Tensor], results: &[Type], outputs: &mut [&mut [u8]]) -> Result<()> {
    if outputs.iter().all(|out| out.is_empty()) {
        return Ok(());
    }
    let (x, result) = (&inputs[0], &results[0]);
    match op {
        Op::Pad(pad) => moves::pad(pad, x, &inputs[1], &result.shape, outputs[0]),
        Op::Concat(axis) => moves::concat(*axis, inputs, &result.shape, outputs[0]),
        Op::Gather(indexing) => Selection::plain(indexing, &inputs[1..]).gather(x, outputs[0]),
        Op::DynamicUpdateSlice | Op::Scatter { .. } => {
            x.copy_to(outputs[0]);
            update(op, &inputs[1..], result, outputs[0])?;
        }
        Op::ArgReduce { max, axis } => order::arg_reduce(*max, *axis, x, outputs[0])?,
        Op::Cumulative { monoid, axis, reverse } => {
            order::cumulative(*monoid, *axis, *reverse, x, outputs[0])?
        }
        Op::Sort { axis, keys } => order::sort(*axis, *keys, inputs, outputs)?,
        Op::TopK(k) => order::top_k(*k, x, outputs)?,
        Op::SearchSorted { right } => order::search_sorted(*right, x, &inputs[1], outputs[0])?,
        Op::Fft { kind, lengths } => linalg::fft(*kind, lengths, x, result, outputs[0])?,
        Op::Threefry => moves::threefry(inputs, outputs)?,
        Op::Linalg(op) => linalg::decompose(*op, inputs, results, outputs)?,
        _ => fail!(NotImplemented, "{} does not write its results in place", op.name()),
    }
    Ok(())
}

/// Runs an op that [`is_update`] accepts on `target`, which holds its first input. `rest` are the other inputs.
pub fn update(op: &Op, rest: &[Tensor], result: &Type, target: &mut [u8]) -> Result<()> {
    match op {
        _ if target.is_empty() || rest[0].size() == 0 => {}
        Op::Scatter { indexing, combine } => {
            Selection::plain(indexing, &rest[1..]).scatter(*combine, &rest[0], result, target)?
        }
        _ => moves::update_slice(&rest[0], &rest[1..], &result.shape, target),
    }
    Ok(())
}

/// Runs an op that has no regions and no effects. An update reuses its first input if nothing else holds it.
fn pure(op: &Op, inputs: &mut [Tensor], results: &[Type]) -> Result<Tensors> {
    if let [x, rest @ ..] = inputs
        && is_update(op)
        && let Some(target) = x.bytes_mut()
    {
        update(op, rest, &results[0], target)?;
        return Ok(smallvec![x.clone()]);
    }
    let result = match op {
        Op::Constant { value, .. } => (**value).clone(),
        Op::Iota { dtype, shape, axis } => moves::iota(*dtype, shape, *axis)?,
        Op::Convert { dtype, .. } if *dtype == inputs[0].dtype() => inputs[0].clone(),
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Fma | Op::Convert { .. } => {
            elementwise::map(op, inputs, &results[0])?
        }
        Op::Entropy(shape) => Tensor::build(DType::U32, shape, draw_entropy)?,
        Op::Reduce { monoid, axes } => elementwise::reduce(*monoid, axes, &inputs[0])?,
        Op::Dot(_) | Op::Conv(_) | Op::ReduceWindow { .. } => dense::run(op, inputs, &results[0])?,
        Op::Bitcast(dtype) => inputs[0].with_dtype(*dtype),
        Op::Broadcast { shape, axes } => inputs[0].broadcast(shape, axes),
        Op::Reshape(shape) => inputs[0].reshape(shape)?,
        Op::Transpose(permutation) => inputs[0].transpose(permutation),
        Op::Reverse(axes) => moves::reverse(&inputs[0], axes),
        Op::Slice(slice) => moves::slice(&inputs[0], &slice.start, &slice.step, &results[0].shape),
        Op::DynamicSlice(size) => moves::dynamic_slice(&inputs[0], &inputs[1..], size),
        Op::StopGradient | Op::Barrier | Op::Shard(_) => return Ok(inputs.iter().cloned().collect()),
        Op::Pad(_)
        | Op::Concat(_)
        | Op::DynamicUpdateSlice
        | Op::Gather(_)
        | Op::Scatter { .. }
        | Op::ArgReduce { .. }
        | Op::Cumulative { .. }
        | Op::Sort { .. }
        | Op::TopK(_)
        | Op::SearchSorted { .. }
        | Op::Fft { .. }
        | Op::Threefry
        | Op::Linalg(_) => return build(results, |outputs| write(op, inputs, results, outputs)),
        Op::AxisSum(name) => fail!(Value, "psum over the axis {name:?} is outside any vmap of that name"),
        Op::Transposable { .. } => {
            fail!(Type, "a custom_vjp function has no forward-mode derivative; define it with custom_jvp")
        }
        Op::Cond(_)
        | Op::While { .. }
        | Op::Scan(_)
        | Op::Checkpoint(_)
        | Op::Custom { .. }
        | Op::Native { .. }
        | Op::Check(_)
        | Op::Callback { .. } => unreachable!("the interpreter runs {}", op.name()),
    };
    Ok(Tensors::from_buf([result]))
}

/// New dense arrays, every byte of which `fill` writes.
fn build(types: &[Type], fill: impl FnOnce(&mut [&mut [u8]]) -> Result<()>) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    for ty in types {
        tensors.push(Tensor::build(ty.dtype, &ty.shape, |_| {})?);
    }
    let mut buffers: SmallVec<[&mut [u8]; 3]> = tensors.iter_mut().filter_map(Tensor::bytes_mut).collect();
    fill(&mut buffers)?;
    drop(buffers);
    Ok(tensors)
}

/// The values as a dense array of `dtype`.
fn dense_as(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype {
        return x.dense();
    }
    let op = Op::Convert { dtype, weak: false };
    elementwise::map(&op, std::slice::from_ref(x), &Type::new(dtype, x.shape()))?.dense()
}

/// The dtype of 32 bits or more that holds every value of `dtype`. The kernels that compare or combine take no other.
fn widened(dtype: DType) -> DType {
    match dtype.bits() {
        32.. => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

/// Fills `out`, of type `ty`, from what `fill` writes as the dtype `wide`.
fn write_through(wide: DType, ty: &Type, out: &mut [u8], fill: impl FnOnce(&mut [u8])) -> Result<()> {
    if wide == ty.dtype {
        fill(out);
    } else {
        dense_as(&Tensor::build(wide, &ty.shape, fill)?, ty.dtype)?.copy_to(out);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tenzr_ir::{Dot, Monoid, infer};

    use super::*;

    fn run(primitive: Op, inputs: &[Tensor]) -> Tensor {
        let types: Vec<Type> = inputs.iter().map(Tensor::ty).collect();
        let results = infer(&primitive, &types.iter().collect::<Vec<_>>()).unwrap();
        op(&primitive, inputs, &results, Loc::UNKNOWN).unwrap()[0].dense().unwrap()
    }

    fn matrix() -> Tensor {
        Tensor::from_slice(&[2, 2], &[1f32, 2., 3., 4.]).unwrap()
    }

    #[test]
    fn ops_follow_the_strides_of_a_view() {
        let (x, turned) = (matrix(), matrix().transpose(&[1, 0]));
        let sums = run(Op::Reduce { monoid: Monoid::Sum, axes: smallvec![1] }, std::slice::from_ref(&turned));
        assert_eq!(sums.elements::<f32>(), [4., 6.]);
        assert_eq!(run(Op::Fma, &[x.clone(), turned, x]).elements::<f32>(), [2., 8., 9., 20.]);
    }

    #[test]
    fn a_kept_plan_serves_only_its_own_strides() {
        let contract = [smallvec![1], smallvec![0]];
        let dot =
            Op::Dot(Box::new(Dot { batch: Default::default(), contract, precision: Default::default() }));
        for _ in 0..2 {
            assert_eq!(run(dot.clone(), &[matrix(), matrix()]).elements::<f32>(), [7., 10., 15., 22.]);
            let turned = matrix().transpose(&[1, 0]);
            assert_eq!(run(dot.clone(), &[matrix(), turned]).elements::<f32>(), [5., 11., 11., 25.]);
        }
    }

    #[test]
    fn an_update_clamps_its_start_and_leaves_a_shared_array_alone() {
        let [x, part] = [&[1i32, 2, 3][..], &[8, 9]].map(|x| Tensor::from_slice(&[x.len()], x).unwrap());
        let updated = run(Op::DynamicUpdateSlice, &[x.clone(), part, Tensor::scalar(DType::I64, 7i64)]);
        assert_eq!([x.elements::<i32>(), updated.elements()], [[1, 2, 3], [1, 8, 9]]);
    }
}
