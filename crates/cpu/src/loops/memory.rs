//! Where arrays are while a loop runs. A small one lives in variables, and is in memory only around the calls
//! and the computed positions that need it there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use cranelift_codegen::ir::{InstBuilder, MemFlagsData, types};
use cranelift_frontend::Variable;
use rustc_hash::{FxHashMap, FxHashSet};
use tenzr_elementwise::Lane;
use tenzr_ir::DType;

use super::scalar::register_type;
use super::{Emitter, Reg};
use crate::schedule::buffers::{Address, BufferId, Home, Place};

/// The most elements of an array that lives in registers, or in their spill slots.
pub const REGISTER_ELEMENTS: usize = 16;

/// The most elements of an array that is always computed one by one, and stays in registers whatever reads it.
pub const SCALAR_ELEMENTS: usize = 4;

/// The most addresses, and the most small arrays, that come into variables from outside the loop.
const MOST_FETCHED: usize = 32;
const MOST_SHARED: usize = 128;

/// Stands for the scratch memory among the slots.
const SCRATCH_SLOT: usize = usize::MAX;

/// The lane in which a dtype's bits move. A complex number is two of them.
pub fn carrier(dtype: DType) -> Lane {
    match (dtype.real(), dtype.size()) {
        (DType::F32, _) => Lane::F32,
        (DType::F64, _) => Lane::F64,
        (_, 1) => Lane::U8,
        (_, 2) => Lane::U16,
        (_, 4) => Lane::U32,
        _ => Lane::U64,
    }
}

#[derive(Clone)]
struct Cells {
    variables: Rc<[Variable]>,
    lane: Lane,
    /// The variable of the array's first element.
    start: usize,
    buffer: Option<BufferId>,
}

/// An array, from its first element on.
#[derive(Clone)]
pub struct Array<'a> {
    pub address: Reg,
    cells: Option<Cells>,
    /// All the bytes of a constant, and the offset of the first element.
    literal: Option<(&'a [u8], usize)>,
}

impl Array<'_> {
    pub fn at(address: Reg) -> Self {
        Array { address, cells: None, literal: None }
    }

    pub fn in_registers(&self) -> bool {
        self.cells.is_some() || self.literal.is_some()
    }
}

/// What the loop keeps in variables. Cranelift takes time and memory for each variable in each block, so they are
/// used again, and their number is bounded.
pub struct Registers {
    /// The address of the run's table, and the times of the loop's own steps.
    table: Reg,
    times: Range<usize>,
    slots: BTreeMap<usize, Slot>,
    /// The variables for the elements of a type at a slot and an offset, which arrays take turns to use.
    variables: FxHashMap<(usize, isize, Lane), Variable>,
    /// The small buffers that steps outside the loop use too, and whether the loop writes each.
    shared: BTreeMap<BufferId, bool>,
    fetched: usize,
    /// The buffers that vectors or calls use. In variables too, they would be copied to and fro.
    pub in_memory: FxHashSet<BufferId>,
}

/// An entry of the run's table.
#[derive(Clone, Copy)]
enum Slot {
    /// It is set before the loop.
    Fetched(Variable),
    Rotating(Variable),
    /// One step sets it, before all its uses.
    Computed(Reg),
}

impl Registers {
    pub fn new(table: Reg, times: Range<usize>) -> Registers {
        let (slots, variables, shared, in_memory) = Default::default();
        Registers { table, times, slots, variables, shared, fetched: 0, in_memory }
    }
}

impl<'a> Emitter<'a> {
    pub fn int(&mut self, value: isize) -> Reg {
        self.code.ins().iconst(types::I64, value as i64)
    }

    /// The constant address of something that outlives the code.
    pub fn pointer_to<T>(&mut self, target: *const T) -> Reg {
        self.int(target.expose_provenance() as isize)
    }

    pub fn offset(&mut self, address: Reg, bytes: isize) -> Reg {
        if bytes == 0 { address } else { self.code.ins().iadd_imm_s(address, bytes as i64) }
    }

