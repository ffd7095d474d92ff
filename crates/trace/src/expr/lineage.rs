//! What a node inherits from its inputs, so that decisions about it need no walk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Data;
use super::scope::Scope;
use tenzr_ir::{Op, Tensor, Type};

/// An op on this many elements takes long enough that planning it pays.
const HEAVY_ELEMENTS: usize = 1 << 16;

/// The bytes of all the sizeable arrays that have been given to nodes so far.
static BYTES_MADE: AtomicU64 = AtomicU64::new(0);

pub(super) fn count_bytes(ty: &Type) {
    if ty.bytes() >= 1 << 12 {
        BYTES_MADE.fetch_add(ty.bytes() as u64, Relaxed);
    }
}

/// A set of facts about a node. For a pending one, they cover the unevaluated ops behind it as well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(pub(super) u8);

impl Marks {
    /// It has not been evaluated. This, `ON_HOST` and `REPEATS` are not inherited.
    pub const PENDING: Marks = Marks(1);
    /// It has a value in host memory.
    pub const ON_HOST: Marks = Marks(2);
    /// It depends on more than literals.
    pub const VARIABLE: Marks = Marks(4);
    /// It takes a large op or a loop.
    pub const HEAVY: Marks = Marks(8);
    /// It reads memory that another library may write.
    pub const SHARED: Marks = Marks(16);
    /// It must be computed by a device: its data is sharded, or was put on one.
    pub const PLACED: Marks = Marks(32);
    /// Its value is a broadcast view of memory that nobody writes.
    pub const REPEATS: Marks = Marks(64);

    /// Whether any of `marks` is in the set.
    #[inline]
    pub fn has(self, marks: Marks) -> bool {
        self.0 & marks.0 != 0
    }

    #[inline]
    fn when(self, condition: bool) -> Marks {
        if condition { self } else { Marks::default() }
    }

    #[inline]
    pub(super) fn of_data(data: &Data) -> Marks {
        let of_host = |host: &Tensor| {
            Marks::ON_HOST
                | if host.is_shared() { Marks::SHARED } else { Marks::REPEATS.when(host.is_broadcast()) }
        };
        Marks::VARIABLE
            | data.host.as_ref().map_or(Marks::default(), of_host)
            | Marks::PLACED.when(data.device.as_ref().is_some_and(|device| !device.is_local()))
    }

    pub(super) fn of_op(op: &Op, inputs: &[&Type], results: &[Type]) -> Marks {
        let large = |ty: &Type| ty.size() >= HEAVY_ELEMENTS;
        match op {
            Op::Shard(_) => Marks::PLACED,
            Op::Callback { .. } | Op::Entropy(_) => Marks::VARIABLE,
            Op::Cond(_)
            | Op::While { .. }
            | Op::Scan(_)
            | Op::Checkpoint(_)
            | Op::Custom { .. }
            | Op::Native { .. } => Marks::HEAVY | Marks::VARIABLE,
            Op::Slice(_) | Op::DynamicSlice(_) | Op::Gather(_) => Marks::HEAVY.when(large(&results[0])),
            _ => Marks::HEAVY.when(inputs.iter().copied().chain(results).any(large)),
        }
    }
}

impl std::ops::BitOr for Marks {
    type Output = Marks;

    #[inline]
    fn bitor(self, other: Marks) -> Marks {
        Marks(self.0 | other.0)
    }
}

#[derive(Clone, Default)]
pub(super) struct Lineage {
    /// The innermost trace whose inputs it depends on.
    pub scope: Option<Arc<Scope>>,
    /// Whether it depends on an input that has no value.
    pub symbolic: bool,
    /// The length of the longest chain of unevaluated ops that led here, when it was recorded.
    pub depth: u32,
    pub marks: Marks,
    /// [`BYTES_MADE`] when the oldest of those ops was recorded.
    since: u64,
}

impl Lineage {
    #[inline]
    pub fn fresh() -> Lineage {
        Lineage { since: BYTES_MADE.load(Relaxed), ..Lineage::default() }
    }

    /// Takes in one input, but for its scope.
    #[inline]
    pub fn inherit(&mut self, input: &Lineage, marks: Marks) {
        self.marks.0 |= marks.0 & !(Marks::PENDING | Marks::ON_HOST | Marks::REPEATS).0;
        if marks.has(Marks::PENDING) {
            self.symbolic |= input.symbolic;
            self.depth = self.depth.max(input.depth.saturating_add(1));
            if marks.has(Marks::VARIABLE) {
                self.since = self.since.min(input.since);
            }
        }
    }

    #[inline]
    pub fn backlog(&self) -> u64 {
        BYTES_MADE.load(Relaxed).saturating_sub(self.since)
    }
}
