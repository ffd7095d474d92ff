//! Infeed, outfeed, and sending to or receiving from the host, as callbacks.

use std::sync::Arc;

use anyhow::Result;
use tenzr_ir::{DType, Graph, Handle, Op, Tensor};
use tenzr_trace::expr::{Expr, Exprs};

use super::{Inst, control, origin};
use crate::syntax;

/// What the handle of such a callback holds, until the host puts a function in its place.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// Whether it gives its arguments to the host. If not, it takes its results from there.
    pub sends: bool,
    /// None for the infeed and the outfeed.
    pub channel: Option<i64>,
    /// The op and its place, for errors.
    pub origin: String,
}

impl Transfer {
    pub fn of(op: &Op) -> Option<&Transfer> {
        let Op::Callback { function, .. } = op else { return None };
        function.0.downcast_ref()
    }

    /// Refuses a graph that has one, for a client that has no functions to give.
    pub fn forbid(graph: &Graph) -> Result<()> {
        for node in graph.nodes().iter().take_while(|_| graph.has_effects()) {
            if let Some(Transfer { origin, .. }) = Transfer::of(&node.op) {
                fail!(
                    NotImplemented,
                    "{origin}: it needs a host; give tenzr.compile its `send` and `receive`"
                );
            }
            node.op.regions().into_iter().try_for_each(|region| Transfer::forbid(region))?;
        }
        Ok(())
    }
}

pub fn transfer(inst: &Inst) -> Result<Exprs> {
    let name = &*inst.op.name;
    let (sends, is_feed) = (matches!(name, "stablehlo.outfeed" | "stablehlo.send"), name.ends_with("feed"));
    require!(
        is_feed || inst.flag("is_host_transfer")?,
        NotImplemented,
        "transfers between processes are not supported"
    );
    let channel = (!is_feed).then(|| inst.int("channel_id", None)).transpose()?;
    let (Some((_, given)), Some((syntax::Type::Token, taken))) =
        (inst.inputs.split_last(), inst.results.split_last())
    else {
        fail!(Value, "its last operand and its last result must be tokens")
    };
    require!(if sends { taken.is_empty() } else { given.is_empty() }, Value, "it has arrays on both sides");
    let results = (0..taken.len()).map(|i| inst.ty(i)).collect::<Result<_>>()?;
    let op = Op::Callback {
        function: Handle(Arc::new(Transfer { sends, channel, origin: origin(inst.op) })),
        results,
    };
    let live = Expr::constant(Tensor::scalar(DType::Bool, true), false);
    let mut values = Expr::apply_all(op, [live].into_iter().chain(given.iter().cloned()))?;
    values.push(control::token()?);
    Ok(values)
}
