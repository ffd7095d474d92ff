//! The routines for integers and booleans.

use crate::{Func, Lane, Routine};

/// Whatever does not depend on the sign is compiled once, for the unsigned type.
macro_rules! tables {
    ($unsigned:ident $u:ident, $signed:ident $i:ident) => {
        fn $unsigned(func: Func) -> Option<Routine> {
            Some(match func {
                Func::Neg => simd!(|x: $u| x.wrapping_neg()),
                Func::Not => simd!(|x: $u| !x),
                Func::Popcount => simd!(|x: $u| x.count_ones() as $u),
                Func::Clz => simd!(|x: $u| x.leading_zeros() as $u),
                Func::Add => simd!(|x, y: $u| x.wrapping_add(y)),
                Func::Sub => simd!(|x, y: $u| x.wrapping_sub(y)),
                Func::Mul => simd!(|x, y: $u| x.wrapping_mul(y)),
                Func::Div => scalar!(|x, y: $u| x.checked_div(y).unwrap_or(!0)),
                Func::Rem => scalar!(|x, y: $u| x.checked_rem(y).unwrap_or(x)),
                Func::Max => simd!(|x, y: $u| x.max(y)),
                Func::Min => simd!(|x, y: $u| x.min(y)),
                Func::And => simd!(|x, y: $u| x & y),
                Func::Or => simd!(|x, y: $u| x | y),
                Func::Xor => simd!(|x, y: $u| x ^ y),
                Func::Shl => simd!(|x, y: $u| if y < $u::BITS as $u { x << y } else { 0 }),
                Func::Shr => simd!(|x, y: $u| if y < $u::BITS as $u { x >> y } else { 0 }),
                _ => comparisons!(func, $u),
            })
        }

        fn $signed(func: Func) -> Option<Routine> {
            Some(match func {
                Func::Abs => simd!(|x: $i| x.wrapping_abs()),
                Func::Sign => scalar!(|x: $i| x.signum()),
                Func::Div => scalar!(|x, y: $i| if y == 0 { -1 } else { x.wrapping_div(y) }),
                Func::Rem => scalar!(|x, y: $i| if y == 0 { x } else { x.wrapping_rem(y) }),
                Func::Max => simd!(|x, y: $i| x.max(y)),
                Func::Min => simd!(|x, y: $i| x.min(y)),
                Func::Shr => simd!(|x, y: $i| x >> (y as $u).min($u::BITS as $u - 1)),
                Func::Lt | Func::Le | Func::Gt | Func::Ge => comparisons!(func, $i),
                _ => return $unsigned(func),
            })
        }
    };
}

tables!(unsigned8 u8, signed8 i8);
tables!(unsigned16 u16, signed16 i16);
tables!(unsigned32 u32, signed32 i32);
tables!(unsigned64 u64, signed64 i64);

pub fn routine(func: Func, lane: Lane) -> Option<Routine> {
    match lane {
        Lane::Bool if func == Func::Not => Some(simd!(|x: u8| u8::from(x == 0))),
        Lane::U32 if func == Func::Rotate => Some(simd!(|x, y: u32| x.rotate_left(y))),
        Lane::Bool | Lane::U8 => unsigned8(func),
        Lane::U16 => unsigned16(func),
        Lane::U32 => unsigned32(func),
        Lane::U64 => unsigned64(func),
        Lane::I8 => signed8(func),
        Lane::I16 => signed16(func),
        Lane::I32 => signed32(func),
        Lane::I64 => signed64(func),
        Lane::BF16 | Lane::F16 | Lane::F32 | Lane::F64 | Lane::C64 | Lane::C128 => None,
    }
}
