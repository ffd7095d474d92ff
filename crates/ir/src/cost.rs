//! What a graph costs: its arithmetic, for reports, and a rough bound on its time, for choosing how to run it.

use crate::{Graph, Linalg, Node, Op, pick};

/// Below this much [`work`], a program ends before anyone could wish to stop it.
pub const SHORT_WORK: f64 = 1e7;

/// An upper estimate of the elements that a graph touches, of which a core does about one each nanosecond. It is
/// infinite if only the data can tell.
pub fn work(graph: &Graph) -> f64 {
    let returned: f64 = graph.outputs.iter().map(|&value| graph.ty(value).size() as f64).sum();
    returned + graph.nodes().iter().map(|node| node_work(graph, node)).sum::<f64>()
}

pub fn node_work(graph: &Graph, node: &Node) -> f64 {
    let size = |value| graph.ty(value).size() as f64;
    let touched = 1.0 + node.inputs.iter().copied().chain(node.results()).map(size).sum::<f64>();
    let inner = node.op.regions().into_iter().map(|region| work(region)).sum::<f64>();
    match &node.op {
        Op::While { .. } => f64::INFINITY,
        Op::Scan(scan) if scan.length == 0 => touched,
        Op::Scan(scan) => touched + scan.length as f64 * (inner + 1.0),
        Op::Dot(dot) => {
            let contracted = dot.contract[0].iter().map(|&axis| graph.ty(node.inputs[0]).shape[axis] as f64);
            touched + size(node.result()) * contracted.product::<f64>() / 16.0
        }
        Op::Conv(conv) => {
            let features = graph.ty(node.inputs[1]).shape[conv.kernel[0]].max(1) as f64;
            touched + size(node.result()) * size(node.inputs[1]) / features
        }
        Op::ReduceWindow { size, .. } => touched * size.iter().map(|&n| n as f64).product::<f64>(),
        Op::Linalg(_) => touched * *graph.ty(node.inputs[0]).shape.last().unwrap_or(&1) as f64,
        Op::Sort { .. } | Op::TopK(_) | Op::SearchSorted { .. } | Op::Fft { .. } => touched * 32.0,
        _ => touched + inner,
    }
}

/// The arithmetic operations of one run. A `while` counts as one step, and a branch as its dearest.
pub fn flops(graph: &Graph) -> f64 {
    graph.nodes().iter().map(|node| node_flops(graph, node)).fold(0.0, |total, flops| total + flops)
}

pub fn node_flops(graph: &Graph, node: &Node) -> f64 {
    let product = |shape: &[usize]| shape.iter().map(|&n| n as f64).product::<f64>();
    let input = |i: usize| &graph.ty(node.inputs[i]).shape;
    let made = || product(&graph.ty(node.result()).shape);
    match &node.op {
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cumulative { .. } => made(),
        Op::Fma => 2.0 * made(),
        Op::Reduce { .. } | Op::ArgReduce { .. } => product(input(0)),
        Op::ReduceWindow { size, .. } => made() * product(size),
        Op::Scatter { combine: Some(_), .. } => product(input(1)),
        Op::Dot(dot) => 2.0 * made() * product(&pick(input(0), &dot.contract[0])),
        Op::Conv(conv) => 2.0 * made() * product(&pick(input(1), &conv.kernel[1..])),
        Op::Fft { lengths, .. } => 5.0 * made().max(product(input(0))) * product(lengths).log2(),
        // The leading term of the usual algorithm, as a multiple of `m * n * min(m, n)`.
        Op::Linalg(op) => {
            let side = input(0).iter().rev().take(2).min().map_or(0.0, |&n| n as f64);
            let factor = match op {
                Linalg::TriangularSolve { .. } => return product(input(1)) * side,
                Linalg::Cholesky => 1.0 / 3.0,
                Linalg::Lu => 2.0 / 3.0,
                Linalg::Qr { .. } | Linalg::SingularValues => 8.0 / 3.0,
                Linalg::Householder { .. } => 4.0 / 3.0,
                Linalg::Hessenberg => 10.0 / 3.0,
                Linalg::Eig | Linalg::Schur => 25.0,
                Linalg::Eigh => 9.0,
                Linalg::Svd { .. } => 21.0,
            };
            factor * product(input(0)) * side
        }
        Op::Scan(scan) => scan.length as f64 * flops(&scan.body),
        Op::Cond(branches) => branches.iter().map(|branch| flops(branch)).fold(0.0, f64::max),
        op => op.regions().iter().map(|region| flops(region)).sum(),
    }
}
