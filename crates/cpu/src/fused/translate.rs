//! Writes the loop nests that compute each stored value of a region.
//!
//! Where a value cannot be inlined, the loops are split or cut. If that fails too, that value is stored first.

use anyhow::Result;
use tenzr_elementwise::Lane;
use tenzr_fused::{Affine, Buffer, Dims, Home, Nest, Sink, Term};

use super::arithmetic::{convert, wide};
use super::complex;
use super::inline::{Inliner, Obstacle, Scope};
use super::position::{Domain, Indices, Remedy, flatten};
use super::storage::{Storage, storage};
use super::support::{lane, windows};
use tenzr_eval::elementwise::table;
use tenzr_ir::{Graph, Node, Op, Value};

/// The most nests into which the pieces of other values may cut a value's loops.
const MOST_NESTS: usize = 256;

struct Translation<'a> {
    graph: &'a Graph,
    unrolled: Vec<bool>,
    buffers: Vec<Buffer>,
    /// The buffer of each value that is in memory by now.
    places: Vec<Option<usize>>,
    nests: Vec<Nest>,
}

/// The buffers and nests of a graph whose ops are all supported.
pub fn translate(graph: &Graph) -> Result<(Vec<Buffer>, Vec<Nest>)> {
    if graph.nodes().iter().any(|node| complex::is_complex(graph, node)) {
        return translate(&complex::rewrite(graph));
    }
    let supported = graph
        .outputs
        .iter()
        .all(|&value| lane(graph.ty(value).dtype).is_some() && graph.ty(value).size() > 0);
    require!(supported, NotImplemented, "a fused region cannot return an array of this type");
    let windows = windows(graph);
    let Storage { stored, unrolled } = storage(graph, &windows);
    let mut t = Translation {
        graph,
        unrolled,
        buffers: Vec::new(),
        places: vec![None; graph.num_values()],
        nests: Vec::new(),
    };
    for value in graph.inputs().filter(|&value| lane(graph.ty(value).dtype).is_some()) {
        t.places[value.index()] = Some(t.buffer(value, Home::Input(value.index())));
    }
    let mut homes = vec![Home::Temporary; graph.num_values()];
    for (index, value) in
        graph.outputs.iter().enumerate().filter(|(_, value)| graph.position(**value).is_some())
    {
        homes[value.index()] = Home::Output(index);
    }
    let wanted = |value: &Value| stored[value.index()] && !windows.contains(value);
    for value in graph.nodes().iter().flat_map(Node::results).filter(wanted) {
        let mut pending = vec![value];
        while let Some(&value) = pending.last() {
            match t.define(value, homes[value.index()]) {
                Ok(()) => drop(pending.pop()),
                Err(first) => pending.push(first),
            }
        }
    }
    // An output that is an input, or that comes twice, is a copy.
    for (index, &value) in graph.outputs.iter().enumerate() {
        if let Some(from) = t.places[value.index()].filter(|_| homes[value.index()] != Home::Output(index)) {
            let to = t.buffer(value, Home::Output(index));
            t.copy(from, to);
        }
    }
    // Windows are written after everything has read the old elements, also the other windows' contents.
    let updates = windows.iter().filter_map(|&value| graph.producer(value));
    let updates: Vec<(&Node, usize)> = updates.map(|node| (node, t.contents(node.inputs[1]))).collect();
    for (node, contents) in updates {
        t.write_window(node, contents, homes[node.result().index()]);
    }
    Ok((t.buffers, t.nests))
}

