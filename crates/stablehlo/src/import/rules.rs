//! The table of ops.

use anyhow::Result;
use smallvec::smallvec;
use tenzr_ir::{Binary, Op, Unary};
use tenzr_trace::expr::{Expr, Exprs};

use super::{Importer, Inst, bits, control, einsum, elementwise, layout, products, special, transfer};

/// How an op is recorded.
pub enum Rule<'a> {
    Unary(Unary),
    Binary(Binary),
    /// One result, from the op alone.
    Plain(fn(&Inst<'a>) -> Result<Expr>),
    /// One result, which also needs regions or known values.
    One(fn(&mut Importer<'a>, &Inst<'a>) -> Result<Expr>),
    Many(fn(&mut Importer<'a>, &Inst<'a>) -> Result<Exprs>),
}

impl<'a> Rule<'a> {
    pub fn record(self, importer: &mut Importer<'a>, inst: &Inst<'a>) -> Result<Exprs> {
        Ok(smallvec![match self {
            Rule::Unary(op) => elementwise::unary(op, &inst.operands::<1>()?[0])?,
            Rule::Binary(op) => elementwise::binary(op, inst.operands()?)?,
            Rule::Plain(rule) => rule(inst)?,
            Rule::One(rule) => rule(importer, inst)?,
            Rule::Many(rule) => return rule(importer, inst),
        }])
    }
}

pub fn apply<'a>(importer: &mut Importer<'a>, inst: &Inst<'a>) -> Result<Exprs> {
    let rule =
        find(&inst.op.name).ok_or_else(|| error!(NotImplemented, "this operation is not supported"))?;
    rule.record(importer, inst)
}

pub fn find<'a>(name: &str) -> Option<Rule<'a>> {
    match name.split_once('.')? {
        ("stablehlo", name) => stablehlo(name),
        ("chlo", name) => chlo(name),
        ("func", "call") => Some(Rule::Many(Importer::call)),
        ("sdy", "constant") => stablehlo("constant"),
        ("sdy", "sharding_constraint" | "reshard" | "propagation_barrier") => Some(Rule::Many(identity)),
        ("sdy", "sharding_group") => Some(Rule::Many(|_, _| Ok(Exprs::new()))),
        _ => None,
    }
}

pub fn identity(_: &mut Importer<'_>, inst: &Inst<'_>) -> Result<Exprs> {
    Ok(inst.inputs.clone())
}

