//! The vector and mask instructions that we use, as Intel's manual encodes them.

/// An instruction's opcode map, implied prefix, W bit and opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode {
    pub map: u8,
    pub prefix: u8,
    pub wide: bool,
    pub code: u8,
}

/// An instruction's forms for 32-bit and for 64-bit elements.
pub type Forms = [Opcode; 2];

const NONE: u8 = 0;
const P66: u8 = 1;
const PF3: u8 = 2;
const PF2: u8 = 3;

const fn w0(prefix: u8, map: u8, code: u8) -> Opcode {
    Opcode { map, prefix, wide: false, code }
}

const fn w1(prefix: u8, map: u8, code: u8) -> Opcode {
    Opcode { map, prefix, wide: true, code }
}

const fn float(code: u8) -> Forms {
    [w0(NONE, 1, code), w1(P66, 1, code)]
}

const fn both(map: u8, code: u8) -> Forms {
    [w0(P66, map, code), w1(P66, map, code)]
}

pub const LOAD: Forms = float(0x10);
pub const STORE: Forms = float(0x11);
pub const STREAM: Forms = float(0x2b);
pub const STORE_ONE: Forms = [w0(PF3, 1, 0x11), w1(PF2, 1, 0x11)];
pub const BROADCAST: Forms = [w0(P66, 2, 0x18), w1(P66, 2, 0x19)];
pub const BLEND: Forms = both(2, 0x65);

pub const ADD: Forms = float(0x58);
pub const MUL: Forms = float(0x59);
pub const SUB: Forms = float(0x5c);
pub const DIV: Forms = float(0x5e);
pub const SQRT: Forms = float(0x51);
/// These two give their second operand unless the first is strictly past it.
pub const MIN: Forms = float(0x5d);
pub const MAX: Forms = float(0x5f);
pub const COMPARE: Forms = float(0xc2);
pub const RANGE: Forms = both(3, 0x50);
pub const ROUND: Forms = [w0(P66, 3, 0x08), w1(P66, 3, 0x09)];
pub const SCALE: Forms = both(2, 0x2c);
pub const EXPONENT: Forms = both(2, 0x42);
pub const MANTISSA: Forms = both(3, 0x26);
/// The 132 form. The 213 and 231 forms follow at steps of 0x10; 2 negates the term, and 4 the product.
pub const FMA: Forms = both(2, 0x98);

pub const INT_ADD: Forms = [w0(P66, 1, 0xfe), w1(P66, 1, 0xd4)];
pub const INT_SUB: Forms = [w0(P66, 1, 0xfa), w1(P66, 1, 0xfb)];
pub const INT_MUL: Forms = both(2, 0x40);
pub const INT_ABS: Forms = [w0(P66, 2, 0x1e), w1(P66, 2, 0x1f)];
pub const SIGNED_MIN: Forms = both(2, 0x39);
pub const UNSIGNED_MIN: Forms = both(2, 0x3b);
pub const SIGNED_MAX: Forms = both(2, 0x3d);
pub const UNSIGNED_MAX: Forms = both(2, 0x3f);
pub const SIGNED_COMPARE: Forms = both(3, 0x1f);
pub const UNSIGNED_COMPARE: Forms = both(3, 0x1e);
pub const TEST: Forms = both(2, 0x27);
pub const AND: Forms = both(1, 0xdb);
pub const OR: Forms = both(1, 0xeb);
pub const XOR: Forms = both(1, 0xef);
pub const TERNARY: Opcode = w0(P66, 3, 0x25);
pub const SHIFT_RIGHT: Forms = both(2, 0x45);
pub const SHIFT_RIGHT_SIGNED: Forms = both(2, 0x46);
pub const SHIFT_LEFT: Forms = both(2, 0x47);
pub const ROTATE: Forms = both(2, 0x15);

pub const SHUFFLE_QUARTERS: Opcode = w0(P66, 3, 0x23);
pub const SHUFFLE_IN_QUARTERS: Opcode = w0(P66, 3, 0x04);
pub const PERMUTE: Opcode = w0(P66, 2, 0x36);
pub const PERMUTE_TWO: Forms = both(2, 0x7e);
pub const COMPRESS: Forms = both(2, 0x8a);
/// These take positions as wide as the elements.
pub const GATHER: Forms = [w0(P66, 2, 0x92), w1(P66, 2, 0x93)];
pub const INSERT_HALF: Opcode = w1(P66, 3, 0x1a);
pub const BROADCAST_REGISTER: Opcode = w0(P66, 2, 0x7c);

// These are for elements of one and of two bytes.
pub const BROADCAST_SMALL: Forms = [w0(P66, 2, 0x78), w0(P66, 2, 0x79)];
pub const EXTEND_SIGNED: Forms = [w0(P66, 2, 0x21), w0(P66, 2, 0x23)];
pub const EXTEND_UNSIGNED: Forms = [w0(P66, 2, 0x31), w0(P66, 2, 0x33)];
pub const TRUNCATE: Forms = [w0(PF3, 2, 0x31), w0(PF3, 2, 0x33)];

