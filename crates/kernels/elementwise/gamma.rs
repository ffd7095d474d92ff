//! The higher derivatives of the logarithm of the gamma function.

use tenzr_simd::math::digamma;

/// The Bernoulli numbers of even index, from the second.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];

/// Up to this order, products are quicker than powers and about as accurate.
const LOW_ORDER: f64 = 8.0;

/// `x^n` for a whole `n`.
fn power(x: f64, n: f64) -> f64 {
    if n <= LOW_ORDER { (0..n as u32).fold(1.0, |product, _| product * x) } else { x.powf(n) }
}

/// Hurwitz's zeta function times `q^s`, for a positive `q`, by the Euler-Maclaurin formula.
fn scaled_zeta(s: f64, q: f64) -> f64 {
    let (mut a, mut sum, mut term) = (q, 0.0, 1.0);
    while a < 15.0 + 2.0 * s {
        if term < 1e-20 {
            return sum;
        }
        sum += term;
        a += 1.0;
        term = power(q / a, s);
    }
    let (mut tail, mut factor) = (a / (s - 1.0) + 0.5, s / (2.0 * a));
    let inverse_square = 1.0 / (a * a);
    for (bernoulli, k) in BERNOULLI.into_iter().zip((2..).step_by(2).map(f64::from)) {
        tail += bernoulli * factor;
        factor *= (s + k - 1.0) * (s + k) * (1.0 / ((k + 1.0) * (k + 2.0))) * inverse_square;
    }
    sum + term * tail
}

/// `n!` times the sum of `(q + k)^-(n + 1)` over all whole `k` from zero, for a positive `q`.
fn power_sum(n: f64, q: f64) -> f64 {
    // The first term times `q` is nearer to the sum than the term itself, which may underflow.
    let direct = match n <= LOW_ORDER {
        true => (1..=n as u32).fold(1.0, |product, k| product * (f64::from(k) / q)),
        false => libm::tgamma(n + 1.0) * q.powf(-n),
    };
    let first = if direct.is_normal() { direct } else { (libm::lgamma(n + 1.0) - n * q.ln()).exp() };
    if first == 0.0 || first == f64::INFINITY { first } else { first * (scaled_zeta(n + 1.0, q) / q) }
}

/// The `n`th derivative of [`digamma`]. NaN unless `n` is whole and from zero to a million.
pub fn polygamma(n: f64, x: f64) -> f64 {
    if n == 0.0 {
        return digamma(x);
    }
    if n.fract() != 0.0 || !(1.0..=1e6).contains(&n) || x.is_nan() {
        return f64::NAN;
    }
    let sign = if n % 2.0 == 1.0 { 1.0 } else { -1.0 };
    if x > 0.0 {
        return sign * power_sum(n, x);
    }
    let above = x - x.floor();
    if above == 0.0 {
        return sign * f64::INFINITY;
    }
    // The terms left of zero mirror a sum that starts at the distance to the next whole number.
    sign * power_sum(n, above) + power_sum(n, x.ceil() - x) - power_sum(n, 1.0 - x)
}
