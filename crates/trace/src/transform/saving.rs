//! Checkpoints that store some of their values, and recompute only the others.

use std::sync::Arc;

use anyhow::Result;

use super::control::{self, silenced, thunk};
use super::custom::{self, Jvp, Role, role};
use super::{Tangent, jvp, types};
use crate::expr::{Closed, Expr, Tracing, interpret, trace};
use tenzr_ir::{Op, Region};

/// A value that a policy may choose to store.
#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    Product { batched: bool },
    Convolution,
    Named(&'a str),
}

fn candidate(op: &Op) -> Option<Candidate<'_>> {
    match (op, role(op)) {
        (Op::Dot(dot), _) => Some(Candidate::Product { batched: !dot.batch[0].is_empty() }),
        (Op::Conv(_), _) => Some(Candidate::Convolution),
        (_, Some(Role::Named(name))) => Some(Candidate::Named(name)),
        _ => None,
    }
}

/// `x`, under a name that a policy can choose.
pub fn named(x: &Expr, name: Arc<str>) -> Result<Expr> {
    let body = trace(Tracing::Region, &[x.ty().clone()], |args| Ok(args.to_vec()))?;
    let role = Role::Named(name.clone());
    let jvp: Jvp = Arc::new(move |params, _| Ok(vec![named(&params[0], name.clone())?, params[1].clone()]));
    Ok(custom::with_role(body, jvp, role, std::slice::from_ref(x))?.remove(0))
}

/// `args[0]`, which is known to be the result of `op` on the other `args`, with the derivative of that.
fn known(op: &Region, args: &[Expr]) -> Result<Vec<Expr>> {
    let body = trace(Tracing::Region, &types(args), |args| Ok(vec![args[0].clone()]))?;
    let op = op.clone();
    let rule: Jvp = Arc::new(move |params, purpose| {
        let (args, tangents) = params.split_at(params.len() / 2);
        let tangents: Vec<Tangent> = tangents[1..].iter().cloned().map(Some).collect();
        let (_, tangents) = jvp::for_purpose(&op, &args[1..], &tangents, purpose)?;
        custom::with_tangents(known(&op, args)?, tangents)
    });
    custom::with_jvp(body, rule, args)
}

/// Records `body`, whose reverse mode stores its inputs and the values that `saves` chooses.
///
/// A first run, with no derivative, finds those values. A plain checkpoint then takes them as further inputs.
/// The passes merge what the two runs share.
pub fn checkpoint(body: &Closed, mut saves: impl FnMut(Candidate<'_>) -> Result<bool>) -> Result<Vec<Expr>> {
    let detached = body.captures.iter().map(|x| Expr::apply(Op::StopGradient, [x.clone()]));
    let mut saved = Vec::new();
    interpret(&body.graph, detached.collect::<Result<_>>()?, |node, inputs| {
        let results = Expr::apply_all(node.op.clone(), inputs)?;
        if let Some(candidate) = candidate(&node.op) {
            let is_saved = results[0].dtype().is_inexact() && saves(candidate)?;
            saved.push(is_saved.then(|| results[0].clone()));
        }
        Ok(results)
    })?;
    let mut saved = saved.into_iter();
    let second = thunk(|| {
        interpret(&body.graph, body.captures.clone(), |node, inputs| {
            let apply = |inputs: &[Expr]| Ok(Expr::apply_all(node.op.clone(), inputs.to_vec())?.into_vec());
            match candidate(&node.op).and_then(|_| saved.next().flatten()) {
                Some(value) => known(
                    &trace(Tracing::Region, &types(&inputs), apply)?.graph,
                    &[vec![value], inputs].concat(),
                ),
                None => apply(&inputs),
            }
        })
    })?;
    // The first run has made the checks and prints.
    control::checkpoint(Closed { graph: silenced(&second.graph)?, captures: second.captures }, &[])
}
