//! The Threefry-2x32 block function with 20 rounds (Salmon et al., 2011), and its steps for all that write it out.

use tenzr_simd::vectorized;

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
#[inline(always)]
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

/// How many words are mixed side by side. Several vectors hide the latency of the rounds.
const LANES: usize = 64;

/// Encrypts `[key0, key1, counter0, counter1]` into two words, on this thread. An input of length 1 is repeated.
pub fn encrypt(inputs: [&[u32]; 4], [out0, out1]: [&mut [u32]; 2]) {
    let len = out0.len();
    assert!(out1.len() == len && inputs.iter().all(|words| words.len() == len || words.len() == 1));
    if len <= 4 {
        for i in 0..len {
            [[out0[i]], [out1[i]]] = blocks(&inputs.map(|words| [words[i % words.len()]]));
        }
        return;
    }
    vectorized(
        #[inline(always)]
        move || {
            let mut words = inputs.map(|words| [words[0]; LANES]);
            for (chunk, (out0, out1)) in out0.chunks_mut(LANES).zip(out1.chunks_mut(LANES)).enumerate() {
                for (words, input) in words.iter_mut().zip(inputs).filter(|(_, input)| input.len() > 1) {
                    put(words, &input[chunk * LANES..][..out0.len()]);
                }
                let [x0, x1] = blocks(&words);
                put(out0, &x0[..out0.len()]);
                put(out1, &x1[..out1.len()]);
            }
        },
    )
}

/// Copies to the start of `to`, without a call when the block is whole.
#[inline(always)]
fn put(to: &mut [u32], from: &[u32]) {
    match from.len() {
        LANES => to[..LANES].copy_from_slice(&from[..LANES]),
        len => to[..len].copy_from_slice(from),
    }
}

#[inline(always)]
fn blocks<const N: usize>([key0, key1, counter0, counter1]: &[[u32; N]; 4]) -> [[u32; N]; 2] {
    let (mut x0, mut x1) = ([0; N], [0; N]);
    for i in 0..N {
        [x0[i], x1[i]] = spell_out(
            [key0[i], key1[i], counter0[i], counter1[i]],
            #[inline(always)]
            |step: Step<u32>| match step {
                Step::Constant(word) => word,
                Step::Add(a, b) => a.wrapping_add(b),
                Step::Xor(a, b) => a ^ b,
                Step::RotateLeft(a, count) => a.rotate_left(count),
            },
        );
    }
    [x0, x1]
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_steps_give_the_known_answer_of_random123() {
        let hash = super::blocks(&[[0x1319_8a2e], [0x0370_7344], [0x243f_6a88], [0x85a3_08d3]]);
        assert_eq!(hash, [[0xc492_3a9c], [0x483d_f7a0]]);
    }
}
