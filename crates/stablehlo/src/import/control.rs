//! Branches, loops, tuples, tokens, and collectives over one process.

use anyhow::Result;
use tenzr_ir::{Binary, DType, Op, Type};
use tenzr_trace::expr::{Expr, Exprs, Tracing, trace};
use tenzr_trace::ops::general::{producer, to_index};
use tenzr_trace::ops::{self, move_axis};
use tenzr_trace::transform::control;
use tenzr_trace::transform::term::term;

use super::elementwise::cast;
use super::{Binding, Importer, Inst, counted, terminated, types};
use crate::syntax::{self, Region};

/// Effects keep their order in a graph, so a token has nothing to hold.
pub fn token() -> Result<Expr> {
    ops::zeros(&Type::new(DType::Bool, &[0]))
}

pub fn process_id() -> Result<Expr> {
    ops::zeros(&Type::scalar(DType::U32))
}

pub fn collective(inst: &Inst) -> Result<Exprs> {
    let (groups, pairs) = (inst.ints("replica_groups"), inst.ints("source_target_pairs"));
    let alone = matches!((groups.as_deref(), pairs.as_deref()), (Ok([] | [0]), Ok([] | [0, 0])));
    require!(alone, NotImplemented, "collectives over several processes are not supported");
    let silent = &*inst.op.name == "stablehlo.collective_permute" && pairs?.is_empty();
    let result = |(i, x): (usize, &Expr)| {
        if silent { ops::zeros(x.ty()) } else { cast(&term(x), inst.dtype(i)?).get() }
    };
    inst.inputs.iter().take(inst.results.len()).enumerate().map(result).collect()
}

impl<'a> Importer<'a> {
    pub fn get_tuple_element(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let (&[id], index) = (&inst.op.operands[..], inst.size("index", None)?) else {
            fail!(Value, "it takes one tuple")
        };
        let Binding { arrays, ends } = self.value(id)?;
        require!(index < ends.len(), Value, "the operand is no tuple with an element {index}");
        let start = ends[..index].last().copied().unwrap_or(0);
        Ok(arrays[start..ends[index]].iter().cloned().collect())
    }

    /// The int64 that a case's index was made from, where that picks the same branch.
    fn case_index(&mut self, index: &Expr, branches: usize) -> Result<Expr> {
        if let Some((Op::Convert { .. }, narrowed)) = producer(index)
            && let Some((Op::Binary(Binary::Min), bounded)) = producer(&narrowed[0])
            && let Some((Op::Bitcast(DType::U64), whole)) = producer(&bounded[0])
            && self.known.integer(&bounded[1]) == Some(branches as i128 - 1)
            && whole[0].dtype() == DType::I64
        {
            return Ok(whole[0].clone());
        }
        to_index(index)
    }

    pub fn branch(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let [index] = inst.operands()?;
        let mut regions: Vec<&Region> = inst.op.regions.iter().collect();
        let is_if = &*inst.op.name == "stablehlo.if";
        let wanted = Type::scalar(if is_if { DType::Bool } else { DType::I32 });
        require!(*index.ty() == wanted, Value, "its operand must be {wanted}, not {}", index.ty());
        require!(if is_if { regions.len() == 2 } else { !regions.is_empty() }, Value, "it lacks a branch");
        if is_if {
            regions.reverse();
        }
        // The other branches may hold what only another platform can run.
        if let Some(index) = self.known.integer(index) {
            let last = regions.len() - 1;
            return self.inline(regions[usize::try_from(index).map_or(last, |index| index.min(last))], &[]);
        }
        let index = if is_if {
            cast(&term(index), DType::I64).get()?
        } else {
            self.case_index(index, regions.len())?
        };
        let branches =
            regions.into_iter().map(|region| self.closed(region, &[])).collect::<Result<Vec<_>>>()?;
        Ok(control::cond(&index, &branches, &[])?.into())
    }

    /// What the body hands on unchanged is no carry: the regions close over it, so a known size stays known.
    pub fn while_loop(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let [cond, body] = inst.regions()?;
        let mut changes = Vec::with_capacity(inst.inputs.len());
        for ((id, ty), returned) in body.parameters.iter().zip(&terminated(body)?.0.operands) {
            changes.extend(self.leaves([ty])?.iter().map(|_| id != returned));
        }
        require!(changes.len() == inst.inputs.len(), Value, "the body must take and return each operand");
        let carried = |state: &[Expr]| -> Result<Vec<Expr>> {
            require!(state.len() == changes.len(), Value, "the body must take and return each operand");
            Ok(state.iter().zip(&changes).filter(|(_, changes)| **changes).map(|(x, _)| x.clone()).collect())
        };
        let whole = |carries: &[Expr]| -> Exprs {
            let mut carries = carries.iter();
            let pick =
                |(x, changes): (&Expr, &bool)| changes.then(|| carries.next()).flatten().unwrap_or(x).clone();
            inst.inputs.iter().zip(&changes).map(pick).collect()
        };
        let initial = carried(&inst.inputs)?;
        let params = types(&initial);
        let cond =
            trace(Tracing::Region, &params, |carries| Ok(self.inline(cond, &whole(carries))?.into_vec()))?;
        let body = trace(Tracing::Region, &params, |carries| carried(&self.inline(body, &whole(carries))?))?;
        require!(body.graph.output_types() == params, Value, "the body changes an operand's type");
        Ok(whole(&match counted::as_scan(&cond, &body, &initial, &mut self.known)? {
            Some(results) => results,
            None => control::while_loop(&cond, &body, &initial)?,
        }))
    }

    /// The spec lets it run at once. Its region takes the operands, or else closes over them.
    pub fn async_start(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let [body] = inst.regions()?;
        self.inline(body, if body.parameters.is_empty() { &[] } else { &inst.inputs })
    }

    /// CHLO's scan, in which rows come before carries.
    pub fn scan(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let ([body], axis) = (inst.regions()?, inst.size("dimension", None)?);
        let rank = |(_, ty): &(_, syntax::Type)| super::array(ty).map_or(0, |(_, dims)| dims.len());
        let scanned =
            inst.inputs.iter().zip(&body.parameters).take_while(|(x, param)| x.rank() > rank(param));
        let (xs, initial) = inst.inputs.split_at(scanned.count());
        let xs = xs.iter().map(|x| move_axis(x, axis, 0)).collect::<Result<Vec<_>>>()?;
        let length = inst.size("scan_dim_size", xs.first().map(|x| x.shape()[0] as i64))?;
        let mut results =
            control::scan_with(initial, &xs, (length, inst.flag("is_reverse")?), |carries, rows| {
                let mut results = self.inline(body, &[rows, carries].concat())?.into_vec();
                require!(results.len() >= carries.len(), Value, "the body must return each carry");
                results.rotate_right(carries.len());
                Ok(results)
            })?;
        let ys = results.split_off(initial.len());
        ys.iter().map(|y| move_axis(y, 0, axis)).chain(results.into_iter().map(Ok)).collect()
    }
}
