//! Copies, sorts, scans, gathers and random bits.
//!
//! Results are dense and row-major, and their bits never depend on the number of threads. Where the values do
//! not matter, elements are known only by their width.

mod argmax;
mod copy;
mod cumulative;
mod fold;
mod index;
mod key;
mod layout;
mod search;
mod sort;
pub mod split;
pub mod threefry;

pub use argmax::arg_extreme;
pub use copy::{copy, copy_into, transpose_block};
pub use cumulative::cumulate;
pub use index::{Addresses, Indices, LongSums, Updates, gather, index_range, scatter};
pub use key::Keys;
pub use layout::{Lanes, Layout, View};
pub use search::search_sorted;
pub use sort::{argsort, sort, top_k};

/// Keeps the compiler from vectorising across the steps of a loop that already works on whole vectors, which it
/// would do with slow gathers.
#[inline(always)]
fn keep_loop() {
    std::hint::black_box(());
}
