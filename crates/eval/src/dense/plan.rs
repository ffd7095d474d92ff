//! `Dot` and `Conv` in the kernels' terms.

use anyhow::Result;
use tenzr_dense::{Convolution, Element, Epilogue, Groups, Loop, Nest, OutOfMemory, Product, Slide, View};

use tenzr_ir::{DType, Dot, Op, Window};

/// The kernels' name for a dtype, if they take it.
pub fn element(dtype: DType) -> Option<Element> {
    match dtype {
        DType::BF16 => Some(Element::BF16),
        DType::F16 => Some(Element::F16),
        DType::F32 => Some(Element::F32),
        DType::F64 => Some(Element::F64),
        DType::C64 => Some(Element::C64),
        DType::C128 => Some(Element::C128),
        DType::I32 | DType::U32 => Some(Element::I32),
        DType::I64 | DType::U64 => Some(Element::I64),
        _ => None,
    }
}

/// As [`element`], and also the narrow integers, which only a `Dot` of two of them takes.
pub fn operand_element(dtype: DType) -> Option<Element> {
    match dtype {
        DType::I8 => Some(Element::I8),
        DType::U8 => Some(Element::U8),
        DType::I16 => Some(Element::I16),
        _ => element(dtype),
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
    error!(Memory, "cannot allocate {bytes} bytes of working space for a product or a window")
}

/// A `Dot` or `Conv`, planned for fixed views of its operands and its result.
pub enum Plan {
    Dot(Box<Product>),
    Conv(Convolution),
}

impl Plan {
    /// The result of 16-bit float operands is float32, and that of narrow integers has 32 bits.
    pub fn new(op: &Op, dtypes: [DType; 2], views: [&View; 3]) -> Result<Plan> {
        match (op, operand_element(dtypes[0]).zip(operand_element(dtypes[1])).map(<[Element; 2]>::from)) {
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

    pub fn run(&self, a: &[u8], b: &[u8], out: &mut [u8]) -> Result<()> {
        self.run_then(a, b, out, None).map(drop)
    }

    /// Says whether it called the epilogue, as [`Product::run_then`] does.
    pub fn run_then(&self, a: &[u8], b: &[u8], out: &mut [u8], epilogue: Option<Epilogue>) -> Result<bool> {
        match self {
            Plan::Dot(product) => product.run_then(a, b, out, epilogue),
            Plan::Conv(convolution) => convolution.run_then(a, b, out, epilogue),
        }
        .map_err(out_of_memory)
    }
}
