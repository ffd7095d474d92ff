//! `einsum` and `unary_einsum`, with TensorFlow's equations.

use anyhow::Result;
use tenzr_ir::{Axes, DType, Dot, Indexing, MAX_RANK, Monoid, Op};
use tenzr_trace::expr::Expr;
use tenzr_trace::ops;
use tenzr_trace::transform::term::{Term, term};

use super::Inst;
use super::elementwise::cast;
use super::products::{breadth, precision, product};

/// A letter for each axis. Those of an ellipsis count from the right, beyond the letters.
type Labels = Vec<usize>;

const ELLIPSIS: usize = 256;

fn labels(word: &str, rank: usize) -> Result<Labels> {
    let (before, after) =
        word.split_once("...").map_or((word, None), |(before, after)| (before, Some(after)));
    let (before, rest) = (before.as_bytes(), after.unwrap_or_default().as_bytes());
    let hidden = rank.checked_sub(before.len() + rest.len()).filter(|&n| n == 0 || after.is_some());
    let Some(hidden) = hidden.filter(|_| before.iter().chain(rest).all(u8::is_ascii_alphabetic)) else {
        fail!(Value, "{word:?} does not name {rank} axes")
    };
    let letters = |word: &[u8]| word.iter().map(|&letter| usize::from(letter)).collect::<Labels>();
    Ok([letters(before), (ELLIPSIS..ELLIPSIS + hidden).rev().collect(), letters(rest)].concat())
}

fn axes(labels: &[usize], wanted: impl Fn(&usize) -> bool) -> Axes {
    (0..labels.len()).filter(|&axis| wanted(&labels[axis])).collect()
}

/// Takes the diagonal of each repeated label, and sums over those that nothing else `needs`.
fn reduced(mut x: Term, mut own: Labels, needs: impl Fn(&usize) -> bool) -> Result<(Term, Labels)> {
    while let Some(first) = (0..own.len()).find(|&axis| own[axis + 1..].contains(&own[axis])) {
        let (label, n) = (own[first], x.shape()[first]);
        let same = axes(&own, |&other| other == label);
        require!(same.iter().all(|&axis| x.shape()[axis] == n), Value, "a repeated label has two sizes");
        let indices = vec![term(&ops::iota(DType::I64, &[n], 0)?); same.len()];
        x = term(&x.gather(&Indexing { axes: same, at: first }, &indices).get()?);
        own.retain(|&other| other != label);
        own.insert(first, label);
    }
    let lone = axes(&own, |label| !needs(label));
    own.retain(needs);
    Ok((if lone.is_empty() { x } else { term(&x.reduce(Monoid::Sum, &lone).get()?) }, own))
}

pub fn einsum(inst: &Inst) -> Result<Expr> {
    let equation = inst.text("einsum_config").replace(' ', "");
    let Some((sides, result)) = equation.split_once("->").filter(|_| equation.len() <= 4 * MAX_RANK) else {
        return Err(inst.unknown("einsum_config"));
    };
    let sides: Vec<&str> = sides.split(',').collect();
    require!(sides.len() == inst.inputs.len(), Value, "{equation:?} has another number of operands");
    let given = sides.iter().zip(&inst.inputs).map(|(word, x)| labels(word, x.rank()));
    let (given, wanted) = (given.collect::<Result<Vec<_>>>()?, labels(result, inst.rank(0)?)?);
    let operand = |i: usize| {
        let other = given.get(1 - i).map_or(&[][..], |other| other);
        // The labels that only it has are summed here, and no more narrowly than the others.
        let (x, to) = (term(&inst.inputs[i]), inst.dtype(0)?);
        let is_wider = breadth(to) > breadth(x.dtype()) && to.bits() >= x.dtype().bits();
        reduced(if is_wider { cast(&x, to) } else { x }, given[i].clone(), |label| {
            wanted.contains(label) || other.contains(label)
        })
    };
    let (x, own) = match given.len() {
        1 => operand(0)?,
        2 => {
            let ((a, left), (b, right)) = (operand(0)?, operand(1)?);
            let pairs = |kept: bool| {
                let first = axes(&left, |label| right.contains(label) && wanted.contains(label) == kept);
                let second =
                    first.iter().flat_map(|&axis| axes(&right, |&label| label == left[axis])).collect();
                [first, second]
            };
            let dot = Dot { batch: pairs(true), contract: pairs(false), precision: precision(inst) };
            let first = dot.batch[0].iter().copied().chain(dot.free(0, left.len())).map(|axis| left[axis]);
            let own = first.chain(dot.free(1, right.len()).into_iter().map(|axis| right[axis])).collect();
            (term(&product(inst, Op::Dot(Box::new(dot)), [a, b])?), own)
        }
        count => fail!(Value, "it takes one or two operands, not {count}"),
    };
    let order: Option<Axes> =
        wanted.iter().map(|label| own.iter().position(|other| other == label)).collect();
    let Some(order) = order else {
        fail!(Value, "the result of {equation:?} has a label that no operand has")
    };
    cast(&x.apply(Op::Transpose(order), &[]), inst.dtype(0)?).get()
}
