//! Encodes x86-64 instructions.

use super::opcodes::{self as op, Opcode};

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RDX: u8 = 2;
pub const RBP: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;
pub const R11: u8 = 11;

/// The operand that may be a register or memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Register(u8),
    /// A base register and an offset, plus `RCX` times `scale` unless that is zero.
    Memory {
        base: u8,
        scale: u8,
        offset: i32,
    },
    /// A base register, plus `scale` times a register: for a gather each lane of a vector, and else a general one.
    Lanes {
        base: u8,
        positions: u8,
        scale: u8,
    },
    /// A position in the code itself.
    Code(usize),
}

pub fn at(base: u8, offset: usize) -> Place {
    Place::Memory { base, scale: 0, offset: offset as i32 }
}

impl Place {
    /// Bits 3 and 4 of the register, or bit 3 of the base and of the positions.
    fn high_bits(self) -> u8 {
        match self {
            Place::Register(register) | Place::Memory { base: register, .. } => register >> 3,
            Place::Lanes { base, positions, .. } => (positions >> 3 & 1) << 1 | base >> 3,
            Place::Code(_) => 0,
        }
    }
}

/// The conditions of jumps, for signed numbers.
#[derive(Clone, Copy)]
pub enum Condition {
    Zero = 4,
    Less = 0xc,
    AtLeast = 0xd,
    AtMost = 0xe,
    Greater = 0xf,
}

/// The opcodes of `register = register op operand`, but for `AddTo`, which writes the operand.
#[derive(Clone, Copy)]
pub enum Scalar {
    AddTo = 0x01,
    Add = 0x03,
    Subtract = 0x2b,
    Compare = 0x3b,
    Move = 0x8b,
    Address = 0x8d,
}

#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
    /// Whether vectors are those of AVX2.
    pub avx2: bool,
}

impl Assembler {
    pub fn here(&self) -> usize {
        self.bytes.len()
    }

