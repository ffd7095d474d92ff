//! Batched decompositions and Fourier transforms.

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_arrange::split;
use tenzr_linalg::{Routine, Task, Transform};
use tenzr_simd::pool::{self, Disjoint};

use super::{build, dense_as};
use tenzr_ir::{DType, Fft, Linalg, Tensor, Type};

/// The dtype in which the decompositions work.
fn doubled(dtype: DType) -> DType {
    match dtype {
        DType::F32 => DType::F64,
        DType::C64 => DType::C128,
        other => other,
    }
}

pub fn decompose(op: Linalg, inputs: &[Tensor], results: &[Type], outputs: &mut [&mut [u8]]) -> Result<()> {
    let dtype = doubled(inputs[0].dtype());
    let dense = inputs.iter().map(|x| dense_as(x, dtype)).collect::<Result<SmallVec<[Tensor; 2]>>>()?;
    if dtype == inputs[0].dtype() {
        each_matrix(op, &dense, outputs);
        return Ok(());
    }
    let types: SmallVec<[Type; 3]> = results.iter().map(|ty| ty.with_dtype(doubled(ty.dtype))).collect();
    let wide = build(&types, |outputs| {
        each_matrix(op, &dense, outputs);
        Ok(())
    })?;
    for ((wide, ty), out) in wide.iter().zip(results).zip(outputs) {
        dense_as(wide, ty.dtype)?.copy_to(out);
    }
    Ok(())
}

fn each_matrix(op: Linalg, inputs: &[Tensor], outputs: &mut [&mut [u8]]) {
    let routine = match op {
        Linalg::Cholesky => Routine::Cholesky,
        Linalg::TriangularSolve { lower, unit_diagonal } => Routine::Solve { lower, unit_diagonal },
        Linalg::Lu => Routine::Lu,
        Linalg::Qr { full } => Routine::Qr { full },
        Linalg::Eigh => Routine::Eigh,
        Linalg::Svd { full } => Routine::Svd { full },
        Linalg::SingularValues => Routine::SingularValues,
        Linalg::Householder { pivoting } => Routine::Householder { pivoting },
        Linalg::Hessenberg => Routine::Hessenberg,
        Linalg::Eig => Routine::Eig,
        Linalg::Schur => Routine::Schur,
    };
    let (batch, &[m, n]) = inputs[0].shape().split_last_chunk().expect("the type rule demands a matrix");
    let (task, count) = (
        Task { routine, m, n, complex: inputs[0].dtype().is_complex(), share: pool::run },
        batch.iter().product(),
    );
    let inputs: SmallVec<[&[u8]; 2]> = inputs.iter().map(Tensor::bytes).collect();
    let outputs: SmallVec<[(usize, Disjoint<u8>); 3]> =
        outputs.iter_mut().map(|out| (out.len() / count, Disjoint::new(out))).collect();
    let run = |range: std::ops::Range<usize>| {
        for i in range {
            tenzr_simd::interrupt::poll();
            let inputs: SmallVec<[&[u8]; 2]> =
                inputs.iter().map(|x| &x[x.len() / count * i..][..x.len() / count]).collect();
            // SAFETY: each matrix has its own part of every result.
            let mut outputs: SmallVec<[&mut [u8]; 3]> =
                outputs.iter().map(|(len, out)| unsafe { out.range(i * len, *len) }).collect();
            task.run(&inputs, &mut outputs);
        }
    };
    // Only this thread hears of an interruption, so no other gets a whole long matrix. They share in each instead.
    let work = 2048 + 8 * m * n * m.min(n);
    if work < 1 << 29 { split::ranges(count, work, &run) } else { run(0..count) }
}

/// Transforms the last axis of `x`.
fn along_rows(transform: Transform, x: &Tensor, out: &mut [u8]) -> Result<()> {
    let (x, plan) = (x.dense()?, transform.plan());
    let rows = x.size() / x.shape()[x.shape().len() - 1];
    let (from, to) = (x.bytes().len() / rows, out.len() / rows);
    split::rows(out, to, 64 * transform.len, &|first, out| {
        plan(&x.bytes()[first * from..][..out.len() / to * from], out)
    });
    Ok(())
}

pub fn fft(kind: Fft, lengths: &[usize], x: &Tensor, result: &Type, out: &mut [u8]) -> Result<()> {
    let last = Transform {
        len: lengths[lengths.len() - 1],
        inverse: matches!(kind, Fft::Inverse | Fft::RealInverse),
        real: matches!(kind, Fft::RealForward | Fft::RealInverse),
        double: x.dtype().real() == DType::F64,
    };
    let other_axes = |shape: &[usize], data: &mut [u8]| {
        for axis in shape.len() - lengths.len()..shape.len() - 1 {
            Transform { len: shape[axis], real: false, ..last }
                .down_columns(data, shape[axis + 1..].iter().product());
        }
    };
    // The axis of a real signal goes first on the way in, and last on the way back.
    if kind == Fft::RealInverse && lengths.len() > 1 {
        let spectra = Tensor::build(x.dtype(), x.shape(), |data| {
            x.copy_to(data);
            other_axes(x.shape(), data);
        })?;
        return along_rows(last, &spectra, out);
    }
    along_rows(last, x, out).map(|()| other_axes(&result.shape, out))
}
