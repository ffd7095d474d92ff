//! Builds a graph node by node, simplifying each and sharing equal ones.

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use tenzr_ir::range::{self, Range};
use tenzr_ir::*;

/// What a rule gives: the values that replace a node, or none if it does not apply.
pub type Replaced<T = Value> = Result<Option<T>>;

pub struct Rewriter {
    pub graph: Graph,
    /// For each value, bounds on its elements if they are integers or booleans.
    pub ranges: Vec<Range>,
    /// Whether checks are kept.
    pub checks: bool,
    /// The position of a pure node, by the hash of its op and inputs.
    seen: FxHashMap<u64, u32>,
    /// The predicates that have a check. A second check of one could never be the first to fail.
    checked: FxHashSet<Value>,
    /// The line of the node that is being rewritten.
    pub loc: Loc,
}

impl Rewriter {
    /// An empty graph with the inputs of `like`.
    pub fn new(like: &Graph, checks: bool) -> Rewriter {
        Rewriter {
            graph: Graph::new(like.input_types().iter().cloned()),
            ranges: like.input_types().iter().map(|ty| range::whole(ty.dtype)).collect(),
            checks,
            seen: FxHashMap::with_capacity_and_hasher(like.nodes().len(), FxBuildHasher),
            checked: FxHashSet::default(),
            loc: Loc::UNKNOWN,
        }
    }

    pub fn finish(mut self, outputs: Vec<Value>) -> Graph {
        self.graph.outputs = outputs;
        self.graph
    }

    pub fn ty(&self, value: Value) -> &Type {
        self.graph.ty(value)
    }

    /// The op that makes a value, and its inputs.
    pub fn source(&self, value: Value) -> Option<(&Op, &[Value])> {
        self.graph.producer(value).map(|node| (&node.op, &node.inputs[..]))
    }

    /// Adds the nodes of `graph` on these inputs, and gives its outputs.
    pub fn inline(&mut self, graph: &Graph, mut values: Vec<Value>) -> Result<Vec<Value>> {
        values.reserve(graph.num_values() - values.len());
        for node in graph.nodes() {
            let inputs: Values = node.inputs.iter().map(|v| values[v.index()]).collect();
            values.extend_from_slice(&self.copy(graph, node, &inputs)?);
        }
        Ok(graph.outputs.iter().map(|v| values[v.index()]).collect())
    }

    /// Adds a node of another graph on these inputs.
    pub fn copy(&mut self, graph: &Graph, node: &Node, inputs: &[Value]) -> Result<Values> {
        self.loc = node.loc;
        let types: SmallVec<[&Type; 2]> = node.results().map(|v| graph.ty(v)).collect();
        self.rewrite(&node.op, inputs, &types)
    }

    /// Adds an op with one result, for a rule that is written in terms of other ops.
    pub fn add(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let types = infer(&op, &inputs.iter().map(|&v| self.ty(v)).collect::<SmallVec<[_; 4]>>())?;
        Ok(self.rewrite(&op, inputs, &[&types[0]])?[0])
    }

    fn rewrite(&mut self, op: &Op, inputs: &[Value], types: &[&Type]) -> Result<Values> {
        match op {
            Op::Constant { value, .. } => return Ok(smallvec![self.constant(value.clone())?]),
            Op::StopGradient => return Ok(inputs.into()),
            Op::Checkpoint(body) | Op::Custom { body, .. } => {
                return Ok(self.inline(body, inputs.to_vec())?.into());
            }
            Op::Cond(branches) => return self.cond(branches, inputs),
            Op::While { cond, body, consts } => return self.while_loop(cond, body, *consts, inputs),
            Op::Scan(scan) => return self.scan(scan, inputs, types),
            Op::Check(_) => {
                let can_fail = self.ranges[inputs[0].index()].1 > 0 && self.ty(inputs[0]).size() > 0;
                if !(self.checks && can_fail && self.checked.insert(inputs[0])) {
                    return Ok(Values::new());
                }
            }
            Op::Callback { .. }
            | Op::Entropy(_)
            | Op::Barrier
            | Op::Transposable { .. }
            | Op::AxisSum(_)
            | Op::Shard(_) => {}
            _ => {
                if let Some(results) = self.on_empty(op, inputs, types)? {
                    return Ok(results);
                }
                if let Some(results) = self.fold(op, inputs, types)? {
                    return Ok(results);
                }
                if let [ty] = types
                    && let Some(result) = self.simplify(op, inputs, ty)?
                {
                    return Ok(smallvec![result]);
                }
            }
        }
        Ok(self.keep(op, inputs, types))
    }

