//! Rewrites a family's ops for one block of rows.

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenzr_dense::View;

use super::factor::{Factor, RESULT};
use super::family::{self, Family, Labels, MOST_NODES, reshaped};
use crate::dense::outline::Users;
use crate::dense::views;
use tenzr_eval as eval;
use tenzr_ir::{Axes, Comparison, DType, Graph, Loc, Node, Op, Shape, Tensor, Type, Value, pick};

/// A mask with more elements is computed block by block, and a smaller one once for all heads.
const LARGEST_MASK: usize = 1 << 22;

/// Where a stage gets a block from.
pub enum Feed {
    /// A value of the graph, with its step along each axis of the scores.
    Stored(Value, Vec<isize>),
    /// An iota's values, likewise.
    Counted(Tensor, Vec<isize>),
    Product(Box<Factor>),
    /// The gate's result.
    Gate,
}

/// What is done with one of the middle stage's results.
pub enum Drain {
    Product(Box<Factor>),
    /// It has an element per row, and is stored with these steps along the axes of the scores.
    Rows(Vec<isize>),
}

/// A graph over blocks, with a feed for each input.
pub struct BlockGraph {
    pub feeds: Vec<Feed>,
    pub graph: Graph,
    /// For each value, whether it runs along the columns.
    pub has_columns: Vec<bool>,
}

pub struct Recipe {
    /// A mask that `where` applies to the scores, and the value of it that hides one.
    pub gate: Option<(BlockGraph, bool)>,
    pub middle: BlockGraph,
    /// For each output, which result of the middle stage it takes and how.
    pub drains: Vec<(usize, Drain)>,
}

impl Recipe {
    pub fn new(
        graph: &Graph,
        users: &Users,
        family: &Family,
        outputs: &[Value],
        size: [usize; 2],
    ) -> Option<Recipe> {
        let builder = || Builder {
            graph,
            family,
            size,
            gate: None,
            steps: Vec::new(),
            known: FxHashMap::default(),
            visits: 0,
        };
        let mut middle = builder();
        let gate = find_gate(graph, users, family).and_then(|(mask, labels, hidden)| {
            let mut builder = builder();
            let root = builder.emit(mask, &labels)?;
            let stage = builder
                .finish(&[root])
                .filter(|stage| !stage.feeds.iter().any(|feed| matches!(feed, Feed::Product(_))))?;
            middle.gate = Some((mask, labels));
            Some((stage, hidden))
        });
        let (mut roots, mut drains) = (Vec::new(), Vec::new());
        for &output in outputs {
            let (value, drain) = match family.labels.get(&output) {
                Some(labels) => (output, Drain::Rows(steps(graph, family, output, labels))),
                None => {
                    let mut placed =
                        family.ends.iter().map(|&end| (end, views::result(graph, users, end, |_| true)));
                    let (end, out) = placed.find(|(_, out)| out.base == output)?;
                    let node = graph.producer(end).filter(|node| matches!(node.op, Op::Dot(_)))?;
                    let side = family.consumed_side(graph, node)?;
                    let factor = Factor::new(
                        graph,
                        family,
                        node,
                        side,
                        &family.labels[&node.inputs[side]],
                        Some(out),
                    )?;
                    (node.inputs[side], Drain::Product(factor.into()))
                }
            };
            let root = middle
                .emit(value, &family.labels[&value])
                .filter(|&root| matches!(middle.steps[root].2, Step::Op(..)))?;
            if !roots.contains(&root) {
                roots.push(root);
            }
            drains.push((roots.iter().position(|&other| other == root)?, drain));
        }
        Some(Recipe { gate, middle: middle.finish(&roots)?, drains })
    }

    /// The values of the graph that it reads.
    pub fn inputs(&self) -> Vec<Value> {
        let mut inputs = Vec::new();
        for feed in self.gate.iter().flat_map(|(stage, _)| &stage.feeds).chain(&self.middle.feeds) {
            match feed {
                Feed::Stored(value, _) => inputs.push(*value),
                Feed::Product(factor) => inputs.extend(factor.buffers.iter().flatten()),
                Feed::Counted(..) | Feed::Gate => {}
            }
        }
        for (_, drain) in &self.drains {
            if let Drain::Product(factor) = drain {
                inputs.extend(factor.buffers[..RESULT].iter().flatten());
            }
        }
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }
}

