//! A graph's steps with all that a run needs around them: arguments, results and the arena.

use std::collections::BTreeSet;
use std::mem::MaybeUninit;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenzr_ir::{DType, Graph, Tensor, Type};

use super::buffers::{ARENA_SLOT, ARGUMENT_SLOTS, Addresses, Block, BufferId, Home, allocate};
use super::builder::Builder;
use super::run::{FUEL, POISON, Run};
use super::step::Step;
use super::view::View;
use super::{Callbacks, Memory, Results};

struct Argument {
    dtype: DType,
    size: usize,
    /// Its position among the donations.
    donation: Option<usize>,
    used: bool,
    overwritten: bool,
}

/// Where a result comes from. All but the first may have another shape there, or another dtype of the same size.
#[derive(Clone)]
enum Output {
    /// A new array, whose address goes in this slot.
    New(usize),
    Argument(usize),
    Constant(Tensor),
    Earlier(usize),
}

pub struct Program {
    arguments: Vec<Argument>,
    outputs: Vec<(Output, Type)>,
    steps: Vec<Step>,
    addresses: Addresses,
    poisons: bool,
}

impl Program {
    pub fn new(graph: &Graph, donated: &[usize]) -> Result<Program> {
        let types = graph.input_types();
        let mut builder = Builder::new(types.len());
        // Each argument's buffer has its number.
        let mut argument = |(i, ty): (usize, &Type)| {
            View::dense(builder.buffers.add(ty, Home::Slot(ARGUMENT_SLOTS + i)).into(), ty)
        };
        let inputs = types.iter().enumerate().map(&mut argument).collect();
        let given: FxHashSet<BufferId> = donated.iter().map(|&i| BufferId(i as u32)).collect();
        require!(donated.iter().all(|&i| i < types.len()), Value, "a donated argument does not exist");
        let mut results = builder.graph(graph, inputs, given, &[])?;
        for result in &mut results {
            if !builder.is_whole(result) {
                *result = builder.duplicate(result);
            }
        }
        let Builder { mut buffers, mut steps, .. } = builder;
        results.iter().for_each(|result| buffers.touch(result.place));

        let kind = |dtype: DType| (dtype.size(), dtype.is_complex());
        // The donated buffers by their elements and sizes, and then by when they fall free.
        let free = |&i: &usize| (kind(types[i].dtype), types[i].bytes(), buffers[BufferId(i as u32)].last, i);
        let mut free: BTreeSet<_> = donated.iter().map(free).collect();
        let (mut outputs, mut earlier, mut lenders) = (Vec::new(), FxHashMap::default(), Vec::new());
        for (position, result) in results.iter().enumerate() {
            let (id, width, bytes) = (result.place.buffer, kind(result.dtype), result.bytes());
            let first = *earlier.entry(id).or_insert(position);
            let output = match &buffers[id].home {
                _ if first < position => Output::Earlier(first),
                Home::Constant(value) => Output::Constant(value.clone()),
                Home::Slot(_) => Output::Argument(id.0 as usize),
                _ => match free.range((width, bytes, 0, 0)..(width, bytes, buffers[id].first, 0)).next_back()
                {
                    Some(&entry @ (.., i)) => {
                        free.remove(&entry);
                        buffers.forward(id, BufferId(i as u32).into());
                        buffers[BufferId(i as u32)].overwritten = true;
                        Output::Argument(i)
                    }
                    None => {
                        let slot = buffers.new_slot();
                        buffers[id].home = Home::Slot(slot);
                        lenders.push(id);
                        Output::New(slot)
                    }
                },
            };
            outputs.push((output, result.ty()));
        }

        let uses = graph.use_counts();
        let argument = |(i, ty): (usize, &Type)| {
            let overwritten = buffers[BufferId(i as u32)].overwritten;
            Argument {
                dtype: ty.dtype,
                size: ty.size(),
                donation: None,
                used: uses[i] > 0 || overwritten,
                overwritten,
            }
        };
        let mut arguments: Vec<Argument> = types.iter().enumerate().map(argument).collect();
        donated.iter().enumerate().for_each(|(position, &i)| arguments[i].donation = Some(position));
        let (addresses, poisons) = (buffers.assign(&lenders), tenzr_ir::verifying());
        if poisons {
            super::poison::insert(&mut steps, &addresses.buffers);
        }
        Ok(Program { arguments, outputs, steps, addresses, poisons })
    }

