//! The last few plans. Planning a small product takes longer than running it, and loops repeat their shapes.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::rc::Rc;

use anyhow::Result;
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use tenzr_dense::View;

use super::Plan;
use tenzr_ir::{DType, Op, Tensor};

const KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();

struct Entry {
    op: Op,
    dtype: DType,
    operands: [View; 2],
    plan: Rc<Plan>,
}

thread_local! {
    /// By a hash, since making a whole key would allocate.
    static RECENT: RefCell<LruCache<u64, Entry, FxBuildHasher>> = RefCell::new(LruCache::with_hasher(KEPT, FxBuildHasher));
}

/// How many elements of an array lie before its first one, because of negative strides.
fn lead(x: &Tensor) -> usize {
    let reach = |(&n, &stride): (&usize, &isize)| (n - 1) * stride.min(0).unsigned_abs();
    if x.size() == 0 { 0 } else { x.shape().iter().zip(x.strides()).map(reach).sum() }
}

/// An operand's memory as its plan sees it, so that slices at other offsets share the plan.
pub fn bytes(x: &Tensor) -> &[u8] {
    &x.storage().bytes()[(x.offset() - lead(x)) * x.dtype().size()..]
}

pub fn plan(op: &Op, operands: [&Tensor; 2], result: &[usize]) -> Result<Rc<Plan>> {
    let dtype = operands[0].dtype();
    let same = |(view, x): (&View, &Tensor)| view.shape == x.shape() && view.strides == x.strides();
    let fits = |entry: &&Entry| {
        entry.dtype == dtype && entry.operands.iter().zip(operands).all(same) && entry.op == *op
    };
    let hash = FxBuildHasher.hash_one((op, dtype, operands.map(|x| (x.shape(), x.strides()))));
    RECENT.with_borrow_mut(|recent| {
        if let Some(entry) = recent.get(&hash).filter(fits) {
            return Ok(entry.plan.clone());
        }
        let [a, b] = operands.map(|x| View {
            shape: x.shape().to_vec(),
            strides: x.strides().to_vec(),
            start: lead(x) as isize,
        });
        let plan = Rc::new(Plan::new(op, [dtype; 2], [&a, &b, &View::dense(result)])?);
        recent.put(hash, Entry { op: op.clone(), dtype, operands: [a, b], plan: plan.clone() });
        Ok(plan)
    })
}
