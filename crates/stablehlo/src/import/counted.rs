//! Turns a loop whose number of steps is known into a scan, with the rows that it reads and writes in turn as the
//! scan's own inputs and outputs.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tenzr_ir::{Binary, Comparison, DType, Graph, Node, Op, Type, Value};
use tenzr_trace::expr::{Closed, Expr, interpret};
use tenzr_trace::ops::{full, reshape};
use tenzr_trace::transform::control::{scan, scan_with};

use super::known::{Known, exact};
use super::search::Search;
use super::threefry;

/// A scalar integer or boolean that is `start + slope * step` at each step.
#[derive(Clone, Copy, PartialEq)]
struct Line {
    start: i128,
    slope: i128,
}

impl Line {
    fn flat(start: i128) -> Line {
        Line { start, slope: 0 }
    }

    fn at(self, step: usize) -> Option<i128> {
        self.slope.checked_mul(step as i128)?.checked_add(self.start)
    }

    /// Itself, if no value up to this step wraps.
    fn within(self, dtype: DType, step: usize) -> Option<Line> {
        let (least, greatest) = dtype.integer_range().unwrap_or((0, 1));
        [self.start, self.at(step)?].iter().all(|value| (least..=greatest).contains(value)).then_some(self)
    }
}

/// The integer that a value of a region holds, if it is known.
fn constant(region: &Closed, value: Value, known: &mut Known) -> Option<i128> {
    match region.graph.producer(value).map(|node| &node.op) {
        Some(Op::Constant { value, .. }) => exact(value),
        Some(_) => None,
        None => known.integer(region.captures.get(value.index())?),
    }
}

/// The line of a carry that starts at a known value, and to which each step adds a known one.
fn counter(body: &Closed, carry: usize, initial: &Expr, known: &mut Known) -> Option<Line> {
    let (node, own) = (body.graph.producer(body.graph.outputs[carry])?, body.captures.len() + carry);
    let start = known.integer(initial)?;
    let slope = match (&node.op, &node.inputs[..]) {
        (Op::Binary(Binary::Add), &[a, b] | &[b, a]) if a.index() == own => constant(body, b, known)?,
        (Op::Binary(Binary::Sub), &[a, b]) if a.index() == own => -constant(body, b, known)?,
        _ => return None,
    };
    Some(Line { start, slope })
}

/// The number of steps, if the condition only holds a counter against a known bound.
fn length(cond: &Closed, counters: &[Option<Line>], known: &mut Known) -> Option<usize> {
    let &[output] = &cond.graph.outputs[..] else { return None };
    let Node { op: Op::Compare(op), inputs, .. } = cond.graph.producer(output)? else { return None };
    let (sign, gap) = match op {
        Comparison::Lt => (1, 0),
        Comparison::Le => (1, 1),
        Comparison::Gt => (-1, 0),
        Comparison::Ge => (-1, 1),
        Comparison::Eq | Comparison::Ne => return None,
    };
    let line = *counters.get(inputs[0].index().checked_sub(cond.captures.len())?)?;
    let (line, bound) = (line?, constant(cond, inputs[1], known)?);
    let (distance, pace) = (sign * (bound - line.start) + gap, sign * line.slope);
    let steps = (pace > 0 && !cond.graph.has_effects()).then(|| (distance.max(0) + pace - 1) / pace)?;
    let steps = i64::try_from(steps).ok()? as usize;
    line.within(cond.graph.ty(inputs[0]).dtype, steps).map(|_| steps)
}

/// The line of a node's result over the steps up to `last`, if it has one. It sees through the wrapping of
/// negative indices, whose test is the same at every step.
fn follow(graph: &Graph, node: &Node, lines: &[Option<Line>], last: usize) -> Option<Line> {
    let ty = graph.ty(node.results().next()?);
    if ty.size() != 1 || ty.dtype.is_inexact() {
        return None;
    }
    let of = |i: usize| lines[node.inputs[i].index()];
    let sum = |a: Line, sign: i128, b: Line| Line {
        start: a.start + sign * b.start,
        slope: a.slope + sign * b.slope,
    };
    let line = match &node.op {
        Op::Constant { value, .. } => Line::flat(exact(value)?),
        Op::Convert { .. } | Op::Reshape(_) | Op::Broadcast { .. } => of(0)?,
        Op::Binary(Binary::Add) => sum(of(0)?, 1, of(1)?),
        Op::Binary(Binary::Sub) => sum(of(0)?, -1, of(1)?),
        Op::Compare(op @ (Comparison::Lt | Comparison::Ge)) => {
            let gap = sum(of(0)?, -1, of(1)?);
            let below = gap.start < 0;
            (below == (gap.at(last)? < 0)).then(|| Line::flat((below == (*op == Comparison::Lt)).into()))?
        }
        Op::Select => of(2 - of(0).filter(|test| test.slope == 0)?.start as usize)?,
        _ => return None,
    };
    line.within(ty.dtype, last)
}

/// The reads and writes of one row for each step, all in one direction. Nodes go by their results.
#[derive(Default)]
struct Rows {
    reverse: Option<bool>,
    /// The capture that each node reads.
    reads: Vec<(Value, usize)>,
    /// The node that fills each of these carries, which nothing else uses.
    writes: FxHashMap<usize, Value>,
}

