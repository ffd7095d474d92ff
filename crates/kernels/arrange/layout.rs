//! Where the elements of an array lie.

use smallvec::SmallVec;

/// The positions of an array's elements in a buffer, counted in elements.
#[derive(Clone, Copy, Debug)]
pub struct Layout<'a> {
    pub offset: usize,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

/// An array of elements of `width` bytes each.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    pub width: usize,
    pub layout: Layout<'a>,
}

/// A dense array seen as `[outer, len, inner]`, whose middle axis is worked along.
#[derive(Clone, Copy, Debug)]
pub struct Lanes {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Lanes {
    pub fn along(shape: &[usize], axis: usize) -> Lanes {
        Lanes {
            outer: shape[..axis].iter().product(),
            len: shape[axis],
            inner: shape[axis + 1..].iter().product(),
        }
    }
}

impl Layout<'_> {
    /// Whether every element lies in a buffer of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        let (mut low, mut high) = (self.offset as i128, self.offset as i128);
        for (&n, &stride) in self.shape.iter().zip(self.strides) {
            let reach = (n as i128 - 1) * stride as i128;
            *(if reach < 0 { &mut low } else { &mut high }) += reach;
        }
        self.shape.len() == self.strides.len()
            && (self.shape.contains(&0) || (low >= 0 && high < len as i128))
    }
}

/// Some axes of an array in row-major order, with neighbours merged where their strides allow.
pub(crate) struct Traversal {
    /// Lengths and strides, innermost first. There is at least one.
    axes: SmallVec<[(usize, isize); 4]>,
}

impl Traversal {
    pub fn new(axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> Traversal {
        let mut merged = SmallVec::<[(usize, isize); 4]>::new();
        for (n, stride) in axes.rev().filter(|&(n, _)| n != 1) {
            match merged.last_mut() {
                Some((inner, step)) if *inner as isize * *step == stride => *inner *= n,
                _ => merged.push((n, stride)),
            }
        }
        if merged.is_empty() {
            merged.push((1, 1));
        }
        Traversal { axes: merged }
    }

    pub fn of(layout: Layout) -> Traversal {
        Traversal::new(layout.shape.iter().copied().zip(layout.strides.iter().copied()))
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.0).product()
    }

    pub fn is_contiguous(&self) -> bool {
        matches!(self.axes[..], [(_, 1)])
    }

    /// The position of the element with this row-major index, relative to the first.
    #[inline(always)]
    pub fn position(&self, mut index: usize) -> isize {
        let mut position = 0;
        let last = self.axes.len() - 1;
        for &(n, stride) in &self.axes[..last] {
            position += (index % n) as isize * stride;
            index /= n;
        }
        position + index as isize * self.axes[last].1
    }

    /// The distance between neighbours within a run.
    pub fn spacing(&self) -> isize {
        self.axes[0].1
    }

    /// That distance, if the whole walk is one run.
    pub fn line(&self) -> Option<isize> {
        (self.axes.len() == 1).then(|| self.spacing())
    }

    /// The length of a run and the distance between runs, if that describes the whole walk.
    pub fn plane(&self) -> Option<(usize, isize)> {
        let [(run, _), (_, stride)] = self.axes[..] else { return None };
        Some((run, stride))
    }

    /// Splits `items`, which stand for the elements from `start` on, into runs of evenly spaced elements, and calls
    /// `visit` with each run's position.
    #[inline(always)]
    pub fn runs<T>(&self, mut start: usize, mut items: &mut [T], mut visit: impl FnMut(isize, &mut [T])) {
        let ((columns, spacing), (rows, stride)) =
            (self.axes[0], self.axes.get(1).copied().unwrap_or((1, 0)));
        while !items.is_empty() {
            // Dividing is slow, so it is done once for each plane of runs.
            let (mut position, mut column) = (self.position(start), start % columns);
            for _ in start / columns % rows..rows {
                let (run, rest) = items.split_at_mut(items.len().min(columns - column));
                visit(position, run);
                (start, items) = (start + run.len(), rest);
                (position, column) = (position + stride - column as isize * spacing, 0);
                if items.is_empty() {
                    break;
                }
            }
        }
    }
}
