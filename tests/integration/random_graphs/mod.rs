//! Random programs must give what a naive interpreter gives, however they are optimised and scheduled.
//!
//! `OPWEAVE_RANDOM_GRAPHS` sets how many are tried, and `OPWEAVE_RANDOM_SEED` the seed of the first.

mod generate;
mod interpret;
mod kernels;
mod ordering;
mod program;
mod text;

use opweave::prelude::*;
use opweave::{Opt, Options, Scheduler, Session};

use self::generate::Case;
use self::interpret::Interpreter;
use self::program::{Matrix, REMOTE_ROWS, Size, buffer_of};

/// Variables and remote rows carry over, and the later runs reuse the first one's plans.
const RUNS: usize = 3;

/// All that can be seen after a run, each under a name.
type Observed = Vec<(String, Tensor)>;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

fn rows(case: &Case) -> impl Iterator<Item = (Size, usize)> {
    case.buffers.iter().flat_map(|&size| (0..REMOTE_ROWS).map(move |row| (size, row)))
}

fn interpreted(case: &Case, feeds: &[Vec<Matrix>]) -> Vec<Observed> {
    let (mut interpreter, mut variables) = (Interpreter::default(), case.variables.clone());
    let run = |feed: &Vec<Matrix>| {
        let mut arguments = [&feed[..], &variables].concat();
        let outputs = interpreter.block(&case.main, &mut arguments);
        variables = arguments.split_off(feed.len());
        let rows = rows(case).map(|(size, row)| interpreter.row(size, row).clone());
        observed(tensors(&outputs), tensors(&variables), tensors(&rows.collect::<Vec<_>>()))
    };
    feeds.iter().map(run).collect()
}

fn compiled(case: &Case, options: Options, feeds: &[Vec<Tensor>]) -> Result<Vec<Observed>> {
    let session = Session::with_options(case.ir.clone(), options)?;
    for (size, row) in rows(case) {
        session.write_remote(buffer_of(size), row as i64, &Matrix::from_fn(size, |_, _| 0).tensor())?;
    }
    let run = |feed: &Vec<Tensor>| {
        let outputs = session.run(session.inputs().iter().map(|input| &*input.name).zip(feed))?;
        let variables = session.variables().into_iter().map(|name| session.read_variable(&name));
        let rows = rows(case).map(|(size, row)| session.read_remote(buffer_of(size), row as i64));
        Ok(observed(outputs.into_vec(), variables.collect::<Result<_>>()?, rows.collect::<Result<_>>()?))
    };
    feeds.iter().map(run).collect()
}

fn tensors(matrices: &[Matrix]) -> Vec<Tensor> {
    matrices.iter().map(Matrix::tensor).collect()
}

fn observed(outputs: Vec<Tensor>, variables: Vec<Tensor>, rows: Vec<Tensor>) -> Observed {
    let named = |(kind, tensors): (&'static str, Vec<Tensor>)| {
        tensors.into_iter().enumerate().map(move |(index, tensor)| (format!("{kind} {index}"), tensor))
    };
    [("output", outputs), ("variable", variables), ("remote row", rows)].into_iter().flat_map(named).collect()
}

/// Describes the first difference, if there is one.
fn difference(seed: u64) -> Option<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let case = match Case::new(&mut random) {
        Ok(case) => case,
        Err(error) => return Some(format!("seed {seed}: the graph was refused: {error}")),
    };
    let feed = |_| case.inputs.iter().map(|&size| Matrix::random(size, &mut random)).collect();
    let feeds: Vec<Vec<_>> = (0..RUNS).map(feed).collect();
    let wanted = interpreted(&case, &feeds);
    // Every session gets the same tensors, so one that writes to an input spoils the next.
    let feeds: Vec<_> = feeds.iter().map(|feed| tensors(feed)).collect();

    let (full, shuffled) = (Options::default().threads(1), Scheduler::Random(seed));
    let routes = [
        ("no optimisation", full.clone().opt(Opt::None).scheduler(Scheduler::Plain)),
        ("inplacing off, shuffled", full.clone().inplace(false).scheduler(shuffled)),
        ("inplacing on", full.clone()),
        ("inplacing on, shuffled", full.scheduler(shuffled)),
    ];
    routes.into_iter().find_map(|(route, options)| {
        let fault = match compiled(&case, options, &feeds) {
            Ok(found) if found == wanted => return None,
            Ok(found) => {
                let mut pairs = found.iter().flatten().zip(wanted.iter().flatten()).enumerate();
                let describe = |(index, ((name, found), (_, want))): (usize, (&(_, _), &(_, _)))| {
                    format!("in run {}, {name} is {found:?}, not {want:?}", index / wanted[0].len())
                };
                pairs
                    .find(|(_, (one, other))| one != other)
                    .map_or("a result is missing".to_owned(), describe)
            }
            Err(error) => error.to_string(),
        };
        Some(format!("seed {seed}, {route}: {fault}\n{}", case.ir.graph()))
    })
}

#[test]
fn every_route_agrees_with_the_interpreter() {
    let (first, count) = (setting("OPWEAVE_RANDOM_SEED", 0), setting("OPWEAVE_RANDOM_GRAPHS", 150));
    let mut failures: Vec<_> = (first..first + count).filter_map(difference).take(20).collect();
    failures.sort_by_key(String::len);
    let summary: Vec<_> = failures.iter().filter_map(|failure| failure.lines().next()).collect();
    assert!(failures.is_empty(), "{}\n\nthe smallest is {}", summary.join("\n"), failures[0]);
}