    /// `start + count * stride`.
    pub fn stepped(&mut self, start: Reg, count: Reg, stride: isize) -> Reg {
        let reach = if stride == 1 { count } else { self.code.ins().imul_imm_s(count, stride as i64) };
        self.code.ins().iadd(start, reach)
    }

    /// The int64 nearest to `index` in `0..=most`.
    pub fn clamped(&mut self, index: Reg, most: usize) -> Reg {
        let [zero, most] = [0, most as isize].map(|bound| self.int(bound));
        let index = self.code.ins().smax(index, zero);
        self.code.ins().smin(index, most)
    }

    pub fn address(&mut self, place: Place) -> Reg {
        let Address { slot, offset } = self.addresses.of(place);
        if slot != 0 && !self.registers.slots.contains_key(&slot) && self.registers.fetched < MOST_FETCHED {
            self.registers.slots.insert(slot, Slot::Fetched(self.code.declare_var(types::I64)));
            self.registers.fetched += 1;
        }
        let base = match self.registers.slots.get(&slot) {
            Some(&(Slot::Fetched(variable) | Slot::Rotating(variable))) => self.code.use_var(variable),
            Some(&Slot::Computed(address)) => address,
            None if slot == 0 => return self.int(offset),
            None => self.fetch(slot),
        };
        self.offset(base, offset)
    }

    fn fetch(&mut self, slot: usize) -> Reg {
        self.read(types::I64, self.registers.table, (slot * size_of::<usize>()) as isize)
    }

    /// Sets a pointer that nothing else sets.
    pub fn point(&mut self, pointer: BufferId, address: Reg) {
        self.registers.slots.insert(self.addresses.of(pointer.into()).slot, Slot::Computed(address));
    }

    /// Sets a pointer that changes from step to step.
    pub fn rotate(&mut self, pointer: BufferId, address: Reg) {
        let slot = self.registers.slots.entry(self.addresses.of(pointer.into()).slot);
        if let Slot::Rotating(variable) =
            *slot.or_insert_with(|| Slot::Rotating(self.code.declare_var(types::I64)))
        {
            self.code.def_var(variable, address);
        }
    }

    fn cells(&mut self, at: Address, lane: Lane, len: usize, buffer: Option<BufferId>) -> Cells {
        let variable = |i: usize| {
            let key = (at.slot, at.offset + (i * lane.size()) as isize, lane);
            *self.registers.variables.entry(key).or_insert_with(|| self.code.declare_var(register_type(lane)))
        };
        Cells { variables: (0..len).map(variable).collect(), lane, start: 0, buffer }
    }

    /// Whether a buffer lives in variables.
    fn promotes(&mut self, id: BufferId) -> bool {
        let (buffer, Registers { times, shared, in_memory, .. }) =
            (&self.addresses.buffers[id], &mut self.registers);
        let most = if in_memory.contains(&id) { SCALAR_ELEMENTS } else { REGISTER_ELEMENTS };
        if buffer.indexed || !(1..=most * buffer.dtype.size()).contains(&buffer.bytes) {
            return false;
        }
        let is_own =
            matches!(buffer.home, Home::Arena) && times.start < buffer.first && buffer.last < times.end;
        if !is_own && shared.len() < MOST_SHARED {
            shared.entry(id).or_default();
        }
        is_own || shared.contains_key(&id)
    }

