//! Functions with derivatives of their own.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::control::share_captures;
use super::term::{sum, term};
use super::{Purpose, Tangent, instantiate, jvp, linearize, types};
use crate::expr::{Closed, Expr, Tracing, replay, trace};
use tenzr_ir::{Graph, Handle, Op, Type};

/// A function between lists of arrays.
pub type Function = Arc<dyn Fn(&[Expr]) -> Result<Vec<Expr>> + Send + Sync>;

/// From the primals and then one tangent for each, to the outputs and then one tangent for each.
pub type Jvp = Arc<dyn Fn(&[Expr], Purpose) -> Result<Vec<Expr>> + Send + Sync>;

/// What the transforms know of a custom function, beyond its rule.
#[derive(Clone, PartialEq)]
pub enum Role {
    Plain,
    /// It is linear in its last arguments, though its body need not show that: an iterative solver, say.
    Linear,
    /// It is the identity, under a name for checkpoint policies.
    Named(Arc<str>),
    /// It gives each lane of the `vmap` of this name its position.
    LaneIndex(Arc<str>),
    /// It puts all lanes of the `vmap` of this name along an axis of its result.
    LaneGather {
        name: Arc<str>,
        axis: usize,
    },
}

pub(super) fn role(op: &Op) -> Option<&Role> {
    let Op::Custom { rule, .. } = op else { return None };
    held::<Rule>(rule).ok().map(|rule| &rule.role)
}

/// Whether the op is a linear function that cannot be transposed through its body.
pub(super) fn is_opaque_linear(op: &Op) -> bool {
    matches!(role(op), Some(Role::Linear | Role::LaneGather { .. }))
}

/// What an `Op::Custom` holds.
#[derive(Clone)]
pub(super) struct Rule {
    /// The number of leading inputs that the body closes over. They keep the body's own derivative.
    pub captures: usize,
    /// Takes the other inputs.
    pub jvp: Jvp,
    pub role: Role,
}

pub(super) fn held<T: 'static>(handle: &Handle) -> Result<&T> {
    handle.0.downcast_ref().context("a derivative rule is of the wrong kind")
}

pub(super) fn record(body: Closed, rule: Rule, args: &[Expr]) -> Result<Vec<Expr>> {
    let rule = Handle(Arc::new(Rule { captures: body.captures.len() + rule.captures, ..rule }));
    let inputs = body.inputs(args);
    Ok(Expr::apply_all(Op::Custom { body: body.graph, rule }, inputs)?.into_vec())
}

/// Records `body` on `args`, to be differentiated by `jvp`, which is called only if that happens.
pub fn with_jvp(body: Closed, jvp: Jvp, args: &[Expr]) -> Result<Vec<Expr>> {
    with_role(body, jvp, Role::Plain, args)
}

/// As [`with_jvp`], for a function that has a role.
pub fn with_role(body: Closed, jvp: Jvp, role: Role, args: &[Expr]) -> Result<Vec<Expr>> {
    record(body, Rule { captures: 0, jvp, role }, args)
}

/// As [`with_jvp`], for a rule that closes over traced values. Those may be gone when the rule is needed, so
/// it is traced now, and they become inputs.
pub fn with_staged_jvp(body: Closed, jvp: &Jvp, args: &[Expr]) -> Result<Vec<Expr>> {
    let params = [types(args), types(args)].concat();
    let staged = trace(Tracing::Region, &params, |params| jvp(params, Purpose::Transpose))?;
    let (hidden, graph) = (staged.captures.len(), staged.graph.clone());
    let inputs = staged.inputs(args);
    let body = trace(Tracing::Region, &types(&inputs), |inputs| body.call(&inputs[hidden..]))?;
    let jvp: Jvp = Arc::new(move |params, purpose| {
        let (primals, tangents) = params.split_at(params.len() / 2);
        crate::expr::interpret(&graph, [primals, &tangents[hidden..]].concat(), |node, inputs| {
            match &node.op {
                Op::Transposable { rule, residuals, results } => {
                    let (residuals, tangents) = inputs.split_at(*residuals);
                    by_transpose(held::<Function>(rule)?.clone(), residuals, tangents, results, purpose)
                }
                op => Ok(Expr::apply_all(op.clone(), inputs)?.into_vec()),
            }
        })
    });
    with_jvp(body, jvp, &inputs)
}

