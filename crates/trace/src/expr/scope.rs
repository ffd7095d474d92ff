//! Traces: the stack of functions that this thread is recording.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Closed, Cut, Expr, Source, extract};
use tenzr_ir::{Loc, Op, Type};

/// How deeply traces may nest, which keeps the native stack from overflowing.
const MAX_DEPTH: usize = 60;

/// Why a function is traced, which decides what its graph holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracing {
    /// To compile it. The graph holds all that the function recorded, and captures the arrays that it found.
    Jit,
    /// To be the body of a primitive. As `Jit`, but users' scalars are literals only inside a `jit`.
    Region,
    /// To transform it. The graph holds only effects and what depends on its inputs.
    Transform,
}

/// One trace. Inner traces have greater ids.
pub(super) struct Scope {
    pub id: u64,
    open: AtomicBool,
}

impl Scope {
    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }
}

/// What recording asks about the open traces on every op.
#[derive(Clone, Copy)]
struct Summary {
    id: u64,
    jit_id: u64,
    staging: bool,
    in_region: bool,
}

struct Frame {
    scope: Arc<Scope>,
    stage: Tracing,
    effects: Vec<Expr>,
    /// How many of the effects [`open_effects`] has handed out.
    handed_out: usize,
    /// The arrays from before a `jit` trace whose values it has used, by id.
    forced: FxHashMap<usize, Expr>,
    outer: Summary,
}

