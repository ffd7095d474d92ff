//! What a step calls: a kernel, or the quickest routine for an op that no kernel took.

use std::sync::OnceLock;

use anyhow::Result;
use smallvec::SmallVec;
use tenzr_elementwise::{Func, Reducer, Routine};
use tenzr_eval::dense::{Plan, element};
use tenzr_eval::elementwise::table::{binary, func, lane};
use tenzr_ir::{Graph, Kernel, Loc, Op, Region, Type};

use crate::{Direct, Runner};

/// An op on more elements goes to the evaluator, which shares it among threads.
const ROUTINE_ELEMENTS: usize = 1 << 14;

enum Code {
    Routine(Routine),
    Runner(Box<dyn Runner>),
}

/// An op on arrays of fixed types. Equal ones are shared, and prepared when first run.
pub struct Callee {
    pub op: Op,
    pub inputs: Vec<Type>,
    pub outputs: Vec<Type>,
    /// The `(input, output)` pairs that share a buffer.
    pub aliases: Vec<(usize, usize)>,
    /// The bytes of each input and then each output. An input that is in an output's buffer has none.
    pub sizes: Vec<usize>,
    /// A measure of how long it takes.
    pub work: usize,
    code: OnceLock<Code>,
}

/// The `(input, result)` pairs of an op that a callee computes in place.
pub fn aliases(op: &Op) -> Vec<(usize, usize)> {
    match op {
        Op::Native { kernel, body } => crate::aliases(*kernel, body),
        op if tenzr_eval::is_update(op) => vec![(0, 0)],
        _ => Vec::new(),
    }
}

/// The routine that is the whole of an elementwise op, whose last input has this type.
pub fn routine(op: &Op, last: &Type) -> Option<Routine> {
    match op {
        Op::Select => Some(tenzr_elementwise::select(last.dtype.size())),
        Op::Convert { dtype, .. } => {
            tenzr_elementwise::routine(Func::Convert(lane(*dtype)?), lane(last.dtype)?)
        }
        _ => tenzr_elementwise::routine(func(op)?, lane(last.dtype)?),
    }
}

impl Callee {
    pub fn new(op: Op, inputs: Vec<Type>, outputs: Vec<Type>) -> Callee {
        let aliases = aliases(&op);
        let mut sizes: Vec<usize> = inputs.iter().chain(&outputs).map(Type::bytes).collect();
        aliases.iter().for_each(|&(input, _)| sizes[input] = 0);
        let work = sizes.iter().fold(64, |work: usize, &bytes| work.saturating_add(bytes));
        Callee { op, inputs, outputs, aliases, sizes, work, code: OnceLock::new() }
    }

    /// Its work as a graph.
    pub fn body(&self) -> (Kernel, Region) {
        if let Op::Native { kernel, body } = &self.op {
            return (*kernel, body.clone());
        }
        let mut body = Graph::new(self.inputs.iter().cloned());
        let inputs: Vec<_> = body.inputs().collect();
        body.outputs =
            body.push_typed(self.op.clone(), &inputs, self.outputs.clone(), Loc::UNKNOWN).results().collect();
        (Kernel::Evaluate, body.into())
    }

    fn prepare(&self) -> Result<Code> {
        let small =
            self.inputs.iter().chain(&self.outputs).all(|ty| (1..=ROUTINE_ELEMENTS).contains(&ty.size()));
        if small && let Some(routine) = self.inputs.last().and_then(|last| routine(&self.op, last)) {
            return Ok(Code::Routine(routine));
        }
        if small && let Some(runner) = self.reduction().or_else(|| self.product()) {
            return Ok(Code::Runner(runner));
        }
        let (kernel, body) = self.body();
        crate::prepare(kernel, &body).map(Code::Runner)
    }

    fn reduction(&self) -> Option<Box<dyn Runner>> {
        let Op::Reduce { monoid, axes } = &self.op else { return None };
        let (Type { dtype, shape, .. }, first, last) = (&self.inputs[0], *axes.first()?, *axes.last()?);
        (last - first + 1 == axes.len() && dtype.wide() == *dtype).then_some(())?;
        let reducer = tenzr_elementwise::reducer(binary((*monoid).into()), lane(*dtype)?)?;
        let (length, inner) = (shape[first..=last].iter().product(), shape[last + 1..].iter().product());
        Some(Box::new(Reduction { reducer, length, inner }))
    }

    fn product(&self) -> Option<Box<dyn Runner>> {
        let (Op::Dot(_), [a, b], [out]) = (&self.op, &self.inputs[..], &self.outputs[..]) else {
            return None;
        };
        element(out.dtype).filter(|_| !out.dtype.is_narrow_float())?;
        let views = [a, b, out].map(|ty| tenzr_dense::View::dense(&ty.shape));
        Some(Box::new(Product(Plan::new(&self.op, [a.dtype, b.dtype], views.each_ref()).ok()?)))
    }

    #[inline]
    fn code(&self) -> Result<&Code> {
        match self.code.get() {
            Some(code) => Ok(code),
            // Threads that race each prepare it, so that none holds a lock.
            None => self.prepare().map(|code| self.code.get_or_init(|| code)),
        }
    }

    /// Its cheaper entry, if it has one.
    pub fn direct(&self) -> Result<Option<Direct>> {
        Ok(if let Code::Runner(runner) = self.code()? { runner.direct() } else { None })
    }

    /// # Safety
    /// `address` gives that of each input and then each output, of the callee's sizes and aligned for its
    /// elements. No output overlaps another buffer.
    #[inline]
    pub unsafe fn run(&self, address: impl Fn(usize) -> *mut u8) -> Result<()> {
        let count = self.inputs.len();
        // SAFETY: the caller's promise.
        let input = |i: usize| unsafe { std::slice::from_raw_parts(address(i).cast_const(), self.sizes[i]) };
        // SAFETY: as above, and each output is asked for once.
        let output = |i: usize| unsafe { std::slice::from_raw_parts_mut(address(i), self.sizes[i]) };
        match self.code()? {
            Code::Routine(routine) => match count {
                1 => routine(&[input(0)], output(1)),
                2 => routine(&[input(0), input(1)], output(2)),
                _ => routine(&[input(0), input(1), input(2)], output(3)),
            },
            Code::Runner(runner) => {
                let (mut inputs, mut outputs) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 8]>::new());
                (0..count).for_each(|i| inputs.push(input(i)));
                (count..self.sizes.len()).for_each(|i| outputs.push(output(i)));
                runner.run(&inputs, &mut outputs)?;
            }
        }
        Ok(())
    }
}

struct Reduction {
    reducer: Reducer,
    length: usize,
    inner: usize,
}

impl Runner for Reduction {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        (self.reducer)(inputs[0], outputs[0], self.length, self.inner);
        Ok(())
    }
}

struct Product(Plan);

impl Runner for Product {
    fn run(&self, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
        self.0.run(inputs[0], inputs[1], outputs[0], None).map(drop)
    }
}
