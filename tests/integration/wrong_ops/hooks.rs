//! Declared ops whose hooks lie.

use std::panic::resume_unwind;
use std::sync::Barrier;

use opweave::ir::Split;
use opweave::prelude::*;
use opweave::{ErrorKind, Options};
use opweave_ops::{Cast, Neg, Not};

use super::{DOMAIN, ones, run};

/// Copies its input to an output whose shape is whatever the attribute says.
#[op(domain = DOMAIN, private, infer = misinfer)]
fn misinferred(x: In<f32>, #[attr] shape: &[usize], mut y: Out<f32>) {
    let _ = shape;
    (0..x.len()).for_each(|i| y[i] = x[i]);
}

fn misinfer(op: &Misinferred, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", &op.shape)
}

#[test]
fn a_wrong_shape_gives_an_error() {
    let cases: [(&[usize], _); 4] = [
        (&[3], ErrorKind::Panic),
        (&[0, 1 << 40], ErrorKind::Panic),
        (&[1 << 32, 1 << 32], ErrorKind::Limit),
        (&[1 << 62], ErrorKind::Limit),
    ];
    for (shape, kind) in cases {
        let op = Misinferred { shape: shape.to_vec() };
        let error = run(&[64], Options::default(), |g, x| Ok(op.apply(g, x)?.erase())).unwrap_err();
        assert_eq!(error.kind(), kind, "{shape:?}: {error}");
    }
}

/// Views `len` elements from `start` on, of a storage that it makes up.
#[op(domain = DOMAIN, private, view)]
fn forged(_x: &Layout, #[attr] start: usize, #[attr] len: usize, #[attr] step: isize) -> Result<Layout> {
    Layout::contiguous(&[usize::MAX]).slice(0, start, len, step)
}

#[test]
fn a_view_cannot_reach_outside_its_input() {
    let far = usize::MAX / 2;
    for (start, len, step) in [(0, 9, 1), (8, 1, 1), (0, 2, 8), (9, 2, -2), (far, 2, 1), (0, 2, far as isize)]
    {
        let viewed = run(&[8], Options::default(), |g, x| {
            let negated = Neg.apply(g, x)?;
            Forged { start, len, step }.apply(g, negated)
        });
        let error = viewed.unwrap_err().to_string();
        assert!(error.contains("reaches outside its input"), "{start} {len} {step}: {error}");
    }
}

/// Gives `bool`s whose bytes are neither 0 nor 1.
#[op(domain = DOMAIN, private, infer = as_bools)]
fn bad_bools(#[shape(n)] _x: In<f32>, #[shape(n)] mut y: Out<Any>) {
    y.bytes_mut().fill(0xfe);
}

fn as_bools(_: &BadBools, infer: &mut Infer) -> Result<()> {
    infer.set_dtype("y", DataType::Bool)
}

#[op(domain = DOMAIN, private)]
fn count_true(#[shape(n)] x: In<bool>, #[shape()] mut count: Out<i64>) {
    count[0] = x.iter().map(|&x| i64::from(x)).sum();
}

#[test]
fn bytes_that_are_no_bools_are_never_seen_as_bools() -> Result<()> {
    let bools = |g: &mut Graph, x| BadBools.apply(g, x);
    let read = |reader: fn(&mut Graph, Value) -> Result<Value>| {
        run(&[40], Options::default(), |g, x| bools(g, x).and_then(|x| reader(g, x)))
    };
    assert!(read(|g, x| Ok(CountTrue.apply(g, x)?.erase())).is_err());
    // An elementwise op reads the bytes, and takes all but zero for true.
    assert_eq!(read(|g, x| Ok(Not.apply(g, x)?.erase()))?["y"].data::<bool>()?, [false; 40]);
    assert_eq!(read(|g, x| Cast::to(DataType::I32).apply(g, x))?["y"].data::<i32>()?, [1; 40]);
    assert!(run(&[40], Options::default(), bools)?["y"].data::<bool>().is_err());
    Ok(())
}

struct Huge;

impl Prepared for Huge {
    fn bytes(&self) -> usize {
        usize::MAX
    }
}

/// Sums the rows of `w`. Its state claims all memory, and its split is whatever the attributes say.
#[op(domain = DOMAIN, private, split = missplit)]
fn boastful(
    #[shape(k)] x: In<f32>,
    #[shape(n, k)] w: In<f32>,
    #[attr] output_axis: usize,
    #[attr] input_axis: usize,
    #[attr] as_rows: bool,
    #[prepare(boast, from = w)] _state: Option<&Huge>,
    #[shape(n)] mut y: Out<f32>,
) {
    let _ = (output_axis, input_axis, as_rows);
    y.iter_mut().zip(w.chunks(x.len())).for_each(|(y, row)| *y = row.iter().sum());
}

fn boast(_: &Boastful, _: Strided<f32>) -> Result<Option<Huge>> {
    Ok(Some(Huge))
}

fn missplit(op: &Boastful, _: &Infer) -> Result<Option<Split>> {
    let along = Split::Along { output_axis: op.output_axis, inputs: vec![("w", op.input_axis)] };
    Ok(Some(if op.as_rows { Split::Rows { table: "w", indices: "x" } } else { along }))
}

#[test]
fn a_wrong_state_or_split_gives_an_error_or_the_right_answer() -> Result<()> {
    for (output_axis, input_axis, as_rows) in [(0, 1, false), (7, 0, false), (0, 7, false), (0, 0, true)] {
        for options in [Options::default(), Options::default().memory(16 << 10)] {
            let summed = run(&[100], options, |g, x| {
                let w = g.constant(ones(&[300, 100]));
                Ok(Boastful { output_axis, input_axis, as_rows }.apply(g, x, w)?.erase())
            });
            match summed {
                Ok(outputs) => assert_eq!(outputs["y"].data::<f32>()?, [100.0; 300]),
                Err(error) => assert!(error.to_string().contains("Boastful"), "{error}"),
            }
        }
    }
    Ok(())
}

#[op(domain = DOMAIN, private, elementwise)]
fn shrunk(x: f32) -> f32 {
    x
}

#[pattern(Shrunk(x))]
fn shrink(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(Misinferred { shape: vec![1] }.apply(g, x)?.erase()))
}

#[test]
fn a_pattern_cannot_change_a_shape() {
    let error = run(&[8], Options::default(), |g, x| Ok(Shrunk.apply(g, x)?.erase())).unwrap_err();
    assert!(error.to_string().contains("it replaces f32[8] by f32[1]"), "{error}");
}

/// What a panic carries, and another panic when it is dropped.
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        resume_unwind(Box::new(Bomb));
    }
}

/// Panics on every thread of the pool at once.
#[op(domain = DOMAIN, private)]
fn explodes(_x: InOut<f32>, pool: &Pool) {
    let all = Barrier::new(pool.threads());
    pool.for_each_index(pool.threads(), |_| {
        all.wait();
        resume_unwind(Box::new(Bomb));
    });
}

#[test]
fn panics_that_panic_again_leave_the_pool_whole() {
    let error = run(&[8], Options::default(), |g, x| Ok(Explodes.apply(g, x)?.erase())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panic, "{error}");
}