impl Translation<'_> {
    fn lane(&self, value: Value) -> Lane {
        lane(self.graph.ty(value).dtype).expect("the dtype is supported")
    }

    fn buffer(&mut self, value: Value, home: Home) -> usize {
        self.buffers.push(Buffer { lane: self.lane(value), len: self.graph.ty(value).size(), home });
        self.buffers.len() - 1
    }

    /// Fills one buffer from another, in its own type.
    fn copy(&mut self, from: usize, to: usize) {
        let mut nest = Nest::new(Dims::from_slice(&[self.buffers[to].len]));
        let at = Affine::dense(&nest.dims, |_| true);
        let loaded = nest.push(Term::Load(from, at.clone()), self.buffers[from].lane);
        let value = convert(&mut nest, loaded, self.buffers[to].lane);
        nest.sinks.push(Sink { buffer: to, at, value, fold: None });
        self.nests.push(nest);
    }

    fn scope(&self) -> Scope<'_> {
        Scope { graph: self.graph, buffers: &self.buffers, places: &self.places }
    }

    /// A buffer with a stored value that no window overwrites. Where the copy is needless, merging removes it.
    fn contents(&mut self, value: Value) -> usize {
        let place = self.places[value.index()].expect("a window's contents are stored");
        if self.graph.position(value).is_some() {
            return place;
        }
        let copy = self.buffer(value, Home::Temporary);
        self.copy(place, copy);
        copy
    }

    /// Lets an update's target be its result's buffer, and copies `contents` into that.
    fn write_window(&mut self, node: &Node, contents: usize, home: Home) {
        let [whole, part] = [0, 1].map(|i| &self.graph.ty(node.inputs[i]).shape);
        let mut indices: Indices =
            (0..part.len()).map(|own| Affine::dense(part, |axis| axis == own)).collect();
        let moved = self.scope().shift(&mut indices, &node.inputs[2..], whole, part);
        assert!(moved.is_ok(), "a window's starts are stored");
        let buffer = self.places[node.inputs[0].index()].expect("inputs are in memory");
        self.buffers[buffer].home = home;
        let mut nest = Nest::new(part.clone());
        let value = nest.push(Term::Load(contents, Affine::dense(part, |_| true)), self.buffers[buffer].lane);
        nest.sinks.push(Sink { buffer, at: flatten(&indices, whole, part.len()), value, fold: None });
        self.nests.push(nest);
    }

    /// Adds the nests that store `value`, or else names a value that must be stored first.
    fn define(&mut self, value: Value, home: Home) -> Result<(), Value> {
        if self.places[value.index()].is_some() {
            return Ok(());
        }
        let node = self.graph.producer(value).expect("inputs are in memory");
        let (source, axes, fold) = match &node.op {
            Op::Reduce { monoid, axes } if !self.unrolled[value.index()] => {
                (node.inputs[0], &axes[..], Some(table::binary((*monoid).into())))
            }
            _ => (value, &[][..], None),
        };
        let lane = if fold.is_some() { wide(self.lane(value)) } else { self.lane(value) };
        let dims = self.graph.ty(source).shape.clone();
        let target = Affine::dense(&dims, |axis| !axes.contains(&axis));
        let (mut domains, mut nests) =
            (vec![Domain { source: Affine::dense(&dims, |_| true), target, dims }], Vec::new());
        while let Some(domain) = domains.pop() {
            let mut inliner = Inliner::new(self.scope(), domain.dims.clone());
            match inliner.inline(source, &domain.source) {
                Ok(term) => {
                    let value = convert(&mut inliner.nest, term, lane);
                    inliner.nest.sinks.push(Sink {
                        buffer: self.buffers.len(),
                        at: domain.target,
                        value,
                        fold,
                    });
                    nests.push(inliner.nest);
                }
                // Two nests must not fold into one element.
                Err(Obstacle(_, Some(Remedy::Cut { axis, .. } | Remedy::Deal { axis, .. })))
                    if domain.target.strides[axis] == 0 =>
                {
                    return Err(source);
                }
                Err(Obstacle(cause, Some(remedy)))
                    if cause == value || nests.len() + domains.len() < MOST_NESTS =>
                {
                    domains.extend(domain.changed(&remedy).into_iter().rev());
                }
                Err(Obstacle(cause, _)) => return Err(cause),
            }
        }
        self.nests.append(&mut nests);
        let mut buffer = self.buffer(value, home);
        if lane != self.lane(value) {
            self.buffers[buffer] = Buffer { lane, home: Home::Temporary, ..self.buffers[buffer] };
            buffer = self.buffer(value, home);
            self.copy(buffer - 1, buffer);
        }
        self.places[value.index()] = Some(buffer);
        Ok(())
    }
}
