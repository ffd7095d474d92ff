//! Batching of the primitives that hold regions, rules or host functions.
//!
//! Where lanes part ways, those that should sit a region out run it on a copy of a lane that does not. So they
//! fail no check, loop no longer and make no NaN that a live lane would not.

use std::sync::Arc;

use anyhow::Result;

use super::rules::prepend;
use super::{Batched, Lanes, all, axes, batch};
use crate::expr::{Expr, Tracing, trace};
use crate::ops;
use crate::transform::control::{self, scan_with, thunk, while_with};
use crate::transform::custom::{self, Function, Jvp, Role, Rule, held};
use crate::transform::term::{Like, Term, term};
use crate::transform::{chosen, flow, spread};
use tenzr_ir::{Comparison, DType, Graph, Handle, Monoid, Node, Op, Region, Scan, Type};

fn always(_: &Op, _: &Type) -> bool {
    true
}

fn marks(values: &[Batched]) -> Vec<bool> {
    values.iter().map(|(_, batched)| *batched).collect()
}

fn marked(values: &[Expr], marks: &[bool]) -> Vec<Batched> {
    values.iter().cloned().zip(marks.iter().copied()).collect()
}

/// `a` in the live lanes, and `b` in the others.
fn blend(live: &Term, a: &Term, b: impl Like) -> Term {
    a.when(&live.place(a.shape(), &[0]), b)
}

fn detached(x: &Term) -> Term {
    if x.dtype().is_inexact() { x.apply(Op::StopGradient, &[]) } else { x.clone() }
}

fn first_of(live: &Term) -> Term {
    live.cast(&Type::scalar(DType::U8)).apply(Op::ArgReduce { max: true, axis: 0 }, &[])
}

/// Whether idle lanes could be noticed running it.
fn is_sensitive(graph: &Graph) -> bool {
    graph.has_effects() || graph.contains(&|op| matches!(op, Op::While { .. } | Op::AxisSum(_)))
}

/// Whether it is harmless and cheap to run for idle lanes.
fn is_plain(branch: &Graph) -> bool {
    let costly =
        |op: &Op| matches!(op, Op::Dot(_) | Op::Conv(_) | Op::Gather(_) | Op::DynamicSlice(_) | Op::Scan(_));
    !is_sensitive(branch) && !branch.contains(&costly)
}

impl Lanes {
    /// The values, with lanes wherever they are marked.
    fn conform(&self, values: &[Batched], marks: &[bool]) -> Result<Vec<Expr>> {
        let conform = |(value, &mark): (&Batched, &bool)| {
            if mark { self.widen(value).get() } else { Ok(value.0.clone()) }
        };
        values.iter().zip(marks).map(conform).collect()
    }

    /// Runs `graph` for the `live` lanes, of which there must be one.
    fn partly(&self, graph: &Graph, inputs: &[Batched], live: &Term) -> Result<Vec<Batched>> {
        let first = first_of(live);
        let mask = |(x, batched): &Batched| {
            if !batched {
                return Ok((x.clone(), false));
            }
            let starts: Vec<Term> =
                (0..x.rank()).map(|axis| if axis == 0 { first.clone() } else { 0.like(&first) }).collect();
            let copy = detached(&term(x)).apply(Op::DynamicSlice(prepend(1, &x.shape()[1..])), &starts);
            Ok((blend(live, &term(x), copy.repeat(x.shape(), &[])).get()?, true))
        };
        let live = self.live.iter().fold(live.clone(), |live, outer| live & term(outer)).get()?;
        batch(
            graph,
            inputs.iter().map(mask).collect::<Result<_>>()?,
            &Lanes { live: Some(live), ..self.clone() },
        )
    }

    /// The results of one branch in the `live` lanes, and any `others` in the rest.
    fn branch(
        &self,
        branch: &Graph,
        operands: &[Batched],
        live: &Term,
        others: Option<&[Expr]>,
    ) -> Result<Vec<Expr>> {
        let blended = |own: Vec<Batched>| match (self.widen_all(&own)?, others) {
            (own, None) => Ok(own),
            (own, Some(others)) => {
                own.iter().zip(others).map(|(a, b)| blend(live, &term(a), term(b)).get()).collect()
            }
        };
        if is_plain(branch) {
            // Plain arithmetic can run everywhere, and fuse, as long as no cotangent comes back from idle lanes.
            let guard = |operand: &Batched| match operand.0.dtype().is_inexact() {
                true => Ok((blend(live, &self.widen(operand), detached(&self.widen(operand))).get()?, true)),
                false => Ok(operand.clone()),
            };
            return blended(batch(branch, operands.iter().map(guard).collect::<Result<_>>()?, self)?);
        }
        let blank = |ty: &Type| ops::zeros(&ty.with_shape(&prepend(self.size, &ty.shape)));
        let skip = thunk(|| {
            others.map_or_else(|| branch.output_types().iter().map(blank).collect(), |x| Ok(x.to_vec()))
        })?;
        let run = thunk(|| blended(self.partly(branch, operands, live)?))?;
        let taken = live.reduce(Monoid::Max, &[0]).cast(&Type::scalar(DType::I64)).get()?;
        control::cond(&taken, &[skip, run], &[])
    }

