//! Measures the rates of the computer that the program runs on.

use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use super::{Opt, Options, Outputs, Session};
use crate::ir::Graph;
use crate::kernel::{Backend, Pool, Simd, dispatch};
use crate::profile::Profile;
use crate::system::Duplicate;
use crate::tensor::{DataType, Tensor, TensorInfo, read_at};
use crate::{Context, Result};

/// Larger than most caches, as the weights of a model are.
const COPIED_BYTES: usize = 64 << 20;
/// A remote read is the size of a streamed weight.
const READ_BYTES: usize = 4 << 20;
const TRIES: usize = 9;

impl Profile {
    /// Measures this computer, for runs on this many threads. It takes a second or two.
    pub fn calibrate(threads: usize) -> Result<Self> {
        let (pool, mut profile) = (Pool::new(threads)?, Self::host());
        let (single, copy) = (multiply_add_rate(&pool)?, copy_rate(&pool)?);
        profile.name = format!("host, {threads} thread{}", if threads == 1 { "" } else { "s" });
        // The 16-bit floats are computed as `f32`, and a vector holds half as many `f64`s.
        profile.flops = [(DataType::F32, single), (DataType::F64, single / 2.0)].into();
        profile.default_flops = single;
        profile.step_overhead = step_overhead()?;
        profile.on_chip.bandwidth = copy * 2.0;
        [&mut profile.exchange, &mut profile.link].into_iter().for_each(|channel| channel.bandwidth = copy);
        // Inputs and outputs are used where they lie, so they cost only the traffic that their steps count.
        profile.host.bandwidth = 1e18;
        (profile.remote.bandwidth, profile.remote.latency) = read_rate().at(|| "timing a temporary file")?;
        profile.assumed = vec!["flops.default".to_owned()];
        Ok(profile)
    }
}

/// The median seconds that `work` takes.
fn time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut once = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    let mut seconds = (0..TRIES).map(&mut once).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[TRIES / 2].max(1e-9))
}

fn multiply_add_rate(pool: &Pool) -> Result<f64> {
    const ROUNDS: usize = if cfg!(debug_assertions) { 1 << 10 } else { 1 << 21 };
    /// Twelve independent sums hide the latency of each. Returns the operations done.
    #[inline(always)]
    fn chains<S: Simd>(simd: S) -> usize {
        let (factor, mut sums) = (simd.splat(black_box(0.0_f32)), black_box([simd.splat(1.0_f32); 12]));
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, *sum);
            }
        }
        black_box(sums);
        2 * sums.len() * S::LANES * ROUNDS
    }
    let task = || dispatch!(Backend::current(), |simd| chains(simd));
    let seconds = time(|| {
        pool.for_each_index(pool.threads(), |_| _ = task());
        Ok(())
    })?;
    Ok((task() * pool.threads()) as f64 / seconds)
}

/// The bytes copied in a second.
fn copy_rate(pool: &Pool) -> Result<f64> {
    const PIECE: usize = 256 << 10;
    let zeros = || Tensor::zeros(TensorInfo::new(DataType::U8, [COPIED_BYTES]));
    let (mut from, mut to) = (zeros()?, zeros()?);
    // Pages that were never written would all be read from one.
    from.bytes_mut()?.fill(1);
    let seconds = time(|| {
        let pieces = to.bytes_mut()?.chunks_mut(PIECE).zip(from.bytes().chunks(PIECE));
        pool.for_each(pieces, |(to, from)| to.copy_from_slice(from));
        Ok(())
    })?;
    Ok(COPIED_BYTES as f64 / seconds)
}

/// The bandwidth and the latency of reading a file that is in the cache.
fn read_rate() -> Result<(f64, f64)> {
    let (mut file, mut buffer) = (tempfile::tempfile()?, vec![1_u8; READ_BYTES]);
    let places = || (0..COPIED_BYTES as u64).step_by(READ_BYTES);
    places().try_for_each(|_| file.write_all(&buffer))?;
    let mut read =
        |bytes: usize| time(|| Ok(places().try_for_each(|at| read_at(&file, at, &mut buffer[..bytes]))?));
    Ok((COPIED_BYTES as f64 / read(READ_BYTES)?, read(1)? / places().count() as f64))
}

fn step_overhead() -> Result<f64> {
    const STEPS: usize = 200;
    let mut graph = Graph::new();
    let first = graph.input::<f32>("x", [])?.erase();
    let last = (0..STEPS).try_fold(first, |value, _| Duplicate.apply(&mut graph, value))?;
    graph.add_output(last)?;
    let session = Session::with_options(graph, Options::default().opt(Opt::None).threads(1))?;
    let (x, mut outputs) = (Tensor::scalar(0.0_f32), Outputs::default());
    Ok(time(|| session.run_into([("x", &x)], &mut outputs))? / STEPS as f64)
}