    fn simplify(&mut self, op: &Op, inputs: &[Value], ty: &Type) -> Replaced {
        if let Some(result) = self.narrowed(op, inputs, ty)? {
            return Ok(Some(result));
        }
        if !op.is_elementwise() {
            return self.rearrange(op, inputs, ty);
        }
        if let Some(result) = self.written_out(op, inputs, ty)? {
            return Ok(Some(result));
        }
        if let Some(result) = self.by_range(op, inputs, ty)? {
            return Ok(Some(result));
        }
        if let Some(result) = self.by_identity(op, inputs, ty) {
            return Ok(Some(result));
        }
        match self.without_division(op, inputs, ty)? {
            Some(result) => Ok(Some(result)),
            None => self.before_broadcast(op, inputs, ty),
        }
    }

    /// Adds the node as it is, unless an equal one is there already.
    pub fn keep(&mut self, op: &Op, inputs: &[Value], types: &[&Type]) -> Values {
        if !op.has_effects() && !matches!(op, Op::Barrier) {
            let next = self.graph.nodes().len() as u32;
            let position = *self.seen.entry(FxBuildHasher.hash_one((op, inputs))).or_insert(next);
            if let Some(twin) = self.graph.nodes().get(position as usize)
                && twin.op == *op
                && twin.inputs[..] == *inputs
            {
                return twin.results().collect();
            }
        }
        for (result, ty) in types.iter().enumerate() {
            self.ranges.push(self.range(op, inputs, result, ty));
        }
        let types = types.iter().map(|ty| ty.with_weak(false));
        self.graph.push_typed(op.clone(), inputs, types, self.loc).results().collect()
    }

    /// Adds a node whose regions are already simplified.
    pub fn keep_inferred(&mut self, op: Op, inputs: &[Value]) -> Result<Values> {
        let types = infer(&op, &inputs.iter().map(|&v| self.ty(v)).collect::<Vec<_>>())?;
        Ok(self.keep(&op, inputs, &types.iter().collect::<Vec<_>>()))
    }

    /// A literal. One whose elements are all alike becomes a broadcast scalar.
    pub fn constant(&mut self, value: Arc<Tensor>) -> Result<Value> {
        let ty = value.ty();
        if ty.rank() > 0 {
            let (dense, width) = (value.dense()?, ty.dtype.size());
            let Some(first) = dense.bytes().get(..width) else { return self.full(&ty, 0) };
            if dense.bytes().chunks_exact(width).all(|element| element == first) {
                let scalar = self.constant(Arc::new(Tensor::from_bytes(ty.dtype, &[], first)?))?;
                return Ok(self.spread(scalar, &ty.shape));
            }
        }
        Ok(self.keep(&Op::Constant { value, weak: false }, &[], &[&ty])[0])
    }

    /// An array of this type that holds one value.
    pub fn full(&mut self, ty: &Type, value: impl Into<Scalar>) -> Result<Value> {
        let scalar = self.constant(Arc::new(Tensor::scalar(ty.dtype, value)))?;
        Ok(self.spread(scalar, &ty.shape))
    }

    /// Broadcasts a scalar.
    pub fn spread(&mut self, scalar: Value, shape: &[usize]) -> Value {
        if shape.is_empty() {
            return scalar;
        }
        let ty = self.ty(scalar).with_shape(shape);
        self.keep(&Op::Broadcast { shape: shape.into(), axes: Axes::new() }, &[scalar], &[&ty])[0]
    }

    /// The scalar that the value is, or is a broadcast of.
    pub fn uniform(&self, value: Value) -> Option<Value> {
        match self.source(value) {
            _ if self.ty(value).rank() == 0 => Some(value),
            Some((Op::Broadcast { axes, .. }, inputs)) if axes.is_empty() => Some(inputs[0]),
            _ => None,
        }
    }

    pub fn literal(&self, value: Value) -> Option<&Arc<Tensor>> {
        match self.source(value)? {
            (Op::Constant { value, .. }, _) => Some(value),
            _ => None,
        }
    }

    /// The number that every element is known to be.
    pub fn number(&self, value: Value) -> Option<Scalar> {
        Some(self.literal(self.uniform(value)?)?.get(0))
    }
}
