//! Fused regions: elementwise ops, data movement and reductions, run a tile at a time.
//!
//! `expand` spells out other ops in those terms, and `select` cuts regions out of a graph. To run one, `storage`
//! decides which of its values go to memory, and `translate` writes a loop nest for each of those, with the rest
//! inlined. The crate `tenzr_fused` does the rest.

mod arithmetic;
mod complex;
mod expand;
mod group;
mod in_place;
mod inline;
mod lookup;
mod one_hot;
mod pieces;
mod position;
mod products;
mod roles;
mod searches;
mod select;
mod storage;
mod support;
mod translate;
mod writer;

use anyhow::Result;
pub use expand::{expand, expand_all_products, expand_products};
pub use in_place::{aliases, in_place};
pub use pieces::{Piece, is_inlinable, pieces, stored_lane};
pub use select::select_above;
pub use support::{cost, is_supported};
use tenzr_fused::{Buffer, FusedKernel, Nest, Term};

use super::{Direct, Runner};
use tenzr_ir::{Node, Region};

/// The buffers and the loop nests of any graph of the ops that regions hold. It refuses others.
pub fn nests(body: &Region) -> Result<(Vec<Buffer>, Vec<Nest>)> {
    let (pairs, windows) = (in_place::marked_pairs(body), support::windows(body));
    let is_held = |node: &Node| {
        is_supported(body, node)
            && (!support::is_moving_update(body, node) || windows.contains(&node.result()))
    };
    if let Some(node) = body.nodes().iter().rev().skip(pairs.len()).find(|node| !is_held(node)) {
        fail!(NotImplemented, "a fused region cannot hold this {}", node.op.name());
    }
    let (mut buffers, mut nests) = translate::translate(body)?;
    let in_place = !pairs.is_empty();
    let safe = pairs.into_iter().all(|pair| in_place::share(&mut buffers, &mut nests, pair));
    require!(safe, Value, "a fused region cannot work in place as it says");
    // In place, what an update leaves alone needs no copy.
    for nest in nests.iter_mut().filter(|_| in_place) {
        let plain = nest.simplified();
        let mut changes = plain
            .sinks
            .iter()
            .map(|sink| *plain.term(sink.value) != Term::Load(sink.buffer, sink.at.clone()));
        nest.sinks.retain(|_| changes.next() == Some(true));
    }
    nests.retain(|nest| !nest.sinks.is_empty());
    Ok((buffers, nests))
}

pub fn prepare(body: &Region) -> Result<Box<dyn Runner>> {
    let (buffers, nests) = nests(body)?;
    let kernel = FusedKernel::new(body.num_inputs(), buffers, &nests);
    crate::show_plan(&kernel);
    Ok(Box::new(kernel))
}

impl Runner for FusedKernel {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        FusedKernel::run(self, inputs, outputs).map_err(tenzr_eval::dense::out_of_memory)
    }

    fn direct(&self) -> Option<Direct> {
        let context = std::ptr::from_ref(self).cast();
        Some(Direct { entry: FusedKernel::call, context, scratch: self.direct_scratch()? })
    }
}
