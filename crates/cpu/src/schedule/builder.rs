//! Turns a graph's nodes into steps, and decides which buffers they may overwrite.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use tenzr_ir::{BufferFunction, DType, Graph, Handle, Node, Op, Region, Scalar, Tensor, Type, Value};

use super::buffers::{BufferId, Buffers, Home, Place};
use super::callee::Callee;
use super::order::{order, origins};
use super::step::{Action, Callback, Check, Index, Places, Step};
use super::transfer::Transfer;
use super::view::View;
use crate::profile::Origin;

/// A broadcast constant or an iota of at most this many bytes is stored with the program.
const LITERAL_BYTES: usize = 1 << 12;

pub struct Builder {
    pub buffers: Buffers,
    /// The steps so far of the innermost region.
    pub steps: Vec<Step>,
    /// The node whose steps are being made.
    pub origin: Option<Arc<Origin>>,
    callees: FxHashMap<(Op, Vec<Type>), Arc<Callee>>,
    /// For fused regions, the bodies that write these outputs over these inputs where they can.
    pub in_place: FxHashMap<(Region, Vec<(usize, usize)>), Region>,
}

/// The values of one graph while its steps are made.
pub struct Frame<'a> {
    pub graph: &'a Graph,
    views: Vec<Option<View>>,
    /// The uses that each value has left.
    uses: Vec<u32>,
    /// The values that lie in each root buffer. Some may be dead.
    holders: FxHashMap<BufferId, SmallVec<[Value; 2]>>,
    /// The buffers from outside that the graph may overwrite. It owns those from `first_own` on, too.
    given: FxHashSet<BufferId>,
    first_own: BufferId,
    /// The buffer in which a value, after any updates, must end up.
    pub destinations: FxHashMap<Value, BufferId>,
}

impl Frame<'_> {
    pub fn view(&self, value: Value) -> &View {
        self.views[value.index()].as_ref().expect("a value is computed before its uses")
    }

    /// Whether `value` has one use left, and no other live value lies in its buffer.
    pub fn is_last_use(&self, value: Value) -> bool {
        const SEARCHED: usize = 64;
        let holders = self.holders.get(&self.view(value).place.buffer).map_or(&[][..], |holders| holders);
        holders.len() <= SEARCHED
            && holders.iter().all(|&other| self.uses[other.index()] == u32::from(other == value))
    }

    /// The value for one of its uses.
    pub fn take(&mut self, value: Value) -> View {
        self.uses[value.index()] -= 1;
        self.view(value).clone()
    }
}

impl Builder {
    pub fn new(arguments: usize) -> Builder {
        let (steps, origin, callees, in_place) = Default::default();
        Builder { buffers: Buffers::new(arguments), steps, origin, callees, in_place }
    }

    /// Appends a step that uses these places.
    pub fn push(&mut self, step: Step, places: impl IntoIterator<Item = Place>) {
        places.into_iter().for_each(|place| self.buffers.touch(place));
        self.steps.push(step);
        self.steps.extend(tenzr_ir::verifying().then_some(Step::Time(self.buffers.now)));
        self.buffers.now += 1;
    }

    fn act(&mut self, action: Action, places: Places) {
        let origin = self.origin.as_ref().map(|origin| match &action {
            Action::Copy(transfer) => origin.copying(transfer.size),
            _ => origin.clone(),
        });
        self.push(Step::Act(action, places.clone(), origin), places);
    }

    pub fn allocate(&mut self, ty: &Type) -> View {
        View::dense(self.buffers.add(ty, Home::Arena).into(), ty)
    }

    fn literal(&mut self, value: &Tensor) -> Result<View> {
        let (value, ty) = (value.dense()?, value.ty());
        Ok(View::dense(self.buffers.add(&ty, Home::Constant(value)).into(), &ty))
    }

    /// The values of a view into a constant.
    pub fn known(&self, view: &View) -> Option<Tensor> {
        let Home::Constant(value) = &self.buffers[view.place.buffer].home else { return None };
        let shift = view.place.offset / view.dtype.size() as isize;
        Some(value.with_dtype(view.dtype).view(view.shape.clone(), view.strides.clone(), shift))
    }

    pub fn copy(&mut self, from: &View, to: &View) {
        if from.size() > 0 {
            self.act(Action::Copy(Transfer::new(from, to).into()), smallvec![from.place, to.place]);
        }
    }

    /// A copy in a new buffer.
    pub fn duplicate(&mut self, view: &View) -> View {
        let copy = self.allocate(&view.ty());
        self.copy(view, &copy);
        copy
    }

    /// Whether a view is all of a root buffer, in order.
    pub fn is_whole(&self, view: &View) -> bool {
        let buffer = &self.buffers[view.place.buffer];
        buffer.root == view.place.buffer
            && view.place.offset == 0
            && view.bytes() == buffer.bytes
            && view.is_dense()
    }