    pub(super) fn cond(
        &self,
        graph: &Graph,
        node: &Node,
        branches: &[Region],
        inputs: &[Batched],
    ) -> Result<Vec<Batched>> {
        let (index, operands) = (term(&inputs[0].0), &inputs[1..]);
        if !inputs[0].1 {
            let marks = flow::results(graph, node, &marks(inputs), always);
            let branch = |branch: &Graph| self.conform(&batch(branch, operands.to_vec(), self)?, &marks);
            let branches = branches.iter().map(|b| thunk(|| branch(b))).collect::<Result<Vec<_>>>()?;
            return Ok(marked(&control::cond(&index, &branches, &[])?, &marks));
        }
        let last = branches.len() - 1;
        let rest = index.is(Comparison::Lt, 0) | index.is(Comparison::Ge, last as i64);
        // With the plain branches first, one that updates an array finds it among the other lanes' results.
        let (mut order, mut results): (Vec<usize>, _) = ([last].into_iter().chain(0..last).collect(), None);
        order.sort_by_cached_key(|&i| !is_plain(&branches[i]));
        for i in order {
            let live = if i == last { rest.clone() } else { index.equals(i as i64) };
            results = Some(self.branch(&branches[i], operands, &live, results.as_deref())?);
        }
        let results = results.expect("there is a branch");
        all(Ok(results), true)
    }

    pub(super) fn while_loop(
        &self,
        cond: &Graph,
        body: &Graph,
        consts: usize,
        inputs: &[Batched],
    ) -> Result<Vec<Batched>> {
        let (mut flags, carried) = flow::around_loop(body, &marks(inputs), consts..inputs.len(), always);
        let with_consts =
            |state: &[Expr], marks: &[bool]| [&inputs[..consts], &marked(state, marks)].concat();
        let test = |state: &[Expr], marks: &[bool]| batch(cond, with_consts(state, marks), self);
        if !flow::outputs(cond, &flags, always)[0] {
            let results = while_with(
                &self.conform(&inputs[consts..], &carried)?,
                |state| self.conform(&test(state, &carried)?, &[false]),
                |state| self.conform(&batch(body, with_consts(state, &carried), self)?, &carried),
            )?;
            return Ok(marked(&results, &carried));
        }
        // The loop goes on while any lane does, and carries which do.
        flags.fill(true);
        let run = |graph: &Graph, state: &[Expr], live: &Term| match is_sensitive(graph)
            && self.sums_nothing(graph)
        {
            true => self.widen_all(&self.partly(graph, &with_consts(state, &flags), live)?),
            false => self.widen_all(&batch(graph, with_consts(state, &flags), self)?),
        };
        let initial = self.widen_all(&inputs[consts..])?;
        let results = while_with(
            &[self.widen_all(&test(&initial, &flags)?)?, initial].concat(),
            |state| Ok(vec![term(&state[0]).reduce(Monoid::Max, &[0]).get()?]),
            |state| {
                let (live, state) = (term(&state[0]), &state[1..]);
                let next = run(body, state, &live)?.into_iter().zip(state);
                let next = next
                    .map(|(new, old)| blend(&live, &term(&new), term(old)).get())
                    .collect::<Result<Vec<_>>>()?;
                Ok([vec![(term(&run(cond, &next, &live)?[0]) & live).get()?], next].concat())
            },
        )?;
        all(Ok(results.into_iter().skip(1)), true)
    }

    /// A loop that sums over the lanes needs the values of those that have finished too.
    fn sums_nothing(&self, graph: &Graph) -> bool {
        !graph.contains(&|op| matches!(op, Op::AxisSum(name) if self.is_named(name)))
    }

    pub(super) fn scan(&self, scan: &Scan, inputs: &[Batched]) -> Result<Vec<Batched>> {
        let (first, last) = (scan.consts, scan.consts + scan.carries);
        let (flags, marks) = flow::around_loop(&scan.body, &marks(inputs), first..last, always);
        let swap = |(x, batched): &Batched| if *batched { ops::move_axis(x, 0, 1) } else { Ok(x.clone()) };
        let xs = inputs[last..].iter().map(swap).collect::<Result<Vec<_>>>()?;
        let initial = self.conform(&inputs[first..last], &marks)?;
        let results = scan_with(&initial, &xs, (scan.length, scan.reverse), |state, rows| {
            let own = marked(&[state, rows].concat(), &flags[first..]);
            self.conform(&batch(&scan.body, [&inputs[..first], &own].concat(), self)?, &marks)
        })?;
        let mut results = marked(&results, &marks);
        for stacked in &mut results[scan.carries..] {
            stacked.0 = swap(stacked)?;
        }
        Ok(results)
    }

    pub(super) fn checkpoint(&self, body: &Graph, inputs: &[Batched]) -> Result<Vec<Batched>> {
        let mut flags = Vec::new();
        let body = thunk(|| {
            let results;
            (results, flags) = batch(body, inputs.to_vec(), self)?.into_iter().unzip();
            Ok(results)
        })?;
        Ok(marked(&control::checkpoint(body, &[])?, &flags))
    }