/// Traces `backward` now, for the same reason. Returns it with the residuals that it then takes.
pub fn stage_backward(
    backward: &Function,
    residuals: &[Expr],
    results: &[Type],
) -> Result<(Function, Vec<Expr>)> {
    let staged = trace(Tracing::Region, &[&types(residuals), results].concat(), |params| backward(params))?;
    let residuals = staged.inputs(residuals);
    let graph = staged.graph;
    Ok((Arc::new(move |params| replay(&graph, params)), residuals))
}

/// Applies to `tangents` the linear map whose transpose is `backward`, a function of the residuals and
/// one cotangent for each result.
pub fn by_transpose(
    backward: Function,
    residuals: &[Expr],
    tangents: &[Expr],
    results: &[Type],
    purpose: Purpose,
) -> Result<Vec<Expr>> {
    if purpose == Purpose::Transpose {
        let rule = Handle(Arc::new(backward));
        let op = Op::Transposable { rule, residuals: residuals.len(), results: results.to_vec() };
        return Ok(Expr::apply_all(op, [residuals, tangents].concat())?.into_vec());
    }
    let map = trace(Tracing::Transform, results, |cotangents| backward(&[residuals, cotangents].concat()))?;
    let cotangents: Vec<Tangent> =
        tangents.iter().map(|t| t.dtype().is_inexact().then(|| t.clone())).collect();
    transpose_function(&map, &cotangents)
}

/// Applies the transpose of a function that is linear in its floating parameters.
pub fn transpose_function(map: &Closed, cotangents: &[Tangent]) -> Result<Vec<Expr>> {
    let params = &map.graph.input_types()[map.captures.len()..];
    let (_, linear) = linearize::of_linear(map, Purpose::Transpose)?;
    linear.pull_back(&linear.map.captures, cotangents, params)
}

/// Records `body` on `args`, to be differentiated as `stand_in`, which computes the same.
pub fn with_stand_in(body: &Closed, stand_in: &Closed, args: &[Expr]) -> Result<Vec<Expr>> {
    let (captures, regions) = share_captures(&[body, stand_in]);
    let stand_in = regions[1].clone();
    let rule: Jvp = Arc::new(move |params, purpose| {
        let (primals, tangents) = params.split_at(params.len() / 2);
        let tangents: Vec<Tangent> =
            tangents.iter().map(|t| t.dtype().is_inexact().then(|| t.clone())).collect();
        let (outputs, tangents) = jvp::for_purpose(&stand_in, primals, &tangents, purpose)?;
        with_tangents(outputs, tangents)
    });
    with_jvp(Closed { graph: regions[0].clone(), captures: Vec::new() }, rule, &[&captures, args].concat())
}

pub(super) fn with_tangents(mut outputs: Vec<Expr>, tangents: Vec<Tangent>) -> Result<Vec<Expr>> {
    for (i, tangent) in tangents.into_iter().enumerate() {
        outputs.push(instantiate(tangent, outputs[i].ty())?);
    }
    Ok(outputs)
}

/// The outputs of an `Op::Custom` and then their tangents.
pub(super) fn differentiate(
    body: &Graph,
    rule: &Handle,
    primals: &[Expr],
    tangents: &[Tangent],
    purpose: Purpose,
) -> Result<Vec<Expr>> {
    let rule = held::<Rule>(rule)?;
    let args = with_tangents(primals[rule.captures..].to_vec(), tangents[rule.captures..].to_vec())?;
    let mut results = (rule.jvp)(&args, purpose)?;
    let expected = body.output_types();
    require!(
        results.len() == 2 * expected.len(),
        Type,
        "a custom derivative rule returns too few or too many arrays"
    );
    for (result, ty) in results.iter_mut().zip(expected.iter().cycle()) {
        let fits =
            result.shape() == &ty.shape[..] && (result.dtype() == ty.dtype || result.ty().weak || ty.weak);
        require!(
            fits,
            Type,
            "a custom derivative rule returns {} where its function returns {ty}",
            result.ty()
        );
        *result = term(result).cast(ty).get()?;
    }
    if tangents[..rule.captures].iter().any(Option::is_some) {
        let mut of_captures = tangents.to_vec();
        of_captures[rule.captures..].fill(None);
        let (_, more) = jvp::for_purpose(body, primals, &of_captures, purpose)?;
        for (total, more) in results[expected.len()..].iter_mut().zip(more) {
            *total = sum(Some(term(total)), more.as_ref().map(term)).context("a sum is empty")?.get()?;
        }
    }
    Ok(results)
}