    pub fn bind(&mut self, frame: &mut Frame, value: Value, view: View) {
        frame.holders.entry(self.buffers.root(view.place)).or_default().push(value);
        frame.views[value.index()] = Some(view);
    }

    /// The value in row-major order, for one of its uses.
    pub fn dense(&mut self, frame: &mut Frame, value: Value) -> Result<View> {
        let view = frame.take(value);
        if view.is_dense() {
            return Ok(view);
        }
        let dense = match self.known(&view).filter(|_| view.bytes() <= LITERAL_BYTES) {
            Some(known) => self.literal(&known)?,
            None => self.duplicate(&view),
        };
        self.bind(frame, value, dense.clone());
        Ok(dense)
    }

    /// Whether the graph may overwrite a buffer once its values are dead.
    pub fn owns(&self, frame: &Frame, root: BufferId) -> bool {
        frame.given.contains(&root)
            || (root >= frame.first_own && matches!(self.buffers[root].home, Home::Arena))
    }

    /// Whether a buffer may be overwritten from now on. Live values that are a small part of it are first copied out.
    pub fn claim(&mut self, frame: &mut Frame, root: BufferId) -> bool {
        if !self.owns(frame, root) {
            return false;
        }
        let (mut live, mut room) = (SmallVec::<[Value; 2]>::new(), self.buffers[root].bytes);
        let mut holders = frame.holders.remove(&root).unwrap_or_default();
        while let Some(value) = holders.pop() {
            if frame.uses[value.index()] > 0 && self.buffers.root(frame.view(value).place) == root {
                live.push(value);
                room = room.saturating_sub(frame.view(value).bytes());
                if room == 0 {
                    holders.extend(live);
                    frame.holders.insert(root, holders);
                    return false;
                }
            }
        }
        for value in live {
            let copy = self.duplicate(frame.view(value));
            self.bind(frame, value, copy);
        }
        self.buffers[root].overwritten = true;
        true
    }

    /// The value as a whole buffer that may be overwritten. A node calls this before it takes its other inputs.
    pub fn own(&mut self, frame: &mut Frame, value: Value) -> View {
        let view = frame.take(value);
        if self.is_whole(&view) && self.claim(frame, view.place.buffer) {
            view
        } else {
            self.duplicate(&view)
        }
    }

    /// Appends a graph's steps, and gives its outputs. It may overwrite the buffers that it is `given`, and
    /// its first outputs will go to the `targets`.
    pub fn graph(
        &mut self,
        graph: &Graph,
        inputs: Vec<View>,
        given: FxHashSet<BufferId>,
        targets: &[View],
    ) -> Result<Vec<View>> {
        let origins = if targets.is_empty() { Vec::new() } else { origins(graph) };
        let destination = |(output, target): (&Value, &View)| (origins[output.index()], target.place.buffer);
        let destinations = graph.outputs.iter().zip(targets).map(destination).collect();
        let (views, uses, first_own) =
            (vec![None; graph.num_values()], graph.use_counts(), self.buffers.next_id());
        let mut frame =
            Frame { graph, views, uses, holders: FxHashMap::default(), given, first_own, destinations };
        graph.inputs().zip(inputs).for_each(|(value, view)| self.bind(&mut frame, value, view));
        let outer = self.origin.take();
        for position in order(graph) {
            let node = &graph.nodes()[position];
            self.origin = Some(Origin::of(graph, node));
            for (value, view) in node.results().zip(self.node(&mut frame, node)?) {
                self.bind(&mut frame, value, view);
            }
        }
        // The copies of a program's results count as its last node's.
        self.origin = outer.or(self.origin.take());
        Ok(graph.outputs.iter().map(|&value| frame.take(value)).collect())
    }

