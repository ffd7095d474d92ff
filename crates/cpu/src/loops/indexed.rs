//! Small gathers, scatters, scans and searches as loops, where a call would take longer than the work.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use tenzr_arrange::Lanes;
use tenzr_elementwise::{Func, Lane};
use tenzr_eval::elementwise::table::{binary, lane};
use tenzr_fused::{Affine, Nest, Sink, Term};
use tenzr_ir::{DType, Indexing, Monoid, Op, Tensor, Type, other_axes, pick};

use super::memory::{Array, REGISTER_ELEMENTS};
use super::scalar::{is_float, register_type};
use super::{Emitter, Reg};
use crate::schedule::callee::Callee;

/// Past these, the kernels are faster, and keep long sums accurate.
const MOVED_ELEMENTS: usize = 512;
const SCANNED_ELEMENTS: usize = 128;
const QUERIES: usize = 32;

/// A scatter of short rows has no use for vectors, so its kernel gains only from threads. A sum of so many terms is
/// accurate enough in doubles, but not in floats.
const SHORT_ROW: usize = 4;
const SHORT_ROWS: usize = 8192;
const FLOAT_TERMS: usize = 1024;

/// Whether a compiled loop has its own code for an op with these inputs and this first result.
pub fn is_written_out(op: &Op, inputs: &[&Type], result: &Type) -> bool {
    let (size, most) = match op {
        Op::Gather(_) => (result.size(), MOVED_ELEMENTS),
        Op::Scatter { combine, .. } if inputs[1].size() <= SHORT_ROW * inputs[2].size() => {
            let rounds = *combine == Some(Monoid::Sum) && inputs[0].dtype == DType::F32;
            (inputs[2].size().min(inputs[1].size()), if rounds { FLOAT_TERMS } else { SHORT_ROWS })
        }
        Op::Scatter { .. } => (inputs[1].size(), MOVED_ELEMENTS),
        Op::Cumulative { .. } => (result.size(), SCANNED_ELEMENTS),
        Op::SearchSorted { .. } => (result.size(), QUERIES),
        _ => return false,
    };
    let dtype = inputs[0].dtype;
    let is_plain = lane(dtype).is_some() && !dtype.is_complex() && !dtype.is_narrow_float();
    is_plain && (1..=most).contains(&size) && inputs[0].size() > 0
}

