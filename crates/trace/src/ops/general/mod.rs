//! XLA's general ops, which take dimension numbers and any scalar body, in terms of our primitives.
//!
//! These are strict, as the primitives are: nothing promotes, and no index is checked. A body that a primitive has
//! built in becomes that primitive, and any other takes one slower form. A body may close over arrays.

mod fma;
mod gather;
mod precision;
mod reduce;
mod scatter;
mod sort;
mod window;

use anyhow::Result;
pub use fma::fma_without_instruction;
pub use gather::{Dimensions, gather, to_index};
pub use precision::reduce_precision;
pub use reduce::reduce;
pub use scatter::scatter;
pub use sort::sort;
use tenzr_ir::{Binary, DType, Monoid, Node, Op, Type, Value};
pub use window::{reduce_window, select_and_scatter};

use crate::expr::{Closed, Expr, Exprs, Source, interpret};
use crate::ops::{broadcast_to, ravel, reshape};
use crate::transform::{Lanes, batch};

/// The op with one result that makes `x`, and its inputs, if recording may depend on them.
pub fn producer(x: &Expr) -> Option<(Op, Exprs)> {
    x.inspect(|source, _| match source {
        Source::Apply(op, inputs) if x.is_transparent() => Some((op.clone(), inputs.clone())),
        _ => None,
    })
}

/// Applies a function of scalars at each position of `args`, which have this shape.
pub fn map(body: &Closed, args: &[Expr], shape: &[usize]) -> Result<Vec<Expr>> {
    let graph = &body.graph;
    let params = &graph.input_types()[body.captures.len()..];
    let fits = |(param, x): (&Type, &Expr)| param.matches(&Type::scalar(x.dtype())) && x.shape() == shape;
    require!(
        params.len() == args.len() && params.iter().zip(args).all(fits),
        Type,
        "the body must take {} scalars, with the dtypes of the arrays, which must have one shape",
        args.len()
    );
    let is_scalar = |value: &Value| graph.ty(*value).rank() == 0;
    require!(graph.outputs.iter().all(is_scalar), Type, "the body must return scalars");
    let plain = |node: &Node| node.op.is_elementwise() || matches!(node.op, Op::Constant { .. });
    if graph.inputs().all(|v| is_scalar(&v))
        && graph.nodes().iter().all(|node| plain(node) && is_scalar(&node.result()))
    {
        let inputs = body.inputs(args).iter().map(|x| broadcast_to(x, shape)).collect::<Result<_>>()?;
        return interpret(graph, inputs, |node, inputs| {
            Ok([broadcast_to(&Expr::apply(node.op.clone(), inputs)?, shape)?])
        });
    }
    let lanes = Lanes::new(shape.iter().product(), None);
    let shared = body.captures.iter().map(|x| Ok((x.clone(), false)));
    let inputs = shared.chain(args.iter().map(|x| Ok((ravel(x)?, true)))).collect::<Result<_>>()?;
    lanes.widen_all(&batch(graph, inputs, &lanes)?)?.iter().map(|y| reshape(y, shape)).collect()
}

/// Checks that `body` combines two scalars for each of `xs` into one, and that `xs` have one shape.
fn check_combiner(body: &Closed, xs: &[Expr]) -> Result<()> {
    require!(!xs.is_empty(), Value, "it needs at least one array");
    require!(xs.iter().all(|x| x.shape() == xs[0].shape()), Value, "the arrays must have one shape");
    let fits = |types: &[Type], times: usize| {
        types.len() == times * xs.len()
            && types.iter().zip(xs.iter().cycle()).all(|(ty, x)| ty.matches(&Type::scalar(x.dtype())))
    };
    require!(
        fits(&body.graph.input_types()[body.captures.len()..], 2) && fits(&body.graph.output_types(), 1),
        Type,
        "the body must take two scalars and return one for each array, of that array's dtype"
    );
    Ok(())
}

/// What one result of a combining body is, if it depends on its own two parameters alone.
#[derive(Clone, Copy, PartialEq)]
enum Combiner {
    Second,
    Difference,
    Monoid(Monoid),
}

/// The combiner of each result, if all have one.
fn combiners(body: &Closed) -> Option<Vec<Combiner>> {
    let graph = &body.graph;
    let of = |(i, &output): (usize, &Value)| {
        let [a, b] = [i, i + graph.outputs.len()].map(|i| Value((body.captures.len() + i) as u32));
        let Some(node) = graph.producer(output) else { return (output == b).then_some(Combiner::Second) };
        let (Op::Binary(op), boolean) = (&node.op, graph.ty(output).dtype == DType::Bool) else {
            return None;
        };
        let monoid = match op {
            Binary::Sub if node.inputs[..] == [a, b] => return Some(Combiner::Difference),
            Binary::Add => Monoid::Sum,
            Binary::Mul => Monoid::Prod,
            Binary::Max => Monoid::Max,
            Binary::Min => Monoid::Min,
            Binary::Or if boolean => Monoid::Max,
            Binary::And if boolean => Monoid::Min,
            _ => return None,
        };
        (node.inputs[..] == [a, b] || node.inputs[..] == [b, a]).then_some(Combiner::Monoid(monoid))
    };
    graph.outputs.iter().enumerate().map(of).collect::<Option<_>>().filter(|_| !graph.has_effects())
}

/// The monoid of each result, if all have one.
fn monoids(body: &Closed) -> Option<Vec<Monoid>> {
    let monoid = |combiner| if let Combiner::Monoid(monoid) = combiner { Some(monoid) } else { None };
    combiners(body)?.into_iter().map(monoid).collect()
}

fn each(xs: &[Expr], f: impl FnMut(&Expr) -> Result<Expr>) -> Result<Vec<Expr>> {
    xs.iter().map(f).collect()
}

/// Applies a combining body to two lists of arrays.
fn combine(body: &Closed, first: &[Expr], second: &[Expr]) -> Result<Vec<Expr>> {
    map(body, &[first, second].concat(), first[0].shape())
}

/// Whether the axes are below `rank`, and none repeats.
pub fn are_distinct(axes: &[usize], rank: usize) -> bool {
    axes.iter().enumerate().all(|(i, axis)| *axis < rank && !axes[..i].contains(axis))
}

/// The positions of `keys` in ascending order, which is the inverse of a permutation.
pub fn argsort(keys: &[usize]) -> tenzr_ir::Axes {
    let mut order: tenzr_ir::Axes = (0..keys.len()).collect();
    order.sort_by_key(|&i| keys[i]);
    order
}
