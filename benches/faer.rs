//! Our large products beside faer's, which gets an equal share of the rows on each of the same threads.
//!
//! cargo run --release -p tenzr-linalg --example faer

use std::time::Instant;

use faer::linalg::matmul::matmul;
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};
use tenzr_dense::{Loop, Nest, Product};
use tenzr_simd::{Lane, pool};

const SIZES: [[usize; 3]; 5] = [[512; 3], [1024; 3], [1500, 1100, 1300], [130, 770, 3000], [3000, 200, 700]];

/// The median of how many times as fast ours is, in turns. Each flag says that an operand is stored transposed.
fn compare<T>(element: Lane, [m, k, n]: [usize; 3], flips: [bool; 2]) -> f64
where
    T: RealField + bytemuck::Pod + From<u8>,
{
    // Small integers, so that both results are exact.
    let values = |len: usize| (0..len).map(|i| T::from((i * i % 7) as u8)).collect::<Vec<T>>();
    let (a, b, mut ours, mut theirs) = (values(m * k), values(k * n), values(m * n), values(m * n));
    let [left, right] =
        [(&a, m, k, flips[0]), (&b, k, n, flips[1])].map(|(values, rows, cols, flip)| match flip {
            true => MatRef::from_column_major_slice(values, rows, cols),
            false => MatRef::from_row_major_slice(values, rows, cols),
        });
    let loops = [
        (m, [left.row_stride(), 0, n as isize]),
        (n, [0, right.col_stride(), 1]),
        (k, [left.col_stride(), right.row_stride(), 0]),
    ];
    let nest = Nest { start: [0; 3], loops: loops.map(|(len, steps)| Loop { len, steps }).to_vec() };
    let (product, share) = (Product::new([element; 2], &nest), m.div_ceil(pool::threads()));
    let mut ratios = [(); 9].map(|()| {
        let start = Instant::now();
        let out = bytemuck::cast_slice_mut(&mut ours);
        product.run(bytemuck::cast_slice(&a), bytemuck::cast_slice(&b), out, None).expect("there is memory");
        let middle = Instant::now();
        // faer's results lie by columns, so it computes the transpose.
        pool::for_chunks(&mut theirs, share * n, |part, out| {
            let rows = left.subrows(part * share, out.len() / n);
            let out = MatMut::from_column_major_slice_mut(out, n, rows.nrows());
            matmul(out, Accum::Replace, right.transpose(), rows.transpose(), T::from(1), Par::Seq);
        });
        middle.elapsed().as_secs_f64() / (middle - start).as_secs_f64()
    });
    assert!(ours == theirs, "the results differ");
    ratios.sort_by(f64::total_cmp);
    ratios[ratios.len() / 2]
}

fn main() {
    println!("| times as fast as faer | a @ b | a @ b.T | a.T @ b |\n|---|---:|---:|---:|");
    for (name, element) in [("float32", Lane::F32), ("float64", Lane::F64)] {
        let compare = if element == Lane::F32 { compare::<f32> } else { compare::<f64> };
        for size @ [m, k, n] in SIZES {
            let [plain, second, first] =
                [[false; 2], [false, true], [true, false]].map(|flips| compare(element, size, flips));
            println!("| {name} {m}x{k}x{n} | {plain:.2} | {second:.2} | {first:.2} |");
        }
    }
}
