//! Arithmetic on shapes and strides, for every kind of strided view. Strides count elements, and have any sign.

/// Whether the elements lie in row-major order with no gaps.
#[inline]
pub fn is_dense(shape: &[usize], strides: &[isize]) -> bool {
    let mut expected = 1isize;
    let packed = shape.iter().zip(strides).rev().all(|(&n, &stride)| {
        let fits = n == 1 || stride == expected;
        expected = expected.wrapping_mul(n as isize);
        fits
    });
    packed || shape.contains(&0)
}

/// Writes the strides that give the same elements, in the same order, the shape `new`. None if there are none.
/// The array must not be empty.
pub fn reshape(shape: &[usize], strides: &[isize], new: &[usize], out: &mut [isize]) -> Option<()> {
    let mut old = shape.iter().zip(strides).rev().filter(|(n, _)| **n != 1);
    // From the last axis on, new axes use up runs of evenly spaced elements.
    let (mut left, mut step) = (1, 1);
    for (&n, stride) in new.iter().zip(out).rev() {
        while left % n != 0 {
            let (&len, &spacing) = old.next()?;
            if left == 1 {
                step = spacing;
            } else if spacing != step * left as isize {
                return None;
            }
            left *= len;
        }
        *stride = step;
        (left, step) = (left / n, step * n as isize);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reshape_merges_only_evenly_spaced_axes() {
        let reshaped = |strides: &[isize], new: &[usize]| {
            let mut out = vec![0; new.len()];
            reshape(&[2, 3, 4], strides, new, &mut out).map(|()| out)
        };
        assert_eq!(reshaped(&[24, 8, -1], &[6, 2, 2]), Some(vec![8, -2, -1]));
        assert_eq!(reshaped(&[24, 8, 1], &[2, 12]), None);
        assert!(is_dense(&[2, 1, 3], &[3, 7, 1]) && is_dense(&[0, 2], &[5, 5]) && !is_dense(&[2], &[-1]));
    }
}
