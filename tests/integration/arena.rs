//! The size of the arena, and that a run takes nothing else from the heap for each op.

use opweave::prelude::*;
use opweave::system::{Init, RemoteLoad};
use opweave::{Options, Outputs, Scheduler, Session};
use opweave_ops::{Add, Concat, MatMul, Relu, Slice, Softmax, Transpose};
use opweave_tests::counting;

use crate::plans::{Flip, LINE, Lines, Raise, planned, planned_with, sized};

/// Each node reads a few of the `reach` values before it. What nothing reads is an input of the last.
fn random_graph(seed: u64) -> Result<Graph> {
    let (mut random, mut g) = (fastrand::Rng::with_seed(seed), Graph::new());
    let (reach, widest) = (random.usize(2..16), random.u32(2..11));
    let mut values = vec![(g.input::<f32>("x", [4])?, true)];
    for _ in 0..random.usize(5..100) {
        let count = random.usize(1..4);
        let read = |_| {
            let index = random.usize(values.len().saturating_sub(reach)..values.len());
            values[index].1 = true;
            values[index].0
        };
        let inputs: Vec<_> = (0..count).map(read).collect();
        let (magnitude, spare) =
            (random.u32(..widest), if random.u8(..8) == 0 { random.usize(..64) } else { 0 });
        let count = random.usize(1 << magnitude..2 << magnitude);
        values.push((Lines { count, spare }.apply(&mut g, &inputs)?, false));
    }
    let unread: Vec<_> = values.iter().filter(|(_, is_read)| !is_read).map(|&(value, _)| value).collect();
    let y = sized(&mut g, "y", 1, &unread)?;
    g.add_output(y).map(|()| g)
}

#[test]
fn random_graphs_fit_within_a_twentieth_of_the_floor() -> Result<()> {
    for seed in 0..100 {
        let graph = random_graph(seed)?;
        let [plain, optimal] = [Scheduler::Plain, Scheduler::Optimal]
            .map(|scheduler| planned_with(&graph, Options::default().scheduler(scheduler)));
        let (plain, optimal) = (plain?.memory(), optimal?.memory());
        for memory in [plain, optimal] {
            assert!(
                memory.activation_bytes * 100 <= memory.activation_floor_bytes * 105,
                "seed {seed}: {memory:?}"
            );
        }
        assert!(optimal.activation_floor_bytes <= plain.activation_floor_bytes, "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_chain_needs_two_buffers_or_in_place_one() -> Result<()> {
    for (is_inplace, buffers) in [(false, 2), (true, 1)] {
        let mut g = Graph::new();
        let x = g.input::<f32>("x", [4])?;
        let mut y = sized(&mut g, "first", 10, &[x])?;
        for _ in 0..20 {
            y = if is_inplace { Raise::default().apply(&mut g, y, x)? } else { Flip.apply(&mut g, y)? };
        }
        let y = sized(&mut g, "y", 1000, &[y])?;
        g.add_output(y)?;
        let memory = planned(&g)?.memory();
        assert_eq!([memory.activation_bytes, memory.activation_floor_bytes], [buffers * 10 * LINE; 2]);
        assert_eq!(memory.stream_bytes, 16 + 1000 * LINE);
    }
    Ok(())
}

/// How many times the third run of so many layers allocates.
fn steady_allocations(layers: usize) -> Result<usize> {
    let g = &mut Graph::new();
    let mut y = g.input::<f32>("x", [8, 8])?;
    let weight = g.constant(Tensor::new([8, 8], [0.1_f32; 64])?).typed::<f32>(g)?;
    let [start, end] = [4_i64, 12].map(|bound| g.vector([bound]));
    for _ in 0..layers {
        let product = MatMul.apply(g, y, weight)?;
        let active = Relu.apply(g, product)?;
        let turned = Transpose::default().apply(g, active.erase())?;
        let joined = Concat { axis: 0 }.apply(g, &[turned, y.erase()])?;
        let middle = Slice.apply(g, joined, start, end, None, None)?.typed::<f32>(g)?;
        let blank = Init::like(g.info(y)?).apply(g)?;
        let loaded = RemoteLoad { bufferid: 0 }.apply(g, blank, None)?.typed::<f32>(g)?;
        let sum = Add.apply(g, middle, loaded)?;
        y = Softmax::default().apply(g, sum)?;
    }
    g.output("y", y)?;
    let session = Session::with_options(g.clone(), Options::default().threads(1))?;
    let (x, mut outputs) = (Tensor::new([8, 8], [1.0_f32; 64])?, Outputs::default());
    session.write_remote(0, 0, &x)?;
    let mut run = || session.run_into([("x", &x)], &mut outputs);
    run().and_then(|()| run())?;
    let before = counting::allocations();
    run().map(|()| counting::allocations() - before)
}

#[test]
fn a_steady_run_allocates_nothing_for_each_op() -> Result<()> {
    let before = counting::allocations();
    let (few, many) = (steady_allocations(1)?, steady_allocations(20)?);
    assert!(counting::allocations() > before, "the counter works");
    assert_eq!(few, many);
    assert!(many <= 8, "a run allocated {many} times");
    Ok(())
}
