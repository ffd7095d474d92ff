//! Finds the op that made the NaN in a result. Each new NaN gets its maker's number as its payload, which follows
//! it through the ops after. So one that `where` discards is never blamed, and no value changes.

use anyhow::Result;

use super::{Tensors, has_nan};
use tenzr_ir::{DType, Loc, Op, Tensor};

/// The bytes of a real number of this dtype, the bits of a quiet NaN, and those left for a payload.
fn layout(dtype: DType) -> Option<(usize, u64, u64)> {
    let (bytes, fraction) = match dtype.real() {
        DType::F64 => (8, 52),
        DType::F32 => (4, 23),
        DType::F16 => (2, 10),
        DType::BF16 => (2, 7),
        _ => return None,
    };
    let payload = (1 << (fraction - 1)) - 1;
    Some((bytes, u64::MAX >> (65 - 8 * bytes) & !payload, payload))
}

/// The payload of each element that is a NaN. In a dtype with no room for one, it is 0.
fn payloads(x: &Tensor) -> Result<Vec<Option<u64>>> {
    let x = x.dense()?;
    let Some((bytes, quiet, payload)) = layout(x.dtype()) else {
        return Ok((0..x.size()).map(|i| x.get(i).to_f64().is_nan().then_some(0)).collect());
    };
    let of_part = |part: &[u8]| {
        let bits = part.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        (bits & quiet == quiet).then_some(bits & payload)
    };
    Ok(x.bytes()
        .chunks_exact(x.dtype().size())
        .map(|parts| parts.chunks_exact(bytes).find_map(of_part))
        .collect())
}

/// Whether the op's results are copies of elements of its inputs, payloads and all.
fn only_moves(op: &Op) -> bool {
    super::is_view(op)
        || matches!(
            op,
            Op::Constant { .. }
                | Op::Select
                | Op::Concat(_)
                | Op::Pad { .. }
                | Op::Gather(_)
                | Op::DynamicUpdateSlice
                | Op::Sort { .. }
                | Op::TopK(_)
                | Op::Barrier
        )
}

/// The ops that have made a NaN. The first has the number 1.
#[derive(Default)]
pub struct Makers {
    all: Vec<(&'static str, Loc)>,
    /// One whose number did not fit in a NaN that came from it.
    lost: Option<u64>,
}

impl Makers {
    fn number(&mut self, op: &Op, loc: Loc) -> u64 {
        let maker = (op.name(), loc);
        let known = self.all.iter().position(|other| *other == maker);
        known.map_or_else(
            || {
                self.all.push(maker);
                self.all.len() as u64
            },
            |position| position as u64 + 1,
        )
    }

    fn is_number(&self, payload: u64) -> bool {
        (1..=self.all.len() as u64).contains(&payload)
    }

    /// Runs a pure op, and gives each NaN in its results the number of the op that it comes from.
    pub fn run(
        &mut self,
        op: &Op,
        inputs: &mut [Tensor],
        results: &[tenzr_ir::Type],
        loc: Loc,
    ) -> Result<Tensors> {
        if only_moves(op) {
            return super::pure(op, inputs, results);
        }
        let given = inputs.iter().filter(|x| has_nan(x)).map(payloads).collect::<Result<Vec<_>>>()?;
        let mut outputs = super::pure(op, inputs, results)?;
        let is_elementwise = matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Fma | Op::Convert { .. });
        let any = given.iter().flatten().flatten().copied().max_by_key(|&payload| self.is_number(payload));
        for output in outputs.iter_mut().filter(|output| has_nan(output)) {
            let (found, dtype) = (payloads(output)?, output.dtype());
            *output = output.copy()?;
            let elements =
                output.bytes_mut().expect("a copy is dense and unshared").chunks_exact_mut(dtype.size());
            for (i, (element, own)) in elements.zip(found).enumerate() {
                let inherited = match own {
                    None => continue,
                    Some(_) if is_elementwise => given.iter().find_map(|payloads| payloads[i]),
                    // Sums and products hand a payload on, which is then that of the very element.
                    Some(own) => any.map(|any| if self.is_number(own) { own } else { any }),
                };
                let number = inherited.unwrap_or_else(|| self.number(op, loc));
                let Some((bytes, quiet, _)) = layout(dtype).filter(|(.., payload)| number <= *payload) else {
                    self.lost = self.lost.or(Some(number).filter(|&number| self.is_number(number)));
                    continue;
                };
                for part in element.chunks_exact_mut(bytes) {
                    let sign = part[bytes - 1] & 0x80;
                    let bits = part.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                    if bits & quiet == quiet {
                        part.copy_from_slice(&(quiet | number).to_le_bytes()[..bytes]);
                        part[bytes - 1] |= sign;
                    }
                }
            }
        }
        Ok(outputs)
    }

    /// Fails with the first op whose NaN is in these results.
    pub fn blame(&self, results: &[Tensor]) -> Result<()> {
        let found = results.iter().filter(|x| has_nan(x)).map(payloads).collect::<Result<Vec<_>>>()?;
        let first =
            found.iter().flatten().flatten().copied().filter(|&payload| self.is_number(payload)).min();
        match first.or(self.lost.filter(|_| !found.is_empty())) {
            Some(number) => {
                let (name, loc) = self.all[number as usize - 1];
                fail!(FloatingPoint, "{name} made a NaN at {loc}")
            }
            None => Ok(()),
        }
    }
}
