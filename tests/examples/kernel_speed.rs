//! Times the kernels of the book's chapter on speed against the nearest standard ops.
//!
//! `tests/benchmarks/own_kernels.py` runs it in a crate outside the workspace. The two sessions of a row take turns, and
//! the ratio is the median over the turns. It fails if their results differ.

#![forbid(unsafe_code)]

#[path = "../outside/fast_kernels.rs"]
mod fast_kernels;

use std::time::{Duration, Instant};

use fast_kernels::*;
use opweave::prelude::*;
use opweave::{Options, Outputs, Session};
use opweave_ops as ops;

const TURNS: usize = 31;
const TURN: Duration = Duration::from_millis(20);
const WIDTH: usize = 4096;

type Build<'a> = &'a dyn Fn(&mut Graph, Value<f32>) -> Result<Value<f32>>;

fn random(seed: u64, shape: &[usize]) -> Result<Tensor> {
    let mut rng = Rng::new(seed, 0);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| rng.normal() as f32).collect::<Vec<_>>())
}

fn session(shape: [usize; 2], threads: usize, build: Build<'_>) -> Result<Session> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", shape)?;
    let y = build(&mut g, x)?;
    g.output("y", y)?;
    Session::with_options(g, Options::default().threads(threads))
}

/// The seconds of one run, over a turn.
fn time(session: &Session, x: &Tensor, outputs: &mut Outputs) -> Result<f64> {
    session.run_into([("x", x)], outputs)?;
    let (start, mut runs) = (Instant::now(), 0);
    while start.elapsed() < TURN {
        session.run_into([("x", x)], outputs)?;
        runs += 1;
    }
    Ok(start.elapsed().as_secs_f64() / f64::from(runs))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn race(name: &str, shape: [usize; 2], own: Build<'_>, standard: Build<'_>) -> Result<()> {
    if std::env::args().nth(1).is_some_and(|wanted| !name.contains(&wanted)) {
        return Ok(());
    }
    let x = random(0, &shape)?;
    print!("{name:18} {:14}", format!("{shape:?}"));
    for threads in [1, 2] {
        let (own, standard) = (session(shape, threads, own)?, session(shape, threads, standard)?);
        let (mut ours, mut theirs) = (Outputs::default(), Outputs::default());
        let (mut ratios, mut times) = (Vec::new(), Vec::new());
        for _ in 0..TURNS {
            let standard = time(&standard, &x, &mut theirs)?;
            ratios.push(time(&own, &x, &mut ours)? / standard);
            times.push(standard);
        }
        let (ours, theirs) = (ours[0].data::<f32>()?, theirs[0].data::<f32>()?);
        let largest = theirs.iter().fold(0.0, |largest, y| y.abs().max(largest));
        ensure!(
            ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= 1e-5 * largest),
            "{name} has other results"
        );
        print!("  {threads} threads: {:.2} of {:8.3} ms", median(ratios), median(times) * 1e3);
    }
    println!();
    Ok(())
}

fn rows(shape: [usize; 2]) -> Result<()> {
    let scale = random(1, &shape[1..])?;
    let own: Build<'_> = &|g, x| {
        let scale = g.constant(scale.clone());
        RmsNorm { epsilon: 1e-5 }.apply(g, x, scale)
    };
    race("RMS norm", shape, own, &|g, x| {
        let scale = g.constant(scale.clone());
        g.apply(ops::RmsNormalization::default(), &[Some(x.erase()), Some(scale)], 1)?[0].typed(g)
    })?;
    race("softmax", shape, &|g, x| RowSoftmax.apply(g, x), &|g, x| ops::Softmax::default().apply(g, x))?;
    race("capped softmax", shape, &|g, x| CappedSoftmax { cap: 30.0 }.apply(g, x), &|g, x| {
        let cap = g.scalar(30.0_f32);
        let shrunk = ops::Div.apply(g, x, cap)?;
        let bounded = ops::Tanh.apply(g, shrunk)?;
        let capped = ops::Mul.apply(g, bounded, cap)?;
        ops::Softmax::default().apply(g, capped)
    })
}

fn products() -> Result<()> {
    let (codebook, scales) = (random(1, &[16])?, random(2, &[WIDTH, WIDTH / 32])?);
    let mut rng = Rng::new(3, 0);
    let codes: Vec<_> = (0..WIDTH * WIDTH / 2).map(|_| rng.below(256) as u8).collect();
    let (values, factors) = (codebook.data::<f32>()?, scales.data::<f32>()?);
    let weight = |at: usize| values[usize::from(codes[at / 2] >> (at % 2 * 4) & 15)] * factors[at / 32];
    let plain: Vec<_> = (0..WIDTH * WIDTH).map(|at| weight(at % WIDTH * WIDTH + at / WIDTH)).collect();
    let (plain, codes) = (Tensor::new([WIDTH, WIDTH], plain)?, Tensor::new([WIDTH, WIDTH / 32, 16], &codes)?);
    let own: Build<'_> = &|g, x| {
        let [codes, scales, codebook] = [&codes, &scales, &codebook].map(|tensor| g.constant(tensor.clone()));
        CodebookProduct.apply(g, x, codes, scales, codebook)
    };
    for rows in [1, 4, 128] {
        race("4-bit product", [rows, WIDTH], own, &|g, x| {
            let plain = g.constant(plain.clone());
            ops::MatMul.apply(g, x, plain)
        })?;
    }
    Ok(())
}

fn main() -> Result<()> {
    for shape in [[4096, 1024], [128, 384]] {
        rows(shape)?;
        let elementwise: Build<'_> = &|g, x| MishOfElement.apply(g, x);
        race("for_each closure", shape, &|g, x| MishInClosure.apply(g, x), elementwise)?;
        race("pool.for_each", shape, &|g, x| MishInTasks.apply(g, x), elementwise)?;
    }
    products()
}
