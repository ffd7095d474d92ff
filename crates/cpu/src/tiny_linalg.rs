//! Writes out the factorisations of tiny matrices in loops as elementwise ops.
//!
//! A library call on each step would cost far more than its arithmetic. Outside loops the call is kept, since the
//! written-out form takes much longer to compile. Both pivot alike, and agree on singular matrices.

use anyhow::Result;

use tenzr_ir::Binary::{And, Div, Mul, Sub};
use tenzr_ir::Comparison::{Eq, Gt};
use tenzr_ir::{DType, Graph, Linalg, Op, Type, Unary};
use tenzr_passes as passes;
use tenzr_trace::expr::{Expr, Tracing, interpret, trace};
use tenzr_trace::ops::{self, binary, compare, literal, select, unary};

/// The most rows or columns. The work grows with the cube.
const MAX_SIDE: usize = 6;

/// A matrix by rows. Each entry has the shape of the batch.
type Entries = Vec<Vec<Expr>>;

/// Unrolls the tiny LU and Cholesky factorisations and triangular solves in the graph's loops.
pub fn unroll(graph: Graph) -> Result<Graph> {
    let is_candidate =
        |op: &Op| is_loop(op) && op.regions().iter().any(|region| region.contains(&is_unrollable));
    if graph.contains(&is_candidate) { passes::optimize(&rewrite(&graph, false)?) } else { Ok(graph) }
}

fn is_loop(op: &Op) -> bool {
    matches!(op, Op::Scan(_) | Op::While { .. })
}

fn is_unrollable(op: &Op) -> bool {
    matches!(op, Op::Linalg(Linalg::Lu | Linalg::Cholesky | Linalg::TriangularSolve { .. }))
}

fn is_tiny(x: &Expr) -> bool {
    x.dtype().is_float() && x.shape().iter().rev().take(2).all(|side| (1..=MAX_SIDE).contains(side))
}

fn rewrite(graph: &Graph, in_loop: bool) -> Result<Graph> {
    let rule = |op: &Op, inputs: Vec<Expr>| match *op {
        Op::Linalg(routine)
            if in_loop
                && is_unrollable(op)
                && is_tiny(&inputs[0])
                && inputs.iter().all(|x| x.ty().size() > 0) =>
        {
            let a = entries(&inputs[0])?;
            match routine {
                Linalg::Lu => lu(a),
                Linalg::TriangularSolve { lower, unit_diagonal } if is_tiny(&inputs[1]) => {
                    Ok(vec![assemble(&substitute(&a, entries(&inputs[1])?, lower, unit_diagonal)?)?])
                }
                // Many right-hand sides go a whole row at a time.
                Linalg::TriangularSolve { lower, unit_diagonal } => {
                    let axis = inputs[1].shape().len() - 2;
                    let spread = |x: &Expr| ops::reshape(x, &[x.shape(), &[1, 1]].concat());
                    let a: Entries =
                        a.iter().map(|row| row.iter().map(spread).collect()).collect::<Result<_>>()?;
                    let row = |i: usize| Ok(vec![ops::slice_axis(&inputs[1], axis, i, i + 1, 1)?]);
                    let rows =
                        substitute(&a, (0..a.len()).map(row).collect::<Result<_>>()?, lower, unit_diagonal)?;
                    Ok(vec![ops::concat(&rows.concat(), axis)?])
                }
                _ => Ok(vec![cholesky(a)?]),
            }
        }
        _ => {
            let (mut op, in_loop) = (op.clone(), in_loop || is_loop(op));
            for region in op.regions_mut().into_iter().filter(|region| region.contains(&is_unrollable)) {
                *region = rewrite(region, in_loop)?.into();
            }
            Ok(Expr::apply_all(op, inputs)?.into_vec())
        }
    };
    let replay = |inputs: &[Expr]| interpret(graph, inputs.to_vec(), |node, inputs| rule(&node.op, inputs));
    Ok(Graph::clone(&trace(Tracing::Region, graph.input_types(), replay)?.graph))
}

fn entries(x: &Expr) -> Result<Entries> {
    let (batch, &[m, n]) = x.shape().split_last_chunk().expect("the type rule demands a matrix");
    let entry = |i, j| {
        let row = ops::slice_axis(x, batch.len(), i, i + 1, 1)?;
        ops::reshape(&ops::slice_axis(&row, batch.len() + 1, j, j + 1, 1)?, batch)
    };
    (0..m).map(|i| (0..n).map(|j| entry(i, j)).collect()).collect()
}

