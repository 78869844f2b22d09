//! The standard rewrites. Each is small, and leaves a form that the others know.
//!
//! A rewrite may change a result only by rounding, whatever the inputs hold.
//!
//! Their priorities are all below the default, so another crate's patterns see a graph as it was written. They
//! get another turn at each norm and attention that is found.

mod activation;
mod affine;
mod attention;
mod formula;
mod identity;
mod layout;
mod merge;
mod norm;
mod precision;
mod quantized;
mod recognised;
mod reshape;
mod scores;
mod transpose;
mod view;
mod weights;

/// Removes what does nothing, and would hide a larger form.
const SIMPLIFY: i32 = -10;
/// Keeps the inside of norms, softmax and attention in `f32`, which is also the form that the next ones know.
const WIDEN: i32 = -15;
/// Finds activations and normalisations, before their parts are taken for something else.
const RECOGNISE: i32 = -20;
/// Moves scalar factors into products, so that attention has one form.
const SCALE: i32 = -30;
/// Finds attention, before its mask is taken for a bias.
const ATTEND: i32 = -40;
/// Moves views later, until they cancel.
const SINK: i32 = -50;
/// Finds the ops on quantised tensors, before their biases and scales are taken for steps on floats.
const INTEGERS: i32 = -55;
/// Moves what is constant for each channel into the kernel before it.
const ABSORB: i32 = -60;
/// Finds the formulas of weights, once each product has its bias.
const DECODE: i32 = -65;
/// Joins products, once each has its bias.
const MERGE: i32 = -70;
/// Moves limits into the kernel before them, after which no other pattern knows it.
const LIMIT: i32 = -80;
