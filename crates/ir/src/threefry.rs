//! The steps of [`Op::Threefry`](crate::Op::Threefry), for all that write it out or recognise it.

/// The left rotations of the four rounds in an odd group, and in an even one.
pub const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];

/// The third key is the exclusive or of this and the other two.
pub const PARITY: u32 = 0x1BD1_1BDA;

/// An operation on uint32 words, which are known by a `W`.
pub enum Step<W> {
    Constant(u32),
    Add(W, W),
    Xor(W, W),
    RotateLeft(W, u32),
}

/// The hash of two keys and two counters, by whatever `apply` makes of each step.
pub fn spell_out<W: Copy>([key0, key1, x, y]: [W; 4], mut apply: impl FnMut(Step<W>) -> W) -> [W; 2] {
    use Step::{Add, Constant, RotateLeft, Xor};
    let (both, parity) = (apply(Xor(key0, key1)), apply(Constant(PARITY)));
    let keys = [key0, key1, apply(Xor(both, parity))];
    let (mut x, mut y) = (apply(Add(x, key0)), apply(Add(y, key1)));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = apply(Add(x, y));
            let rotated = apply(RotateLeft(y, rotation));
            y = apply(Xor(rotated, x));
        }
        let number = apply(Constant(group as u32));
        let key = apply(Add(keys[(group + 1) % 3], number));
        (x, y) = (apply(Add(x, keys[group % 3])), apply(Add(y, key)));
    }
    [x, y]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_give_the_known_answer_of_random123() {
        let hash =
            spell_out([0x1319_8a2e, 0x0370_7344, 0x243f_6a88, 0x85a3_08d3], |step: Step<u32>| match step {
                Step::Constant(word) => word,
                Step::Add(a, b) => a.wrapping_add(b),
                Step::Xor(a, b) => a ^ b,
                Step::RotateLeft(a, count) => a.rotate_left(count),
            });
        assert_eq!(hash, [0xc492_3a9c, 0x483d_f7a0]);
    }
}
