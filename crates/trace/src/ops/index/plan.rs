//! Works out which elements an index selects, and makes its integers safe to use.

use std::borrow::Cow;

use anyhow::Result;
use smallvec::SmallVec;

use super::window::{Span, Window};
use crate::expr::{Expr, Exprs};
use crate::ops::bounds::check_known_range;
use crate::ops::*;
use tenzr_ir::error::{Error, ErrorKind};
use tenzr_ir::{Axes, Binary, DETAIL, DType, Indexing, Scalar, Shape, Tensor};

/// One item of an index tuple.
#[derive(Clone)]
pub enum Index {
    Int(i64),
    Slice {
        start: Option<i64>,
        stop: Option<i64>,
        step: Option<i64>,
    },
    NewAxis,
    Ellipsis,
    /// Integers.
    Array(Expr),
    /// Booleans. They decide the result's shape, so they must be known.
    Mask(Tensor),
}

impl Index {
    /// Python's `:`.
    pub const ALL: Index = Index::Slice { start: None, stop: None, step: None };

    /// The number of the array's axes that it addresses.
    fn rank(&self) -> usize {
        match self {
            Index::Int(_) | Index::Slice { .. } | Index::Array(_) => 1,
            Index::NewAxis | Index::Ellipsis => 0,
            Index::Mask(mask) => mask.shape().len(),
        }
    }
}

/// What an index out of range does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outside {
    #[default]
    Raise,
    Clip,
    /// A read gives a fill value, and an update is dropped.
    Fill,
}

/// How integer indices are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexMode {
    pub outside: Outside,
    /// Whether negative indices count from the end. If not, they are out of range.
    pub from_end: bool,
}

impl Default for IndexMode {
    fn default() -> IndexMode {
        IndexMode { outside: Outside::Raise, from_end: true }
    }
}

/// Where an integer index is used: it starts `extent` elements on an axis of `size`.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub axis: usize,
    pub size: usize,
    pub extent: usize,
}

impl Position {
    fn error(self) -> Error {
        let Position { axis, size, extent } = self;
        let message = match extent {
            1 => format!(
                "index {DETAIL} is out of bounds for axis {axis} with size {size}; to allow that, pass \
                 mode=\"clip\", \"fill\" or \"drop\", as in x.at[i].get(mode=\"clip\")"
            ),
            _ => format!(
                "a slice of {extent} elements from index {DETAIL} is out of bounds for axis {axis} with size \
                 {size}; to move it inside, pass mode=\"clip\""
            ),
        };
        Error { kind: ErrorKind::Index, message }
    }
}

/// The index as int64, counted from the start. In the mode `Fill`, also where it is in range, unless everywhere.
pub(super) fn safe_index(index: &Expr, at: Position, mode: IndexMode) -> Result<(Expr, Option<Expr>)> {
    require!(
        index.dtype().is_integer(),
        Index,
        "an index must hold integers or booleans, not {}",
        index.dtype()
    );
    let (size, last) = (at.size as i128, at.size as i128 - at.extent as i128);
    let (mut low, mut high) = value_range(index);
    let raises = mode.outside == Outside::Raise;
    if raises {
        let least = if mode.from_end { -size } else { 0 };
        check_known_range(index, (low, high), (least, last), || at.error())?;
    }
    let number = |value: i128| literal(Scalar::Int(value));
    let mut safe = index.clone();
    if high > i128::from(i64::MAX) {
        safe = binary(Binary::Min, &safe, &literal_like(index, i64::MAX))?;
    }
    safe = convert(&safe, DType::I64)?;
    if mode.from_end && low < 0 {
        safe = select(&is_negative(&safe)?, &add(&safe, &number(size))?, &safe)?;
        if raises && at.extent > 1 {
            // Counted from the end, the slice can start in range and yet run past the end.
            let failed = compare(tenzr_ir::Comparison::Gt, &safe, &number(last))?;
            check(&failed, Some(index), at.error())?;
        }
        (low, high) = ((low + size).min(0), high.max(size - 1));
    }
    if raises || (0 <= low && high <= last) {
        return Ok((safe, None));
    }
    match mode.outside {
        Outside::Fill => Ok((safe.clone(), Some(is_within(&safe, &number(0), &number(last))?))),
        _ => Ok((clip(&safe, Some(&number(0)), Some(&number(last.max(0))))?, None)),
    }
}

