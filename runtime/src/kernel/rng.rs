//! Random numbers that can be replayed.

/// The golden ratio's fractional part: an odd step that spreads consecutive counters apart.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// A counter-based generator: each draw is a function of the seed, the stream and the draw's position.
///
/// The sequences are the same on every platform and in every release. They are not fit for cryptography.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rng {
    key: u64,
    counter: u64,
}

/// The finaliser of SplitMix64: a bijection in which every input bit affects every output bit.
#[inline(always)]
fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

impl Rng {
    /// The start of one of a seed's independent streams.
    pub fn new(seed: u64, stream: u64) -> Self {
        let key = mix(mix(seed.wrapping_add(STEP)) ^ stream.wrapping_mul(STEP));
        Self { key, counter: 0 }
    }

    /// An independent generator for each `index`, leaving this one as it is.
    ///
    /// Fork by row or block, not by thread, and the result does not depend on the number of threads.
    #[must_use]
    pub fn fork(&self, index: u64) -> Self {
        Self::new(self.key ^ mix(self.counter), index)
    }

    /// 64 random bits.
    #[inline(always)]
    pub fn next_u64(&mut self) -> u64 {
        self.counter = self.counter.wrapping_add(STEP);
        // The key enters between two rounds, so that no stream is a shifted copy of another.
        mix(mix(self.counter) ^ self.key)
    }

    /// A uniform draw from `[0, 1)`.
    #[inline(always)]
    pub fn uniform(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A draw from the normal distribution with mean 0 and variance 1.
    pub fn normal(&mut self) -> f64 {
        // Box and Muller's method, through `libm` because the platform's functions differ in the last bit.
        let radius = (-2.0 * libm::log(1.0 - self.uniform())).sqrt();
        radius * libm::cos(std::f64::consts::TAU * self.uniform())
    }

    /// A uniform draw from `0..n`, or zero if that is empty.
    #[inline(always)]
    pub fn below(&mut self, n: usize) -> usize {
        ((u128::from(self.next_u64()) * n as u128) >> 64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sequence_is_pinned() {
        let mut rng = Rng::new(1, 2);
        assert_eq!(
            [rng.next_u64(), rng.next_u64(), rng.fork(3).next_u64()],
            [0x1a31_3646_b999_91d3, 0xe588_9778_0a5c_f5de, 0x7128_db02_290b_1faf]
        );
    }

    #[test]
    fn seeds_streams_and_forks_differ() {
        let grid = (0..8).flat_map(|seed| (0..8).map(move |stream| Rng::new(seed, stream)));
        let all = grid.flat_map(|rng| [rng.fork(0), rng.fork(1), rng]);
        let draws: std::collections::BTreeSet<_> =
            all.flat_map(|mut r| [r.next_u64(), r.next_u64()]).collect();
        assert_eq!(draws.len(), 8 * 8 * 3 * 2);
    }

    #[test]
    fn draws_have_the_right_moments() {
        type Case = (fn(&mut Rng) -> f64, f64, f64);
        let cases: [Case; 3] = [
            (Rng::uniform, 0.5, 1.0 / 3.0),
            (Rng::normal, 0.0, 1.0),
            (|r| r.below(3) as f64, 1.0, 5.0 / 3.0),
        ];
        for (draw, mean, mean_square) in cases {
            let mut rng = Rng::new(0, 0);
            let draws: Vec<f64> = (0..40_000).map(|_| draw(&mut rng)).collect();
            let moment = |power| draws.iter().map(|x| x.powi(power)).sum::<f64>() / 40_000.0;
            assert!((moment(1) - mean).abs() < 0.02 && (moment(2) - mean_square).abs() < 0.03);
        }
    }
}
