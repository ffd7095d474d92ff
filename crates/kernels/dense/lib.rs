//! Matrix products, convolutions and pooling.
//!
//! Both are a [`Nest`] of loops around `out += a * b`, with any strides. A [`Product`] plans one nest once
//! and runs it on all threads, with the same bits every time. A [`Convolution`] is a few products, or
//! else `tiled`, which has Winograd's method.
//!
//! `strategy` picks a method and block sizes, `split` shares the work out, and each `worker` runs `tile`s
//! over blocks that `packing` lays out. `small`, `streaming`, `tiny`, `words` and `complex` take the cases
//! that tiles suit badly, and `plain` takes the rest.

#![expect(clippy::needless_range_loop, reason = "loops over registers unroll most surely when they count")]

mod ahead;
mod blocked;
mod complex;
mod convolution;
mod copy;
mod kernels;
mod nest;
mod packing;
mod padding;
mod phase;
mod plain;
mod pooling;
mod product;
mod scan;
mod small;
mod split;
mod strategy;
mod streaming;
mod tile;
mod tiled;
#[cfg(target_arch = "x86_64")]
mod tiny;
mod vector;
mod view;
mod wording;
mod words;
mod worker;

pub use convolution::{Convolution, Groups};
pub use nest::{Loop, Nest};
pub use phase::Slide;
pub use pooling::Pooling;
pub use product::{Epilogue, Finished, Product};
pub use scan::{Idle, all_finite, all_moderate};
use tenzr_simd::{Lane, Monoid, OutOfMemory, Scratch};
pub use view::View;
