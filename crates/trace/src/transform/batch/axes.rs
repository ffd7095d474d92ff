//! Named `vmap` axes, and the collectives over them that are not sums.
//!
//! Each is an `Op::Custom` with a [`Role`], which the `vmap` of that name replaces. It takes an empty sum over
//! the axis as its first input, which keeps it inside the trace and shows that its region reads the lanes.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;

use super::unbound;
use crate::expr::{Expr, Tracing, trace};
use crate::ops;
use crate::transform::Purpose;
use crate::transform::custom::{self, Function, Jvp, Role};
use crate::transform::term::term;
use tenzr_ir::{DType, Indexing, Op, Type};

thread_local! {
    static OPEN: RefCell<Vec<(Arc<str>, usize)>> = const { RefCell::new(Vec::new()) };
}

/// Runs `f`, in which `name` is an axis of `size` lanes.
pub fn with_axis<T>(name: Option<Arc<str>>, size: usize, f: impl FnOnce() -> T) -> T {
    struct Close;
    impl Drop for Close {
        fn drop(&mut self) {
            OPEN.with_borrow_mut(Vec::pop);
        }
    }
    let _close = name.map(|name| {
        OPEN.with_borrow_mut(|open| open.push((name, size)));
        Close
    });
    f()
}

/// Visits the open axes. A trace holds for their sizes only, so they are part of a cache's key.
pub fn for_each_open(mut visit: impl FnMut(&str, usize)) {
    OPEN.with_borrow(|open| open.iter().for_each(|(name, size)| visit(name, *size)));
}

/// The number of lanes of the innermost `vmap` of this name.
pub fn size(name: &str) -> Result<usize> {
    let found = OPEN.with_borrow(|open| open.iter().rfind(|(own, _)| **own == *name).map(|(_, size)| *size));
    found.ok_or_else(|| unbound(name))
}

fn empty_sum(name: &Arc<str>) -> Result<Expr> {
    Expr::apply(Op::AxisSum(name.clone()), [ops::zeros(&Type::new(DType::I64, &[0]))?])
}

/// Each lane's own position.
pub fn index(name: &Arc<str>) -> Result<Expr> {
    let anchor = empty_sum(name)?;
    let body =
        trace(Tracing::Region, &[anchor.ty().clone()], |_| Ok(vec![ops::zeros(&Type::scalar(DType::I64))?]))?;
    let jvp: Jvp = Arc::new(|_, _| fail!(Type, "a lane's position has no derivative"));
    Ok(custom::with_role(body, jvp, Role::LaneIndex(name.clone()), &[anchor])?.remove(0))
}

/// The values of `x` in all `size` lanes, along a new first axis.
pub fn gather(x: &Expr, name: &Arc<str>, size: usize) -> Result<Expr> {
    let args = [empty_sum(name)?, x.clone()];
    let shape = [&[size], x.shape()].concat();
    let types = [args[0].ty().clone(), x.ty().clone()];
    let body = trace(Tracing::Region, &types, |args| Ok(vec![term(&args[1]).repeat(&shape, &[0]).get()?]))?;
    let role = Role::LaneGather { name: name.clone(), axis: 0 };
    let name = name.clone();
    let jvp: Jvp = Arc::new(move |params, purpose| {
        let (all, tangent) = (gather(&params[1], &name, size)?, &params[3]);
        if purpose == Purpose::Apply {
            return Ok(vec![all, gather(tangent, &name, size)?]);
        }
        let name = name.clone();
        let backward: Function = Arc::new(move |cotangents| {
            let total = term(&cotangents[0]).apply(Op::AxisSum(name.clone()), &[]);
            let own = Indexing { axes: [0].into_iter().collect(), at: 0 };
            Ok(vec![total.gather(&own, &[term(&index(&name)?)]).get()?])
        });
        let results = [all.ty().clone()];
        let tangent = custom::by_transpose(backward, &[], std::slice::from_ref(tangent), &results, purpose)?;
        Ok([vec![all], tangent].concat())
    });
    Ok(custom::with_role(body, jvp, role, &args)?.remove(0))
}
