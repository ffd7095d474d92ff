//! `vmap`: runs a graph on many lanes at once. A batched value has its lanes along axis 0.

pub mod axes;
mod control;
mod indexing;
mod rules;

use std::sync::Arc;

use anyhow::Result;

use super::custom::{Role, role};
use super::flow;
use super::term::{Term, term};
use crate::expr::{Expr, interpret};
use tenzr_ir::{Graph, Op};

/// The lanes of one `vmap`.
#[derive(Clone)]
pub struct Lanes {
    pub size: usize,
    /// What `psum` calls them.
    pub name: Option<Arc<str>>,
    /// Which lanes take the enclosing branch or loop step, if not all.
    live: Option<Expr>,
}

/// A value, and whether it is batched.
type Batched = (Expr, bool);

/// The outputs of `graph`, each with whether it is batched.
pub fn batch(graph: &Graph, inputs: Vec<Batched>, lanes: &Lanes) -> Result<Vec<Batched>> {
    interpret(graph, inputs, |node, inputs| {
        let sums = |op: &Op| matches!(op, Op::AxisSum(name) if lanes.is_named(name));
        let involved = inputs.iter().any(|(_, batched)| *batched)
            || sums(&node.op)
            || flow::draws(&node.op)
            || matches!(role(&node.op), Some(Role::LaneIndex(name) | Role::LaneGather { name, .. }) if lanes.is_named(name))
            || (lanes.name.is_some() && node.op.regions().iter().any(|region| region.contains(&sums)));
        if !involved {
            return all(Expr::apply_all(node.op.clone(), inputs.into_iter().map(|(x, _)| x)), false);
        }
        let mut results = lanes.node(graph, node, &inputs)?;
        for (i, result) in results.iter_mut().enumerate() {
            if let Some(input) = flow::forwarded(node, i) {
                result.clone_from(&inputs[input]);
            }
        }
        Ok(results)
    })
}

/// The error for a collective over lanes that do not exist.
pub fn unbound(name: &str) -> anyhow::Error {
    error!(Value, "psum or another collective over {name} is not inside a vmap with that axis_name")
}

fn all(results: Result<impl IntoIterator<Item = Expr>>, batched: bool) -> Result<Vec<Batched>> {
    Ok(results?.into_iter().map(|result| (result, batched)).collect())
}

impl Lanes {
    pub fn new(size: usize, name: Option<Arc<str>>) -> Lanes {
        Lanes { size, name, live: None }
    }

    fn is_named(&self, name: &Arc<str>) -> bool {
        self.name.as_ref() == Some(name)
    }

    /// The value with lanes, repeated if it had none.
    fn widen(&self, (x, batched): &Batched) -> Term {
        if *batched { term(x) } else { term(x).repeat(&[&[self.size], x.shape()].concat(), &[0]) }
    }

    /// All the values with lanes.
    pub fn widen_all(&self, values: &[Batched]) -> Result<Vec<Expr>> {
        values.iter().map(|value| self.widen(value).get()).collect()
    }
}
