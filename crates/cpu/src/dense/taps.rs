//! Convolutions of one channel with a few taps, as sums of shifted slices.
//!
//! A product would have one row, and a padded copy. A fused region needs neither, and takes in its neighbours.

use anyhow::Result;
use smallvec::smallvec;
use tenzr_ir::{Axes, Binary, DType, Graph, Node, Op, Pad, Padding, Scalar, Shape, Slice, Tensor, Value};

/// With more, a product's fused multiply-adds make up for its copy.
const MOST_TAPS: usize = 25;

pub fn are_few(graph: &Graph, node: &Node) -> bool {
    let Op::Conv(conv) = &node.op else { return false };
    let [input, kernel, result] =
        [node.inputs[0], node.inputs[1], node.result()].map(|value| graph.ty(value));
    matches!(result.dtype, DType::F32 | DType::F64)
        && input.size().min(result.size()) > 0
        && (1..=MOST_TAPS).contains(&kernel.size())
        && conv.kernel[..2].iter().all(|&axis| kernel.shape[axis] == 1)
        && conv.window.base_dilation.iter().all(|&step| step == 1)
}

pub fn spell_out(graph: &mut Graph, node: &Node, [input, kernel]: [Value; 2]) -> Result<Value> {
    let Op::Conv(conv) = &node.op else { unreachable!("only convolutions have taps") };
    let (size, ty) = (graph.ty(kernel).shape.clone(), graph.ty(input).clone());
    let (window, rank) = (&conv.window, ty.rank());
    let mut push = |op, inputs: &[Value]| graph.push(op, inputs, node.loc).map(|results| results[0]);
    let (mut edges, mut shape): (Padding, Shape) = (smallvec![(0, 0); rank], ty.shape.clone());
    let mut strides: Shape = smallvec![1; rank];
    for (i, &axis) in conv.input[2..].iter().enumerate() {
        let (reach, (low, high)) =
            ((size[conv.kernel[2 + i]] - 1) * window.window_dilation[i], window.padding[i]);
        (edges[axis], strides[axis]) = ((low, high), window.strides[i]);
        shape[axis] = ((shape[axis] as i64 + low + high) as usize - reach).div_ceil(strides[axis]);
    }
    let value = Tensor::scalar(ty.dtype, Scalar::Int(0)).into();
    let zero = push(Op::Constant { value, weak: false }, &[])?;
    let padded = match edges.iter().all(|&edges| edges == (0, 0)) {
        true => input,
        false => push(Op::Pad(Box::new(Pad { edges, interior: smallvec![0; rank] })), &[input, zero])?,
    };
    let slice = |start: Shape, shape: &[usize]| {
        let limit = (0..rank).map(|axis| start[axis] + (shape[axis] - 1) * strides[axis] + 1).collect();
        Op::Slice(Box::new(Slice { start, limit, step: strides.clone() }))
    };
    let spread = || Op::Broadcast { shape: shape.clone(), axes: Axes::new() };
    // A sum starts from zero, so that it is never a negative zero.
    let mut sum = push(spread(), &[zero])?;
    for mut rest in 0..size.iter().product() {
        let (mut tap, mut shift): (Shape, Shape) = (smallvec![0; rank], smallvec![0; rank]);
        for i in (2..rank).rev() {
            let axis = conv.kernel[i];
            (tap[axis], rest) = (rest % size[axis], rest / size[axis]);
            shift[conv.input[i]] = tap[axis] * window.window_dilation[i - 2];
        }
        let weight = push(slice(tap, &vec![1; rank]), &[kernel])?;
        let weight = push(Op::Reshape(Shape::new()), &[weight])?;
        let factors = [push(slice(shift, &shape), &[padded])?, push(spread(), &[weight])?];
        let term = push(Op::Binary(Binary::Mul), &factors)?;
        sum = push(Op::Binary(Binary::Add), &[sum, term])?;
    }
    let mut order: Axes = smallvec![0; rank];
    conv.output.iter().zip(&conv.input).for_each(|(&to, &from)| order[to] = from);
    if order.is_sorted() { Ok(sum) } else { push(Op::Transpose(order), &[sum]) }
}