    fn node(&mut self, frame: &mut Frame, node: &Node) -> Result<Vec<View>> {
        let (graph, inputs) = (frame.graph, &node.inputs[..]);
        let results = || node.results().map(|value| graph.ty(value));
        if !node.op.has_effects() && results().all(|ty| ty.size() == 0) {
            inputs.iter().for_each(|&value| _ = frame.take(value));
            return Ok(results().map(|ty| self.allocate(ty)).collect());
        }
        let result = || graph.ty(node.result());
        let view = match &node.op {
            Op::Constant { value, .. } => self.literal(value)?,
            Op::Iota { .. } if result().bytes() <= LITERAL_BYTES => {
                self.literal(&tenzr_eval::op(&node.op, &[], &[result().clone()], node.loc)?[0])?
            }
            Op::Convert { dtype, .. } if *dtype == graph.ty(inputs[0]).dtype => frame.take(inputs[0]),
            Op::StopGradient | Op::Barrier | Op::Shard(_) => {
                return Ok(inputs.iter().map(|&value| frame.take(value)).collect());
            }
            Op::Bitcast(dtype) => View { dtype: *dtype, ..frame.take(inputs[0]) },
            op if op.is_rearrangement() => {
                let input = frame.take(inputs[0]);
                let view = input.through(&node.op, result());
                view.unwrap_or_else(|| View::dense(self.duplicate(&input).place, result()))
            }
            Op::DynamicSlice(size) => {
                let whole = frame.take(inputs[0]);
                self.block(frame, &whole, size, &inputs[1..])
            }
            Op::DynamicUpdateSlice => {
                let (target, update) = (self.own(frame, inputs[0]), frame.take(inputs[1]));
                let block = self.block(frame, &target, &update.shape, &inputs[2..]);
                self.copy(&update, &block);
                target
            }
            &Op::Concat(axis) => {
                let (whole, mut start) = (self.allocate(result()), 0);
                for &value in inputs {
                    let part = frame.take(value);
                    self.copy(&part, &whole.block(&part.shape).shifted(axis, start));
                    start += part.shape[axis];
                }
                whole
            }
            Op::Check(error) => {
                let (failed, detail) = (self.dense(frame, inputs[0])?.place, frame.take(inputs[1]));
                let places = smallvec![failed, detail.place];
                self.act(Action::Check(Check { detail, error: error.clone(), loc: node.loc }.into()), places);
                return Ok(Vec::new());
            }
            Op::Callback { function, .. } => {
                let given =
                    inputs.iter().map(|&value| self.dense(frame, value)).collect::<Result<Vec<_>>>()?;
                let made: Vec<View> = results().map(|ty| self.allocate(ty)).collect();
                let [arguments, results] =
                    [&given[1..], &made].map(|views| views.iter().map(View::ty).collect());
                let callback = Callback { function: function.clone(), arguments, results };
                self.act(
                    Action::Callback(callback.into()),
                    given.iter().chain(&made).map(|view| view.place).collect(),
                );
                return Ok(made);
            }
            Op::Entropy(_) => {
                let draw: BufferFunction = Box::new(|_, outputs| {
                    tenzr_eval::draw_entropy(outputs[0]);
                    Ok(())
                });
                let (live, made) =
                    (self.literal(&Tensor::scalar(DType::Bool, true))?, self.allocate(result()));
                let callback = Callback {
                    function: Handle(Arc::new(draw)),
                    arguments: Vec::new(),
                    results: vec![made.ty()],
                };
                self.act(Action::Callback(callback.into()), smallvec![live.place, made.place]);
                made
            }
            Op::Cond(branches) => return self.cond(frame, node, branches),
            Op::While { .. } | Op::Scan(_) => return self.repeat(frame, node),
            _ => return self.call(frame, node),
        };
        Ok(vec![view])
    }

    /// The block of this size at the starts, which are clamped so that it fits.
    fn block(&mut self, frame: &mut Frame, whole: &View, size: &[usize], starts: &[Value]) -> View {
        let (mut block, mut indices) = (whole.block(size), SmallVec::<[Index; 2]>::new());
        for (axis, &start) in starts.iter().enumerate() {
            let (start, most) = (frame.take(start), whole.shape[axis] - size[axis]);
            match self.known(&start).map(|known| known.get(0)) {
                Some(Scalar::Int(start)) => {
                    block = block.shifted(axis, start.clamp(0, most as i128) as usize)
                }
                _ if most == 0 => {}
                _ => indices.push(Index { at: start.place, most, stride: whole.pitch(axis) }),
            }
        }
        if !indices.is_empty() {
            let (pointer, places) = (self.buffers.pointer(block.place), indices.iter().map(|index| index.at));
            let places: Places = places.collect();
            self.push(Step::Address { pointer, from: block.place, indices }, places);
            block.place = pointer.into();
        }
        block
    }

    fn call(&mut self, frame: &mut Frame, node: &Node) -> Result<Vec<View>> {
        let graph = frame.graph;
        let key = (
            self.overwriting(frame, node),
            node.inputs.iter().map(|&value| graph.ty(value).clone()).collect(),
        );
        let callee = self.callees.entry(key).or_insert_with_key(|(op, inputs)| {
            let outputs = node.results().map(|value| graph.ty(value).clone()).collect();
            Callee::new(op.clone(), inputs.clone(), outputs).into()
        });
        let (callee, count) = (callee.clone(), node.inputs.len());
        let mut places: SmallVec<[Option<Place>; 4]> = SmallVec::from_elem(None, callee.sizes.len());
        for &(input, output) in &callee.aliases {
            let place = Some(self.own(frame, node.inputs[input]).place);
            (places[input], places[count + output]) = (place, place);
        }
        let place = |(i, place): (usize, Option<Place>)| match (place, node.inputs.get(i)) {
            (Some(place), _) => Ok(place),
            (None, Some(&input)) => self.dense(frame, input).map(|view| view.place),
            (None, None) => Ok(self.allocate(&callee.outputs[i - count]).place),
        };
        let places = places.into_iter().enumerate().map(place).collect::<Result<Places>>()?;
        let results =
            places[count..].iter().zip(&callee.outputs).map(|(&place, ty)| View::dense(place, ty)).collect();
        self.act(Action::Call(callee), places);
        Ok(results)
    }
}
