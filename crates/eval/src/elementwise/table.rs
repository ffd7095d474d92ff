//! The names that the slice routines have for primitives and dtypes.

use tenzr_elementwise::{Func, Lane};

use tenzr_ir::{Binary, Comparison, DType, Op, Unary};

macro_rules! same_names {
    ($value:expr, $from:ident => $to:ident: $($name:ident)+ $(, $other:pat => $result:expr)?) => {
        match $value { $($from::$name => $to::$name,)+ $($other => $result)? }
    };
}

/// The element type of a dtype, unless it is an integer of under 8 bits or a float of under 16.
pub fn lane(dtype: DType) -> Option<Lane> {
    Some(
        same_names!(dtype, DType => Lane: Bool I8 I16 I32 I64 U8 U16 U32 U64 BF16 F16 F32 F64 C64 C128, _ => return None),
    )
}

/// The function of a `Unary`, `Binary`, `Compare`, `Select` or `Fma`.
pub fn func(op: &Op) -> Option<Func> {
    Some(match op {
        Op::Unary(op) => same_names!(op, Unary => Func:
            Neg Abs Sign Floor Ceil Round Sqrt Rsqrt Cbrt Exp Expm1 Log Log1p
            Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh
            Logistic LogisticSlope Erf Erfc ErfInv Lgamma Digamma Not Popcount Clz IsFinite Real Imag Conj),
        Op::Binary(op) => binary(*op),
        Op::Compare(op) => same_names!(op, Comparison => Func: Eq Ne Lt Le Gt Ge),
        Op::Select => Func::Select,
        Op::Fma => Func::Fma,
        _ => return None,
    })
}

pub fn binary(op: Binary) -> Func {
    same_names!(op, Binary => Func:
        Add Sub Mul Div GuardedMul GuardedDiv Rem Pow Max Min Atan2 NextAfter Polygamma And Or Xor Shl Shr Complex,
        Binary::InversePower => Func::Pow)
}