    pub fn array(&mut self, place: Place) -> Array<'a> {
        let (mut array, addresses) = (Array::at(self.address(place)), self.addresses);
        let Place { buffer: id, offset } = addresses.buffers.resolve(place);
        let (buffer, offset) = (&addresses.buffers[id], offset as usize);
        if let Home::Constant(value) = &buffer.home {
            array.literal = Some((value.bytes(), offset));
        } else if self.promotes(id) {
            let lane = carrier(buffer.dtype);
            let cells = self.cells(addresses.of(id.into()), lane, buffer.bytes / lane.size(), Some(id));
            array.cells = Some(Cells { start: offset / lane.size(), ..cells });
        }
        array
    }

    /// Scratch memory, which is the current step's until it ends.
    pub fn reserve(&mut self, bytes: usize) -> Reg {
        let start = self.held;
        self.held += bytes.next_multiple_of(64);
        self.most_held = self.most_held.max(self.held);
        self.offset(self.scratch, start as isize)
    }

    /// An array that lasts for the current step.
    pub fn temporary(&mut self, lane: Lane, len: usize, in_memory: bool) -> Array<'a> {
        let at = Address { slot: SCRATCH_SLOT, offset: self.held as isize };
        let cells = (len <= if in_memory { SCALAR_ELEMENTS } else { REGISTER_ELEMENTS })
            .then(|| self.cells(at, lane, len, None));
        Array { cells, ..Array::at(self.reserve(len * lane.size())) }
    }

    /// An address and a displacement that together lie so many bytes on.
    fn displaced(&mut self, address: Reg, bytes: isize) -> (Reg, i32) {
        i32::try_from(bytes).map_or_else(|_| (self.offset(address, bytes), 0), |bytes| (address, bytes))
    }

    pub fn read(&mut self, ty: types::Type, address: Reg, bytes: isize) -> Reg {
        let (address, displacement) = self.displaced(address, bytes);
        self.code.ins().load(ty, MemFlagsData::new().with_notrap(), address, displacement)
    }

    pub fn write(&mut self, value: Reg, address: Reg, bytes: isize) {
        let (address, displacement) = self.displaced(address, bytes);
        self.code.ins().store(MemFlagsData::new().with_notrap(), value, address, displacement);
    }

    pub fn load(&mut self, array: &Array, lane: Lane, index: isize) -> Reg {
        if let Some((bytes, start)) = array.literal {
            let (element, mut bits) =
                (&bytes[start.wrapping_add_signed(index * lane.size() as isize)..], [0; 8]);
            bits[..lane.size()].copy_from_slice(&element[..lane.size()]);
            return self.literal(lane, u64::from_le_bytes(bits));
        }
        let Some(cells) = &array.cells else {
            return self.read(register_type(lane), array.address, index * lane.size() as isize);
        };
        let value = self.code.use_var(cells.variables[cells.start.wrapping_add_signed(index)]);
        self.cast(value, register_type(lane))
    }

    pub fn store(&mut self, array: &Array, index: isize, value: Reg) {
        let Some(cells) = &array.cells else {
            return self.write(value, array.address, index * self.type_of(value).bytes() as isize);
        };
        let value = self.cast(value, register_type(cells.lane));
        self.code.def_var(cells.variables[cells.start.wrapping_add_signed(index)], value);
        if let Some(written) = cells.buffer.and_then(|id| self.registers.shared.get_mut(&id)) {
            *written = true;
        }
    }

    /// The positions of an array's variables, from its first element.
    fn span(array: &Array) -> Option<(Lane, Range<isize>)> {
        let Cells { variables, lane, start, .. } = array.cells.as_ref()?;
        Some((*lane, -(*start as isize)..(variables.len() - start) as isize))
    }

    /// Brings the array's memory up to date with its variables.
    pub fn spill(&mut self, array: &Array) {
        let Some((lane, span)) = Self::span(array) else { return };
        for index in span {
            let value = self.load(array, lane, index);
            self.store(&Array::at(array.address), index, value);
        }
    }

    /// Brings the array's variables up to date with its memory.
    pub fn reload(&mut self, array: &Array) {
        let Some((lane, span)) = Self::span(array) else { return };
        for index in span {
            let value = self.load(&Array::at(array.address), lane, index);
            self.store(array, index, value);
        }
    }

    pub fn load_registers(&mut self) {
        for (slot, entry) in self.registers.slots.clone() {
            if let Slot::Fetched(variable) = entry {
                let address = self.fetch(slot);
                self.code.def_var(variable, address);
            }
        }
        for id in self.registers.shared.clone().into_keys() {
            let array = self.array(id.into());
            self.reload(&array);
        }
    }

    pub fn store_registers(&mut self) {
        for (id, _) in self.registers.shared.clone().into_iter().filter(|&(_, written)| written) {
            let array = self.array(id.into());
            self.spill(&array);
        }
    }
}