/// Python's rules for a slice of an axis of `size`.
fn sliced(size: usize, start: Option<i64>, stop: Option<i64>, step: Option<i64>) -> Result<Span> {
    let (size, step) = (size as i64, step.unwrap_or(1));
    require!(step != 0, Value, "a slice's step cannot be zero");
    let (least, greatest) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let place = |i: i64| (if i < 0 { i + size } else { i }).clamp(least, greatest);
    let distance = match step > 0 {
        true => stop.map_or(greatest, place) - start.map_or(least, place),
        false => start.map_or(greatest, place) - stop.map_or(least, place),
    };
    let len = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    let first = start.map_or(if step > 0 { least } else { greatest }, place) as usize;
    let (reversed, step) = (step < 0, step.unsigned_abs() as usize);
    Ok(match len {
        0 => Span::fixed(0, 0),
        1 => Span::fixed(first, 1),
        _ => Span {
            step,
            reversed,
            ..Span::fixed(if reversed { first - (len - 1) * step } else { first }, len)
        },
    })
}

/// The positions of the elements that hold, as one array per axis.
pub fn nonzero(mask: &Tensor) -> Result<Vec<Tensor>> {
    let mask = mask.dense()?;
    let flags = mask.elements::<u8>();
    let count = flags.iter().filter(|&&flag| flag != 0).count();
    let strides = Tensor::dense_strides(mask.shape());
    let along = |(&size, &stride): (&usize, &isize)| {
        Tensor::build(DType::I64, &[count], |out| {
            let out: &mut [i64] = bytemuck::cast_slice_mut(out);
            let (mut found, mut position, mut left) = (0, 0, stride);
            for &flag in flags {
                // Writing before the test leaves no branch that depends on the data.
                let Some(slot) = out.get_mut(found) else { break };
                *slot = position;
                found += usize::from(flag != 0);
                left -= 1;
                if left == 0 {
                    (position, left) = (if position + 1 == size as i64 { 0 } else { position + 1 }, stride);
                }
            }
        })
    };
    mask.shape().iter().zip(&strides).map(along).collect()
}

/// Index arrays of one shape, ready for a gather or scatter.
pub(super) struct Arrays {
    pub indexing: Indexing,
    pub indices: Exprs,
    /// Where all indices are in range, if they may not be and the mode allows that.
    pub valid: Option<Expr>,
}

/// What an index selects.
pub(super) struct Subscript {
    pub window: Window,
    /// The window's shape without the axes of scalar indices, and with the new axes.
    pub view: Shape,
    /// They address the view.
    pub arrays: Option<Arrays>,
    /// The shape of the selection.
    pub shape: Shape,
}

/// Turns known scalar arrays into integers, which need no index array or dynamic slice.
fn simplified(index: &[Index]) -> Cow<'_, [Index]> {
    let mut index = Cow::Borrowed(index);
    for i in 0..index.len() {
        if let Index::Array(array) = &index[i]
            && array.rank() == 0
            && let Some(Scalar::Int(value)) = array.known().map(|value| value.get(0))
            && let Ok(value) = i64::try_from(value)
        {
            index.to_mut()[i] = Index::Int(value);
        }
    }
    index
}

/// A plan in the making.
struct Planner<'a> {
    shape: &'a [usize],
    mode: IndexMode,
    /// Whether scalar indices join the index arrays, as they do in NumPy if there are any.
    gathers: bool,
    spans: SmallVec<[Span; 4]>,
    view: Shape,
    axes: Axes,
    indices: Exprs,
    valid: Option<Expr>,
}

