//! `Dot` and `Conv` in the kernels' terms.

use anyhow::Result;
use tenzr_dense::{Convolution, Epilogue, Groups, Loop, Nest, Product, Slide, View};
use tenzr_simd::{Lane, OutOfMemory};

use tenzr_ir::{DType, Dot, Op, Window};

/// The kernels' name for a dtype, if they take it.
pub fn element(dtype: DType) -> Option<Lane> {
    operand_element(dtype).filter(|lane| lane.size() >= 4 || !lane.is_integer())
}

/// As [`element`], and also the narrow integers, which only a product of two of them takes.
pub fn operand_element(dtype: DType) -> Option<Lane> {
    match crate::elementwise::table::lane(dtype)? {
        Lane::Bool | Lane::U16 => None,
        Lane::U32 => Some(Lane::I32),
        Lane::U64 => Some(Lane::I64),
        lane => Some(lane),
    }
}

/// The loops of a `Dot` over views of its operands and its result.
pub fn nest(dot: &Dot, [a, b, out]: [&View; 3]) -> Nest {
    let both = |axes: &[tenzr_ir::Axes; 2]| -> Vec<_> {
        axes[0].iter().zip(&axes[1]).map(|(&i, &j)| (a.shape[i], a.strides[i], b.strides[j])).collect()
    };
    let left = dot.free(0, a.shape.len()).into_iter().map(|i| (a.shape[i], a.strides[i], 0));
    let right = dot.free(1, b.shape.len()).into_iter().map(|j| (b.shape[j], 0, b.strides[j]));
    let axes = both(&dot.batch).into_iter().chain(left).chain(right).chain(both(&dot.contract));
    let out_steps = out.strides.iter().copied().chain(std::iter::repeat(0));
    let loops = axes.zip(out_steps).map(|((len, a, b), out)| Loop { len, steps: [a, b, out] }).collect();
    Nest { start: [a.start, b.start, out.start], loops }
}

pub(super) fn slides(window: &Window) -> Vec<Slide> {
    let slide = |axis: usize| Slide {
        stride: window.strides[axis],
        before: window.padding[axis].0,
        base_dilation: window.base_dilation[axis],
        window_dilation: window.window_dilation[axis],
    };
    (0..window.strides.len()).map(slide).collect()
}

pub fn out_of_memory(OutOfMemory(bytes): OutOfMemory) -> anyhow::Error {
    error!(Memory, "cannot allocate {bytes} bytes of working space")
}

/// A `Dot` or `Conv`, planned for fixed views of its operands and its result.
pub enum Plan {
    Dot(Box<Product>),
    Conv(Convolution),
}

impl Plan {
    /// The result of 16-bit float operands is float32, and that of narrow integers has 32 bits.
    pub fn new(op: &Op, dtypes: [DType; 2], views: [&View; 3]) -> Result<Plan> {
        match (op, operand_element(dtypes[0]).zip(operand_element(dtypes[1])).map(<[Lane; 2]>::from)) {
            (Op::Dot(dot), Some(operands)) => Ok(Plan::Dot(Product::new(operands, &nest(dot, views)).into())),
            (Op::Conv(conv), Some(operands)) => {
                let views =
                    [&views[0].pick(&conv.input), &views[1].pick(&conv.kernel), &views[2].pick(&conv.output)];
                let groups = match conv.batch_groups {
                    1 => Groups::Features(conv.feature_groups),
                    count => Groups::Batch(count),
                };
                let planned = Convolution::new(operands, views, &slides(&conv.window), groups);
                planned.map(Plan::Conv).map_err(out_of_memory)
            }
            _ => fail!(Type, "{} of {} has no product kernel", op.name(), dtypes[0]),
        }
    }

    /// Says whether it called the epilogue, as [`Product::run`] does.
    pub fn run(&self, a: &[u8], b: &[u8], out: &mut [u8], epilogue: Option<Epilogue>) -> Result<bool> {
        match self {
            Plan::Dot(product) => product.run(a, b, out, epilogue),
            Plan::Conv(convolution) => convolution.run(a, b, out, epilogue),
        }
        .map_err(out_of_memory)
    }
}
