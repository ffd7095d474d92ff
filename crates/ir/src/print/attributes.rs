//! How each primitive and its attributes are spelled.

use std::fmt::{self, Display, Formatter};

use super::joined;
use crate::*;

/// Constants show this many elements at most.
const SHOWN_ELEMENTS: usize = 8;

/// The name of an op, then its attributes in brackets. What the result's type shows is left out.
pub fn label(op: &Op) -> impl Display {
    fmt::from_fn(move |out| out.write_str(op.name()).and_then(|()| attributes(op, out)))
}

/// What to call an op's region at this position.
pub fn region_title(op: &Op, position: usize) -> String {
    match (op, position) {
        (Op::Cond(_), _) => format!("branch{position}"),
        (Op::While { .. }, 0) => "cond".into(),
        _ => "body".into(),
    }
}

fn element(value: &Tensor, index: usize) -> String {
    // The shortest digits that name a float32 are fewer than those of the same value as a float64.
    let real = |x: f64| match value.dtype().real() {
        DType::F64 => format!("{x:?}"),
        _ => format!("{:?}", x as f32),
    };
    match value.get(index) {
        Scalar::Bool(b) => b.to_string(),
        Scalar::Int(i) => i.to_string(),
        Scalar::Float(x) => real(x),
        Scalar::Complex(re, im) => format!("({}, {})", real(re), real(im)),
    }
}

/// The first elements of an array, as a flat list.
pub fn elements(value: &Tensor, limit: usize) -> String {
    let shown = (0..value.size().min(limit)).map(|i| element(value, i));
    format!("[{}{}]", joined(shown), if value.size() > limit { ", ..." } else { "" })
}

fn window(Window { strides, padding, base_dilation, window_dilation }: &Window) -> String {
    let mut text = format!("strides={strides:?} padding={padding:?}");
    for (name, steps) in [("base_dilation", base_dilation), ("window_dilation", window_dilation)] {
        if steps.iter().any(|&step| step != 1) {
            text += &format!(" {name}={steps:?}");
        }
    }
    text
}

fn flag(name: &str, set: bool) -> String {
    if set { format!(" {name}") } else { String::new() }
}

fn precision(precision: Precision) -> &'static str {
    match precision {
        Precision::Fastest => " precision=fastest",
        Precision::High => " precision=high",
        Precision::Highest => "",
    }
}

fn attributes(op: &Op, out: &mut Formatter<'_>) -> fmt::Result {
    match op {
        Op::Constant { value, .. } => out.write_str(&elements(value, SHOWN_ELEMENTS)),
        Op::Iota { axis, .. } | Op::Concat(axis) => write!(out, "[axis={axis}]"),
        Op::Broadcast { axes, .. } if axes.is_empty() => Ok(()),
        Op::Broadcast { axes, .. } | Op::Transpose(axes) | Op::Reverse(axes) => {
            write!(out, "[axes={axes:?}]")
        }
        Op::Slice(slice) => {
            let range = |i: usize| match slice.step[i] {
                1 => format!("{}:{}", slice.start[i], slice.limit[i]),
                step => format!("{}:{}:{step}", slice.start[i], slice.limit[i]),
            };
            write!(out, "[{}]", joined((0..slice.start.len()).map(range)))
        }
        Op::Pad(pad) => write!(out, "[edges={:?} interior={:?}]", pad.edges, pad.interior),
        Op::Gather(Indexing { axes, at }) => write!(out, "[axes={axes:?} at={at}]"),
        Op::Scatter { indexing: Indexing { axes, at }, combine } => {
            write!(out, "[{} axes={axes:?} at={at}]", combine.map_or("set", Monoid::name))
        }
        Op::Reduce { monoid, axes } => write!(out, "[{} axes={axes:?}]", monoid.name()),
        Op::ArgReduce { max, axis } => write!(out, "[{} axis={axis}]", if *max { "max" } else { "min" }),
        Op::Cumulative { monoid, axis, reverse } => {
            write!(out, "[{} axis={axis}{}]", monoid.name(), flag("reverse", *reverse))
        }
        Op::ReduceWindow { monoid, size, window: slide } => {
            write!(out, "[{} size={size:?} {}]", monoid.name(), window(slide))
        }
        Op::Dot(dot) => {
            let batch = flag(&format!("batch={:?}", dot.batch), !dot.batch[0].is_empty());
            write!(out, "[contract={:?}{batch}{}]", dot.contract, precision(dot.precision))
        }
        Op::Conv(conv) => {
            let Conv { input, kernel, output, feature_groups, batch_groups, .. } = &**conv;
            write!(out, "[input={input:?} kernel={kernel:?} output={output:?} {}", window(&conv.window))?;
            out.write_str(&flag(&format!("feature_groups={feature_groups}"), *feature_groups > 1))?;
            out.write_str(&flag(&format!("batch_groups={batch_groups}"), *batch_groups > 1))?;
            write!(out, "{}]", precision(conv.precision))
        }
        Op::Sort { axis, keys } => write!(out, "[axis={axis} keys={keys}]"),
        Op::SearchSorted { right } => write!(out, "[{}]", if *right { "right" } else { "left" }),
        Op::Fft { kind, lengths } => write!(out, "[{kind:?} lengths={lengths:?}]"),
        Op::Linalg(Linalg::Householder { pivoting: true }) => out.write_str("[pivoting]"),
        Op::Linalg(Linalg::TriangularSolve { lower, unit_diagonal }) => {
            write!(
                out,
                "[{}{}]",
                if *lower { "lower" } else { "upper" },
                flag("unit_diagonal", *unit_diagonal)
            )
        }
        Op::While { consts, .. } => write!(out, "[consts={consts}]"),
        Op::Scan(scan) => {
            let Scan { consts, carries, length, reverse, .. } = **scan;
            write!(out, "[length={length} consts={consts} carries={carries}{}]", flag("reverse", reverse))
        }
        Op::Transposable { residuals, .. } => write!(out, "[residuals={residuals}]"),
        Op::AxisSum(name) => write!(out, "[{name:?}]"),
        Op::Shard(sharding) => write!(out, "[mesh={:?} axes={:?}]", sharding.mesh, sharding.axes),
        Op::Check(error) => write!(out, "[{:?} {:?}]", error.kind, error.message.replace(DETAIL, "{}")),
        Op::Native { kernel, .. } => write!(out, "[{}]", format!("{kernel:?}").to_lowercase()),
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Fma
        | Op::Entropy(_)
        | Op::Convert { .. }
        | Op::Bitcast(_)
        | Op::Reshape(_)
        | Op::DynamicSlice(_)
        | Op::DynamicUpdateSlice
        | Op::TopK(_)
        | Op::Threefry
        | Op::Linalg(_)
        | Op::Cond(_)
        | Op::Checkpoint(_)
        | Op::Custom { .. }
        | Op::StopGradient
        | Op::Barrier
        | Op::Callback { .. } => Ok(()),
    }
}
