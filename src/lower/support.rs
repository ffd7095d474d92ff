//! Refuses a graph that a form cannot express, so that building the module cannot fail.

use anyhow::Result;

use super::builder::Form;
use crate::expr::{Tracing, trace};
use crate::ir::{Graph, Linalg, Op};
use crate::ops::general::fma_without_instruction;

/// Whether only our own code can run the op, so that XLA cannot compile it. XLA has an `Eigh`, but
/// that never ends with the simplifier off.
pub fn needs_host(op: &Op) -> bool {
    use Linalg::{Cholesky, Lu, Qr, TriangularSolve};
    match op {
        Op::Linalg(op) => !matches!(op, Cholesky | TriangularSolve { .. } | Lu | Qr { .. }),
        op => matches!(op, Op::Callback { .. }),
    }
}

/// The graph with each `Fma` written out, if it has any. Few compilers know `stablehlo.fma` yet.
pub fn without_fma(graph: &Graph) -> Result<Option<Graph>> {
    if !graph.contains(&|op| *op == Op::Fma) {
        return Ok(None);
    }
    let rewritten = graph.map_nodes(|_, node| {
        if node.op == Op::Fma {
            let types: Vec<_> = node.inputs.iter().map(|&value| graph.ty(value).clone()).collect();
            let steps =
                trace(Tracing::Jit, &types, |x| Ok(vec![fma_without_instruction([&x[0], &x[1], &x[2]])?]))?;
            // The passes inline it.
            node.op = Op::Checkpoint(steps.graph);
            return Ok(());
        }
        for region in node.op.regions_mut() {
            if let Some(inner) = without_fma(region)? {
                *region = inner.into();
            }
        }
        Ok(())
    });
    rewritten.map(Some)
}

pub fn require(graph: &Graph, form: Form<'_>) -> Result<()> {
    let mut values = (0..graph.num_values() as u32).map(crate::ir::Value);
    if form.is_portable()
        && let Some(value) = values.find(|&v| graph.ty(v).dtype.bits() == 1)
    {
        fail!(NotImplemented, "{} has no portable form: StableHLO has no such type", graph.ty(value).dtype);
    }
    for node in graph.nodes() {
        let (name, loc) = (node.op.name(), node.loc);
        match &node.op {
            Op::Transposable { .. } => {
                fail!(Type, "the function with a custom_vjp at {loc} has no forward-mode derivative")
            }
            Op::AxisSum(axis) => fail!(Value, "psum at {loc} is outside any vmap with axis_name={axis:?}"),
            Op::Native { .. } => {
                fail!(Value, "the graph is already cut into kernels, so it cannot be lowered")
            }
            Op::Callback { .. } if form.is_portable() => {
                fail!(
                    NotImplemented,
                    "{name} at {loc} has no portable form: it calls a function of this process"
                )
            }
            op if form.xla && needs_host(op) => {
                fail!(NotImplemented, "{name} at {loc} runs on the host, so it is in no module for XLA")
            }
            _ => {}
        }
        node.op.regions().iter().try_for_each(|region| require(region, form))?;
    }
    Ok(())
}
