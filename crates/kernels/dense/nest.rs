//! Loop nests around `out += a * b`.

use std::ops::Range;

/// The positions of the two operands and the result in a [`Loop`]'s steps.
pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const OUT: usize = 2;

/// One loop: its length, and how many elements each turn moves in `a`, `b` and `out`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    pub len: usize,
    pub steps: [isize; 3],
}

/// A sum of products. Loops that stand still in `out` are summed over; the others never meet an element twice.
#[derive(Clone, Debug)]
pub struct Nest {
    pub start: [isize; 3],
    pub loops: Vec<Loop>,
}

impl Nest {
    /// Whether it has no results.
    pub(crate) fn is_empty(&self) -> bool {
        self.loops.iter().any(|l| l.len == 0 && l.steps[OUT] != 0)
    }

    /// The elements of buffer `which` from the first to the last that it touches.
    pub(crate) fn reach(&self, which: usize) -> Range<isize> {
        if self.is_empty() || (which != OUT && self.loops.iter().any(|l| l.len == 0)) {
            return 0..0;
        }
        let (mut low, mut high) = (self.start[which], self.start[which]);
        for l in &self.loops {
            let reach = (l.len as isize - 1) * l.steps[which];
            (low, high) = (low + reach.min(0), high + reach.max(0));
        }
        low..high + 1
    }

    /// Whether no two results share an element, which lets threads write them side by side.
    pub(crate) fn has_distinct_results(&self) -> bool {
        let moving = self.loops.iter().filter(|l| l.len > 1 && l.steps[OUT] != 0);
        let mut loops: Vec<_> = moving.map(|l| (l.steps[OUT].unsigned_abs(), l.len)).collect();
        loops.sort_unstable();
        let mut reach = 0;
        loops.into_iter().all(|(step, len)| {
            let clear = step > reach;
            reach += step * (len - 1);
            clear
        })
    }

    /// How many results each element of an operand goes into.
    pub(crate) fn uses(&self, which: usize) -> usize {
        self.loops.iter().filter(|l| l.steps[which] == 0 && l.steps[OUT] != 0).map(|l| l.len).product()
    }

    /// The loops that pass `test`, with the shortest steps in buffer `by` innermost.
    pub(crate) fn walk(&self, by: usize, test: impl Fn(&[isize; 3]) -> bool) -> Walk {
        Walk::new(self.loops.iter().copied().filter(|l| test(&l.steps)), by)
    }
}

/// Several loops counted as one, outermost first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Walk(pub Vec<Loop>);

impl Walk {
    /// Orders the loops by their steps in buffer `by`, and joins those that continue one another.
    pub fn new(loops: impl Iterator<Item = Loop>, by: usize) -> Walk {
        let mut loops: Vec<Loop> = loops.filter(|l| l.len != 1).collect();
        // Of loops with equal steps, such as a window's taps and positions, the longer goes inside.
        loops.sort_by_key(|l| (std::cmp::Reverse(l.steps[by].unsigned_abs()), l.len));
        Walk::joined(loops)
    }

    fn joined(mut loops: Vec<Loop>) -> Walk {
        loops.dedup_by(|inner, outer| {
            let joins = outer.steps == inner.steps.map(|step| step * inner.len as isize);
            if joins {
                *outer = Loop { len: outer.len * inner.len, steps: inner.steps };
            }
            joins
        });
        Walk(loops)
    }

    /// The same turns in one buffer alone, where more loops may join.
    pub fn only(&self, which: usize) -> Walk {
        let alone =
            |l: &Loop| Loop { steps: [A, B, OUT].map(|i| if i == which { l.steps[i] } else { 0 }), ..*l };
        Walk::joined(self.0.iter().map(alone).collect())
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|l| l.len).product()
    }

    /// The innermost loop.
    pub fn inner(&self) -> Loop {
        self.0.last().copied().unwrap_or(Loop { len: 1, steps: [0; 3] })
    }

    /// The offsets in all three buffers of turn `index`.
    pub fn at(&self, mut index: usize) -> [isize; 3] {
        let mut offsets = [0; 3];
        for l in self.0.iter().rev() {
            let turn = if index < l.len {
                std::mem::take(&mut index)
            } else {
                let turn = index % l.len;
                index /= l.len;
                turn
            };
            offsets = shifted(offsets, l.steps, turn);
        }
        offsets
    }

    /// Calls `visit` with the offsets and the length of each stretch of the innermost loop within `turns`.
    #[inline]
    pub fn stretches(&self, turns: Range<usize>, mut visit: impl FnMut([isize; 3], usize)) {
        if turns.is_empty() {
            return;
        }
        if let [only] = self.0[..] {
            return visit(shifted([0; 3], only.steps, turns.start), turns.len());
        }
        let (inner, mut index) = (self.inner().len, turns.start);
        while index < turns.end {
            let len = (inner - index % inner).min(turns.end - index);
            visit(self.at(index), len);
            index += len;
        }
    }
}

/// The offsets after `turns` of a loop.
#[inline]
pub(crate) fn shifted(offsets: [isize; 3], steps: [isize; 3], turns: usize) -> [isize; 3] {
    std::array::from_fn(|i| offsets[i] + steps[i] * turns as isize)
}
