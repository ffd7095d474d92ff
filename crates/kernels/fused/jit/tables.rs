//! Computes a function of four bits once for all 16 values, and then permutes that register.
//!
//! The function may also take what is the same in every lane, such as a scale. Each lane gets the very bits that the
//! steps would give it, since the same instructions make the table.

use tenzr_elementwise::Lane;

use super::opcodes as op;
use super::uop::{Builder, Form, Uid, Value};
use crate::program::Step;

/// What a step's lanes depend on.
#[derive(Clone, Copy, PartialEq)]
enum Depends {
    Nothing,
    /// On the low four bits of these lanes.
    Nibble(Uid),
    More,
}

/// For each step so far, what it depends on, and its value for each nibble in turn if that is all.
#[derive(Default)]
pub struct Tables {
    depends: Vec<Depends>,
    tables: Vec<Value>,
}

impl Tables {
    /// Takes the next step's value, and gives it or a cheaper equal. `is_uniform` says that the step loads the
    /// same into every lane.
    pub fn next(
        &mut self,
        b: &mut Builder,
        steps: &[(Step, Lane)],
        payloads: &[bool],
        value: Value,
        is_uniform: bool,
    ) -> Value {
        let (id, mut table, mut best) = (self.tables.len(), value, value);
        let join = |all: Depends, &input: &usize| match (all, self.depends[input]) {
            (Depends::Nothing, other) | (other, Depends::Nothing) => other,
            (a, b) => {
                if a == b {
                    a
                } else {
                    Depends::More
                }
            }
        };
        let mut depends = match &steps[id].0 {
            Step::Constant(_) => Depends::Nothing,
            step @ (Step::Apply(..) | Step::Bitcast(_) | Step::Lookup { .. }) => {
                step.inputs().iter().fold(Depends::Nothing, join)
            }
            _ if is_uniform => Depends::Nothing,
            _ => Depends::More,
        };
        match (depends, value) {
            (Depends::Nibble(nibbles), _) => {
                table = b.compute(steps, id, &self.tables, payloads);
                if let Value::Single(table) = table {
                    best = Value::Single(b.push(Form::Vector(op::PERMUTE, None), &[nibbles, table]));
                }
            }
            (Depends::More, Value::Single(own))
                if b.lanes() == 16
                    && steps[id].1.is_integer()
                    && let Some(least) = b.least_of(own, 16) =>
            {
                // A permutation ignores the other bits, so they need not be cleared.
                let uop = &b.uops[own];
                let is_cleared =
                    uop.form == Form::Vector(op::AND[0], None) && b.lies_within(uop.inputs[1], 15, 15);
                depends = Depends::Nibble(if is_cleared { uop.inputs[0] } else { own });
                table = Value::Single(
                    b.words(std::array::from_fn(|i| (least + (i as i64 - least).rem_euclid(16)) as u32)),
                );
            }
            _ => {}
        }
        self.depends.push(depends);
        self.tables.push(table);
        best
    }
}
