//! Philox 4x32-10 (Salmon et al. 2011): random bits as a pure function of a key and a counter.

use super::Stream;

const MULTIPLIERS: [u64; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];

impl Stream {
    /// The 128 bits at `counter`. A loop over counters is vectorised.
    #[inline(always)]
    pub(crate) fn block(self, counter: u64) -> [u32; 4] {
        let halves = |x: u64| [x as u32, (x >> 32) as u32];
        let ([a, b], [c, d]) = (halves(counter), halves(self.number));
        let (mut state, mut key) = ([a, b, c, d], halves(self.seed));
        for _ in 0..10 {
            let [low_0, high_0] = halves(MULTIPLIERS[0] * u64::from(state[0]));
            let [low_2, high_2] = halves(MULTIPLIERS[1] * u64::from(state[2]));
            state = [high_2 ^ state[1] ^ key[0], low_2, high_0 ^ state[3] ^ key[1], low_0];
            key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
        }
        state
    }

    /// The bits at `counter` as two words.
    #[inline(always)]
    pub fn words(self, counter: u64) -> [u64; 2] {
        let [a, b, c, d] = self.block(counter).map(u64::from);
        [a | b << 32, c | d << 32]
    }
}

#[cfg(test)]
mod tests {
    use super::Stream;

    #[test]
    fn gives_the_published_known_answers() {
        let zeros = Stream { seed: 0, number: 0 }.block(0);
        assert_eq!(zeros, [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        let ones = Stream { seed: u64::MAX, number: u64::MAX }.block(u64::MAX);
        assert_eq!(ones, [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }
}
