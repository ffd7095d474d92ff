//! Splits a graph's derivative into values, computed now, and a linear map of tangents that closes over them.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::control::{self, scan_with, silenced, thunk};
use super::derivative::{self, differentiable};
use super::transpose::{Operand, transpose};
use super::{Tangent, chosen, custom, flow, instantiate_marked, jvp, present, spread, types};
use crate::expr::{Closed, Expr, Tracing, interpret, replay, trace};
use crate::ops;
use tenzr_ir::{Binary, Graph, Node, Op, Region, Scan, Type};

/// What will be done with a derivative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is applied to tangents.
    Apply,
    /// It is only transposed, so it may hold maps that are known by their transposes alone.
    Transpose,
}

/// A derivative at a point.
pub struct Linear {
    /// From the active inputs' tangents to those of the marked outputs. Its captures are the residuals.
    pub map: Closed,
    /// Which outputs have a tangent.
    pub outputs: Vec<bool>,
}

#[derive(Clone, Copy)]
struct Mode {
    purpose: Purpose,
    /// The graph is itself linear in the active inputs, so its ops are their own derivatives.
    linear: bool,
    /// Residuals will be stored, so the map recomputes the cheap ones.
    frugal: bool,
}

/// The outputs of `graph`, and its derivative by the `active` inputs.
pub fn linearize(
    graph: &Graph,
    inputs: &[Expr],
    active: &[bool],
    purpose: Purpose,
) -> Result<(Vec<Expr>, Linear)> {
    Mode { purpose, linear: false, frugal: false }.graph(graph, inputs, active)
}

/// Separates what does not depend on the floating parameters of a function that is linear in them.
pub(super) fn of_linear(function: &Closed, purpose: Purpose) -> Result<(Vec<Expr>, Linear)> {
    let params = &function.graph.input_types()[function.captures.len()..];
    let origin = params.iter().map(ops::zeros).collect::<Result<Vec<_>>>()?;
    let mut active = vec![false; function.captures.len()];
    active.extend(params.iter().map(|ty| ty.dtype.is_inexact()));
    Mode { purpose, linear: true, frugal: false }.graph(&function.graph, &function.inputs(&origin), &active)
}

/// Whether computing it again costs about as much as storing and loading it.
fn is_cheap(op: &Op) -> bool {
    use Binary::{Add, Max, Min, Mul, Sub};
    matches!(
        op,
        Op::Constant { .. }
            | Op::Iota { .. }
            | Op::Broadcast { .. }
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Slice(_)
            | Op::Convert { .. }
            | Op::StopGradient
            | Op::Compare(_)
            | Op::Select
            | Op::Unary(tenzr_ir::Unary::Neg)
            | Op::Binary(Add | Sub | Mul | Max | Min)
    )
}

/// A node's part of the map, where the derivative table does not give it: from input to result tangents.
type Deferred<'a> = Box<dyn FnOnce(&[Tangent]) -> Result<Vec<Tangent>> + 'a>;

impl Linear {
    /// Applies the map, with these residuals, to one tangent for each input. Gives one for each output.
    pub fn apply(&self, residuals: &[Expr], tangents: &[Tangent], active: &[bool]) -> Result<Vec<Tangent>> {
        let params = &self.map.graph.input_types()[residuals.len()..];
        let tangents =
            chosen(tangents, active).into_iter().zip(params).map(|(t, ty)| super::instantiate(t, ty));
        let inputs = residuals.iter().cloned().map(Ok).chain(tangents).collect::<Result<Vec<_>>>()?;
        Ok(spread(&mut replay(&self.map.graph, &inputs)?.into_iter(), &self.outputs))
    }

    /// Applies the transpose, with these residuals, to one cotangent for each output. The floating `inputs` were the active ones.
    pub fn pull_back(
        &self,
        residuals: &[Expr],
        cotangents: &[Tangent],
        inputs: &[Type],
    ) -> Result<Vec<Expr>> {
        let mut operands: Vec<Operand> = residuals.iter().cloned().map(Operand::Known).collect();
        operands.resize(self.map.graph.num_inputs(), Operand::Linear(None));
        let found = transpose(&self.map.graph, operands, &chosen(cotangents, &self.outputs))?;
        let mut found = found.into_iter().skip(residuals.len());
        let cotangent = |ty: &Type| {
            super::instantiate(if ty.dtype.is_inexact() { found.next().flatten() } else { None }, ty)
        };
        inputs.iter().map(cotangent).collect()
    }

