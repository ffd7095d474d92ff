//! Conversions of single 16-bit floats, for which Cranelift has no instructions. They give the routines' bits.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, types};
use tenzr_elementwise::Lane;

use super::{Emitter, Reg};

/// The bits of float32's infinity, and of the difference between its exponent's bias and float16's.
const INFINITY: u32 = 0x7f80_0000;
const REBIAS: u32 = 112 << 23;

/// The bits of the least normal float16, as a float32.
const LEAST_NORMAL: u32 = 113 << 23;

impl Emitter<'_> {
    fn word(&mut self, bits: u32) -> Reg {
        self.literal(Lane::U32, bits.into())
    }

    /// `yes` if `size` is at least `bound`, or else `no`.
    fn beyond(&mut self, size: Reg, bound: u32, [yes, no]: [Reg; 2]) -> Reg {
        let reaches = self.code.ins().icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, size, i64::from(bound));
        self.code.ins().select(reaches, yes, no)
    }

    fn plus(&mut self, x: Reg, bits: u32) -> Reg {
        let other = self.word(bits);
        self.code.ins().iadd(x, other)
    }

    fn masked(&mut self, x: Reg, bits: u32) -> Reg {
        let other = self.word(bits);
        self.code.ins().band(x, other)
    }

    /// The bits of the sum of two float32, from theirs.
    fn float_sum(&mut self, x: Reg, bits: u32) -> Reg {
        let (x, other) = (self.cast(x, types::F32), self.literal(Lane::F32, bits.into()));
        let sum = self.code.ins().fadd(x, other);
        self.cast(sum, types::I32)
    }

    /// Drops so many low bits, and rounds to even.
    fn rounded(&mut self, x: Reg, dropped: u32) -> Reg {
        let kept = self.code.ins().ushr_imm_u(x, i64::from(dropped));
        let (odd, raised) = (self.masked(kept, 1), self.plus(x, (1 << (dropped - 1)) - 1));
        let sum = self.code.ins().iadd(raised, odd);
        self.code.ins().ushr_imm_u(sum, i64::from(dropped))
    }

    pub fn widen_float(&mut self, from: Lane, x: Reg) -> Reg {
        let x = self.resize(x, types::I32, false);
        let top = self.code.ins().ishl_imm_u(x, 16);
        if from == Lane::BF16 {
            return self.cast(top, types::F32);
        }
        let size = self.masked(x, 0x7fff);
        let moved = self.code.ins().ishl_imm_u(size, 13);
        let [normal, lifted, infinite] =
            [REBIAS, LEAST_NORMAL, 2 * REBIAS].map(|bits| self.plus(moved, bits));
        // With the least exponent, a subnormal's digits are too great by the least normal number.
        let subnormal = self.float_sum(lifted, LEAST_NORMAL | 1 << 31);
        let quiet = self.word(1 << 22);
        let nan = self.code.ins().bor(infinite, quiet);
        let kinds = [(0x400, normal), (0x7c00, infinite), (0x7c01, nan)];
        let bits =
            kinds.into_iter().fold(subnormal, |less, (bound, own)| self.beyond(size, bound, [own, less]));
        let sign = self.masked(top, 1 << 31);
        let signed = self.code.ins().bor(bits, sign);
        self.cast(signed, types::F32)
    }

    pub fn narrow_float(&mut self, to: Lane, x: Reg) -> Reg {
        let bits = self.cast(x, types::I32);
        let (size, top) = (self.masked(bits, u32::MAX >> 1), self.code.ins().ushr_imm_u(bits, 16));
        let unsigned = if to == Lane::BF16 {
            let choices = [self.word(0x7fc0), self.rounded(size, 16)];
            self.beyond(size, INFINITY + 1, choices)
        } else {
            // The last place of one half is that of the subnormals, so adding it rounds to those.
            let sum = self.float_sum(size, 0.5f32.to_bits());
            let (subnormal, rebiased) = (self.masked(sum, 0x7ff), self.plus(size, REBIAS.wrapping_neg()));
            let digits = self.code.ins().ushr_imm_u(size, 13);
            let payload = self.masked(digits, 0x1ff);
            let kinds = [
                (LEAST_NORMAL, self.rounded(rebiased, 13)),
                (65536f32.to_bits(), self.word(0x7c00)),
                (INFINITY + 1, self.plus(payload, 0x7e00)),
            ];
            kinds.into_iter().fold(subnormal, |less, (bound, own)| self.beyond(size, bound, [own, less]))
        };
        let sign = self.masked(top, 0x8000);
        let signed = self.code.ins().bor(unsigned, sign);
        self.resize(signed, types::I16, false)
    }
}
