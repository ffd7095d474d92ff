//! The ops with scalar bodies, and top-k.

use anyhow::Result;
use smallvec::smallvec;
use tenzr_ir::{Comparison, DType, Monoid, Op, Scalar, Tensor, Type, Unary, Window};
use tenzr_trace::expr::{Closed, Expr, Exprs, Tracing, trace};
use tenzr_trace::ops;
use tenzr_trace::ops::general::{self, producer};
use tenzr_trace::transform::control::cond;
use tenzr_trace::transform::term::{Term, term};

use super::attributes::pairs;
use super::bits::total_order;
use super::comparator::Order;
use super::elementwise::cast;
use super::{Importer, Inst, concrete, layout};
use crate::syntax::{Attribute, Region};

/// A general form may hold this many copies of its body.
const COPIES: usize = 64;

fn dtypes(xs: &[Expr]) -> Vec<DType> {
    xs.iter().map(Expr::dtype).collect()
}

/// The arrays in the dtypes that a body computes in, which may be wider than their own.
fn promoted(xs: &[Expr], body: &Closed) -> Result<Vec<Expr>> {
    let params = &body.graph.input_types()[body.captures.len()..];
    require!(params.len() == 2 * xs.len(), Value, "the body must take two scalars for each array");
    xs.iter().zip(params).map(|(x, param)| cast(&term(x), param.dtype).get()).collect()
}

/// Whether each element of `x` is its position along `axis`.
fn counts_along(x: &Expr, axis: usize) -> bool {
    let n = x.shape()[axis];
    let holds = x.dtype().integer_range().is_some_and(|(_, greatest)| n as i128 - 1 <= greatest);
    let is_iota = |x: &Expr, axis: usize| matches!(producer(x), Some((Op::Iota { axis: own, .. }, _)) if own == axis && x.shape()[axis] == n);
    holds
        && match producer(x) {
            Some((Op::Broadcast { axes, .. }, inputs)) => {
                axes.iter().position(|&own| own == axis).is_some_and(|own| is_iota(&inputs[0], own))
            }
            _ => is_iota(x, axis),
        }
}

/// An array whose ascending order, as our sort has it, is this order of `xs`.
fn sort_key(xs: &[Expr], Order { key, total, descending }: Order) -> Term {
    let x = key.part.map_or(term(&xs[key.operand]), |part| term(&xs[key.operand]).unary(part));
    let x = match x.dtype().is_float() {
        true if total => total_order(&x),
        true if descending => {
            let x = cast(&x, x.dtype().wide());
            total_order(&x.unless(&x.equals(0.0), 0.0).when(&x.equals(&x), f64::NAN))
        }
        _ => x,
    };
    if descending { !x } else { x }
}

/// The positions of the `k` greatest keys along the last axis.
fn best(keys: Term, k: usize) -> Result<Term> {
    Ok(term(&Expr::apply_all(Op::TopK(k), [keys.get()?])?[1]))
}

impl<'a> Importer<'a> {
    /// Traces a region, or a function that a custom call names, on the types that it declares.
    fn scalar_body(&mut self, body: &'a Region, function: Option<&'a [u8]>) -> Result<Closed> {
        let types = body.parameters.iter().map(|(_, ty)| concrete(ty)).collect::<Result<Vec<Type>>>()?;
        let body = match function {
            Some(name) => trace(Tracing::Region, &types, |inputs| Ok(self.enter(name, inputs)?.into_vec()))?,
            None => self.closed(body, &types)?,
        };
        self.charge(COPIES * body.graph.nodes().len().saturating_sub(1)).map(|()| body)
    }

    /// An op's one region, or the body of the one function that it calls, with that function's name.
    fn computation(&self, inst: &Inst<'a>) -> Result<(&'a Region, Option<&'a [u8]>)> {
        match inst.get("called_computations") {
            Some(Attribute::Array(names)) if let [Attribute::Text(name)] = &names[..] => {
                Ok((self.function(name)?.1, Some(name)))
            }
            _ => Ok((&inst.regions::<1>()?[0], None)),
        }
    }

    fn only_body(&mut self, inst: &Inst<'a>) -> Result<Closed> {
        let (region, function) = self.computation(inst)?;
        self.scalar_body(region, function)
    }

