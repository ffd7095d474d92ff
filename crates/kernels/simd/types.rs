//! The element types and reductions that all kernels share.

use serde::{Deserialize, Serialize};

/// An element type. Booleans are the bytes 0 and 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Lane { Bool, I8, I16, I32, I64, U8, U16, U32, U64, BF16, F16, F32, F64, C64, C128 }

impl Lane {
    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Lane::Bool | Lane::I8 | Lane::U8 => 1,
            Lane::I16 | Lane::U16 | Lane::BF16 | Lane::F16 => 2,
            Lane::I32 | Lane::U32 | Lane::F32 => 4,
            Lane::I64 | Lane::U64 | Lane::F64 | Lane::C64 => 8,
            Lane::C128 => 16,
        }
    }

    pub const fn alignment(self) -> usize {
        if matches!(self, Lane::C64 | Lane::C128) { self.size() / 2 } else { self.size() }
    }

    /// What products of these are summed in, and stored as.
    pub const fn sum(self) -> Lane {
        match self {
            Lane::BF16 | Lane::F16 => Lane::F32,
            Lane::I8 | Lane::U8 | Lane::I16 => Lane::I32,
            other => other,
        }
    }

    pub const fn is_signed(self) -> bool {
        matches!(self, Lane::I8 | Lane::I16 | Lane::I32 | Lane::I64)
    }

    pub const fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, Lane::U8 | Lane::U16 | Lane::U32 | Lane::U64)
    }
}

/// An associative operation with an identity. Integers wrap. `Max` and `Min` keep NaNs, put `-0.0` below `0.0`, are
/// `any` and `all` for booleans, and take no complex numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[rustfmt::skip]
pub enum Monoid { Sum, Prod, Max, Min }

impl Monoid {
    pub const fn name(self) -> &'static str {
        match self {
            Monoid::Sum => "sum",
            Monoid::Prod => "prod",
            Monoid::Max => "max",
            Monoid::Min => "min",
        }
    }
}