    pub fn memory(&self) -> Memory {
        let bytes = |counts: &dyn Fn(&Output) -> bool| {
            let counted = self.outputs.iter().filter(|(output, _)| counts(output));
            counted.fold(0, |sum: usize, (_, ty)| sum.saturating_add(ty.bytes()))
        };
        let aliased =
            bytes(&|output| matches!(output, &Output::Argument(i) if self.arguments[i].donation.is_some()));
        Memory { outputs: bytes(&|_| true), aliased, temporaries: self.addresses.arena, code: 0 }
    }

    pub fn run(
        &self,
        arguments: &[&Tensor],
        donations: &mut [Option<Tensor>],
        callbacks: Callbacks,
    ) -> Result<Results> {
        let (given, wanted) = (arguments.len(), self.arguments.len());
        require!(given == wanted, Value, "a program of {wanted} arguments was given {given}");
        let mut slots = SmallVec::<[usize; 14]>::from_elem(0, self.addresses.buffers.slots);
        let table = &mut slots[..];
        // The arguments that are donated or copied, by ascending number.
        let mut held = Vec::<(usize, Tensor)>::new();
        for (i, (expected, &tensor)) in
            self.arguments.iter().zip(arguments).enumerate().filter(|(_, (a, _))| a.used)
        {
            let mut own = expected.donation.and_then(|position| donations.get_mut(position)?.take());
            let writable = expected.overwritten && own.as_mut().is_some_and(|own| own.bytes_mut().is_some());
            let source = own.as_ref().unwrap_or(tensor);
            let fits = source.dtype() == expected.dtype && source.size() == expected.size;
            require!(fits, Type, "argument {i} of a program cannot be {}", source.ty());
            if !source.is_dense() || (expected.overwritten && !writable) {
                own = Some(source.copy()?);
            }
            table[ARGUMENT_SLOTS + i] = match &mut own {
                Some(own) if expected.overwritten => {
                    own.bytes_mut().expect("it is ours alone").as_mut_ptr().expose_provenance()
                }
                own => own.as_ref().unwrap_or(tensor).bytes().as_ptr().expose_provenance(),
            };
            held.extend(own.map(|own| (i, own)));
        }

        // Nothing reads the results until the steps have filled them.
        let mut results = Results::with_capacity(self.outputs.len());
        for (output, ty) in &self.outputs {
            let result = match output {
                &Output::New(slot) => {
                    let (tensor, start) = allocate(ty.dtype, &ty.shape)?;
                    table[slot] = start.expose_provenance();
                    tensor
                }
                &Output::Argument(i) => match held.binary_search_by_key(&i, |entry| entry.0) {
                    Ok(position) => retyped(&held[position].1, ty)?,
                    Err(_) => retyped(arguments[i], ty)?,
                },
                Output::Constant(value) => retyped(value, ty)?,
                &Output::Earlier(position) => retyped(&results[position], ty)?,
            };
            results.push(result);
        }

        let mut small = MaybeUninit::uninit();
        let arena = Block::new(self.addresses.arena, &mut small)?;
        table[ARENA_SLOT] = arena.start().expose_provenance();
        // SAFETY: the slots hold arrays of the sizes that the steps were made for, which outlive the run. The
        // steps write only to new ones and to arguments that nothing else holds.
        unsafe {
            if self.poisons {
                arena.start().write_bytes(POISON, self.addresses.arena);
            }
            let recorder = crate::profile::is_open().then(Box::default);
            Run { addresses: &self.addresses, slots: table, callbacks, fuel: FUEL, recorder }
                .steps(&self.steps)?;
        }
        Ok(results)
    }
}

/// The bytes of a dense array as a result of this type. Memory that another library may write is copied.
fn retyped(tensor: &Tensor, ty: &Type) -> Result<Tensor> {
    let tensor = if tensor.is_shared() { tensor.copy()? } else { tensor.clone() };
    if tensor.dtype() == ty.dtype && tensor.shape() == &ty.shape[..] {
        return Ok(tensor);
    }
    tensor.with_dtype(ty.dtype).reshape(&ty.shape)
}
