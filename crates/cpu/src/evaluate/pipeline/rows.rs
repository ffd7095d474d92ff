//! Restricts a body whose rows are independent to fewer of them.

use tenzr_ir::{Graph, Node, Op, Type, Value};

/// A body in which row `i` of every output needs only row `i` of some values, and all of the others.
pub struct RowWise<'a> {
    body: &'a Graph,
    /// For each value, whether it is cut into rows.
    cut: Vec<bool>,
    pub rows: usize,
}

/// For each input of a node, whether a row of the results needs only the same row of it. None if rows interact.
fn cut_inputs(graph: &Graph, node: &Node, rows: usize) -> Option<Vec<bool>> {
    let all = |holds: bool| holds.then(|| vec![true; node.inputs.len()]);
    let first = || &graph.ty(node.inputs[0]).shape;
    match &node.op {
        op if op.is_elementwise() || *op == Op::Threefry => all(true),
        Op::Broadcast { axes, .. } => Some(vec![axes.first() == Some(&0) && first()[0] == rows]),
        Op::Reshape(_) => all(first().first() == Some(&rows)),
        Op::Transpose(permutation) => all(permutation[0] == 0),
        Op::Slice(_) => all(first()[0] == rows),
        Op::Reverse(axes) | Op::Reduce { axes, .. } => all(!axes.contains(&0)),
        Op::Iota { axis, .. }
        | Op::Concat(axis)
        | Op::ArgReduce { axis, .. }
        | Op::Cumulative { axis, .. }
        | Op::Sort { axis, .. } => all(*axis != 0),
        Op::TopK(_) => all(first().len() > 1),
        Op::Gather(indexing) if indexing.at == 0 && graph.ty(node.inputs[1]).rank() > 0 => {
            Some((0..node.inputs.len()).map(|i| i > 0).collect())
        }
        _ => None,
    }
}

impl<'a> RowWise<'a> {
    pub fn new(body: &'a Graph) -> Option<Self> {
        let rows = *body.ty(*body.outputs.first()?).shape.first()?;
        let mut cut = vec![None; body.num_values()];
        let mark = |cut: &mut [Option<bool>], value: Value, is_cut: bool| {
            let fits = !is_cut || body.ty(value).shape.first() == Some(&rows);
            (fits && *cut[value.index()].get_or_insert(is_cut) == is_cut).then_some(())
        };
        body.outputs.iter().try_for_each(|&value| mark(&mut cut, value, true))?;
        for node in body.nodes().iter().rev() {
            let is_cut = node.results().any(|value| cut[value.index()] == Some(true));
            node.results().try_for_each(|value| mark(&mut cut, value, is_cut))?;
            let inputs = if is_cut { cut_inputs(body, node, rows)? } else { vec![false; node.inputs.len()] };
            // Work on whole arrays would be repeated for every block of rows.
            let is_free =
                tenzr_eval::is_view(&node.op) || node.results().all(|value| body.ty(value).size() <= 1 << 10);
            (is_cut || is_free).then_some(())?;
            node.inputs.iter().zip(inputs).try_for_each(|(&value, is_cut)| mark(&mut cut, value, is_cut))?;
        }
        Some(RowWise { body, cut: cut.into_iter().map(|cut| cut == Some(true)).collect(), rows })
    }

    pub fn cuts_input(&self, input: usize) -> bool {
        self.cut[input]
    }

    /// The body for a block of `rows`.
    pub fn block(&self, rows: usize) -> Graph {
        let ty = |value: Value| -> Type {
            let mut ty = self.body.ty(value).clone();
            if self.cut[value.index()] {
                ty.shape[0] = rows;
            }
            ty
        };
        let mut block = Graph::new(self.body.inputs().map(ty));
        for node in self.body.nodes() {
            let mut op = node.op.clone();
            match &mut op {
                _ if !self.cut[node.result().index()] => {}
                Op::Broadcast { shape, .. } | Op::Reshape(shape) | Op::Iota { shape, .. } => shape[0] = rows,
                Op::Slice(slice) => slice.limit[0] = rows,
                _ => {}
            }
            block.push_typed(op, &node.inputs, node.results().map(ty), node.loc);
        }
        block.outputs = self.body.outputs.clone();
        block
    }
}