    pub fn vector_bytes(&self) -> usize {
        if self.avx2 { 32 } else { 64 }
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// With AVX-512, offsets take four bytes, since EVEX scales shorter ones by a size that depends on the instruction.
    fn operands(&mut self, register: u8, place: Place, immediate: Option<u8>) {
        let register = (register & 7) << 3;
        match place {
            Place::Register(other) => self.put(&[0xc0 | register | other & 7]),
            Place::Memory { base, scale, offset } => {
                let is_short = self.avx2 && i8::try_from(offset).is_ok();
                let mode = register | if is_short { 0x40 } else { 0x80 };
                match scale {
                    0 if base & 7 != 4 => self.put(&[mode | base & 7]),
                    0 => self.put(&[mode | 4, 0x24]),
                    _ => self.put(&[mode | 4, (scale.ilog2() as u8) << 6 | RCX << 3 | base & 7]),
                }
                self.put(&offset.to_le_bytes()[..if is_short { 1 } else { 4 }]);
            }
            Place::Lanes { base, positions, scale } => {
                let index = (scale.ilog2() as u8) << 6 | (positions & 7) << 3 | base & 7;
                self.put(&[0x84 | register, index, 0, 0, 0, 0]);
            }
            Place::Code(position) => {
                self.put(&[register | 5]);
                let next = self.here() + 4 + usize::from(immediate.is_some());
                self.put(&(position as i32 - next as i32).to_le_bytes());
            }
        }
        self.bytes.extend(immediate);
    }

    /// An instruction on whole vectors. `second` is 0 if it has none. `mask` is 0 for none; with `zero`, other lanes clear.
    pub fn vector(
        &mut self,
        op: Opcode,
        [first, second]: [u8; 2],
        place: Place,
        (mask, zero): (u8, bool),
        immediate: Option<u8>,
    ) {
        if self.avx2 {
            let short = [op::STORE_ONE, op::INSERT_SMALL, op::EXTRACT_SMALL].as_flattened().contains(&op)
                || op == op::EXTRACT_WORD;
            return self.vex(op, !short, [first, second], place, immediate);
        }
        let high = place.high_bits();
        let extensions = (first >> 3 & 1) << 7 | (high >> 1) << 6 | (high & 1) << 5 | (first >> 4) << 4;
        let sources = u8::from(op.wide) << 7 | (!second & 15) << 3 | 4 | op.prefix;
        let control = u8::from(zero) << 7 | 0x40 | (!second >> 4 & 1) << 3 | mask;
        self.put(&[0x62, !extensions & 0xf0 | op.map, sources, control, op.code]);
        self.operands(first, place, immediate);
    }

    /// An instruction in the VEX encoding. Those on 256 bits, or on three masks, are `long`.
    pub fn vex(
        &mut self,
        op: Opcode,
        long: bool,
        [first, second]: [u8; 2],
        place: Place,
        immediate: Option<u8>,
    ) {
        let extensions = (first >> 3) << 7 | (place.high_bits() & 3) << 5;
        let sources = u8::from(op.wide) << 7 | (!second & 15) << 3 | u8::from(long) << 2 | op.prefix;
        // The short prefix has no W bit, which AVX2's instructions in the first map do not need.
        if self.avx2 && op.map == 1 && place.high_bits() == 0 {
            self.put(&[0xc5, !extensions & 0x80 | sources & 0x7f, op.code]);
        } else {
            self.put(&[0xc4, !extensions & 0xe0 | op.map, sources, op.code]);
        }
        self.operands(first, place, immediate);
    }

    /// Loads each lane from `base` plus its position. The two vector registers must differ. It overwrites the mask
    /// `spare`.
    pub fn gather(&mut self, op: Opcode, [result, positions, spare]: [u8; 3], base: u8) {
        let (from, whole) = (Place::Lanes { base, positions, scale: 4 << u8::from(op.wide) }, (0, false));
        // Lanes that are not loaded would be kept, so it would wait for the register's last value.
        self.vector(op::XOR[0], [result, result], Place::Register(result), whole, None);
        self.vex(op::MASK_XNOR, true, [spare, 0], Place::Register(0), None);
        // The fifth bit of the positions' register goes where that of a second operand would.
        self.vector(op, [result, positions & 16], from, (spare, false), None);
    }

    /// Loads 32 bits, and clears the rest of the register.
    pub fn load_word(&mut self, register: u8, place: Place) {
        self.put(&[0x40 | (register >> 3) << 2 | place.high_bits(), Scalar::Move as u8]);
        self.operands(register, place, None);
    }

    pub fn shift_left(&mut self, register: u8, count: u8) {
        self.put(&[0x48 | register >> 3, 0xc1, 0xe0 | register & 7, count]);
    }

    pub fn scalar(&mut self, op: Scalar, register: u8, place: Place) {
        self.put(&[0x48 | (register >> 3) << 2 | place.high_bits(), op as u8]);
        self.operands(register, place, None);
    }

    pub fn add(&mut self, register: u8, amount: i32) {
        self.with_immediate(0, register, amount);
    }

    pub fn compare(&mut self, register: u8, bound: i32) {
        self.with_immediate(7, register, bound);
    }

    pub fn and(&mut self, register: u8, bits: i32) {
        self.with_immediate(4, register, bits);
    }

    pub fn shift_right(&mut self, register: u8, count: u8) {
        self.put(&[0x48 | register >> 3, 0xc1, 0xe8 | register & 7, count]);
    }

    /// Sets `RAX` to `RCX` times a factor below 128.
    pub fn scale_column(&mut self, factor: u8) {
        self.put(&[0x48, 0x6b, 0xc1, factor]);
    }

    /// Brings a line into the second cache.
    pub fn prefetch(&mut self, place: Place) {
        self.put(&[0x40 | place.high_bits(), 0x0f, 0x18]);
        self.operands(2, place, None);
    }

    fn with_immediate(&mut self, operation: u8, register: u8, amount: i32) {
        self.put(&[0x48 | register >> 3, 0x81, 0xc0 | operation << 3 | register & 7]);
        self.put(&amount.to_le_bytes());
    }

    pub fn set(&mut self, register: u8, value: u64) {
        self.put(&[0x48 | register >> 3, 0xb8 | register & 7]);
        self.put(&value.to_le_bytes());
    }

    pub fn push(&mut self, register: u8) {
        self.put(&[0x40 | register >> 3, 0x50 | register & 7]);
    }

    pub fn pop(&mut self, register: u8) {
        self.put(&[0x40 | register >> 3, 0x58 | register & 7]);
    }

    /// A jump whose target comes later, through [`Assembler::land`].
    pub fn jump_ahead(&mut self, condition: Condition) -> usize {
        self.put(&[0x0f, 0x80 | condition as u8, 0, 0, 0, 0]);
        self.here()
    }

    pub fn land(&mut self, jump: usize) {
        self.aim(jump, self.here());
    }

    pub fn jump_back(&mut self, condition: Condition, target: usize) {
        let jump = self.jump_ahead(condition);
        self.aim(jump, target);
    }

    pub fn call(&mut self, target: usize) {
        self.put(&[0xe8, 0, 0, 0, 0]);
        self.aim(self.here(), target);
    }

    fn aim(&mut self, end: usize, target: usize) {
        self.bytes[end - 4..end].copy_from_slice(&(target as i32 - end as i32).to_le_bytes());
    }

    pub fn call_rax(&mut self) {
        self.put(&[0xff, 0xd0]);
    }

    pub fn zero_upper(&mut self) {
        self.put(&[0xc5, 0xf8, 0x77]);
    }

    pub fn ret(&mut self) {
        self.put(&[0xc3]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes are GNU as's, so that processors without AVX-512 test its encoding too.
    #[test]
    fn gathers_have_the_assemblers_bytes() {
        let hex = |op, registers, base| {
            let mut code = Assembler::default();
            code.gather(op, registers, base);
            code.bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        };
        // vpxord zmm19; kxnorw k3; vgatherqpd zmm19{k3}, [r13 + zmm26 * 8]
        assert_eq!(hex(op::GATHER[1], [19, 26, 3], 13), "62a16540efdbc4e17c46d86282fd43939cd500000000");
        // vpxord zmm2; kxnorw k1; vgatherdps zmm2{k1}, [rax + zmm9 * 4]
        assert_eq!(hex(op::GATHER[0], [2, 9, 1], RAX), "62f16d48efd2c4e17c46c862b27d4992948800000000");
    }
}
