//! Ops that make or move elements. Each `dynamic_` form takes as last operands what its static form has as
//! attributes.

use anyhow::Result;
use tenzr_ir::{Binary, DType, Op, Pad, Scalar, Shape, Slice, Tensor, Type, pick};
use tenzr_trace::expr::{Expr, Exprs};
use tenzr_trace::ops::general::{self, Dimensions, argsort, producer, to_index};
use tenzr_trace::ops::{self, broadcast_in, full};
use tenzr_trace::transform::term::term;

use super::attributes::{Integers, naturals};
use super::elementwise::cast;
use super::{Importer, Inst};
use crate::syntax::Attribute;

pub fn constant(inst: &Inst) -> Result<Expr> {
    let Some(Attribute::Dense(value)) = inst.get("value") else {
        fail!(NotImplemented, "its value must be given in the module, as dense elements")
    };
    if value.size() > 1
        && value.strides().iter().zip(value.shape()).all(|(&stride, &n)| stride == 0 || n == 1)
    {
        let element = value.view(Shape::new(), Default::default(), 0).copy()?;
        return broadcast_in(&Expr::constant(element, false), value.shape(), &[]);
    }
    Ok(Expr::constant(value.dense()?, false))
}

pub fn constant_like(inst: &Inst) -> Result<Expr> {
    let value = match inst.get("value") {
        Some(Attribute::Bool(value)) => Scalar::Bool(*value),
        Some(Attribute::Int(value)) => Scalar::Int(*value),
        Some(Attribute::Dense(value)) if value.size() == 1 => value.get(0),
        _ => Scalar::Float(inst.float("value")?),
    };
    full(&inst.operands::<1>()?[0].ty().with_dtype(inst.dtype(0)?), value)
}

/// A broadcast whose `axes` may be in any order.
pub fn place(x: &Expr, shape: &[usize], axes: &[usize]) -> Result<Expr> {
    require!(axes.len() == x.rank(), Value, "it needs a place for each axis of {}", x.ty());
    if axes.is_sorted() {
        return broadcast_in(x, shape, axes);
    }
    let order = argsort(axes);
    broadcast_in(&ops::transpose(x, &order)?, shape, &pick(axes, &order))
}

pub fn broadcast(inst: &Inst) -> Result<Expr> {
    let [x] = inst.operands()?;
    ops::broadcast_to(x, &[&inst.sizes("broadcast_sizes")?, x.shape()].concat())
}

/// `torch_index_select`: takes along `dim`, and the first `batch_dims` axes of both operands go together.
pub fn index_select(inst: &Inst) -> Result<Expr> {
    let [x, indices] = inst.operands()?;
    let axis = |name: &str, rank: usize| -> Result<usize> {
        let given = inst.int(name, None)?;
        Ok(usize::try_from(if given < 0 { given + rank as i64 } else { given }).unwrap_or(usize::MAX))
    };
    let (dim, batch) = (axis("dim", x.rank())?, axis("batch_dims", indices.rank())?);
    require!(
        dim < x.rank() && batch <= dim.min(indices.rank()),
        Value,
        "`dim` or `batch_dims` is out of range"
    );
    let after = dim + indices.rank() - batch;
    let dims = Dimensions {
        window: (batch..dim).chain(after..after + x.rank() - dim - 1).collect(),
        collapsed: [dim].into_iter().collect(),
        operand_batch: (0..batch).collect(),
        index_batch: (0..batch).collect(),
        starts: [dim].into_iter().collect(),
        vector: indices.rank(),
    };
    let size = |(axis, &n): (usize, &usize)| if axis < batch || axis == dim { n.min(1) } else { n };
    general::gather(x, indices, &dims, &x.shape().iter().enumerate().map(size).collect::<Vec<_>>())
}

pub fn slice(inst: &Inst) -> Result<Expr> {
    let (start, limit, step) =
        (inst.sizes("start_indices")?, inst.sizes("limit_indices")?, inst.sizes("strides")?);
    Expr::apply(Op::Slice(Box::new(Slice { start, limit, step })), inst.inputs.clone())
}

/// An op whose operands after the first few are start indices.
pub fn at_starts(inst: &Inst, op: Op, arrays: usize) -> Result<Expr> {
    let input = |(i, x): (usize, &Expr)| if i < arrays { Ok(x.clone()) } else { to_index(x) };
    Expr::apply(op, inst.inputs.iter().enumerate().map(input).collect::<Result<Exprs>>()?)
}

pub fn get_dimension_size(inst: &Inst) -> Result<Expr> {
    let [x] = inst.operands()?;
    let size = x.shape()[inst.axis("dimension", x)?];
    require!(i32::try_from(size).is_ok(), Value, "the size {size} does not fit the result's int32");
    Ok(Expr::constant(Tensor::scalar(DType::I32, size as i64), false))
}