/// The steps of a dense value along the axes of the scores.
fn steps(graph: &Graph, family: &Family, value: Value, labels: &Labels) -> Vec<isize> {
    let strides = View::dense(&graph.ty(value).shape).strides;
    let step = |axis| labels.iter().position(|&label| label == Some(axis)).map_or(0, |own| strides[own]);
    (0..family.frame.len()).map(step).collect()
}

/// The labels of a node's input, if the node only moves or repeats elements.
fn moved(graph: &Graph, node: &Node, labels: &Labels) -> Option<Labels> {
    let shape = &graph.ty(*node.inputs.first()?).shape;
    match &node.op {
        Op::Transpose(axes) => {
            (0..axes.len()).map(|axis| Some(labels[axes.iter().position(|&a| a == axis)?])).collect()
        }
        Op::Reshape(to) => reshaped(labels, to, shape),
        Op::Broadcast { axes, .. } => {
            Some(axes.iter().zip(shape).map(|(&axis, &n)| labels[axis].filter(|_| n != 1)).collect())
        }
        _ => None,
    }
}

/// The mask of a `where` that all uses of the scores pass through, its labels, and the value that hides a score.
fn find_gate(graph: &Graph, users: &Users, family: &Family) -> Option<(Value, Labels, bool)> {
    let mut value = family.scores;
    let node = loop {
        let node =
            users.only(graph, value).filter(|node| !matches!(node.op, Op::Reduce { .. } | Op::Dot(_)))?;
        value = *family.labels.get_key_value(&node.results().next()?)?.0;
        if node.op == Op::Select {
            break node;
        }
    };
    let is_member = |input: usize| family.labels.contains_key(&node.inputs[input]);
    let (mut mask, mut labels) = (node.inputs[0], family.labels[&value].clone());
    while let Some((node, inner)) =
        graph.producer(mask).and_then(|node| Some((node, moved(graph, node, &labels)?)))
    {
        (mask, labels) = (node.inputs[0], inner);
    }
    let is_gate = !is_member(0) && is_member(1) != is_member(2) && labels.contains(&Some(family.col));
    is_gate.then(|| (mask, labels, is_member(2)))
}

enum Step {
    Feed(Feed),
    Op(Op, Vec<usize>),
}

struct Builder<'a> {
    graph: &'a Graph,
    family: &'a Family,
    /// The rows and the columns of a block.
    size: [usize; 2],
    gate: Option<(Value, Labels)>,
    /// Each with its dtype, and which of a block's two axes it has.
    steps: Vec<(DType, Axes, Step)>,
    known: FxHashMap<(Value, Labels), usize>,
    visits: usize,
}