    fn defer<'a>(self, active: Vec<bool>) -> Deferred<'a> {
        Box::new(move |tangents| self.apply(&self.map.captures, tangents, &active))
    }
}

/// Where a region's linear map finds a residual.
enum Residual {
    /// It exists outside the region.
    Outside(Expr),
    /// It is this one of the rows or results that the linear primitive gets.
    Passed(usize),
}

fn fetch(residuals: &[Residual], passed: &[Expr]) -> Vec<Expr> {
    let find = |residual: &Residual| match residual {
        Residual::Outside(value) => value.clone(),
        Residual::Passed(i) => passed[*i].clone(),
    };
    residuals.iter().map(find).collect()
}

impl Mode {
    fn graph(self, graph: &Graph, inputs: &[Expr], active: &[bool]) -> Result<(Vec<Expr>, Linear)> {
        let mut values = inputs.to_vec();
        let mut deferred = FxHashMap::default();
        let marked = inputs.iter().cloned().zip(active.iter().copied()).collect();
        let mut nodes = graph.nodes().iter();
        let outputs = interpret(graph, marked, |_, inputs| {
            let node = nodes.next().expect("each node is visited once");
            let (xs, active): (Vec<Expr>, Vec<bool>) = inputs.into_iter().unzip();
            let marks = flow::results(graph, node, &active, differentiable);
            let (results, later) = self.node(graph, node, xs, active, &marks)?;
            deferred.extend(later.map(|later| (node.result(), later)));
            values.extend_from_slice(&results);
            Ok(results.into_iter().zip(marks))
        })?;

        let mut marks = Vec::new();
        let map = trace(Tracing::Region, &types(&chosen(inputs, active)), |params| {
            let duals = inputs.iter().cloned().zip(spread(&mut params.iter().cloned(), active)).collect();
            let duals = interpret(graph, duals, |node, inputs| {
                let (xs, ts): (Vec<Expr>, Vec<Tangent>) = inputs.into_iter().unzip();
                let ys = match self.frugal && is_cheap(&node.op) {
                    true => Expr::apply_all(node.op.clone(), xs.iter().cloned())?.into_vec(),
                    false => values[node.result().index()..][..node.results().len()].to_vec(),
                };
                let moves =
                    ts.iter().any(Option::is_some) && ys.iter().any(|y| differentiable(&node.op, y.ty()));
                let later = if moves { deferred.remove(&node.result()) } else { None };
                let tangents = match later {
                    Some(later) => later(&ts)?,
                    None if !moves || !node.op.regions().is_empty() => vec![None; ys.len()],
                    None if self.linear => derivative::of_linear(&node.op, &xs, &ts)?,
                    None => derivative::tangents(&node.op, &xs, &ys, &ts)?,
                };
                Ok(ys.into_iter().zip(tangents))
            })?;
            let tangents: Vec<Tangent> = duals.into_iter().map(|(_, tangent)| tangent).collect();
            marks = present(&tangents);
            Ok(tangents.into_iter().flatten().collect())
        })?;
        Ok((outputs.into_iter().map(|(output, _)| output).collect(), Linear { map, outputs: marks }))
    }