pub fn stablehlo<'a>(name: &str) -> Option<Rule<'a>> {
    use Rule::{Many, One, Plain};
    Some(match name {
        "abs" => Rule::Unary(Unary::Abs),
        "cbrt" => Rule::Unary(Unary::Cbrt),
        "ceil" => Rule::Unary(Unary::Ceil),
        "cosine" => Rule::Unary(Unary::Cos),
        "count_leading_zeros" => Rule::Unary(Unary::Clz),
        "exponential" => Rule::Unary(Unary::Exp),
        "exponential_minus_one" => Rule::Unary(Unary::Expm1),
        "floor" => Rule::Unary(Unary::Floor),
        "imag" => Rule::Unary(Unary::Imag),
        "is_finite" => Rule::Unary(Unary::IsFinite),
        "log" => Rule::Unary(Unary::Log),
        "log_plus_one" => Rule::Unary(Unary::Log1p),
        "logistic" => Rule::Unary(Unary::Logistic),
        "negate" => Rule::Unary(Unary::Neg),
        "not" => Rule::Unary(Unary::Not),
        "popcnt" => Rule::Unary(Unary::Popcount),
        "real" => Rule::Unary(Unary::Real),
        "round_nearest_even" => Rule::Unary(Unary::Round),
        "rsqrt" => Rule::Unary(Unary::Rsqrt),
        "sign" => Rule::Unary(Unary::Sign),
        "sine" => Rule::Unary(Unary::Sin),
        "sqrt" => Rule::Unary(Unary::Sqrt),
        "tan" => Rule::Unary(Unary::Tan),
        "tanh" => Rule::Unary(Unary::Tanh),

        "add" => Rule::Binary(Binary::Add),
        "and" => Rule::Binary(Binary::And),
        "atan2" => Rule::Binary(Binary::Atan2),
        "complex" => Rule::Binary(Binary::Complex),
        "divide" => Rule::Binary(Binary::Div),
        "maximum" => Rule::Binary(Binary::Max),
        "minimum" => Rule::Binary(Binary::Min),
        "multiply" => Rule::Binary(Binary::Mul),
        "or" => Rule::Binary(Binary::Or),
        "power" => Rule::Binary(Binary::Pow),
        "remainder" => Rule::Binary(Binary::Rem),
        "shift_left" => Rule::Binary(Binary::Shl),
        "subtract" => Rule::Binary(Binary::Sub),
        "xor" => Rule::Binary(Binary::Xor),

        "bitcast_convert" => Plain(bits::bitcast_convert),
        "clamp" => Plain(elementwise::clamp),
        "compare" => Plain(elementwise::compare),
        "convert" => Plain(elementwise::convert),
        "exp2" => Plain(special::exp2),
        "fma" => Plain(special::fma),
        "log2" => Plain(special::log2),
        "reduce_precision" => Plain(bits::reduce_precision),
        "round_nearest_afz" => Plain(elementwise::round_away),
        "select" => Plain(elementwise::select),
        "shift_right_arithmetic" => Plain(|inst| bits::shift_right(inst, tenzr_ir::Kind::Signed)),
        "shift_right_logical" => Plain(|inst| bits::shift_right(inst, tenzr_ir::Kind::Unsigned)),

        "broadcast" => Plain(layout::broadcast),
        "broadcast_in_dim" | "dynamic_broadcast_in_dim" => One(Importer::broadcast_in_dim),
        "concatenate" => {
            Plain(|inst| Expr::apply(Op::Concat(inst.size("dimension", None)?), inst.inputs.clone()))
        }
        "constant" => Plain(layout::constant),
        "dynamic_slice" => {
            Plain(|inst| layout::at_starts(inst, Op::DynamicSlice(inst.sizes("slice_sizes")?), 1))
        }
        "dynamic_update_slice" => Plain(|inst| layout::at_starts(inst, Op::DynamicUpdateSlice, 2)),
        "gather" | "dynamic_gather" => One(Importer::gather),
        "get_dimension_size" => Plain(layout::get_dimension_size),
        "iota" | "dynamic_iota" => One(Importer::iota),
        "pad" | "dynamic_pad" => One(Importer::pad),
        "real_dynamic_slice" => One(Importer::real_dynamic_slice),
        "reshape" | "dynamic_reshape" => One(Importer::reshape),
        "reverse" => Plain(|inst| Expr::apply(Op::Reverse(inst.sizes("dimensions")?), inst.inputs.clone())),
        "set_dimension_size" => One(Importer::set_dimension_size),
        "slice" => Plain(layout::slice),
        "torch_index_select" => Plain(layout::index_select),
        "transpose" => {
            Plain(|inst| Expr::apply(Op::Transpose(inst.sizes("permutation")?), inst.inputs.clone()))
        }

        "map" => Many(Importer::map),
        "reduce" => Many(Importer::reduce),
        "reduce_window" => Many(Importer::reduce_window),
        "scatter" => Many(Importer::scatter),
        "select_and_scatter" => One(Importer::select_and_scatter),
        "sort" => Many(Importer::sort),

        "batch_norm_grad" => Many(|_, inst| products::batch_norm_grad(inst)),
        "batch_norm_inference" => Plain(products::batch_norm_inference),
        "batch_norm_training" => Many(|_, inst| products::batch_norm_training(inst)),
        "cholesky" => Plain(products::cholesky),
        "convolution" | "dynamic_conv" => One(Importer::convolution),
        "dot" => Plain(products::dot),
        "dot_general" => Plain(products::dot_general),
        "einsum" | "unary_einsum" => Plain(einsum::einsum),
        "fft" => Plain(products::fft),
        "triangular_solve" => Plain(products::triangular_solve),

        "rng" => One(Importer::rng),
        "rng_bit_generator" => Many(Importer::rng_bit_generator),

        "after_all" | "create_token" => Plain(|_| control::token()),
        "async_done" => Many(identity),
        "async_start" => Many(Importer::async_start),
        "case" | "if" => Many(Importer::branch),
        "composite" => Many(Importer::composite),
        "custom_call" => Many(Importer::custom_call),
        "get_tuple_element" => Many(Importer::get_tuple_element),
        "optimization_barrier" => Many(|_, inst| Expr::apply_all(Op::Barrier, inst.inputs.clone())),
        "tuple" => Many(identity),
        "while" => Many(Importer::while_loop),

        "infeed" | "outfeed" | "recv" | "send" => Many(|_, inst| transfer::transfer(inst)),

        "all_gather"
        | "all_reduce"
        | "all_to_all"
        | "collective_broadcast"
        | "collective_permute"
        | "collective_reduce"
        | "cross-replica-sum"
        | "reduce_scatter" => Many(|_, inst| control::collective(inst)),
        "partition_id" | "replica_id" => Plain(|_| control::process_id()),
        _ => return None,
    })
}

pub fn chlo<'a>(name: &str) -> Option<Rule<'a>> {
    use Rule::{Many, Plain};
    Some(match name {
        "acos" => Rule::Unary(Unary::Acos),
        "acosh" => Rule::Unary(Unary::Acosh),
        "asin" => Rule::Unary(Unary::Asin),
        "asinh" => Rule::Unary(Unary::Asinh),
        "atan" => Rule::Unary(Unary::Atan),
        "atanh" => Rule::Unary(Unary::Atanh),
        "conj" => Rule::Unary(Unary::Conj),
        "cosh" => Rule::Unary(Unary::Cosh),
        "digamma" => Rule::Unary(Unary::Digamma),
        "erf" => Rule::Unary(Unary::Erf),
        "erf_inv" => Rule::Unary(Unary::ErfInv),
        "erfc" => Rule::Unary(Unary::Erfc),
        "lgamma" => Rule::Unary(Unary::Lgamma),
        "sinh" => Rule::Unary(Unary::Sinh),
        "tan" => Rule::Unary(Unary::Tan),
        "next_after" => Rule::Binary(Binary::NextAfter),
        "polygamma" => Rule::Binary(Binary::Polygamma),

        "bessel_i1e" => Plain(special::bessel_i1e),
        "constant" => Plain(layout::constant),
        "constant_like" => Plain(layout::constant_like),
        "is_inf" => {
            Plain(|inst| inst.terms().and_then(|[x]| x.unary(Unary::Abs).equals(f64::INFINITY).get()))
        }
        "is_neg_inf" => Plain(|inst| inst.terms().and_then(|[x]| x.equals(f64::NEG_INFINITY).get())),
        "is_pos_inf" => Plain(|inst| inst.terms().and_then(|[x]| x.equals(f64::INFINITY).get())),
        "mulhi" => Plain(bits::mulhi),
        "ragged_dot" => Plain(products::ragged_dot),
        "scan" => Many(Importer::scan),
        "square" => Plain(|inst| inst.terms().and_then(|[x]| (&x * &x).get())),
        "top_k" | "topk" => Many(Importer::top_k),
        "zeta" => Plain(special::zeta),
        _ if name.starts_with("broadcast_") => Many(Importer::broadcasting),
        _ => return None,
    })
}