impl Builder<'_> {
    /// Which of a block's two axes a value has.
    fn axes(&self, labels: &Labels) -> Axes {
        (0..2).filter(|&i| labels.contains(&Some([self.family.row, self.family.col][i]))).collect()
    }

    fn shape(&self, axes: &Axes) -> Shape {
        pick(&self.size, axes)
    }

    /// Repeats a step's block along those of `axes` that it lacks.
    fn spread(&self, input: usize, axes: &Axes) -> Step {
        let kept = (0..axes.len()).filter(|&i| self.steps[input].1.contains(&axes[i])).collect();
        Step::Op(Op::Broadcast { shape: self.shape(axes), axes: kept }, vec![input])
    }

    /// The step that makes a value's block. It recurses, but never more than [`MOST_NODES`] times in all.
    fn emit(&mut self, value: Value, labels: &Labels) -> Option<usize> {
        let key = (value, labels.clone());
        if let Some(&step) = self.known.get(&key) {
            return Some(step);
        }
        self.visits += 1;
        let (graph, family) = (self.graph, self.family);
        if self.visits > MOST_NODES || family.labels.get(&value).is_some_and(|own| own != labels) {
            return None;
        }
        let axes = self.axes(labels);
        let node = graph.producer(value);
        let step = if self.gate.as_ref() == Some(&key) {
            Step::Feed(Feed::Gate)
        } else if let Some((node, inner)) = node.and_then(|node| Some((node, moved(graph, node, labels)?))) {
            let (input, kept) = (self.emit(node.inputs[0], &inner)?, self.axes(&inner));
            if kept == axes {
                return Some(input);
            }
            self.spread(input, &axes)
        } else if let Some(node) = node.filter(|node| self.is_inlined(node, labels)) {
            self.inline(node, labels)?
        } else {
            Step::Feed(Feed::Stored(value, steps(graph, family, value, labels)))
        };
        self.steps.push((graph.ty(value).dtype, axes, step));
        self.known.insert(key, self.steps.len() - 1);
        Some(self.steps.len() - 1)
    }

    /// Whether a node is computed block by block, and not read from memory.
    fn is_inlined(&self, node: &Node, labels: &Labels) -> bool {
        let (graph, full) = (self.graph, self.family.is_full(labels));
        let ty = graph.ty(node.result());
        self.family.labels.contains_key(&node.result())
            || match &node.op {
                Op::Constant { .. } => ty.rank() == 0,
                Op::Iota { .. } => true,
                Op::Dot(_) => full && family::makes_scores(graph, node),
                // The test of a cotangent for zero would otherwise have all the cotangents stored.
                Op::Compare(Comparison::Eq) if full && graph.ty(node.inputs[0]).dtype.is_float() => true,
                // A dropout mask is smaller than the random numbers behind it.
                Op::Compare(_) if graph.ty(node.inputs[0]).dtype.is_float() => false,
                op => op.is_elementwise() && (ty.size() > LARGEST_MASK || full && ty.dtype.is_float()),
            }
    }

    fn inline(&mut self, node: &Node, labels: &Labels) -> Option<Step> {
        let (graph, family) = (self.graph, self.family);
        Some(match &node.op {
            Op::Dot(_) => {
                Step::Feed(Feed::Product(Factor::new(graph, family, node, RESULT, labels, None)?.into()))
            }
            &Op::Iota { dtype, ref shape, axis } => {
                let ty = Type::new(dtype, &[shape[axis]]);
                let line = Op::Iota { dtype, shape: ty.shape.clone(), axis: 0 };
                let values = eval::op(&line, &[], &[ty], node.loc).ok()?.pop()?.dense().ok()?;
                let steps =
                    (0..family.frame.len()).map(|other| isize::from(labels[axis] == Some(other))).collect();
                self.steps.push((
                    dtype,
                    self.axes(&smallvec![labels[axis]]),
                    Step::Feed(Feed::Counted(values, steps)),
                ));
                self.spread(self.steps.len() - 1, &self.axes(labels))
            }
            &Op::Reduce { monoid, .. } => {
                let input = self.emit(node.inputs[0], family.labels.get(&node.inputs[0])?)?;
                Step::Op(Op::Reduce { monoid, axes: smallvec![1] }, vec![input])
            }
            op => Step::Op(
                op.clone(),
                node.inputs.iter().map(|&input| self.emit(input, labels)).collect::<Option<_>>()?,
            ),
        })
    }

    fn finish(self, roots: &[usize]) -> Option<BlockGraph> {
        let (fed, made): (Vec<_>, Vec<_>) =
            self.steps.iter().partition(|(.., step)| matches!(step, Step::Feed(_)));
        let mut stage = BlockGraph {
            feeds: Vec::new(),
            graph: Graph::new(fed.iter().map(|(dtype, axes, _)| Type::new(*dtype, &self.shape(axes)))),
            has_columns: fed.iter().chain(&made).map(|(_, axes, _)| axes.contains(&1)).collect(),
        };
        let mut values: Vec<Value> = Vec::new();
        for (.., step) in self.steps {
            values.push(match step {
                Step::Feed(feed) => {
                    stage.feeds.push(feed);
                    Value(stage.feeds.len() as u32 - 1)
                }
                Step::Op(op, inputs) => {
                    let inputs: Vec<Value> = inputs.iter().map(|&step| values[step]).collect();
                    stage.graph.push(op, &inputs, Loc::default()).ok()?[0]
                }
            });
        }
        stage.graph.outputs = roots.iter().map(|&root| values[root]).collect();
        Some(stage)
    }
}
