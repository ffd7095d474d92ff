//! Matrix decompositions and Fourier transforms. Callers share out batches, and lend threads for large matrices.

mod columns;
mod complex;
mod condensed;
mod eigen;
mod fft;
mod general;
mod householder;
mod matrix;
mod multishift;
mod panels;
mod schur;
mod secular;
mod singular;
mod small;

pub use fft::{Fourier, Transform};
pub use matrix::{Routine, Task};
pub use panels::Share;