impl Rows {
    fn of(body: &Closed, counters: &[Option<Line>], length: usize, known: &mut Known) -> Rows {
        let (graph, consts, last) = (&body.graph, body.captures.len(), length - 1);
        let mut lines: Vec<_> = body.captures.iter().map(|x| known.integer(x).map(Line::flat)).collect();
        lines.extend(counters);
        let (mut rows, uses) = (Rows::default(), graph.use_counts());
        for node in graph.nodes() {
            let line = follow(graph, node, &lines, last);
            lines.extend(node.results().map(|_| line));
        }
        let mut is_row = |whole: Value, part: Value, start: Option<&Value>| {
            let (whole, part) = (&graph.ty(whole).shape, &graph.ty(part).shape);
            let reverse = match start.and_then(|start| lines[start.index()]) {
                Some(Line { start: 0, slope: 1 }) => false,
                Some(Line { start, slope: -1 }) if start == last as i128 => true,
                _ => return false,
            };
            (whole[0], part[0], &whole[1..]) == (length, 1, &part[1..])
                && *rows.reverse.get_or_insert(reverse) == reverse
        };
        for (carry, &output) in graph.outputs.iter().enumerate() {
            if let Some(Node { op: Op::DynamicUpdateSlice, inputs, .. }) = graph.producer(output)
                && inputs[0].index() == consts + carry
                && (uses[consts + carry], uses[output.index()]) == (1, 1)
                && is_row(output, inputs[1], inputs.get(2))
            {
                rows.writes.insert(carry, output);
            }
        }
        for node in graph.nodes().iter().filter(|node| matches!(node.op, Op::DynamicSlice(_))) {
            if node.inputs[0].index() < consts && is_row(node.inputs[0], node.result(), node.inputs.get(1)) {
                rows.reads.push((node.result(), node.inputs[0].index()));
            }
        }
        rows
    }

    /// Records the scan, and gives the last value of every carry of the loop.
    fn scan(&self, body: &Closed, initial: &[Expr], length: usize) -> Result<Vec<Expr>> {
        let Some(reverse) = self.reverse else { return scan(body.clone(), initial, &[], length, false) };
        let (stacks, carries): (Vec<usize>, Vec<usize>) =
            (0..initial.len()).partition(|i| self.writes.contains_key(i));
        // For each replaced node, the row that it reads, or none if it writes one.
        let mut replaced: FxHashMap<Value, Option<usize>> =
            self.writes.values().map(|&node| (node, None)).collect();
        let (mut xs, mut places) = (Vec::new(), FxHashMap::default());
        for &(node, capture) in &self.reads {
            let place = *places.entry(capture).or_insert_with(|| {
                xs.push(body.captures[capture].clone());
                xs.len() - 1
            });
            replaced.insert(node, Some(place));
        }
        let start: Vec<Expr> = carries.iter().map(|&i| initial[i].clone()).collect();
        let results = scan_with(&start, &xs, (length, reverse), |own, rows| {
            let mut state = initial.to_vec();
            carries.iter().zip(own).for_each(|(&i, x)| state[i] = x.clone());
            let outputs = interpret(&body.graph, body.inputs(&state), |node, inputs| {
                match node.results().next().and_then(|result| replaced.get(&result)) {
                    Some(Some(row)) => {
                        Ok(smallvec::smallvec![reshape(&rows[*row], &body.graph.ty(node.result()).shape)?])
                    }
                    Some(None) => Ok(smallvec::smallvec![reshape(&inputs[1], &inputs[1].shape()[1..])?]),
                    None => Expr::apply_all(node.op.clone(), inputs),
                }
            })?;
            Ok(carries.iter().chain(&stacks).map(|&i| outputs[i].clone()).collect())
        })?;
        let mut state = initial.to_vec();
        carries.iter().chain(&stacks).zip(results).for_each(|(&i, x)| state[i] = x);
        Ok(state)
    }
}

/// The results of a short loop over words, if its steps add up to the Threefry hash.
fn as_threefry(
    body: &Closed,
    initial: &[Expr],
    length: usize,
    known: &mut Known,
) -> Result<Option<Vec<Expr>>> {
    let words = initial.iter().filter(|x| x.dtype() == DType::U32).count();
    if length != 5 || words < 5 || body.graph.nodes().len() > 128 || body.graph.has_effects() {
        return Ok(None);
    }
    let mut state = (0..length).try_fold(initial.to_vec(), |state, _| body.call(&state))?;
    Ok(threefry::recover(&mut state, known)?.then_some(state))
}

/// The results of the loop as a scan, if its number of steps is known.
pub fn as_scan(
    cond: &Closed,
    body: &Closed,
    initial: &[Expr],
    known: &mut Known,
) -> Result<Option<Vec<Expr>>> {
    let mut counters: Vec<_> = initial.iter().enumerate().map(|(i, x)| counter(body, i, x, known)).collect();
    let Some(length) = length(cond, &counters, known) else { return Ok(None) };
    if length == 0 {
        return Ok(Some(initial.to_vec()));
    }
    if let Some(results) = as_threefry(body, initial, length, known)? {
        return Ok(Some(results));
    }
    counters
        .iter_mut()
        .zip(initial)
        .for_each(|(line, x)| *line = line.and_then(|line| line.within(x.dtype(), length)));
    let rows = Rows::of(body, &counters, length, known);
    let counter = counters.iter().position(Option::is_some);
    let mut results = match counter.and_then(|counter| Search::of(body, initial, counter, length)) {
        Some(search) => {
            let (bounds, mut results) = (search.bounds, initial.to_vec());
            let by_steps =
                || rows.scan(body, initial, length).map(|all| bounds.map(|i| all[i].clone()).into());
            bounds
                .into_iter()
                .zip(search.record(&body.inputs(initial), by_steps)?)
                .for_each(|(i, x)| results[i] = x);
            results
        }
        None => rows.scan(body, initial, length)?,
    };
    // With its last value known, a counter that only picked rows is dead.
    for (result, line) in results.iter_mut().zip(counters) {
        if let Some(last) = line.and_then(|line| line.at(length)) {
            *result = full(&Type::scalar(result.dtype()), tenzr_ir::Scalar::Int(last))?;
        }
    }
    Ok(Some(results))
}
