//! Eight threads make 100,000 small calls on one session, with changing shapes and a tenth of them failing.
//!
//! `cargo run --release -p opweave-tests --example soak [CALLS]`. It fails if an outcome is wrong, if memory grows
//! once the caches are full, or if the idle process uses the processor. It reads `/proc`, so it needs Linux.

use std::time::{Duration, Instant};

use opweave::{Options, Result, ensure, error};
use opweave_tests::counting::{Counting, process_bytes};
use opweave_tests::soak::Soak;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const THREADS: u64 = 8;
const ROUNDS: usize = 10;
/// The rounds in which the caches fill.
const WARM_UP: usize = 2;
/// How much the plans that happen to be cached can differ. It is 3 bytes for each call after the warm-up.
const HEAP_SLACK: isize = 256 << 10;
const RESIDENT_SLACK: isize = 4 << 20;
const IDLE: Duration = Duration::from_secs(1);

fn resident_bytes() -> Result<isize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    kib.map(|kib: isize| kib << 10).ok_or_else(|| error!("the system does not report resident memory"))
}

/// The processor time of all threads, in the system's ticks: usually hundredths of a second.
fn processor_ticks() -> Result<u64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(')').map_or("", |(_, after_name)| after_name).split_whitespace();
    let ticks: Vec<u64> = fields.skip(11).take(2).flat_map(str::parse).collect();
    ensure!(ticks.len() == 2, "the system does not report processor time");
    Ok(ticks.iter().sum())
}

fn main() -> Result<()> {
    let parse = |text: String| text.parse().map_err(|_| error!("`{text}` is not a number of calls"));
    let calls: usize = std::env::args().nth(1).map_or(Ok(100_000), parse)?;
    let each = calls.div_ceil(ROUNDS * THREADS as usize);
    let (soak, start) = (Soak::new(Options::default().threads(2))?, Instant::now());

    let mut sizes = Vec::with_capacity(ROUNDS);
    for round in 1..=ROUNDS {
        soak.side_by_side(round as u64, THREADS, each)?;
        let (done, heap, resident) = (round * each * THREADS as usize, process_bytes(), resident_bytes()?);
        println!("{done:7} calls: heap {:5} KiB, resident {:6} KiB", heap >> 10, resident >> 10);
        sizes.push((heap, resident));
    }
    let (refusals, new_shapes) = (soak.refusals(), soak.new_shapes());
    println!("{refusals} failed as they should, {new_shapes} had a new shape, in {:.1?}", start.elapsed());
    let ((heap, resident), (last_heap, last_resident)) = (sizes[WARM_UP - 1], sizes[ROUNDS - 1]);
    ensure!(last_heap - heap <= HEAP_SLACK, "the heap grew by {} bytes", last_heap - heap);
    ensure!(
        last_resident - resident <= RESIDENT_SLACK,
        "resident memory grew by {} bytes",
        last_resident - resident
    );

    // The workers stay awake for a moment after their last task.
    std::thread::sleep(IDLE / 10);
    let before = processor_ticks()?;
    std::thread::sleep(IDLE);
    let used = processor_ticks()? - before;
    println!("idle for {IDLE:?}: {used} ticks of the processor");
    // Reading the clock can itself cross into the next tick.
    ensure!(used <= 1, "the idle process used the processor");
    soak.calls(0, 0, 100)
}