/// The dimension numbers of a gather or a scatter, from its names for them.
pub fn dimensions(inst: &Inst, names: [&str; 5]) -> Result<Dimensions> {
    let [window, collapsed, operand_batch, index_batch, starts] = names.map(|name| inst.sizes(name));
    Ok(Dimensions {
        window: window?,
        collapsed: collapsed?,
        operand_batch: operand_batch?,
        index_batch: index_batch?,
        starts: starts?,
        vector: inst.size("index_vector_dim", Some(0))?,
    })
}

impl<'a> Importer<'a> {
    /// The first `N` operands, and the lists of integers that are either the other operands or these attributes.
    pub fn with_lists<'i, const N: usize, const M: usize>(
        &mut self,
        inst: &'i Inst<'a>,
        names: [&str; M],
    ) -> Result<(&'i [Expr; N], [Integers; M])> {
        let mut lists = names.map(|_| Integers::new());
        let dynamic = inst.inputs.split_first_chunk().filter(|(_, rest)| rest.len() == M);
        for (i, name) in names.into_iter().enumerate() {
            lists[i] = dynamic.map_or_else(|| inst.ints(name), |(_, rest)| self.known.integers(&rest[i]))?;
        }
        Ok((dynamic.map_or_else(|| inst.operands(), |(arrays, _)| Ok(arrays))?, lists))
    }

    /// The first `N` operands, and the shape of a result: one more operand, or else as it is declared.
    pub fn with_shape<'i, const N: usize>(
        &mut self,
        inst: &'i Inst<'a>,
        result: usize,
    ) -> Result<(&'i [Expr; N], Shape)> {
        match inst.inputs.split_first_chunk() {
            Some((arrays, [shape])) => {
                let ty = Type::new(DType::Bool, &self.known.sizes(shape)?);
                ty.validate().map(|()| (arrays, ty.shape))
            }
            _ => Ok((inst.operands()?, inst.ty(result)?.shape)),
        }
    }

    pub fn broadcast_in_dim(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let ([x], shape) = self.with_shape(inst, 0)?;
        place(x, &shape, &inst.sizes("broadcast_dimensions")?)
    }

    pub fn reshape(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let ([x], shape) = self.with_shape(inst, 0)?;
        ops::reshape(x, &shape)
    }

    pub fn iota(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let (([], shape), dtype) = (self.with_shape(inst, 0)?, inst.dtype(0)?);
        let counted =
            if dtype.is_integer() || matches!(dtype, DType::F32 | DType::F64) { dtype } else { DType::I64 };
        let op = Op::Iota { dtype: counted, shape, axis: inst.size("iota_dimension", None)? };
        cast(&term(&Expr::apply(op, [])?), dtype).get()
    }

    pub fn pad(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let (inputs, [low, high, interior]) =
            self.with_lists::<2, 3>(inst, ["edge_padding_low", "edge_padding_high", "interior_padding"])?;
        require!(low.len() == high.len(), Value, "the low and the high padding differ in length");
        let pad = Pad {
            edges: low.into_iter().zip(high).collect(),
            interior: naturals(&interior, "the interior padding")?,
        };
        Expr::apply(Op::Pad(Box::new(pad)), inputs.clone())
    }

    pub fn gather(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let ([x, indices], [sizes]) = self.with_lists(inst, ["slice_sizes"])?;
        let names = [
            "offset_dims",
            "collapsed_slice_dims",
            "operand_batching_dims",
            "start_indices_batching_dims",
            "start_index_map",
        ];
        general::gather(x, indices, &dimensions(inst, names)?, &naturals(&sizes, "a slice's size")?)
    }

    /// A slice with known bounds, or one whose limits are its starts plus known sizes.
    pub fn real_dynamic_slice(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let [x, start, limit, step] = inst.operands()?;
        let step = self.known.sizes(step)?;
        if let Some((Op::Binary(Binary::Add), sum)) = producer(limit)
            && let Some(i) = sum.iter().position(|term| term.id() == start.id())
            && start.shape() == [x.rank()]
        {
            let (limit, starts) = (self.known.sizes(&sum[1 - i])?, term(&to_index(start)?));
            let starts: Vec<_> =
                (0..x.rank()).map(|axis| starts.slice(0, axis, axis + 1).reshape(&[])).collect();
            let strided = Slice { start: limit.iter().map(|_| 0).collect(), limit: limit.clone(), step };
            return term(x)
                .apply(Op::DynamicSlice(limit), &starts)
                .apply(Op::Slice(Box::new(strided)), &[])
                .get();
        }
        let slice = Slice { start: self.known.sizes(start)?, limit: self.known.sizes(limit)?, step };
        Expr::apply(Op::Slice(Box::new(slice)), [x.clone()])
    }

    pub fn set_dimension_size(&mut self, inst: &Inst<'a>) -> Result<Expr> {
        let [x, size] = inst.operands()?;
        ops::slice_axis(x, inst.axis("dimension", x)?, 0, self.known.size(size)?, 1)
    }
}