    /// Maps a function over the lanes of the marked arguments. All results have lanes.
    fn map(
        &self,
        args: &[Expr],
        flags: &[bool],
        f: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
    ) -> Result<Vec<Expr>> {
        let lane = |(x, &batched): (&Expr, &bool)| x.ty().with_shape(&x.shape()[usize::from(batched)..]);
        let types: Vec<Type> = args.iter().zip(flags).map(lane).collect();
        // A rule can then still see which tangents are zero.
        let seen = |(param, x): (&Expr, &Expr)| match crate::transform::is_literal_zero(x) {
            true => ops::zeros(param.ty()),
            false => Ok(param.clone()),
        };
        let f = |params: &[Expr]| f(&params.iter().zip(args).map(seen).collect::<Result<Vec<_>>>()?);
        let function = axes::with_axis(self.name.clone(), self.size, || trace(Tracing::Region, &types, f))?;
        let captures = function.captures.iter().map(|capture| (capture.clone(), false));
        self.widen_all(&batch(&function.graph, captures.chain(marked(args, flags)).collect(), self)?)
    }

    /// The lanes for a rule that runs later, when the trace that knows which are live may have ended.
    fn for_later(&self) -> Lanes {
        Lanes { live: None, ..self.clone() }
    }

    /// The result of a node that gathers or numbers these very lanes.
    pub(super) fn collective(
        &self,
        graph: &Graph,
        node: &Node,
        inputs: &[Batched],
    ) -> Result<Option<Batched>> {
        Ok(match custom::role(&node.op) {
            Some(Role::LaneIndex(name)) if self.is_named(name) => {
                let mut own = term(&ops::iota(DType::I64, &[self.size], 0)?);
                if let Some(live) = self.live.as_ref().map(term) {
                    own = blend(&live, &own, first_of(&live).repeat(&[self.size], &[0]));
                }
                Some((own.place(&prepend(self.size, &graph.ty(node.result()).shape), &[0]).get()?, true))
            }
            Some(Role::LaneGather { name, axis }) if self.is_named(name) => {
                require!(
                    self.live.is_none(),
                    Value,
                    "a collective over {name} is inside a branch or loop that only some lanes take"
                );
                Some((self.widen(&inputs[1]).move_axis(0, *axis).get()?, false))
            }
            _ => None,
        })
    }

    pub(super) fn custom(&self, body: &Graph, rule: &Handle, inputs: &[Batched]) -> Result<Vec<Expr>> {
        let Rule { captures, jvp, mut role } = held::<Rule>(rule)?.clone();
        if let Role::LaneGather { axis, .. } = &mut role {
            *axis += 1;
        }
        let (args, flags): (Vec<Expr>, Vec<bool>) = inputs.iter().cloned().unzip();
        let types: Vec<Type> = args.iter().map(|x| x.ty().clone()).collect();
        let body =
            trace(Tracing::Region, &types, |args| self.widen_all(&batch(body, marked(args, &flags), self)?))?;
        let (lanes, flags) = (self.for_later(), flags[captures..].repeat(2));
        let jvp: Jvp =
            Arc::new(move |params, purpose| lanes.map(params, &flags, |params| jvp(params, purpose)));
        custom::record(body, Rule { captures, jvp, role }, &args)
    }

    pub(super) fn transposable(
        &self,
        rule: &Handle,
        residuals: usize,
        results: &[Type],
        inputs: &[Batched],
    ) -> Result<Vec<Expr>> {
        let (backward, lanes) = (held::<Function>(rule)?.clone(), self.for_later());
        let (known, mut flags): (Vec<Expr>, Vec<bool>) = inputs[..residuals].iter().cloned().unzip();
        flags.resize(residuals + results.len(), true);
        let backward: Function = Arc::new(move |args| lanes.map(args, &flags, |args| backward(args)));
        let results: Vec<Type> =
            results.iter().map(|ty| ty.with_shape(&prepend(self.size, &ty.shape))).collect();
        let tangents = self.widen_all(&inputs[residuals..])?;
        custom::by_transpose(backward, &known, &tangents, &results, crate::transform::Purpose::Transpose)
    }

    /// The host function is called for each live lane in turn.
    pub(super) fn callback(&self, op: &Op, inputs: &[Batched]) -> Result<Vec<Expr>> {
        let mut inputs = inputs.to_vec();
        if let Some(live) = &self.live {
            inputs[0] = ((self.widen(&inputs[0]) & term(live)).get()?, true);
        }
        let (values, flags): (Vec<Expr>, Vec<bool>) = inputs.into_iter().unzip();
        scan_with(&[], &chosen(&values, &flags), (self.size, false), |_, rows| {
            let rows = spread(&mut rows.iter().cloned(), &flags);
            let args =
                rows.into_iter().zip(&values).map(|(row, shared)| row.unwrap_or_else(|| shared.clone()));
            Ok(Expr::apply_all(op.clone(), args)?.into_vec())
        })
    }
}