    pub fn map(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let Some(first) = inst.inputs.first() else { fail!(Value, "it needs an operand") };
        Ok(general::map(&self.only_body(inst)?, &inst.inputs, first.shape())?.into())
    }

    pub fn reduce(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let axes = inst.sizes("dimensions")?;
        if let Some((monoid, axis)) = self.as_arg_reduce(inst, &axes) {
            let (x, op) = (term(&inst.inputs[0]), Op::ArgReduce { max: monoid == Monoid::Max, axis });
            return Ok(smallvec![
                x.reduce(monoid, &axes).get()?,
                cast(&x.apply(op, &[]), inst.inputs[1].dtype()).get()?
            ]);
        }
        let ((xs, initial), body) = (inst.inputs.split_at(inst.inputs.len() / 2), self.only_body(inst)?);
        Ok(general::reduce(&promoted(xs, &body)?, &promoted(initial, &body)?, &axes, &body)?.into())
    }

    /// The extreme and the axis, if the reduction is an argmax or an argmin whose initial values never win.
    fn as_arg_reduce(&mut self, inst: &Inst<'a>, axes: &[usize]) -> Option<(Monoid, usize)> {
        let ([x, positions, worst, first], [body], &[axis]) = (&inst.inputs[..], &inst.op.regions[..], axes)
        else {
            return None;
        };
        let fits = x.shape().get(axis).is_some_and(|&n| n > 0) && x.shape() == positions.shape();
        (fits && counts_along(positions, axis) && self.known.integer(first)? >= 0).then_some(())?;
        let monoid = if self.keeps_greatest(body, [x.dtype(), positions.dtype()])? {
            Monoid::Max
        } else {
            Monoid::Min
        };
        let identity = Tensor::scalar(x.dtype(), Scalar::identity(monoid, x.dtype()));
        (self.known.value(worst)? == identity).then_some((monoid, axis))
    }

    /// The custom call for dynamic shapes has the five lists as its last operands.
    pub fn reduce_window(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let names = ["window_dimensions", "window_strides", "base_dilations", "window_dilations"];
        let rank = inst.inputs.first().map_or(0, Expr::rank);
        let (arrays, [size, strides, base, dilation], padding) = match inst.inputs.split_last_chunk::<5>() {
            Some((arrays, [lists @ .., padding])) if inst.op.regions.is_empty() => {
                (arrays, lists.each_ref().map(|list| self.known.sizes(list)), self.known.integers(padding)?)
            }
            _ => (&inst.inputs[..], names.map(|name| inst.steps(name, rank)), inst.ints("padding")?),
        };
        let window = Window {
            strides: strides?,
            padding: pairs(&padding, rank)?,
            base_dilation: base?,
            window_dilation: dilation?,
        };
        let ((xs, initial), body) = (arrays.split_at(arrays.len() / 2), self.only_body(inst)?);
        Ok(general::reduce_window(&promoted(xs, &body)?, &promoted(initial, &body)?, &size?, &window, &body)?
            .into())
    }

    pub fn select_and_scatter(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let ([x, source, initial], [select, scatter]) = (inst.operands()?, inst.regions()?);
        let (select, scatter) = (self.scalar_body(select, None)?, self.scalar_body(scatter, None)?);
        let [source, initial] = [source, initial].map(|x| promoted(std::slice::from_ref(x), &scatter));
        let (size, rank) = (inst.steps("window_dimensions", x.rank())?, x.rank());
        let window = Window {
            strides: inst.steps("window_strides", rank)?,
            padding: pairs(&inst.ints("padding")?, rank)?,
            base_dilation: smallvec![1; rank],
            window_dilation: smallvec![1; rank],
        };
        general::select_and_scatter([x, &source?[0], &initial?[0]], &size, &window, &select, &scatter)
    }

    pub fn scatter(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let (xs, [indices, updates @ ..]) = inst.inputs.split_at(inst.inputs.len() / 2) else {
            fail!(Value, "it needs arrays, indices and updates")
        };
        let names = [
            "update_window_dims",
            "inserted_window_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
            "scatter_dims_to_operand_dims",
        ];
        let (dims, body) = (layout::dimensions(inst, names)?, self.only_body(inst)?);
        let (xs, updates) = (promoted(xs, &body)?, promoted(updates, &body)?);
        Ok(general::scatter(&xs, indices, &updates, &dims, inst.flag("unique_indices")?, &body)?.into())
    }

