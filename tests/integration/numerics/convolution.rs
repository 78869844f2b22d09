//! Dense 3×3 convolutions, which Winograd's method computes where it can.

use opweave::Opt;
use opweave::prelude::*;
use opweave_ops::{Conv, Equal};

use super::{INF, Model, NAN, assert_near, results, tensor};

const CHANNELS: usize = 16;
/// Large enough for weights that are an input to be transformed too, and no multiple of a patch.
const SIDE: usize = 17;
const PIXELS: usize = SIDE * SIDE;
const WEIGHTS: usize = CHANNELS * CHANNELS * 9;

fn convolve(m: &Model, x: &[f32], w: &[f32], is_constant: bool) -> Value {
    let x = m.feed(tensor(&[1, CHANNELS, SIDE, SIDE], x));
    let w = tensor(&[CHANNELS, CHANNELS, 3, 3], w);
    let w = if is_constant { m.constant(w) } else { m.feed(w) };
    m.op(Conv { pads: Some(vec![1; 4]), ..Default::default() }, [x, w])
}

/// The sum of an output's terms, and that of their magnitudes.
fn by_definition(x: &[f32], w: &[f32], position: usize) -> (f64, f64) {
    let (output, pixel) = (position / PIXELS, position % PIXELS);
    let (mut sum, mut size) = (0.0, 0.0);
    for tap in 0..9 {
        let row = (pixel / SIDE + tap / 3).wrapping_sub(1);
        let col = (pixel % SIDE + tap % 3).wrapping_sub(1);
        if row >= SIDE || col >= SIDE {
            continue;
        }
        for input in 0..CHANNELS {
            let weight = w[(output * CHANNELS + input) * 9 + tap];
            let term = f64::from(x[input * PIXELS + row * SIDE + col]) * f64::from(weight);
            sum += term;
            size += term.abs();
        }
    }
    (sum, size)
}

/// Each output must be within a share of the size of its own terms.
#[track_caller]
fn check(why: &str, x: &[f32], w: &[f32], tolerance: f64) {
    let wanted: Vec<_> = (0..CHANNELS * PIXELS).map(|position| by_definition(x, w, position)).collect();
    for is_constant in [true, false] {
        let got = results(&Model::of(|m| convolve(m, x, w, is_constant)), Opt::Full);
        for (position, (&got, &(want, size))) in got.iter().zip(&wanted).enumerate() {
            let is_near = want.is_finite() && (got - want).abs() <= tolerance * size;
            let is_same = got == want || (got.is_nan() && want.is_nan());
            assert!(is_near || is_same, "{why}: output {position} is {got:e}, not {want:e}");
        }
    }
}

fn random(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

/// Clears the 3×3 pixels around (6, 6), in some channels.
fn with_hole(mut x: Vec<f32>, channels: usize) -> Vec<f32> {
    for plane in x.chunks_mut(PIXELS).take(channels) {
        for row in 5..8 {
            plane[row * SIDE..][5..8].fill(0.0);
        }
    }
    x
}

#[test]
fn counts_are_exact() {
    let image = with_hole(vec![1.0; CHANNELS * PIXELS], CHANNELS);
    check("ones with a hole", &image, &[1.0; WEIGHTS], 0.0);
    let is_empty = Model::of(|m| m.op(Equal, [convolve(m, &image, &[1.0; WEIGHTS], true), m.number(0.0)]));
    let want: Vec<_> = (0..PIXELS).map(|pixel| f64::from(pixel == 6 * SIDE + 6)).collect();
    assert_near("the count is zero", &results(&is_empty, Opt::Full), &want, 0.0);

    let whole = |values: Vec<f32>, most: f32, unit: f32| -> Vec<f32> {
        values.iter().map(|value| (value * most).round() * unit).collect()
    };
    let image = whole(random(1, CHANNELS * PIXELS), 255.0, 1.0);
    check("small integers", &image, &whole(random(2, WEIGHTS), 100.0, 1.0), 0.0);
    check("sixteenths", &image, &whole(random(2, WEIGHTS), 16.0, 0.0625), 0.0);
}

#[test]
fn zeros_give_zero_under_any_weights() {
    check("a hole", &with_hole(random(1, CHANNELS * PIXELS), CHANNELS), &random(2, WEIGHTS), 2e-6);
    let mut halves = random(2, WEIGHTS);
    for (pair, taps) in halves.chunks_mut(9).enumerate() {
        if (pair / CHANNELS < 8) != (pair % CHANNELS < 8) {
            taps.fill(0.0);
        }
    }
    check("a hole in all that an output reads", &with_hole(random(1, CHANNELS * PIXELS), 8), &halves, 2e-6);
}

#[test]
fn an_odd_pixel_stays_within_its_windows() {
    for odd in [NAN, INF, -3.4e38, 1e6, 1e3, 30.0] {
        let mut image = random(1, CHANNELS * PIXELS);
        for pixel in [0, 4 * SIDE + 7, 13 * SIDE + 2, PIXELS - 1] {
            image[3 * PIXELS + pixel] = odd;
        }
        check(&odd.to_string(), &image, &random(2, WEIGHTS), 2e-6);
    }
    let mut image = vec![1.0; CHANNELS * PIXELS];
    image[4 * SIDE + 7] = 1e6;
    check("among counts", &image, &[1.0; WEIGHTS], 0.0);
}

#[test]
fn a_large_channel_with_small_weights_hides_no_odd_pixel() {
    let (mut image, mut weights) = (random(1, CHANNELS * PIXELS), random(2, WEIGHTS));
    image[..PIXELS].fill(1e6);
    image[3 * PIXELS + 4 * SIDE + 7] = 1e6;
    for row in weights.chunks_mut(CHANNELS * 9) {
        row[..9].fill(1e-6);
    }
    check("two scales", &image, &weights, 2e-6);
}

#[test]
fn odd_weights_give_what_their_sums_do() {
    let mut weights = random(2, WEIGHTS);
    weights[4] = INF;
    weights[CHANNELS * 9 + 4] = 3e38;
    check("at the centre", &random(1, CHANNELS * PIXELS), &weights, 2e-6);
}