pub const I32_TO_I64: Opcode = w0(P66, 2, 0x25);
pub const U32_TO_U64: Opcode = w0(P66, 2, 0x35);
pub const SIGNED_TO_F32: Forms = [w0(NONE, 1, 0x5b), w1(NONE, 1, 0x5b)];
pub const UNSIGNED_TO_F32: Forms = [w0(PF2, 1, 0x7a), w1(PF2, 1, 0x7a)];
pub const I32_TO_F64: Opcode = w0(PF3, 1, 0xe6);
pub const I64_TO_F64: Opcode = w1(PF3, 1, 0xe6);
pub const U64_TO_F64: Opcode = w1(PF3, 1, 0x7a);
/// Toward zero, and to the integer of the same width.
pub const FLOAT_TO_SIGNED: Forms = [w0(PF3, 1, 0x5b), w1(P66, 1, 0x7a)];
pub const F64_TO_U64: Opcode = w1(P66, 1, 0x78);
pub const F32_TO_F64: Opcode = w0(NONE, 1, 0x5a);
pub const F64_TO_F32: Opcode = w1(P66, 1, 0x5a);
pub const F16_TO_F32: Opcode = w0(P66, 2, 0x13);
pub const F32_TO_F16: Opcode = w0(P66, 3, 0x1d);

// Only AVX2 code uses these.
pub const INT_EQUAL: Forms = [w0(P66, 1, 0x76), w0(P66, 2, 0x29)];
pub const INT_GREATER: Forms = [w0(P66, 1, 0x66), w0(P66, 2, 0x37)];
pub const BLEND_BY_VECTOR: Opcode = w0(P66, 3, 0x4a);
pub const SHUFFLE_HALVES: Opcode = w0(P66, 3, 0x06);
/// Toward zero.
pub const F64_TO_I32: Opcode = w0(P66, 1, 0xe6);
pub const AND_NOT: Opcode = w0(P66, 1, 0xdf);
pub const SHUFFLE_BYTES: Opcode = w0(P66, 2, 0x00);
pub const SHUFFLE_TWO: Opcode = w0(NONE, 1, 0xc6);
pub const PERMUTE_IN_HALVES: Opcode = w0(P66, 2, 0x0c);
pub const PERMUTE_QUARTERS: Opcode = w1(P66, 3, 0x01);
pub const BLEND_BY_BITS: Opcode = w0(P66, 3, 0x0c);
pub const MUL_LOW_WORDS: Opcode = w0(P66, 1, 0xf4);
pub const EXTRACT_HALF: Opcode = w0(P66, 3, 0x19);
pub const EXTRACT_WORD: Opcode = w0(P66, 3, 0x17);
pub const BROADCAST_HALF: Opcode = w0(P66, 2, 0x1a);
/// Shifts by an immediate. The register field says which: 2 is right, 4 right with the sign, and 6 left.
pub const SHIFT: Forms = [w0(P66, 1, 0x72), w0(P66, 1, 0x73)];
pub const INSERT_SMALL: Forms = [w0(P66, 3, 0x20), w0(P66, 1, 0xc4)];
pub const EXTRACT_SMALL: Forms = [w0(P66, 3, 0x14), w0(P66, 3, 0x15)];
pub const LOAD_BY_VECTOR: Forms = [w0(P66, 2, 0x2c), w0(P66, 2, 0x2d)];
pub const STORE_BY_VECTOR: Forms = [w0(P66, 2, 0x2e), w0(P66, 2, 0x2f)];
pub const VECTOR_TEST: Opcode = w0(P66, 2, 0x17);
pub const FROM_REGISTER: Opcode = w0(P66, 1, 0x6e);

// These have the VEX encoding.
pub const MASK_AND: Opcode = w0(NONE, 1, 0x41);
pub const MASK_NOT: Opcode = w0(NONE, 1, 0x44);
pub const MASK_OR: Opcode = w0(NONE, 1, 0x45);
pub const MASK_XNOR: Opcode = w0(NONE, 1, 0x46);
pub const MASK_XOR: Opcode = w0(NONE, 1, 0x47);
pub const MASK_JOIN: Opcode = w0(P66, 1, 0x4b);
pub const MASK_SHIFT_RIGHT: Opcode = w1(P66, 3, 0x30);
pub const MASK_LOAD: Opcode = w0(NONE, 1, 0x90);
pub const MASK_STORE: Opcode = w0(NONE, 1, 0x91);
pub const MASK_FROM_REGISTER: Opcode = w0(NONE, 1, 0x92);
pub const MASK_TEST: Opcode = w0(NONE, 1, 0x98);
pub const ZERO_HIGH_BITS: Opcode = w0(NONE, 2, 0xf5);

// The predicates of comparisons. Integers and floats agree on the first four.
pub const EQUAL: u8 = 0;
pub const LESS: u8 = 1;
pub const AT_MOST: u8 = 2;
pub const UNEQUAL: u8 = 4;
pub const UNORDERED: u8 = 3;

// The directions of `ROUND`.
pub const NEAREST: u8 = 8;
pub const DOWN: u8 = 9;
pub const UP: u8 = 10;

// The tables of `TERNARY` on `(x, y, sign bit)`: `x` with the sign of `y`, and with its sign changed by that.
pub const COPY_SIGN: u8 = 0xd8;
pub const FLIP_SIGN: u8 = 0x78;
