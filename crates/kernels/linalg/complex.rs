//! The innermost loops on complex numbers, in explicit vectors. Plain loops over them vectorise badly.

use faer::traits::pulp::{Arch, Simd, WithSimd};
use num_complex::Complex64 as C;

/// Fewer numbers than this are not worth a call.
pub(crate) const SHORT: usize = 8;

/// `x^H y`.
pub(crate) fn dot(x: &[C], y: &[C]) -> C {
    struct Dot<'a>(&'a [C], &'a [C]);
    impl WithSimd for Dot<'_> {
        type Output = C;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> C {
            let ((x, x_rest), (y, y_rest)) = (S::as_simd_c64s(self.0), S::as_simd_c64s(self.1));
            let ((xs, x), (ys, y)) = (x.as_chunks::<4>(), y.as_chunks::<4>());
            let mut sums = [simd.splat_c64s(C::ZERO); 4];
            for (x, y) in xs.iter().zip(ys) {
                for i in 0..4 {
                    sums[i] = simd.conj_mul_add_e_c64s(x[i], y[i], sums[i]);
                }
            }
            let mut sum = simd.add_c64s(simd.add_c64s(sums[0], sums[1]), simd.add_c64s(sums[2], sums[3]));
            for (&x, &y) in x.iter().zip(y) {
                sum = simd.conj_mul_add_e_c64s(x, y, sum);
            }
            x_rest.iter().zip(y_rest).fold(simd.reduce_sum_c64s(sum), |sum, (x, y)| sum + x.conj() * y)
        }
    }
    let len = x.len().min(y.len());
    Arch::new().dispatch(Dot(&x[..len], &y[..len]))
}

/// `y += factor * x`.
pub(crate) fn add(y: &mut [C], factor: C, x: &[C]) {
    struct Add<'a>(&'a mut [C], C, &'a [C]);
    impl WithSimd for Add<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let ((y, y_rest), (x, x_rest)) = (S::as_mut_simd_c64s(self.0), S::as_simd_c64s(self.2));
            let factor = simd.splat_c64s(self.1);
            for (y, &x) in y.iter_mut().zip(x) {
                *y = simd.mul_add_e_c64s(factor, x, *y);
            }
            y_rest.iter_mut().zip(x_rest).for_each(|(y, x)| *y += self.1 * x);
        }
    }
    let len = x.len().min(y.len());
    Arch::new().dispatch(Add(&mut y[..len], factor, &x[..len]))
}

/// Adds `factors` times its product with `v`, whose first entry is 1, to each row of three columns of one length.
pub(crate) fn reflect_rows(columns: [&mut [C]; 3], v: [C; 3], factors: [C; 3]) {
    struct Reflect<'a>([&'a mut [C]; 3], [C; 3], [C; 3]);
    impl WithSimd for Reflect<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) {
            let Reflect([a, b, c], v, f) = self;
            let (a, b, c) = (S::as_mut_simd_c64s(a), S::as_mut_simd_c64s(b), S::as_mut_simd_c64s(c));
            let (v1, v2) = (simd.splat_c64s(v[1]), simd.splat_c64s(v[2]));
            let (f0, f1, f2) = (simd.splat_c64s(f[0]), simd.splat_c64s(f[1]), simd.splat_c64s(f[2]));
            for ((a, b), c) in a.0.iter_mut().zip(b.0).zip(c.0) {
                let sum = simd.mul_add_e_c64s(v2, *c, simd.mul_add_e_c64s(v1, *b, *a));
                *a = simd.mul_add_e_c64s(f0, sum, *a);
                *b = simd.mul_add_e_c64s(f1, sum, *b);
                *c = simd.mul_add_e_c64s(f2, sum, *c);
            }
            for ((a, b), c) in a.1.iter_mut().zip(b.1).zip(c.1) {
                let sum = *a + v[1] * *b + v[2] * *c;
                (*a, *b, *c) = (*a + f[0] * sum, *b + f[1] * sum, *c + f[2] * sum);
            }
        }
    }
    Arch::new().dispatch(Reflect(columns, v, factors))
}