/// Joins entries, in row-major order, into trailing axes.
fn join(entries: &[Expr], trailing: &[usize]) -> Result<Expr> {
    let batch = entries[0].shape();
    let columns = entries.iter().map(|entry| ops::reshape(entry, &[batch, &[1]].concat()));
    ops::reshape(
        &ops::concat(&columns.collect::<Result<Vec<_>>>()?, batch.len())?,
        &[batch, trailing].concat(),
    )
}

fn assemble(rows: &Entries) -> Result<Expr> {
    join(&rows.concat(), &[rows.len(), rows[0].len()])
}

/// `x - a * b`.
fn less_product(x: &Expr, a: &Expr, b: &Expr) -> Result<Expr> {
    binary(Sub, x, &binary(Mul, a, b)?)
}

fn lu(mut rows: Entries) -> Result<Vec<Expr>> {
    let (m, n, index) = (rows.len(), rows[0].len(), Type::new(DType::I64, rows[0][0].shape()));
    // Each row carries its number, in one more column.
    for (i, row) in rows.iter_mut().enumerate() {
        row.push(ops::full(&index, i as i64)?);
    }
    for k in 0..m.min(n) {
        // The first row of the greatest magnitude changes places with row `k`, as in LAPACK.
        let (mut greatest, mut chosen) = (unary(Unary::Abs, &rows[k][k])?, ops::full(&index, k as i64)?);
        for (i, row) in rows.iter().enumerate().skip(k + 1) {
            let size = unary(Unary::Abs, &row[k])?;
            let wins = compare(Gt, &size, &greatest)?;
            (greatest, chosen) =
                (select(&wins, &size, &greatest)?, select(&wins, &literal(i as i64), &chosen)?);
        }
        let (top, below) = rows[k..].split_first_mut().expect("there is a row `k`");
        for (i, row) in (k as i64 + 1..).zip(below.iter_mut()) {
            let swaps = compare(Eq, &chosen, &literal(i))?;
            for (x, y) in top.iter_mut().zip(row) {
                (*x, *y) = (select(&swaps, y, x)?, select(&swaps, x, y)?);
            }
        }
        let pivot = select(&compare(Eq, &top[k], &literal(0.0))?, &literal(1.0), &top[k])?;
        for row in below {
            row[k] = binary(Div, &row[k], &pivot)?;
            for j in k + 1..n {
                row[j] = less_product(&row[j], &row[k], &top[j])?;
            }
        }
    }
    let order: Vec<Expr> = rows.iter_mut().filter_map(Vec::pop).collect();
    Ok(vec![assemble(&rows)?, join(&order, &[m])?])
}

fn substitute(a: &Entries, mut x: Entries, lower: bool, unit_diagonal: bool) -> Result<Entries> {
    let n = a.len();
    let order: Vec<usize> = (0..n).map(|step| if lower { step } else { n - 1 - step }).collect();
    for column in 0..x[0].len() {
        for (step, &i) in order.iter().enumerate() {
            let start = x[i][column].clone();
            let rest = order[..step]
                .iter()
                .try_fold(start, |rest, &j| less_product(&rest, &a[i][j], &x[j][column]))?;
            x[i][column] = if unit_diagonal { rest } else { binary(Div, &rest, &a[i][i])? };
        }
    }
    Ok(x)
}

fn cholesky(mut l: Entries) -> Result<Expr> {
    let (n, ty) = (l.len(), l[0][0].ty().clone());
    let mut definite = ops::full(&ty.with_dtype(DType::Bool), true)?;
    for i in 0..n {
        for j in 0..=i {
            let rest = (0..j).try_fold(l[i][j].clone(), |rest, k| less_product(&rest, &l[i][k], &l[j][k]))?;
            l[i][j] = if j < i { binary(Div, &rest, &l[j][j]) } else { unary(Unary::Sqrt, &rest) }?;
        }
        definite = binary(And, &definite, &compare(Gt, &l[i][i], &literal(0.0))?)?;
    }
    for (i, row) in l.iter_mut().enumerate() {
        for (j, entry) in row.iter_mut().enumerate() {
            *entry = if j <= i { select(&definite, entry, &literal(f64::NAN)) } else { ops::zeros(&ty) }?;
        }
    }
    assemble(&l)
}
