//! The part of a scan's body that needs no carry. It can run for all steps at once, as larger and faster ops.

use anyhow::Result;

use super::control::scan_with;
use super::{Lanes, batch};
use crate::expr::{Expr, Tracing, interpret, trace};
use tenzr_ir::{Binary, Graph, Node, Op, Scan, Unary, Value};

/// The most elements that one array may have in a step, and in all steps together. People also scan to save memory.
const STEP_ELEMENTS: usize = 1 << 14;
const TOTAL_ELEMENTS: usize = 1 << 22;

/// What a value of the body depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Consts,
    Rows,
    /// Rows, through work that is faster in bulk.
    Work,
    /// It stays in the loop.
    Steps,
}

fn gains_in_bulk(op: &Op) -> bool {
    use Unary::{Abs, Ceil, Conj, Floor, Imag, IsFinite, Neg, Not, Real, Round, Sign};
    match op {
        Op::Unary(op) => {
            !matches!(op, Neg | Abs | Sign | Floor | Ceil | Round | Not | IsFinite | Real | Imag | Conj)
        }
        _ => matches!(op, Op::Dot(_) | Op::Conv(_) | Op::Threefry | Op::Binary(Binary::Pow | Binary::Atan2)),
    }
}

struct RowWork<'a> {
    scan: &'a Scan,
    needs: Vec<Needs>,
    /// The results of that work that the rest of the body reads.
    frontier: Vec<Value>,
    /// The broadcasts of those through which it reads them.
    spread: Vec<Value>,
}

impl RowWork<'_> {
    /// None if there is no such work.
    fn of(op: &Op) -> Option<RowWork<'_>> {
        let Op::Scan(scan) = op else { return None };
        let body = &scan.body;
        let mut needs = [vec![Needs::Consts; scan.consts], vec![Needs::Steps; scan.carries]].concat();
        needs.resize(body.num_inputs(), Needs::Rows);
        let (mut read, mut stored) = (body.outputs.clone(), 0);
        let fits = |v: Value| body.ty(v).size() <= STEP_ELEMENTS.min(TOTAL_ELEMENTS / scan.length.max(1));
        for node in body.nodes() {
            let movable = node.op.regions().is_empty()
                && !node.op.has_effects()
                && !matches!(node.op, Op::Barrier | Op::AxisSum(_) | Op::Transposable { .. } | Op::Shard(_));
            // Batching repeats the constant inputs of most ops for each step.
            let shares = matches!(node.op, Op::Dot(_) | Op::Conv(_) | Op::Gather(_) | Op::DynamicSlice(_));
            let inputs_fit = shares || node.inputs.iter().all(|&v| fits(v));
            let own = match node.inputs.iter().map(|v| needs[v.index()]).max().unwrap_or(Needs::Consts) {
                Needs::Consts if movable => Needs::Consts,
                _ if !movable || !inputs_fit || !node.results().all(fits) => Needs::Steps,
                Needs::Rows if gains_in_bulk(&node.op) => Needs::Work,
                other => other,
            };
            read.extend(node.inputs.iter().filter(|_| own == Needs::Steps));
            needs.extend(node.results().map(|_| own));
        }
        read.retain(|v| needs[v.index()] == Needs::Work);
        // A broadcast costs nothing in the loop, and much to store for every step.
        let mut spread = Vec::new();
        for value in &mut read {
            if let Some(Node { op: Op::Broadcast { .. }, inputs, .. }) = body.producer(*value) {
                spread.push(std::mem::replace(value, inputs[0]));
            }
        }
        spread.sort_unstable();
        read.sort_unstable();
        read.dedup();
        read.iter().for_each(|&v| stored += body.ty(v).size() * scan.length);
        (!read.is_empty() && scan.length > 1 && stored <= 2 * TOTAL_ELEMENTS).then_some(RowWork {
            scan,
            needs,
            frontier: read,
            spread,
        })
    }

    /// Runs those nodes of the body that `wanted` picks, and lets `known` give the other values that are read.
    fn part(
        &self,
        inputs: Vec<Option<Expr>>,
        wanted: impl Fn(Needs) -> bool,
        known: &[Expr],
        outputs: &[Value],
    ) -> Result<Vec<Expr>> {
        let mut values = inputs.clone();
        interpret(&self.scan.body, inputs, |node: &Node, inputs| {
            let runs = wanted(node.results().next().map_or(Needs::Steps, |v| self.needs[v.index()]))
                || node.results().any(|v| self.spread.binary_search(&v).is_ok());
            let given = |v: Value| known.get(self.frontier.binary_search(&v).ok()?).cloned();
            let results: Vec<Option<Expr>> =
                match inputs.into_iter().collect::<Option<Vec<Expr>>>().filter(|_| runs) {
                    Some(inputs) => Expr::apply_all(node.op.clone(), inputs)?.into_iter().map(Some).collect(),
                    None => node.results().map(given).collect(),
                };
            values.extend_from_slice(&results);
            Ok(results)
        })?;
        Ok(outputs
            .iter()
            .map(|v| values[v.index()].clone().expect("each part has what its outputs need"))
            .collect())
    }

    /// Records the work for all rows, and then the scan without it. Gives the scan's results.
    fn record(&self, inputs: &[Expr]) -> Result<Vec<Expr>> {
        let Scan { body, consts, carries, length, reverse } = self.scan;
        let (fixed, initial, xs) =
            (&inputs[..*consts], &inputs[*consts..consts + carries], &inputs[consts + carries..]);
        let some = |values: &[Expr]| values.iter().cloned().map(Some).collect::<Vec<_>>();
        let work = trace(Tracing::Region, &body.input_types()[consts + carries..], |rows| {
            let inputs = [some(fixed), vec![None; *carries], some(rows)].concat();
            self.part(inputs, |needs| needs < Needs::Steps, &[], &self.frontier)
        })?;
        let lanes = Lanes::new(*length, None);
        let args =
            work.captures.iter().map(|x| (x.clone(), false)).chain(xs.iter().map(|x| (x.clone(), true)));
        let done = lanes.widen_all(&batch(&work.graph, args.collect(), &lanes)?)?;
        scan_with(initial, &[xs, &done].concat(), (*length, *reverse), |state, rows| {
            let (rows, done) = rows.split_at(xs.len());
            self.part(some(&[fixed, state, rows].concat()), |needs| needs != Needs::Work, done, &body.outputs)
        })
    }
}

/// Whether [`with_rows_batched`] would change anything.
pub fn has_row_work(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| RowWork::of(&node.op).is_some())
}

/// Records the graph on `inputs`, with that work taken out of each scan that is not inside a region.
pub fn with_rows_batched(graph: &Graph, inputs: &[Expr]) -> Result<Vec<Expr>> {
    interpret(graph, inputs.to_vec(), |node, inputs| match RowWork::of(&node.op) {
        Some(work) => work.record(&inputs),
        None => Ok(Expr::apply_all(node.op.clone(), inputs)?.into_vec()),
    })
}