    fn node<'a>(
        self,
        graph: &'a Graph,
        node: &'a Node,
        xs: Vec<Expr>,
        active: Vec<bool>,
        marks: &[bool],
    ) -> Result<(Vec<Expr>, Option<Deferred<'a>>)> {
        let plain =
            |xs: &[Expr]| Expr::apply_all(node.op.clone(), xs.iter().cloned()).map(|ys| ys.into_vec());
        if !marks.contains(&true) {
            let reads = self.linear && active.contains(&true) && node.op.regions().is_empty();
            if reads && !marks.is_empty() && node.op != Op::StopGradient {
                return Err(derivative::not_linear(&node.op));
            }
            return Ok((plain(&xs)?, None));
        }
        let inline = |body: &Region| -> Result<(Vec<Expr>, Deferred<'a>)> {
            let (results, linear) = self.graph(body, &xs, &active)?;
            Ok((results, linear.defer(active.clone())))
        };
        let (results, later): (Vec<Expr>, Deferred<'a>) = match &node.op {
            Op::Cond(branches) => self.cond(branches, &xs, active, marks.to_vec())?,
            Op::Scan(scan) => self.scan(scan, &xs, &active)?,
            Op::Native { body, .. } => inline(body)?,
            Op::Custom { body, .. } if self.linear && !custom::is_opaque_linear(&node.op) => inline(body)?,
            Op::Custom { .. } if self.linear && self.purpose == Purpose::Apply => {
                let zeros = node.results().map(|v| ops::zeros(graph.ty(v))).collect::<Result<_>>()?;
                let again = move |tangents: &[Tangent]| {
                    let inputs = tangents.iter().zip(xs).map(|(tangent, x)| tangent.clone().unwrap_or(x));
                    let results = Expr::apply_all(node.op.clone(), inputs)?;
                    Ok(results.into_iter().map(|y| y.dtype().is_inexact().then_some(y)).collect())
                };
                (zeros, Box::new(again))
            }
            Op::Custom { body, rule } => {
                let both = trace(Tracing::Transform, &types(&chosen(&xs, &active)), |params| {
                    let tangents = spread(&mut params.iter().cloned(), &active);
                    custom::differentiate(body, rule, &xs, &tangents, self.purpose)
                })?;
                let (mut results, linear) = of_linear(&both, self.purpose)?;
                let count = marks.len();
                results.truncate(count);
                let later = linear.defer(active);
                (results, Box::new(move |tangents| Ok(later(tangents)?.split_off(count))))
            }
            Op::Checkpoint(body) => (plain(&xs)?, self.recompute(body, xs, active)),
            Op::While { .. } => {
                let results = plain(&xs)?;
                let again = move |tangents: &[Tangent]| {
                    let mut node = node.clone();
                    for region in node.op.regions_mut() {
                        *region = silenced(region)?;
                    }
                    Ok(jvp::step(graph, &node, &xs, tangents, self.purpose)?.1)
                };
                (results, Box::new(again))
            }
            // At the origin a linear op gives zeros, and its other results do not depend on the active inputs.
            Op::Barrier => return Ok((plain(&xs)?, None)),
            _ if self.linear => {
                return Ok((node.results().map(|v| ops::zeros(graph.ty(v))).collect::<Result<_>>()?, None));
            }
            _ => return Ok((plain(&xs)?, None)),
        };
        Ok((results, Some(later)))
    }

    /// A map that keeps only the inputs of `body`, and finds its residuals by running it again.
    fn recompute<'a>(self, body: &'a Region, xs: Vec<Expr>, active: Vec<bool>) -> Deferred<'a> {
        Box::new(move |tangents| {
            let mut marks = Vec::new();
            let again = thunk(|| {
                let (_, linear) = Mode { frugal: false, ..self }.graph(&*silenced(body)?, &xs, &active)?;
                marks.clone_from(&linear.outputs);
                Ok(linear.defer(active)(tangents)?.into_iter().flatten().collect())
            })?;
            Ok(spread(&mut control::checkpoint(again, &[])?.into_iter(), &marks))
        })
    }

    /// Each branch also returns its residuals, and zeros for those of the other branches.
    fn cond<'a>(
        self,
        branches: &[Region],
        xs: &[Expr],
        active: Vec<bool>,
        marks: Vec<bool>,
    ) -> Result<(Vec<Expr>, Deferred<'a>)> {
        let (index, operands) = (xs[0].clone(), &xs[1..]);
        let outside: FxHashMap<usize, &Expr> = operands.iter().map(|x| (x.id(), x)).collect();
        let (mut stored, mut forward, mut maps) = (Vec::new(), Vec::new(), Vec::new());
        for branch in branches {
            let first = stored.len();
            let values = thunk(|| {
                let (mut results, linear) =
                    Mode { frugal: true, ..self }.graph(branch, operands, &active[1..])?;
                let mut place = |residual: &Expr| match outside.contains_key(&residual.id()) {
                    true => Residual::Outside(residual.clone()),
                    false => {
                        results.push(residual.clone());
                        stored.push(residual.ty().clone());
                        Residual::Passed(stored.len() - 1)
                    }
                };
                let residuals: Vec<Residual> = linear.map.captures.iter().map(&mut place).collect();
                maps.push((linear, residuals));
                Ok(results)
            })?;
            forward.push((values, first..stored.len()));
        }
        let widen = |(values, own): &(Closed, std::ops::Range<usize>)| {
            let mut results = values.call(&[])?;
            let before = stored[..own.start].iter().map(ops::zeros).collect::<Result<Vec<_>>>()?;
            results.splice(marks.len()..marks.len(), before);
            results.into_iter().map(Ok).chain(stored[own.end..].iter().map(ops::zeros)).collect()
        };
        let forward = forward.iter().map(|branch| thunk(|| widen(branch))).collect::<Result<Vec<_>>>()?;
        let mut results = control::cond(&index, &forward, &[])?;
        let passed = results.split_off(marks.len());
        let primals = results.clone();
        let later = move |tangents: &[Tangent]| {
            let branch = |(linear, residuals): &(Linear, Vec<Residual>)| {
                let tangents = linear.apply(&fetch(residuals, &passed), &tangents[1..], &active[1..])?;
                instantiate_marked(&tangents, &primals, &marks)
            };
            let branches = maps.iter().map(|map| thunk(|| branch(map))).collect::<Result<Vec<_>>>()?;
            Ok(spread(&mut control::cond(&index, &branches, &[])?.into_iter(), &marks))
        };
        Ok((results, Box::new(later)))
    }

    /// The loop also stacks those residuals that change from step to step and are not rows already.
    fn scan<'a>(self, scan: &'a Scan, xs: &[Expr], active: &[bool]) -> Result<(Vec<Expr>, Deferred<'a>)> {
        let (first, last) = (scan.consts, scan.consts + scan.carries);
        let (active, marks) = flow::around_loop(&scan.body, active, first..last, differentiable);
        let steps = (scan.length, scan.reverse);
        let (outer, mut found) = (xs.iter().map(Expr::scope_id).max().unwrap_or(0), None);
        let mut results = scan_with(&xs[first..last], &xs[last..], steps, |state, rows| {
            let inputs = [&xs[..first], state, rows].concat();
            let (mut results, linear) = Mode { frugal: true, ..self }.graph(&scan.body, &inputs, &active)?;
            let stacked = rows.iter().chain(&results[scan.carries..]);
            let mut places: FxHashMap<usize, usize> = stacked.map(Expr::id).zip(0..).collect();
            let place = |residual: &Expr| match residual.scope_id() > outer {
                false => Residual::Outside(residual.clone()),
                true => Residual::Passed(*places.entry(residual.id()).or_insert_with(|| {
                    results.push(residual.clone());
                    rows.len() + results.len() - scan.carries - 1
                })),
            };
            found = Some((linear.map.captures.iter().map(place).collect::<Vec<_>>(), linear));
            Ok(results)
        })?;
        let (residuals, linear) = found.expect("the body was traced");
        let stacked = [&xs[last..], &results[scan.carries..]].concat();
        results.truncate(marks.len());
        let (xs, outputs) = (xs.to_vec(), scan.body.output_types());
        let later = move |tangents: &[Tangent]| {
            let (carried, moving) = (&active[first..last], present(&tangents[last..]));
            let initial = instantiate_marked(&tangents[first..last], &xs[first..last], carried)?;
            let rows: Vec<Expr> = stacked.iter().chain(tangents[last..].iter().flatten()).cloned().collect();
            let whole = thunk(|| {
                scan_with(&initial, &rows, steps, |state, rows| {
                    let (passed, rows) = rows.split_at(stacked.len());
                    let state = spread(&mut state.iter().cloned(), carried);
                    let inputs =
                        [&tangents[..first], &state, &spread(&mut rows.iter().cloned(), &moving)].concat();
                    let results = linear.apply(&fetch(&residuals, passed), &inputs, &active)?;
                    let results = results.into_iter().zip(&outputs).zip(&marks).filter(|(_, mark)| **mark);
                    results.map(|((tangent, ty), _)| super::instantiate(tangent, ty)).collect()
                })
            })?;
            // Transposed, the work on rows becomes one product for a weight's gradient, not one for each step.
            Ok(spread(&mut super::with_rows_batched(&whole.graph, &whole.captures)?.into_iter(), &marks))
        };
        Ok((results, Box::new(later)))
    }
}
