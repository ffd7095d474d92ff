//! Finds the Threefry hash where it is spelled out, by checking every step of it.

use anyhow::Result;
use tenzr_ir::threefry::{PARITY, ROTATIONS};
use tenzr_ir::{Axes, Binary, DType, Op, pick};
use tenzr_trace::expr::Expr;
use tenzr_trace::ops::general::producer;

use super::known::{Known, exact};

/// If two neighbours among `values` are the words of one hash, makes them the primitive's results, and says so.
pub fn recover(values: &mut [Expr], known: &mut Known) -> Result<bool> {
    for i in 1..values.len() {
        if values[i].dtype() == DType::U32
            && let Some(inputs) = unhash(&values[i - 1], &values[i], known)
        {
            values[i - 1..=i].clone_from_slice(&Expr::apply_all(Op::Threefry, inputs)?);
            return Ok(true);
        }
    }
    Ok(false)
}

fn operands(op: Binary, x: &Expr) -> Option<[Expr; 2]> {
    producer(x).filter(|(own, _)| *own == Op::Binary(op))?.1.into_inner().ok()
}

/// An array behind any broadcasts, with the axis of the hash's shape for each of its own.
struct Source(Expr, Axes);

impl Source {
    fn of(x: &Expr) -> Source {
        Source::within(x, (0..x.rank()).collect())
    }

    fn within(x: &Expr, axes: Axes) -> Source {
        let mut source = Source(x.clone(), axes);
        // Longer chains are not worth a look.
        for _ in 0..4 {
            let Some((Op::Broadcast { axes, .. }, mut inputs)) = producer(&source.0) else { break };
            source = Source(inputs.remove(0), pick(&source.1, &axes));
        }
        source
    }

    fn is(&self, x: &Expr) -> bool {
        let other = Source::of(x);
        self.0.id() == other.0.id() && self.1 == other.1
    }

    fn xor(&self) -> Option<[Source; 2]> {
        Some(operands(Binary::Xor, &self.0)?.map(|x| Source::within(&x, self.1.clone())))
    }

    fn number(&self, known: &mut Known) -> Option<i128> {
        exact(&known.value(&self.0)?)
    }
}

/// The keys and counters that `x` and `y` are the hash of, found by undoing its steps from the last.
fn unhash(x: &Expr, y: &Expr, known: &mut Known) -> Option<[Expr; 4]> {
    let (mut x, mut y) = (x.clone(), y.clone());
    let mut holds = |x: &Expr, number: i128| (Source::of(x).number(known)? == number).then_some(());
    let same = |a: &Expr, b: &Expr| (a.id() == b.id()).then_some(());
    let mut keys: [Option<Expr>; 3] = Default::default();
    for group in (0..=5).rev() {
        if group > 0 {
            let [rest, count] = operands(Binary::Add, &y)?;
            holds(&count, group as i128)?;
            y = rest;
        }
        for (word, slot) in [(&mut x, group % 3), (&mut y, (group + 1) % 3)] {
            let [rest, key] = operands(Binary::Add, word)?;
            Source::of(keys[slot].get_or_insert(key.clone())).is(&key).then_some(())?;
            *word = rest;
        }
        for rotation in ROTATIONS[(group + 1) % 2].map(i128::from).into_iter().rev().filter(|_| group > 0) {
            let ([a, b], mixed) = (operands(Binary::Add, &x)?, operands(Binary::Xor, &y)?);
            let rotated = &mixed[1 - mixed.iter().position(|word| word.id() == x.id())?];
            let [left, right] = operands(Binary::Or, rotated)?;
            let ([left, up], [right, down]) = (operands(Binary::Shl, &left)?, operands(Binary::Shr, &right)?);
            same(&left, &b).and(same(&right, &b))?;
            holds(&up, rotation).and(holds(&down, 32 - rotation))?;
            (x, y) = (a, b);
        }
    }
    let [Some(first), Some(second), Some(third)] = keys else { return None };
    let [both, parity] = Source::of(&third).xor()?;
    let [a, b] = both.xor()?;
    (parity.number(known)? == PARITY.into() && a.is(&first) && b.is(&second)).then_some([first, second, x, y])
}