impl Emitter<'_> {
    /// Emits the callee if it [`is_written_out`], and says whether it is.
    pub fn indexed(&mut self, callee: &Callee, arrays: &[Array]) -> bool {
        let types: Vec<&Type> = callee.inputs.iter().collect();
        if !is_written_out(&callee.op, &types, &callee.outputs[0]) {
            return false;
        }
        // A tiny gather is better unrolled, into registers.
        let is_tiny = matches!(callee.op, Op::Gather(_)) && callee.outputs[0].size() <= REGISTER_ELEMENTS;
        if is_tiny && self.region(callee, arrays).is_some() {
            return true;
        }
        let (lane, (inputs, result)) =
            (lane(types[0].dtype).expect("it is plain"), arrays.split_at(types.len()));
        inputs.iter().for_each(|array| self.spill(array));
        let (at, out): (Vec<Reg>, Reg) =
            (inputs.iter().map(|array| array.address).collect(), result[0].address);
        match &callee.op {
            Op::Gather(indexing) => {
                let sides = [(at[0], types[0]), (out, &callee.outputs[0])];
                self.by_index(indexing, sides, (&at[1..], types[1]), lane, None)
            }
            Op::Scatter { indexing, combine } => self.by_index(
                indexing,
                [(out, types[0]), (at[1], types[1])],
                (&at[2..], types[2]),
                lane,
                Some(*combine),
            ),
            &Op::Cumulative { monoid, axis, reverse } => {
                self.cumulate(monoid, Lanes::along(&types[0].shape, axis), reverse, lane, [at[0], out])
            }
            &Op::SearchSorted { right } => {
                self.search(right, [types[0], types[1]], lane, [at[0], at[1], out])
            }
            _ => unreachable!("no other op is written out"),
        }
        self.reload(&result[0]);
        true
    }

    fn times(&mut self, count: usize, emit: impl FnOnce(&mut Self, Reg)) {
        let bounds = [0, count as isize].map(|bound| self.int(bound));
        if count == 1 { emit(self, bounds[0]) } else { self.for_range(bounds, 1, emit).1 }
    }

    fn element(&mut self, start: Reg, index: Reg, lane: Lane) -> Reg {
        let address = self.stepped(start, index, lane.size() as isize);
        self.read(register_type(lane), address, 0)
    }

    /// Gathers from the first side to the second, or with a way to `scatter` does that from the second to the first.
    fn by_index(
        &mut self,
        indexing: &Indexing,
        [(whole, target), (parts, part)]: [(Reg, &Type); 2],
        (indices, index): (&[Reg], &Type),
        lane: Lane,
        scatter: Option<Option<Monoid>>,
    ) {
        // The work for one index: along the other axes, of which those before `at` come before the indices' own.
        let (others, strides) =
            (other_axes(target.rank(), &indexing.axes), Tensor::dense_strides(&target.shape));
        let mut steps = Tensor::dense_strides(&part.shape);
        steps.drain(indexing.at..indexing.at + index.rank());
        let run: usize = pick(&target.shape, &others[indexing.at..]).iter().product();
        let (mut nest, start) = (Nest::new(pick(&target.shape, &others)), Affine::constant(0, 0));
        let places =
            [start.with_strides(others.iter().map(|&axis| strides[axis])), start.with_strides(steps)];
        let (from, to) = if scatter.is_some() { (1, 0) } else { (0, 1) };
        let mut value = nest.push(Term::Load(from, places[from].clone()), lane);
        if let Some(monoid) = scatter.flatten() {
            let old = nest.push(Term::Load(to, places[to].clone()), lane);
            value = nest.apply(binary(monoid.into()), &[old, value], lane);
        }
        nest.sinks.push(Sink { buffer: to, at: places[to].clone(), value, fold: None });

        self.times(index.size(), |e, i| {
            let (mut selected, mut inside) = (whole, Vec::new());
            for (&axis, &indices) in indexing.axes.iter().zip(indices) {
                let (position, len) = (e.element(indices, i, Lane::I64), target.shape[axis]);
                inside.push(e.code.ins().icmp_imm_s(IntCC::UnsignedLessThan, position, len as i64));
                let position = if scatter.is_some() { position } else { e.clamped(position, len - 1) };
                selected = e.stepped(selected, position, strides[axis] * lane.size() as isize);
            }
            let arrays = [selected, e.stepped(parts, i, (run * lane.size()) as isize)].map(Array::at);
            if scatter.is_none() {
                return e.plain(&nest, &arrays);
            }
            let inside = e.fold(Func::And, Lane::Bool, &inside);
            e.when(inside, false, |e| e.plain(&nest, &arrays));
        });
    }

    fn cumulate(
        &mut self,
        monoid: Monoid,
        Lanes { outer, len, inner }: Lanes,
        reverse: bool,
        lane: Lane,
        arrays: [Reg; 2],
    ) {
        let (ty, pitch) = (register_type(lane), (inner * lane.size()) as isize);
        let (first, step) = if reverse { ((len as isize - 1) * pitch, -pitch) } else { (0, pitch) };
        self.times(outer, |e, row| {
            e.times(inner, |e, column| {
                let [from, to] = arrays.map(|start| {
                    let start = e.stepped(start, row, len as isize * pitch);
                    e.stepped(start, column, lane.size() as isize)
                });
                let (total, start) = (e.code.declare_var(ty), e.read(ty, from, first));
                e.code.def_var(total, start);
                e.write(start, to, first);
                e.times(len - 1, |e, i| {
                    let [from, to] = [from, to].map(|start| e.stepped(start, i, step));
                    let both = [e.code.use_var(total), e.read(ty, from, first + step)];
                    let next = e.fold(binary(monoid.into()), lane, &both);
                    e.code.def_var(total, next);
                    e.write(next, to, first + step);
                });
            })
        });
    }

    /// Whether `a` comes before `b` in a sorted array, where NaNs are last.
    fn precedes(&mut self, a: Reg, b: Reg, lane: Lane) -> Reg {
        let mut compare = |func, x: [Reg; 2]| self.apply(func, [lane, Lane::Bool], &x);
        if !is_float(lane) {
            return compare(Func::Lt, [a, b]);
        }
        let (is_number, follows) = (compare(Func::Eq, [a, a]), compare(Func::Ge, [a, b]));
        let leads = self.apply(Func::Not, [Lane::Bool; 2], &[follows]);
        self.code.ins().band(is_number, leads)
    }

    /// Halves the range without branches, since which half holds a query cannot be predicted.
    fn search(&mut self, right: bool, types: [&Type; 2], lane: Lane, [sorted, queries, out]: [Reg; 3]) {
        let [len, count] = types.map(|ty| ty.shape[ty.rank() - 1]);
        self.times(types[0].size() / len, |e, row| {
            let sorted = e.stepped(sorted, row, (len * lane.size()) as isize);
            e.times(count, |e, i| {
                let i = e.stepped(i, row, count as isize);
                let (query, mut start, mut left) = (e.element(queries, i, lane), e.int(0), len + 1);
                while left > 1 {
                    let (probe, past) =
                        (e.offset(start, left as isize / 2 - 1), e.offset(start, left as isize / 2));
                    let entry = e.element(sorted, probe, lane);
                    let (test, choices) = match right {
                        true => (e.precedes(query, entry, lane), [start, past]),
                        false => (e.precedes(entry, query, lane), [past, start]),
                    };
                    (start, left) = (e.code.ins().select(test, choices[0], choices[1]), left - left / 2);
                }
                let place = e.stepped(out, i, types::I64.bytes() as isize);
                e.write(start, place, 0);
            })
        });
    }
}
