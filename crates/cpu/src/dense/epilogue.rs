//! Runs the elementwise region that reads a product's result on each tile of it, while the tile is in cache.
//!
//! The body of such a kernel is the product's kernel and then the region. The product writes one of the kernel's
//! results, which the region overwrites if nothing else needs it.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tenzr_dense::Finished;
use tenzr_fused::{Affine, BoxKernel, Buffer, Home, Nest};
use tenzr_ir::{Graph, Kernel, Node, Op, Rebuild, Value, Values};
use tenzr_simd::pool;

use super::outline::Users;
use super::product::Stored;
use crate::{Runner, fused};

/// A smaller result is still in cache when the product ends.
const LEAST_BYTES: usize = 1 << 18;

/// The points in a task of a region that runs after its product.
const TASK: usize = 1 << 14;

fn body_of(node: &Node, kind: Kernel) -> Option<&tenzr_ir::Region> {
    if let Op::Native { kernel, body } = &node.op
        && *kernel == kind
    {
        Some(body)
    } else {
        None
    }
}

/// The nests of the region at the end of a body, over the body's own inputs and outputs, and the output that the
/// product writes. None unless each point reads only its own element of the product.
fn nests(body: &Graph) -> Option<(Vec<Buffer>, Vec<Nest>, usize)> {
    let [product, region] = body.nodes() else { return None };
    let (raw, region_body) = (product.result(), body_of(region, Kernel::Fused)?);
    let (mut buffers, nests) =
        fused::nests(region_body).ok().filter(|_| fused::aliases(region_body).is_empty())?;
    let mut nest = BoxKernel::joined(&buffers, &nests)?;
    let fits = |value: &Value| {
        (body.ty(*value).dtype, body.ty(*value).size()) == (body.ty(raw).dtype, body.ty(raw).size())
    };
    let target =
        body.outputs.iter().position(|&value| value == raw).or_else(|| body.outputs.iter().position(fits))?;
    let mut reads = Vec::new();
    for (index, buffer) in buffers.iter_mut().enumerate() {
        buffer.home = match buffer.home {
            Home::Input(input) if region.inputs[input] == raw => {
                reads.push(index);
                Home::Output(target)
            }
            Home::Input(input) => Home::Input(region.inputs[input].index()),
            Home::Output(output) => Home::Output(
                body.outputs.iter().position(|&value| Some(value) == region.results().nth(output))?,
            ),
            Home::Temporary => Home::Temporary,
        };
    }
    let dense = Affine::dense(&nest.dims, |_| true);
    let in_step = nest.loads().all(|(buffer, at)| !reads.contains(&buffer) || *at == dense)
        && !nest.whole_reads().any(|buffer| reads.contains(&buffer))
        && nest.dims.iter().product::<usize>() == body.ty(raw).size();
    // A nest knows that it works in place by reading and writing one buffer.
    if let Some(written) =
        nest.sinks.iter().map(|sink| sink.buffer).find(|&buffer| buffers[buffer].home == Home::Output(target))
    {
        reads.iter().for_each(|&read| nest.redirect(read, written));
    }
    in_step.then(|| (buffers, vec![nest], target))
}

/// Joins each large product with the first fused region that reads it, if that is elementwise.
pub fn join(graph: Graph) -> Graph {
    let is_large = |graph: &Graph, node: &Node| {
        body_of(node, Kernel::Product).is_some() && graph.ty(node.result()).bytes() >= LEAST_BYTES
    };
    if !graph.nodes().iter().any(|node| is_large(&graph, node)) {
        return graph;
    }
    let graph = super::prelude::hoist(graph, is_large);
    let (users, mut joined, mut absorbed) =
        (Users::new(&graph), FxHashMap::default(), vec![false; graph.nodes().len()]);
    #[expect(clippy::mutable_key_type, reason = "a region only caches its digest")]
    let mut verdicts = FxHashMap::default();
    // Of two products that a region reads, the later one takes it.
    for (position, node) in graph.nodes().iter().enumerate().rev().filter(|(_, node)| is_large(&graph, node))
    {
        let (raw, product) = (node.result(), body_of(node, Kernel::Product).expect("it is a product"));
        let Some(&first) = users.of(raw).first() else { continue };
        let Some(region) = graph.nodes().get(first).filter(|region| body_of(region, Kernel::Fused).is_some())
        else {
            continue;
        };
        if joined.contains_key(&first) || !Stored::takes(product) {
            continue;
        }
        let mut results: Values = region.results().collect();
        let has_room = results.iter().any(|&value| graph.ty(value).dtype == graph.ty(raw).dtype);
        results.extend((!has_room || users.of(raw).iter().any(|&user| user != first)).then_some(raw));
        let (body, inputs) = graph.subgraph(&[position, first], &results);
        let body = tenzr_ir::Region::from(body);
        if *verdicts.entry(body.clone()).or_insert_with(|| nests(&body).is_some()) {
            absorbed[position] = true;
            joined.insert(first, (body, inputs, results, node.loc));
        }
    }
    let mut rebuild = Rebuild::new(&graph, graph.inputs());
    for (position, node) in graph.nodes().iter().enumerate().filter(|(position, _)| !absorbed[*position]) {
        match joined.remove(&position) {
            Some((body, inputs, results, loc)) => {
                rebuild.push(Op::Native { kernel: Kernel::Product, body }, &inputs, &results, loc)
            }
            None => rebuild.copy(node),
        }
    }
    rebuild.finish(&graph.outputs)
}

struct WithEpilogue {
    product: Stored,
    region: BoxKernel,
    /// The output that the product writes.
    target: usize,
}

/// None unless the body is a product and its epilogue.
pub fn prepare(body: &Graph) -> Result<Option<Box<dyn Runner>>> {
    let Some((node, (buffers, nests, target))) = body.nodes().first().zip(nests(body)) else {
        return Ok(None);
    };
    let Some(mut product) =
        body_of(node, Kernel::Product).map(|body| Stored::new(body)).transpose()?.flatten()
    else {
        return Ok(None);
    };
    product.inputs = product.inputs.map(|input| node.inputs[input].index());
    let region = BoxKernel::new(body.num_inputs(), &buffers, &nests);
    Ok(region.map(|region| Box::new(WithEpilogue { product, region, target }) as Box<dyn Runner>))
}

impl Runner for WithEpilogue {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        let (bound, size) = (self.region.bind(inputs, outputs), self.region.size());
        // SAFETY: the buffers outlive the product, which names each result once, when it is done with it.
        let finish = |Finished { start, rows, pitch, len }| unsafe { bound.run(start, [rows, pitch, len]) };
        let [a, b] = self.product.inputs.map(|input| inputs[input]);
        if !self.product.plan.run(a, b, outputs[self.target], Some(&finish))? {
            pool::run(size.div_ceil(TASK), &|task| {
                finish(Finished { start: task * TASK, rows: 1, pitch: 0, len: TASK.min(size - task * TASK) })
            });
        }
        Ok(())
    }
}