impl Planner<'_> {
    fn keep(&mut self, span: Span) {
        self.view.push(span.len);
        self.spans.push(span);
    }

    fn keep_whole(&mut self) {
        self.keep(Span::fixed(0, self.shape[self.spans.len()]));
    }

    /// Makes an index array address the view's next axis.
    fn address(&mut self, indices: Expr) {
        self.axes.push(self.view.len());
        self.indices.push(indices);
    }

    fn integer(&mut self, i: i64) -> Result<()> {
        let size = self.shape[self.spans.len()] as i64;
        let place = if i < 0 && self.mode.from_end { i + size } else { i };
        if self.gathers || !(0..size).contains(&place) {
            return self.array(&Tensor::scalar(DType::I64, i).into());
        }
        self.spans.push(Span::fixed(place as usize, 1));
        Ok(())
    }

    fn array(&mut self, array: &Expr) -> Result<()> {
        let axis = self.spans.len();
        let size = self.shape[axis];
        let (safe, valid) = safe_index(array, Position { axis, size, extent: 1 }, self.mode)?;
        let has_nothing = size == 0 && array.ty().size() > 0 && self.mode.outside == Outside::Clip;
        require!(!has_nothing, Index, "cannot clip an index into axis {axis}, which has size 0");
        if !self.gathers && size > 0 {
            self.spans.push(Span::moving(safe, 1));
            return Ok(());
        }
        self.valid = match (self.valid.take(), valid) {
            (Some(a), Some(b)) => Some(and(&a, &b)?),
            (a, b) => a.or(b),
        };
        self.address(safe);
        self.keep_whole();
        Ok(())
    }

    fn mask(&mut self, mask: &Tensor) -> Result<()> {
        if mask.shape().is_empty() {
            let count = usize::from(mask.get(0) == Scalar::Bool(true));
            self.address(iota(DType::I64, &[count], 0)?);
            self.view.push(1);
            return Ok(());
        }
        let axis = self.spans.len();
        require!(
            mask.shape().iter().zip(&self.shape[axis..]).all(|(&m, &n)| m == n || m == 0),
            Index,
            "a boolean index of shape {} does not match the shape {} from axis {axis}",
            show_shape(mask.shape()),
            show_shape(self.shape)
        );
        for positions in nonzero(mask)? {
            self.address(positions.into());
            self.keep_whole();
        }
        Ok(())
    }
}

impl Subscript {
    pub fn new(shape: &[usize], index: &[Index], mode: IndexMode) -> Result<Subscript> {
        let index = simplified(index);
        let (rank, addressed) = (shape.len(), index.iter().map(Index::rank).sum::<usize>());
        require!(
            addressed <= rank,
            Index,
            "too many indices: the array has {rank} dimensions, not {addressed}"
        );
        let ellipses = index.iter().filter(|item| matches!(item, Index::Ellipsis)).count();
        require!(ellipses <= 1, Index, "an index can have only one ellipsis");
        let is_array = |item: &Index| match item {
            Index::Array(array) => array.rank() > 0,
            other => matches!(other, Index::Mask(_)),
        };
        let mut planner = Planner {
            shape,
            mode,
            gathers: mode.outside == Outside::Fill || index.iter().any(is_array),
            spans: SmallVec::new(),
            view: Shape::new(),
            axes: Axes::new(),
            indices: Exprs::new(),
            valid: None,
        };
        for item in index.iter() {
            match item {
                Index::Int(i) => planner.integer(*i)?,
                Index::Slice { start, stop, step } => {
                    planner.keep(sliced(shape[planner.spans.len()], *start, *stop, *step)?)
                }
                Index::NewAxis => planner.view.push(1),
                Index::Ellipsis => (addressed..rank).for_each(|_| planner.keep_whole()),
                Index::Array(array) => planner.array(array)?,
                Index::Mask(mask) => planner.mask(mask)?,
            }
        }
        (planner.spans.len()..rank).for_each(|_| planner.keep_whole());
        let Planner { spans, view, axes, indices, valid, .. } = planner;
        let window = Window(spans);
        if indices.is_empty() {
            return Ok(Subscript { window, shape: view.clone(), view, arrays: None });
        }
        let shapes: SmallVec<[&[usize]; 4]> = indices.iter().map(Expr::shape).collect();
        let common = broadcast_shapes("index arrays", &shapes).map_err(|cause| error!(Index, "{cause}"))?;
        // The arrays' axes stay in place if their items are neighbours, and otherwise come first.
        let is_basic = |item: &Index| matches!(item, Index::Slice { .. } | Index::NewAxis | Index::Ellipsis);
        let groups = index.split(is_basic).filter(|group| !group.is_empty()).count();
        let at = if groups == 1 { axes[0] } else { 0 };
        let mut shape = tenzr_ir::pick(&view, &tenzr_ir::other_axes(view.len(), &axes));
        shape.insert_from_slice(at, &common);
        let arrays = Arrays {
            indexing: Indexing { axes, at },
            indices: indices.iter().map(|array| broadcast_to(array, &common)).collect::<Result<_>>()?,
            valid: valid.map(|valid| broadcast_to(&valid, &common)).transpose()?,
        };
        Ok(Subscript { window, view, arrays: Some(arrays), shape })
    }
}