    pub fn sort(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let (rank, axis) =
            (inst.inputs.first().map_or(0, Expr::rank) as i64, inst.int("dimension", Some(-1))?);
        require!((-rank..rank).contains(&axis), Value, "the axis {axis} is out of range");
        self.sorted(inst, &inst.inputs, axis.rem_euclid(rank) as usize)
    }

    fn sorted(&mut self, inst: &Inst<'a>, xs: &[Expr], axis: usize) -> Result<Exprs> {
        let Some(orders) = self.sort_orders(self.computation(inst)?.0, &dtypes(xs)) else {
            return Ok(general::sort(xs, axis, &self.only_body(inst)?)?.into());
        };
        let mut inputs = orders.iter().map(|&order| sort_key(xs, order).get()).collect::<Result<Vec<_>>>()?;
        // Keys that are not simply the first arrays are sorted along, and dropped.
        if inputs.len() <= xs.len() && inputs.iter().zip(xs).all(|(key, x)| key.id() == x.id()) {
            inputs.clear();
        }
        let (extra, op) = (inputs.len(), Op::Sort { axis, keys: orders.len() });
        Ok(Expr::apply_all(op, inputs.into_iter().chain(xs.iter().cloned()))?
            .into_iter()
            .skip(extra)
            .collect())
    }

    /// Floats go by their total order, as in XLA. The custom call for dynamic shapes has `k` as an operand.
    pub fn top_k(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let (x, k) = match &inst.inputs[..] {
            [x, k] => (term(x), self.known.size(k)?),
            _ => (term(&inst.operands::<1>()?[0]), inst.size("k", None)?),
        };
        let largest = inst.int("largest", Some(1))? != 0;
        let by_keys = |_: &[Expr]| -> Result<Vec<Expr>> {
            let keys = if x.dtype().is_float() { total_order(&x) } else { x.clone() };
            let positions = best(if largest { keys } else { !keys }, k)?;
            Ok(vec![x.take_along(x.rank() - 1, &positions).get()?, positions.get()?])
        };
        let found = if !largest {
            by_keys(&[])?
        } else {
            let ours = Expr::apply_all(Op::TopK(k), [x.clone().get()?])?.into_vec();
            if x.dtype().is_float() {
                // Our order differs only on NaNs and zeros, so keys are needed only if one of those is found.
                let axes: Vec<usize> = (0..x.rank()).collect();
                let plain =
                    term(&ours[0]).unary(Unary::Abs).is(Comparison::Gt, 0.0).reduce(Monoid::Min, &axes);
                let branches =
                    [trace(Tracing::Region, &[], by_keys)?, trace(Tracing::Region, &[], |_| Ok(ours))?];
                cond(&cast(&plain, DType::I64).get()?, &branches, &[])?
            } else {
                ours
            }
        };
        Ok(smallvec![found[0].clone(), cast(&term(&found[1]), inst.dtype(1)?).get()?])
    }

    /// XLA's approximate top-k, made exact. It takes arrays, their initial values, and perhaps `k`.
    pub fn approx_top_k(&mut self, inst: &Inst<'a>) -> Result<Exprs> {
        let (xs, rest) = inst.inputs.split_at(inst.inputs.len() / 2);
        let Some(first) = xs.first() else { fail!(Value, "it needs an operand") };
        let (axis, last) = (inst.axis("reduction_dim", first)?, first.rank() - 1);
        let k = match (inst.ty(0).ok().and_then(|ty| ty.shape.get(axis).copied()), rest.get(xs.len())) {
            (Some(declared), _) => declared,
            (None, Some(k)) => self.known.size(k)?,
            (None, None) => inst.size("top_k", None)?,
        };
        let Some(&[order]) = self.sort_orders(self.computation(inst)?.0, &dtypes(xs)).as_deref() else {
            return self.sorted(inst, xs, axis)?.iter().map(|x| ops::slice_axis(x, axis, 0, k, 1)).collect();
        };
        require!(xs.iter().all(|x| x.shape() == first.shape()), Value, "the arrays must have one shape");
        let keys = sort_key(xs, Order { descending: !order.descending, ..order });
        let positions = best(keys.move_axis(axis, last), k)?.move_axis(last, axis);
        xs.iter().map(|x| term(x).take_along(axis, &positions).get()).collect()
    }
}
