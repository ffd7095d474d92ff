//! Rewrites that hold on every device. None changes a NaN, an infinity or the sign of a zero.
//!
//! One walk forward inlines, simplifies, folds and merges; one walk backward removes what is unused.
//! Both take time linear in the graph, and recurse only into regions.

mod algebra;
mod empty;
mod fold;
mod hoist;
mod layout;
mod prune;
mod range;
mod regions;
mod rewriter;
mod slopes;
mod updates;

use anyhow::Result;

pub use prune::prune;
use rewriter::Rewriter;

use tenzr_ir::Graph;

fn run(graph: &Graph, checks: bool) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph, checks);
    let outputs = rewriter.inline(graph, graph.inputs().collect())?;
    Ok(prune(&rewriter.finish(outputs)))
}

/// Inlines calls, simplifies, folds, and removes common and dead code. The inputs and outputs stay as they are,
/// but for their weak flags.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    run(graph, true)
}

/// As [`optimize`], and drops every check.
pub fn optimize_unchecked(graph: &Graph) -> Result<Graph> {
    run(graph, false)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tenzr_ir::{Binary, DType, Loc, Op, Tensor, Type, Unary, Value};

    use super::*;

    fn add(graph: &mut Graph, op: Op, inputs: &[Value]) -> Value {
        graph.push(op, inputs, Loc::UNKNOWN).unwrap()[0]
    }

    fn names(graph: &Graph) -> Vec<&'static str> {
        optimize(graph).unwrap().nodes().iter().map(|node| node.op.name()).collect()
    }

    #[test]
    fn equal_work_merges_and_unused_work_goes() {
        let mut graph = Graph::new([Type::new(DType::F32, &[3])]);
        let [a, b, _] =
            [Unary::Exp, Unary::Exp, Unary::Log].map(|op| add(&mut graph, Op::Unary(op), &[Value(0)]));
        graph.outputs = vec![add(&mut graph, Op::Binary(Binary::Sub), &[a, b])];
        assert_eq!(names(&graph), ["exp", "sub"]);
    }

    #[test]
    fn adding_zero_goes_only_where_it_keeps_the_sign_of_zero() {
        for (zero, left) in [(-0.0, 0), (0.0, 2)] {
            let mut graph = Graph::new([Type::scalar(DType::F64)]);
            let zero = Op::Constant { value: Arc::new(Tensor::scalar(DType::F64, zero)), weak: false };
            let zero = add(&mut graph, zero, &[]);
            graph.outputs = vec![add(&mut graph, Op::Binary(Binary::Add), &[Value(0), zero])];
            assert_eq!(names(&graph).len(), left);
        }
    }

    #[test]
    fn draws_are_neither_merged_nor_folded() {
        let mut graph = Graph::new([]);
        graph.outputs = (0..2).map(|_| add(&mut graph, Op::Entropy([2][..].into()), &[])).collect();
        assert_eq!(names(&graph), ["entropy", "entropy"]);
    }
}
