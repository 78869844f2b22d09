//! Random graphs are compiled at some shapes and run at others, and must give what a naive interpreter gives.
//!
//! `OPWEAVE_RANDOM_GRAPHS` sets how many are tried, and `OPWEAVE_RANDOM_SEED` the seed of the first.

use opweave::prelude::*;
use opweave::{Opt, Options, Session};

use super::generate::Case;
use super::matrix::{LARGEST_SYMBOL, Matrix, SYMBOLS};

const RUNS: usize = 10;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// The first runs often have sizes that are equal, which the later ones do not.
fn symbols(run: usize, starts_equal: bool, random: &mut fastrand::Rng) -> [usize; SYMBOLS] {
    if starts_equal && run < 3 {
        return [random.usize(2..=LARGEST_SYMBOL); SYMBOLS];
    }
    [(); SYMBOLS]
        .map(|()| if random.u8(..10) == 0 { random.usize(..2) } else { random.usize(2..=LARGEST_SYMBOL) })
}

/// Returns how many runs only bound a template.
fn check(case: &Case, seed: u64) -> Result<u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let options = match seed % 8 {
        0 => Options::default().opt(Opt::None),
        1 => Options::default().memory(1 << 20),
        _ => Options::default(),
    };
    let session =
        Session::with_options(case.graph.clone(), options.threads(if seed % 8 == 2 { 2 } else { 1 }))?;
    let starts_equal = random.bool();
    for run in 0..RUNS {
        let symbols = symbols(run, starts_equal, &mut random);
        let size = |dims: &[super::matrix::Dim; 2]| [dims[0].at(symbols), dims[1].at(symbols)];
        let inputs: Vec<_> = case.inputs.iter().map(|dims| Matrix::random(size(dims), &mut random)).collect();
        let tensors: Vec<_> = inputs.iter().map(Matrix::tensor).collect();
        let outputs = session.run(session.inputs().iter().map(|input| &*input.name).zip(&tensors))?;
        let found = outputs.iter().map(Matrix::of).collect::<Result<Vec<_>>>()?;
        let wanted = case.interpret(&inputs);
        ensure!(found == wanted, "run {run}, with the sizes {symbols:?}, gave {found:?}, not {wanted:?}");
    }
    Ok(session.compile_counts().bindings)
}

#[test]
fn every_shape_agrees_with_the_interpreter() -> Result<()> {
    let (first, count) = (setting("OPWEAVE_RANDOM_SEED", 0), setting("OPWEAVE_RANDOM_GRAPHS", 150));
    let mut bindings = 0;
    for seed in first..first + count {
        let case = Case::new(fastrand::Rng::with_seed(!seed))?;
        bindings += check(&case, seed).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{}", case.graph));
    }
    assert!(count < 100 || bindings > 3 * count, "only {bindings} runs of {count} graphs bound a template");
    Ok(())
}
