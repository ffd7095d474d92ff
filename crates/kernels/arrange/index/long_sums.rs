//! Keeps a scatter's sums accurate, however many updates meet in one element.
//!
//! A running sum loses digits as it outgrows its terms. So after one update in each stretch, the row that it
//! went to is set aside and starts again from zero: the more updates a row gets, the more often that happens.
//! The parts are added up in doubles at the end.

use std::ops::Range;

use bytemuck::{cast_slice_mut, pod_read_unaligned};
use tenzr_simd::pool::Disjoint;

use crate::fold::{Fold, instance};
use tenzr_simd::Lane;

/// The updates in a stretch, which is also about how many terms a part has.
const STRETCH: usize = 512;

/// The parts that were set aside from the rows of one target.
pub struct LongSums {
    number: Lane,
    row_bytes: usize,
    /// Where each part belongs, in bytes, and where it is in `parts`.
    places: Vec<(usize, usize)>,
    parts: Vec<u8>,
}

impl LongSums {
    /// None unless `count` updates could make a long sum that rounds.
    pub fn new(number: Lane, row_bytes: usize, count: usize) -> Option<LongSums> {
        let rounds = matches!(number, Lane::F32 | Lane::F64 | Lane::C64 | Lane::C128);
        (rounds && count > 2 * STRETCH).then(|| LongSums {
            number,
            row_bytes,
            places: Vec::new(),
            parts: Vec::new(),
        })
    }

    /// Those of these updates after which to set a row aside. They depend on nothing else, so neither do the
    /// sums, and they have no period that the indices could share.
    pub fn turns(updates: Range<usize>) -> impl Iterator<Item = usize> {
        let turn = |stretch: usize| {
            let mixed = (stretch as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            stretch * STRETCH + ((mixed ^ mixed >> 29).wrapping_mul(mixed | 1) >> 32) as usize % STRETCH
        };
        (updates.start / STRETCH..updates.end.div_ceil(STRETCH))
            .map(turn)
            .filter(move |i| updates.contains(i))
    }

    /// Empties `row`, which starts at byte `place` of the target.
    pub fn set_aside(&mut self, place: usize, row: &mut [u8]) {
        assert_eq!(row.len(), self.row_bytes);
        self.places.push((place, self.parts.len()));
        self.parts.extend_from_slice(row);
        (instance!(empty, Monoid::Sum, self.number))(row);
    }

    /// Adds the parts back into their rows.
    pub fn restore(self, target: &mut [u8]) {
        assert!(self.places.iter().all(|(place, _)| place + self.row_bytes <= target.len()));
        // SAFETY: the rows are inside the target, which is borrowed exclusively.
        unsafe { self.restore_shared(&Disjoint::new(target)) }
    }

    /// # Safety
    /// The rows that were set aside must be in `target`, and no other thread may use them.
    pub(super) unsafe fn restore_shared(mut self, target: &Disjoint<u8>) {
        self.places.sort_unstable();
        let add = instance!(add_parts, Monoid::Sum, self.number);
        for places in self.places.chunk_by(|a, b| a.0 == b.0) {
            // SAFETY: as for the caller.
            add(unsafe { target.range(places[0].0, self.row_bytes) }, places, &self.parts);
        }
    }
}

fn empty<F: Fold>(row: &mut [u8]) {
    cast_slice_mut(row).fill(F::narrow(F::IDENTITY));
}

fn add_parts<F: Fold>(row: &mut [u8], places: &[(usize, usize)], parts: &[u8]) {
    let width = size_of::<F::Item>();
    for (i, element) in cast_slice_mut::<u8, F::Item>(row).iter_mut().enumerate() {
        let part =
            |&(_, start): &(usize, usize)| F::widen(pod_read_unaligned(&parts[start + i * width..][..width]));
        *element = F::narrow(places.iter().map(part).fold(F::widen(*element), F::join));
    }
}