thread_local! {
    static SUMMARY: Cell<Summary> = const { Cell::new(Summary { id: 0, jit_id: 0, staging: false, in_region: false }) };
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
    static PENDING: RefCell<Vec<Expr>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn current_id() -> u64 {
    SUMMARY.get().id
}

/// The id of the innermost open `jit` trace, or 0.
pub(super) fn jit_id() -> u64 {
    SUMMARY.get().jit_id
}

pub(super) fn current() -> Option<Arc<Scope>> {
    FRAMES.with_borrow(|frames| frames.last().map(|frame| frame.scope.clone()))
}

/// Whether any trace is open on this thread.
pub fn is_tracing() -> bool {
    current_id() != 0
}

pub fn under_jit() -> bool {
    jit_id() != 0
}

/// Whether an open trace has inputs without values, so that what is recorded now runs later, if at all.
pub fn is_staging() -> bool {
    SUMMARY.get().staging
}

/// Whether the body of a branch or loop is being traced, which may never run.
pub fn in_region() -> bool {
    SUMMARY.get().in_region
}

/// Notes that the values of these arrays are about to be read. Whatever an open `jit` trace does with them
/// holds only for the very arrays that they come from.
pub fn forced(arrays: &[Expr]) {
    FRAMES.with_borrow_mut(|frames| {
        let mut jits: Vec<&mut Frame> =
            frames.iter_mut().filter(|frame| frame.stage == Tracing::Jit).collect();
        let Some(outermost) = jits.first().map(|frame| frame.scope.id) else { return };
        let (mut pending, mut seen) = (arrays.to_vec(), FxHashSet::default());
        while let Some(expr) = pending.pop() {
            if !seen.insert(expr.id()) {
                continue;
            }
            for frame in jits.iter_mut().filter(|frame| expr.born() < frame.scope.id) {
                frame.forced.insert(expr.id(), expr.clone());
            }
            if expr.born() >= outermost {
                pending.extend_from_slice(expr.source().inputs());
            }
        }
    });
}

/// The older arrays whose values the innermost trace, a `jit`, has used so far.
pub fn take_forced() -> FxHashMap<usize, Expr> {
    FRAMES
        .with_borrow_mut(|frames| frames.last_mut().map(|frame| std::mem::take(&mut frame.forced)))
        .unwrap_or_default()
}

/// The effects of the open traces, in order, that no earlier call has returned. They stay in their traces.
pub fn open_effects() -> Vec<Expr> {
    let mut fresh = Vec::new();
    FRAMES.with_borrow_mut(|frames| {
        for Frame { effects, handed_out, .. } in frames {
            fresh.extend(effects.iter().skip(*handed_out).cloned());
            *handed_out = effects.len();
        }
    });
    fresh
}

pub(super) fn record_effect(effect: Expr) {
    FRAMES.with_borrow_mut(|frames| match frames.last_mut() {
        Some(frame) => frame.effects.push(effect),
        None => PENDING.with_borrow_mut(|pending| pending.push(effect)),
    });
}

/// The effects that this thread recorded outside any trace, in order. The caller must run them.
pub fn take_pending_effects() -> Vec<Expr> {
    PENDING.take()
}

/// Closes its trace when dropped, so that a failed trace leaves nothing behind.
struct Open(Arc<Scope>);

impl Open {
    fn new(stage: Tracing, staging: bool) -> Result<Open> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let depth = FRAMES.with_borrow(Vec::len);
        require!(
            depth < MAX_DEPTH,
            Value,
            "jit, transforms and control flow may nest at most {MAX_DEPTH} deep"
        );
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let scope = Arc::new(Scope { id, open: AtomicBool::new(true) });
        let outer = SUMMARY.get();
        let jit_id = if stage == Tracing::Jit { id } else { outer.jit_id };
        let in_region = stage == Tracing::Region || outer.in_region;
        SUMMARY.set(Summary { id, jit_id, staging: staging || outer.staging, in_region });
        FRAMES.with_borrow_mut(|frames| {
            frames.push(Frame {
                scope: scope.clone(),
                stage,
                effects: Vec::new(),
                handed_out: 0,
                forced: FxHashMap::default(),
                outer,
            })
        });
        Ok(Open(scope))
    }

    fn run(
        self,
        stage: Tracing,
        params: &[Expr],
        f: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
    ) -> Result<Closed> {
        let loc = Loc::current();
        let outputs = f(params);
        loc.enter();
        let outputs = outputs?;
        outputs.iter().try_for_each(Expr::ensure_alive)?;
        let effects =
            FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|f| std::mem::take(&mut f.effects)));
        let (id, jit_id) = (self.0.id, jit_id());
        let cut = |expr: &Expr, source: &Source| {
            let inside = match source {
                Source::Leaf => false,
                // An array from before `jit` stays a parameter, so that rebinding it needs no new program.
                Source::Apply(Op::Constant { .. }, _) => expr.born() >= jit_id,
                _ => expr.scope_id() >= id || (stage != Tracing::Transform && expr.born() >= id),
            };
            if inside { Cut::Inline } else { Cut::Capture }
        };
        Ok(extract(params, &effects.unwrap_or_default(), &outputs, cut)?.into())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.store(false, Relaxed);
        if let Some(frame) = FRAMES.with_borrow_mut(Vec::pop) {
            SUMMARY.set(frame.outer);
        }
    }
}

/// Records `f` on inputs that have types but no values.
pub fn trace(
    stage: Tracing,
    inputs: &[Type],
    f: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>,
) -> Result<Closed> {
    inputs.iter().try_for_each(Type::validate)?;
    let open = Open::new(stage, true)?;
    let params: Vec<Expr> = inputs.iter().map(|ty| Expr::param(&open.0, ty.clone(), None)).collect();
    open.run(stage, &params, f)
}

/// Records `f` for a transform, on inputs that stand for `values`. If those are known, `f` may read them.
pub fn trace_values(values: &[Expr], f: impl FnOnce(&[Expr]) -> Result<Vec<Expr>>) -> Result<Closed> {
    values.iter().try_for_each(Expr::ensure_alive)?;
    let open = Open::new(Tracing::Transform, false)?;
    let params: Vec<Expr> =
        values.iter().map(|v| Expr::param(&open.0, v.ty().clone(), Some(v.clone()))).collect();
    open.run(Tracing::Transform, &params, f)
}
