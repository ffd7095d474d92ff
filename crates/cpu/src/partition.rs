//! Cuts a graph into kernels, also inside its branches and loops.

use anyhow::Result;
use tenzr_ir::{Binary, Graph, Kernel, Node, Op, Rebuild, Value, Values};
use tenzr_trace::expr::{Tracing, trace};
use tenzr_trace::transform::{has_row_work, with_rows_batched};

use crate::{Options, dense, evaluate, fused, loops, tiny_linalg};

/// The graph after every pass, with its kernels cut out.
pub fn partition(graph: &Graph, options: &Options) -> Result<Graph> {
    let mut graph = tenzr_passes::optimize(graph)?;
    if !options.unfused && !is_tiny(&graph) {
        graph = cut(tiny_linalg::unroll(graph)?, false)?;
    }
    if tenzr_ir::verifying() {
        graph.verify()?;
    }
    Ok(graph)
}

/// Whether a routine for each op takes this many nanoseconds or less.
fn runs_within(graph: &Graph, budget: usize) -> bool {
    let nanoseconds = |node: &Node| {
        let moving = |value: Value| graph.ty(value).bytes() / 16;
        let all = node.inputs.iter().copied().chain(node.results()).map(moving).max().unwrap_or(0);
        match &node.op {
            Op::Constant { .. } | Op::Reshape(_) => 0,
            Op::Reduce { .. } | Op::Dot(_) => 40 + all,
            Op::Check(_) | Op::Concat(_) | Op::Iota { .. } => 10 + all,
            Op::DynamicUpdateSlice => 10 + moving(node.inputs[1]),
            op if tenzr_eval::is_view(op) && graph.ty(node.result()).size() == 1 => 0,
            op if tenzr_eval::is_view(op) => 10 + moving(node.result()),
            op if op.is_elementwise() => 10 + all * fused::cost(op).div_ceil(4).max(1),
            op if op.regions().is_empty() => 300 + all,
            _ => usize::MAX,
        }
    };
    graph.nodes().iter().try_fold(budget, |left, node| left.checked_sub(nanoseconds(node))).is_some()
}

/// Whether routines take little longer than passing the arguments and results does. Kernels would then cost their
/// compilation and save nothing.
fn is_tiny(graph: &Graph) -> bool {
    runs_within(graph, 500 + 50 * graph.num_inputs() + 100 * graph.outputs.len())
}

/// Gives back the ops of each fused region that routines run as fast as its code would be called.
fn dissolve_tiny_regions(graph: Graph) -> Graph {
    const CALL: usize = 60;
    let tiny = |node: &Node| match &node.op {
        Op::Native { kernel: Kernel::Fused, body } if runs_within(body, CALL) => Some(body.clone()),
        _ => None,
    };
    if graph.nodes().iter().all(|node| tiny(node).is_none()) {
        return graph;
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for node in graph.nodes() {
        match tiny(node) {
            Some(body) => {
                let inputs = rebuild.names(&node.inputs);
                let results = append(&mut rebuild.new, &body, inputs);
                rebuild.bind(node.results(), results);
            }
            None => rebuild.copy(node),
        }
    }
    rebuild.finish(&graph.outputs)
}

/// Makes a region of each small array's power with a constant exponent, which is often a few products there.
fn fuse_constant_powers(graph: Graph) -> Graph {
    let region = |position: usize| {
        let node = &graph.nodes()[position];
        (node.op == Op::Binary(Binary::Pow) && fused::is_supported(&graph, node)).then_some(())?;
        let spread =
            graph.producer(node.inputs[1]).filter(|spread| matches!(spread.op, Op::Broadcast { .. }))?;
        let exponent = graph.producer(spread.inputs[0])?;
        matches!(&exponent.op, Op::Constant { value, .. } if value.size() == 1).then_some(())?;
        let positions = [graph.position(exponent.result())?, graph.position(spread.result())?, position];
        Some(graph.subgraph(&positions, &[node.result()]))
    };
    if (0..graph.nodes().len()).all(|position| region(position).is_none()) {
        return graph;
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for (position, node) in graph.nodes().iter().enumerate() {
        match region(position) {
            Some((body, inputs)) => rebuild.push(
                Op::Native { kernel: Kernel::Fused, body: body.into() },
                &inputs,
                &[node.result()],
                node.loc,
            ),
            None => rebuild.copy(node),
        }
    }
    rebuild.finish(&graph.outputs)
}

/// Appends the nodes of `part` on these inputs, and gives its outputs.
pub fn append(graph: &mut Graph, part: &Graph, inputs: impl IntoIterator<Item = Value>) -> Values {
    let mut rebuild = Rebuild::new(part, std::iter::empty());
    std::mem::swap(&mut rebuild.new, graph);
    rebuild.bind(part.inputs(), inputs);
    part.nodes().iter().for_each(|node| rebuild.copy(node));
    let outputs = rebuild.names(&part.outputs);
    *graph = rebuild.new;
    outputs
}

fn cut(graph: Graph, in_loop: bool) -> Result<Graph> {
    let graph = loops::transpose_matrices(batch_rows(graph)?);
    let mut graph = loops::forward_elements(loops::sink_masks(graph))?;
    let is_control = |op: &Op| matches!(op, Op::Cond(_) | Op::While { .. } | Op::Scan(_));
    if graph.nodes().iter().any(|node| is_control(&node.op)) {
        graph = graph.map_nodes(|_, node| {
            let (is_open, repeats) = (is_control(&node.op), in_loop || !matches!(node.op, Op::Cond(_)));
            for region in node.op.regions_mut().into_iter().filter(|_| is_open) {
                *region = cut(Graph::clone(region), repeats)?.into();
            }
            Ok(())
        })?;
    }
    // A compiled loop has the smallest arrays in registers, so it gains nothing from fusing them.
    let [product, least] =
        [loops::REGISTER_ELEMENTS, loops::SCALAR_ELEMENTS].map(|most| if in_loop { most + 1 } else { 1 });
    let graph =
        fused::select_above(evaluate::select(fused::expand(dense::select(graph, product)?), in_loop), least);
    let graph = dense::join_epilogues(graph);
    Ok(evaluate::join_pipelines(if in_loop {
        fuse_constant_powers(graph)
    } else {
        dissolve_tiny_regions(graph)
    }))
}

/// Takes out of each scan of this graph the costly work that depends on its rows alone, to be done for all at once.
fn batch_rows(graph: Graph) -> Result<Graph> {
    if !has_row_work(&graph) {
        return Ok(graph);
    }
    let batched = trace(Tracing::Region, graph.input_types(), |inputs| with_rows_batched(&graph, inputs))?;
    tenzr_passes::optimize(&batched.graph)
}
