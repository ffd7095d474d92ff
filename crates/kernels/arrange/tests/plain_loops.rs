//! The kernels against plain loops and the standard library, at lengths on both sides of their blocks.

use bytemuck::{cast_slice, cast_slice_mut};
use tenzr_arrange::{Lanes, Layout, View};
use tenzr_simd::{Lane, Monoid};

const LENGTHS: [usize; 8] = [1, 2, 15, 16, 33, 257, 1000, 70_001];

/// Small integers with many ties.
fn scrambled(len: usize) -> Vec<i32> {
    (0..len as u32).map(|i| (i.wrapping_add(7).wrapping_mul(2_654_435_761) >> 23) as i32 - 256).collect()
}

#[test]
fn argsort_is_stable() {
    for len in LENGTHS {
        let (values, mut order) = (scrambled(len), vec![0; len]);
        tenzr_arrange::argsort(&[values[..].into()], len, &mut order);
        let mut expected: Vec<i64> = (0..len as i64).collect();
        expected.sort_by_key(|&i| values[i as usize]);
        assert_eq!(order, expected);
    }
}

#[test]
fn the_first_nan_is_the_extreme_in_both_directions() {
    for (len, max) in LENGTHS.into_iter().zip([true, false].into_iter().cycle()) {
        let (mut values, mut found): (Vec<f32>, _) =
            (scrambled(len).iter().map(|&x| x as f32).collect(), [0]);
        (values[len / 2], values[len - 1]) = (f32::NAN, f32::NAN);
        tenzr_arrange::arg_extreme(values[..].into(), Lanes::along(&[len], 0), max, &mut found);
        assert_eq!(found, [len as i64 / 2]);
    }
}

#[test]
fn running_sums_go_down_columns_and_along_rows() {
    for (len, inner) in LENGTHS.into_iter().zip([1, 3].into_iter().cycle()) {
        let (values, mut sums) = (scrambled(len * inner), vec![0i32; len * inner]);
        let (lanes, out) = (Lanes::along(&[len, inner], 0), cast_slice_mut(&mut sums));
        tenzr_arrange::cumulate(Monoid::Sum, Lane::I32, cast_slice(&values), lanes, false, out);
        let mut expected = values;
        (inner..len * inner).for_each(|i| expected[i] += expected[i - inner]);
        assert_eq!(sums, expected);
    }
}

#[test]
fn a_copy_follows_any_strides() {
    let values = scrambled(70 * 50);
    for (offset, strides) in [(0, [1, 70]), (70 * 50 - 1, [-50, -1]), (3, [0, 2])] {
        let (layout, mut out) = (Layout { offset, shape: &[70, 50], strides: &strides }, vec![0i32; 70 * 50]);
        tenzr_arrange::copy(View { bytes: cast_slice(&values), width: 4, layout }, cast_slice_mut(&mut out));
        let source =
            |i: isize| values[(offset as isize + i / 50 * strides[0] + i % 50 * strides[1]) as usize];
        assert_eq!(out, (0..70 * 50).map(source).collect::<Vec<_>>());
    }
}
