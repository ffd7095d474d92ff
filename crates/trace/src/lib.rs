//! Recording programs: live arrays, NumPy's semantics over them, and the transforms.

#[macro_use]
extern crate tenzr_ir;

pub mod expr;
pub mod ops;
pub mod transform;

#[cfg(test)]
mod tests {
    use tenzr_ir::{Binary, DType, Graph, Op, Type};

    use crate::expr::{Expr, Tracing, trace};
    use crate::ops;
    use crate::transform::{Lanes, batch, jvp};

    fn names(graph: &Graph) -> Vec<&'static str> {
        graph.nodes().iter().map(|node| node.op.name()).collect()
    }

    #[test]
    fn operands_are_promoted_and_broadcast_as_in_numpy() {
        let types = [Type::new(DType::U8, &[3, 1]), Type::new(DType::I8, &[4])];
        let sum = trace(Tracing::Jit, &types, |x| Ok(vec![ops::binary(Binary::Add, &x[0], &x[1])?])).unwrap();
        assert_eq!(sum.graph.output_types(), [Type::new(DType::I16, &[3, 4])]);
    }

    #[test]
    fn an_input_without_a_tangent_adds_no_term() {
        let types = vec![Type::scalar(DType::F32); 3];
        let fma = trace(Tracing::Jit, &types, |x| Ok(vec![Expr::apply(Op::Fma, x.to_vec())?])).unwrap();
        let slope = |x: &[Expr]| {
            Ok(jvp(&fma.graph, x, &[Some(x[2].clone()), None, None])?.1.into_iter().flatten().collect())
        };
        assert_eq!(names(&trace(Tracing::Jit, &types, slope).unwrap().graph), ["mul"]);
    }

    #[test]
    fn each_lane_draws_its_own_entropy() {
        let draw =
            trace(Tracing::Jit, &[], |_| Ok(Expr::apply_all(Op::Entropy([2][..].into()), [])?.into_vec()))
                .unwrap();
        let lanes = |_: &[Expr]| Ok(vec![batch(&draw.graph, Vec::new(), &Lanes::new(5, None))?.remove(0).0]);
        assert_eq!(
            trace(Tracing::Jit, &[], lanes).unwrap().graph.output_types(),
            [Type::new(DType::U32, &[5, 2])]
        );
    }

    #[test]
    fn a_value_cannot_be_used_after_its_trace() {
        let mut leaked = Vec::new();
        let keep = |x: &[Expr]| {
            leaked = x.to_vec();
            Ok(Vec::new())
        };
        trace(Tracing::Jit, &[Type::scalar(DType::F32)], keep).unwrap();
        let refusal = ops::binary(Binary::Add, &leaked[0], &leaked[0]).err().unwrap();
        assert!(refusal.to_string().contains("after its trace ended"));
    }
}
