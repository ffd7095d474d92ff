//! The closed set of primitives. They are strict: equal dtypes, explicit broadcasts, int64 indices.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
pub use tenzr_simd::Monoid;

use super::{Axes, Binary, Comparison, DType, Region, Shape, Tensor, Type, Unary};
use crate::error::Error;

/// Gives attribute types the traits that digests, CSE and the encoding need.
macro_rules! attributes {
    ($($item:item)+) => { $(#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)] $item)+ };
}

/// Padding per axis. A negative amount trims.
pub type Padding = SmallVec<[(i64, i64); 2]>;

attributes! {
    /// A primitive. Each comment gives the inputs where they are not simply one array.
    pub enum Op {
        Constant { value: Arc<Tensor>, weak: bool },
        /// Counts from zero along `axis`.
        Iota { dtype: DType, shape: Shape, axis: usize },
        Unary(Unary),
        Binary(Binary),
        Compare(Comparison),
        /// `(predicate, on_true, on_false)`, all of one shape.
        Select,
        /// `(a, b, c)` to `a * b + c`, rounded once, in float32 or float64.
        Fma,
        /// Floats saturate into integers, with NaN as zero. Complex to real keeps the real part.
        Convert { dtype: DType, weak: bool },
        /// Reads the bits as another real dtype of the same width.
        Bitcast(DType),
        /// Input axis `i` becomes result axis `axes[i]` and has its size or 1. `axes` ascend.
        Broadcast { shape: Shape, axes: Axes },
        Reshape(Shape),
        /// Result axis `i` is input axis `permutation[i]`.
        Transpose(Axes),
        Reverse(Axes),
        Slice(Box<Slice>),
        /// `(x, scalar fill)`.
        Pad(Box<Pad>),
        Concat(usize),
        /// `(x, one scalar start per axis)`. Starts are clamped so that the slice fits.
        DynamicSlice(Shape),
        /// `(x, update, one scalar start per axis)`. Starts are clamped so that the update fits.
        DynamicUpdateSlice,
        /// `(x, one index array per indexed axis)`. Indices are clamped.
        Gather(Indexing),
        /// `(x, updates, one index array per indexed axis)`, with `updates` shaped as the gather's result.
        /// Updates out of range are dropped. With no `combine` they overwrite, and the last one wins.
        Scatter { indexing: Indexing, combine: Option<Monoid> },
        /// `axes` ascend, and leave the shape.
        Reduce { monoid: Monoid, axes: Axes },
        /// The int64 position of the first NaN, or else of the first extreme. `axis` is not empty.
        ArgReduce { max: bool, axis: usize },
        /// An inclusive scan.
        Cumulative { monoid: Monoid, axis: usize, reverse: bool },
        /// Padding and dilation holes hold the monoid's identity.
        ReduceWindow { monoid: Monoid, size: Shape, window: Box<Window> },
        Dot(Box<Dot>),
        Conv(Box<Conv>),
        /// Sorts all inputs along `axis` by the first `keys`: stable, ascending, NaNs last, zeros equal.
        Sort { axis: usize, keys: usize },
        /// The `k` greatest along the last axis, descending, NaNs first, ties by position; and their int64 positions.
        TopK(usize),
        /// `(sorted [batch.., n], queries [batch.., m])` to int64 insertion points, in `Sort`'s order.
        SearchSorted { right: bool },
        /// Transforms the trailing axes, whose lengths in the signal domain are `lengths`. Inverses scale by `1/n`.
        Fft { kind: Fft, lengths: Shape },
        /// Threefry-2x32 with 20 rounds: `(key0, key1, counter0, counter1)`, uint32 of one shape, to two words.
        Threefry,
        Linalg(Linalg),
        /// `(scalar index, operands..)`. Every branch takes all operands. An index out of range picks the last.
        Cond(Vec<Region>),
        /// `(consts.., carries..)`. Both regions take all of them; `body` returns the carries.
        While { cond: Region, body: Region, consts: usize },
        Scan(Box<Scan>),
        /// Runs its body. Reverse mode recomputes the body and stores only its inputs.
        Checkpoint(Region),
        /// Runs `body`, but differentiates by `rule`.
        Custom { body: Region, rule: Handle },
        /// A linear map of the inputs after `residuals`, known only by its transpose. It cannot run.
        Transposable { rule: Handle, residuals: usize, results: Vec<Type> },
        StopGradient,
        /// Returns its inputs, and keeps compilers from merging work across it.
        Barrier,
        /// Sums over the lanes of the enclosing `vmap` of this name, which removes it.
        AxisSum(Arc<str>),
        /// Returns its input, laid out over devices in this way.
        Shard(Arc<Sharding>),
        /// An effect: `(failed: bool, detail: int64)`, of one shape. It raises the error if any lane failed,
        /// with the first such lane's detail in place of [`DETAIL`] in the message, and the node's line.
        Check(Arc<Error>),
        /// An effect: `(live: scalar bool, arguments..)`. It calls a [`HostFunction`] if live, or else gives zeros.
        Callback { function: Handle, results: Vec<Type> },
        /// An effect: uint32 words of this shape that differ at every run, as the seeds of `stablehlo.rng`.
        Entropy(Shape),
        /// Computes what `body` does, with a kernel of ours. Only the passes for the CPU make one.
        Native { kernel: Kernel, body: Region },
    }

    /// How a [`Op::Native`] runs.
    #[derive(Copy)]
    pub enum Kernel {
        /// The host evaluator runs the body, op by op.
        Evaluate,
        /// The body runs as one fused region, a tile at a time.
        Fused,
        /// The body is one `Dot` or `Conv`, and elementwise work on its result.
        Product,
        /// The body is two products with a softmax between, or their gradient, and runs block by block.
        Attention,
    }

    pub struct Slice {
        pub start: Shape,
        pub limit: Shape,
        pub step: Shape,
    }

    pub struct Pad {
        pub edges: Padding,
        /// The number of fill elements between neighbours.
        pub interior: Shape,
    }

    /// Which axes index arrays address. The arrays share a shape. A gather's result has the operand's other
    /// axes, in order, with that shape inserted at position `at`.
    pub struct Indexing {
        /// They ascend, and there is at least one.
        pub axes: Axes,
        pub at: usize,
    }

    /// How a window slides, per axis.
    pub struct Window {
        pub strides: Shape,
        pub padding: Padding,
        pub base_dilation: Shape,
        pub window_dilation: Shape,
    }

    /// The result has the batch axes, then the left's free axes, then the right's. Narrow floats accumulate in float32.
    pub struct Dot {
        pub batch: [Axes; 2],
        pub contract: [Axes; 2],
        pub precision: Precision,
    }

    /// The least precision that a product may use on an accelerator.
    #[derive(Copy, Default)]
    pub enum Precision { Fastest, High, #[default] Highest }

    /// `(input, kernel)`, as `stablehlo.convolution`.
    pub struct Conv {
        /// The input's batch axis, feature axis, then spatial axes.
        pub input: Axes,
        /// The kernel's output feature axis, input feature axis, then spatial axes.
        pub kernel: Axes,
        /// The result's batch axis, feature axis, then spatial axes.
        pub output: Axes,
        pub window: Window,
        pub feature_groups: usize,
        pub batch_groups: usize,
        pub precision: Precision,
    }

    #[derive(Copy)]
    pub enum Fft { Forward, Inverse, RealForward, RealInverse }

    /// Operations on the last two axes, in 32 or 64 bits. `k` is `min(m, n)`.
    #[derive(Copy)]
    pub enum Linalg {
        /// The lower factor, from the lower triangle. NaN where the input is not positive definite.
        Cholesky,
        /// `(a [.., n, n], b [.., n, r])` to the `x` with `a x = b`, reading one triangle of `a`.
        TriangularSolve { lower: bool, unit_diagonal: bool },
        /// The packed factors `[.., m, n]` and the int64 row order `p [.., m]`, with `a[p] = l u`.
        Lu,
        /// `q [.., m, k]` and `r [.., k, n]`, or with `m` for `k` if `full`.
        Qr { full: bool },
        /// Ascending real eigenvalues, and eigenvectors as columns, from the lower triangle.
        Eigh,
        /// `u [.., m, k]`, descending `s [.., k]` and `vh [.., k, n]`; `u` and `vh` are square if `full`.
        Svd { full: bool },
        /// The `s` of `Svd` alone.
        SingularValues,
        /// QR as LAPACK stores it: `r` with the reflections of `q` below it, their factors `[.., k]`, and the int64
        /// order `[.., n]` of the columns, which changes only with `pivoting`.
        Householder { pivoting: bool },
        /// The upper Hessenberg form with its reflections below it, and their factors `[.., n - 1]`.
        Hessenberg,
        /// Complex eigenvalues, and eigenvectors as columns of length 1 whose largest entry is real.
        Eig,
        /// `t` and `z` with `a = z t z^H`. A real `t` has a block of 2 by 2 for each pair of complex eigenvalues.
        Schur,
    }

    /// `(consts.., carries.., xs..)` to `(carries.., ys..)`. The body sees `xs` and `ys` without their first axis.
    pub struct Scan {
        pub body: Region,
        pub consts: usize,
        pub carries: usize,
        pub length: usize,
        pub reverse: bool,
    }

    /// A layout of an array over a mesh of devices.
    pub struct Sharding {
        /// The mesh's axes, by name and size.
        pub mesh: Vec<(String, usize)>,
        /// Device numbers, in the mesh's row-major order.
        pub devices: Vec<usize>,
        /// For each array axis, the positions of the mesh axes that split it.
        pub axes: Vec<Vec<usize>>,
    }
}

/// Stands for the failing lane's detail in a check's message. No user's text holds this noncharacter.
pub const DETAIL: &str = "\u{fdd0}";

/// What a callback's [`Handle`] holds.
pub type HostFunction = Box<dyn Fn(&[Tensor]) -> anyhow::Result<Vec<Tensor>> + Send + Sync>;

/// What it may hold instead: a function that reads dense inputs and fills dense outputs where they lie.
pub type BufferFunction = Box<dyn Fn(&[&[u8]], &mut [&mut [u8]]) -> anyhow::Result<()> + Send + Sync>;

/// A host object that a graph refers to. It is no part of the compiled code, so digests leave it out. In a graph
/// that was read from a module, a callback's handle is just its number, which they keep.
#[derive(Clone, Debug)]
pub struct Handle(pub Arc<dyn Any + Send + Sync>);

impl PartialEq for Handle {
    fn eq(&self, other: &Handle) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl std::hash::Hash for Handle {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.downcast_ref::<u64>().hash(state);
    }
}

impl Serialize for Handle {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.downcast_ref::<u64>() {
            Some(number) => number.serialize(serializer),
            None => {
                Err(serde::ser::Error::custom("a program that calls back into the host cannot be stored"))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Handle {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Handle, D::Error> {
        u64::deserialize(deserializer).map(|number| Handle(Arc::new(number)))
    }
}

impl From<Monoid> for Binary {
    fn from(monoid: Monoid) -> Binary {
        match monoid {
            Monoid::Sum => Binary::Add,
            Monoid::Prod => Binary::Mul,
            Monoid::Max => Binary::Max,
            Monoid::Min => Binary::Min,
        }
    }
}

impl Dot {
    /// The axes of one side (0 or 1) that are neither batched nor contracted.
    pub fn free(&self, side: usize, rank: usize) -> Axes {
        (0..rank).filter(|a| !self.batch[side].contains(a) && !self.contract[side].contains(a)).collect()
    }
}

/// The one list of which ops hold regions, for shared and for mutable access.
macro_rules! regions {
    ($op:expr, $iter:ident, $($borrow:tt)+) => {
        match $op {
            Op::Cond(branches) => branches.$iter().collect(),
            Op::While { cond, body, .. } => [cond, body].into_iter().collect(),
            Op::Scan(scan) => [$($borrow)+ scan.body].into_iter().collect(),
            Op::Checkpoint(body) | Op::Custom { body, .. } | Op::Native { body, .. } => [body].into_iter().collect(),
            _ => SmallVec::new(),
        }
    };
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Op::Constant { .. } => "constant",
            Op::Iota { .. } => "iota",
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Compare(op) => op.name(),
            Op::Select => "select",
            Op::Fma => "fma",
            Op::Convert { .. } => "convert",
            Op::Bitcast(_) => "bitcast",
            Op::Broadcast { .. } => "broadcast",
            Op::Reshape(_) => "reshape",
            Op::Transpose(_) => "transpose",
            Op::Reverse(_) => "reverse",
            Op::Slice(_) => "slice",
            Op::Pad(_) => "pad",
            Op::Concat(_) => "concatenate",
            Op::DynamicSlice(_) => "dynamic_slice",
            Op::DynamicUpdateSlice => "dynamic_update_slice",
            Op::Gather(_) => "gather",
            Op::Scatter { .. } => "scatter",
            Op::Reduce { .. } => "reduce",
            Op::ArgReduce { .. } => "arg_reduce",
            Op::Cumulative { .. } => "cumulative",
            Op::ReduceWindow { .. } => "reduce_window",
            Op::Dot(_) => "dot",
            Op::Conv(_) => "conv",
            Op::Sort { .. } => "sort",
            Op::TopK(_) => "top_k",
            Op::SearchSorted { .. } => "searchsorted",
            Op::Fft { .. } => "fft",
            Op::Threefry => "threefry",
            Op::Linalg(Linalg::Cholesky) => "cholesky",
            Op::Linalg(Linalg::TriangularSolve { .. }) => "triangular_solve",
            Op::Linalg(Linalg::Lu) => "lu",
            Op::Linalg(Linalg::Qr { .. }) => "qr",
            Op::Linalg(Linalg::Eigh) => "eigh",
            Op::Linalg(Linalg::Svd { .. }) => "svd",
            Op::Linalg(Linalg::SingularValues) => "singular_values",
            Op::Linalg(Linalg::Householder { .. }) => "householder",
            Op::Linalg(Linalg::Hessenberg) => "hessenberg",
            Op::Linalg(Linalg::Eig) => "eig",
            Op::Linalg(Linalg::Schur) => "schur",
            Op::Cond(_) => "cond",
            Op::While { .. } => "while",
            Op::Scan(_) => "scan",
            Op::Checkpoint(_) => "checkpoint",
            Op::Custom { .. } => "custom",
            Op::Transposable { .. } => "transposable",
            Op::StopGradient => "stop_gradient",
            Op::Barrier => "barrier",
            Op::AxisSum(_) => "psum",
            Op::Shard(_) => "shard",
            Op::Check(_) => "check",
            Op::Callback { .. } => "callback",
            Op::Entropy(_) => "entropy",
            Op::Native { .. } => "native",
        }
    }

    /// Whether each element of the one result depends only on the inputs' elements at its position.
    pub fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Op::Unary(_)
                | Op::Binary(_)
                | Op::Compare(_)
                | Op::Select
                | Op::Fma
                | Op::Convert { .. }
                | Op::Bitcast(_)
        )
    }

    /// Whether it only gives its one input another shape and other strides.
    pub fn is_rearrangement(&self) -> bool {
        matches!(
            self,
            Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Reverse(_) | Op::Slice(_)
        )
    }

    /// Whether each element of the one result is an element of the first input.
    pub fn is_selection(&self) -> bool {
        self.is_rearrangement() || matches!(self, Op::DynamicSlice(_) | Op::Gather(_))
    }

    pub fn regions(&self) -> SmallVec<[&Region; 2]> {
        regions!(self, iter, &)
    }

    pub fn regions_mut(&mut self) -> SmallVec<[&mut Region; 2]> {
        regions!(self, iter_mut, &mut)
    }

    /// Whether it must run, once and in order, even if nothing uses its results.
    pub fn has_effects(&self) -> bool {
        matches!(self, Op::Check(_) | Op::Callback { .. } | Op::Entropy(_))
            || self.regions().iter().any(|r| r.has_effects())
    }
}
