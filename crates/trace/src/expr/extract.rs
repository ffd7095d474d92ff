//! From live nodes to an immutable graph, numbered by structure alone.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Expr, Source, replay};
use tenzr_ir::{Graph, Region, Value, Values};

/// A graph together with the arrays that it closes over, which are its first inputs.
#[derive(Clone, Debug)]
pub struct Closed {
    pub graph: Region,
    pub captures: Vec<Expr>,
}

impl Closed {
    /// The graph's inputs for a call with `args`.
    pub fn inputs(&self, args: &[Expr]) -> Vec<Expr> {
        [&self.captures, args].concat()
    }

    /// Records the function again on `args`.
    pub fn call(&self, args: &[Expr]) -> Result<Vec<Expr>> {
        replay(&self.graph, &self.inputs(args))
    }
}

/// What becomes of a node that [`extract`] meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Its op joins the graph.
    Inline,
    /// It becomes an input of the graph.
    Capture,
}

/// The result of [`extract`].
pub struct Extraction {
    /// It takes the captures, then the params.
    pub graph: Graph,
    pub captures: Vec<Expr>,
    /// Each inlined live node with its value in the graph; a tuple's is that of its first result.
    pub inlined: Vec<(Expr, Value)>,
}

impl From<Extraction> for Closed {
    fn from(extraction: Extraction) -> Closed {
        Closed { graph: extraction.graph.into(), captures: extraction.captures }
    }
}

/// A value's place before the number of captures is known.
#[derive(Clone, Copy)]
enum Slot {
    Capture(u32),
    /// Counts from the first param.
    Inner(u32),
}

struct Extractor<F> {
    cut: F,
    slots: FxHashMap<usize, Slot>,
    captures: Vec<Expr>,
    /// Inlined nodes, inputs first. Each source is a snapshot, since another thread may evaluate the node.
    order: Vec<(Expr, Source)>,
    values: u32,
}

/// The node that a source merely stands for.
fn alias(source: &Source) -> Option<Expr> {
    match source {
        Source::Param(value) => value.clone(),
        Source::Part(tuple, i) => tuple.inspect(|source, _| match source {
            Source::Done(results) => Some(results[*i].clone()),
            _ => None,
        }),
        _ => None,
    }
}

impl<F: FnMut(&Expr, &Source) -> Cut> Extractor<F> {
    fn visit(&mut self, roots: &[Expr]) -> Result<()> {
        let mut stack: Vec<(Expr, Option<Source>)> =
            roots.iter().rev().map(|root| (root.clone(), None)).collect();
        while let Some((expr, expanded)) = stack.pop() {
            if let Some(source) = expanded {
                self.finish(expr, source);
                continue;
            }
            if self.slots.contains_key(&expr.id()) {
                continue;
            }
            let mut source = expr.source();
            let is_tuple = matches!(source, Source::Tuple(..) | Source::Done(_));
            if !is_tuple && (matches!(source, Source::Leaf) || (self.cut)(&expr, &source) == Cut::Capture) {
                self.slots.insert(expr.id(), Slot::Capture(self.captures.len() as u32));
                self.captures.push(expr);
                continue;
            }
            if let Some(value) = alias(&source) {
                source = Source::Param(Some(value));
            } else if matches!(source, Source::Param(None)) {
                fail!(
                    LeakedTracer,
                    "a traced {} made at {} was used outside its trace",
                    expr.ty(),
                    expr.loc()
                );
            }
            let parent = stack.len();
            stack.push((expr, None));
            stack.extend(source.inputs().iter().rev().map(|input| (input.clone(), None)));
            stack[parent].1 = Some(source);
        }
        Ok(())
    }

    fn finish(&mut self, expr: Expr, mut source: Source) {
        let mut fresh = |count: usize| {
            self.values += count as u32;
            Slot::Inner(self.values - count as u32)
        };
        let slot = match &source {
            Source::Apply(..) => fresh(1),
            Source::Tuple(_, _, types) => fresh(types.len()),
            Source::Param(_) => self.slots[&source.inputs()[0].id()],
            Source::Part(tuple, i) => match self.slots.get(&tuple.id()) {
                Some(Slot::Inner(first)) => Slot::Inner(first + *i as u32),
                // Another thread ran the tuple meanwhile, so its results were visited as leaves.
                _ => {
                    let result = alias(&source).expect("a tuple without a slot is done");
                    let slot = self.slots[&result.id()];
                    source = Source::Param(Some(result));
                    slot
                }
            },
            Source::Leaf | Source::Done(_) => return,
        };
        self.slots.insert(expr.id(), slot);
        self.order.push((expr, source));
    }
}

/// The graph that computes `outputs` from `params` and runs `effects` in order. `cut` says where it ends.
pub fn extract(
    params: &[Expr],
    effects: &[Expr],
    outputs: &[Expr],
    cut: impl FnMut(&Expr, &Source) -> Cut,
) -> Result<Extraction> {
    let slots = params.iter().zip(0..).map(|(param, i)| (param.id(), Slot::Inner(i))).collect();
    let mut walk =
        Extractor { cut, slots, captures: Vec::new(), order: Vec::new(), values: params.len() as u32 };
    walk.visit(effects)?;
    walk.visit(outputs)?;
    let Extractor { slots, captures, order, .. } = walk;
    let value = |expr: &Expr| match slots[&expr.id()] {
        Slot::Capture(i) => Value(i),
        Slot::Inner(i) => Value(captures.len() as u32 + i),
    };
    let mut graph = Graph::new(captures.iter().chain(params).map(|input| input.ty().clone()));
    let mut inlined = Vec::with_capacity(order.len());
    for (expr, source) in order {
        let inputs: Values = source.inputs().iter().map(value).collect();
        match source {
            Source::Apply(op, _) => _ = graph.push_typed(op, &inputs, [expr.ty().clone()], expr.loc()),
            Source::Tuple(op, _, types) => {
                _ = graph.push_typed(op, &inputs, types.iter().cloned(), expr.loc())
            }
            Source::Leaf | Source::Param(_) | Source::Done(_) | Source::Part(..) => {}
        }
        let own = value(&expr);
        inlined.push((expr, own));
    }
    graph.outputs = outputs.iter().map(value).collect();
    Ok(Extraction { graph, captures, inlined })
}
