//! Streaming, splitting and spilling.

use std::path::Path;

use opweave::format::onnx;
use opweave::ir::{Declared, Extent, Split};
use opweave::prelude::*;
use opweave::{Opt, Options, Session};
use opweave_ops::{Add, MatMul, Mul, Neg, Relu};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

use super::{count, least_memory, numbers, run_within};
use crate::ir::refusal;

const KIB: usize = 1 << 10;

/// A language model in small: a table that embeds the tokens and, transposed, scores them. 1,216 KiB of weights.
fn write_language_model(path: &Path) {
    let nodes = [
        node("Gather", "table tokens", "h0"),
        node("MatMul", "h0 w0", "h1"),
        node("Relu", "h1", "h2"),
        node("MatMul", "h2 w1", "h3"),
        node("Transpose", "table", "scorer"),
        node("MatMul", "h3 scorer", "logits").named("head"),
    ];
    let graph = graph("tokens", nodes, "logits")
        .typed("tokens", Declared::new(DataType::I64, [Extent::from("length")]))
        .constant("table", numbers(&[4096, 64], 1))
        .constant("w0", numbers(&[64, 384], 2))
        .constant("w1", numbers(&[384, 64], 3));
    Model::new(13, graph).write(path);
}

fn language_model() -> Result<(tempfile::NamedTempFile, Graph)> {
    let file = tempfile::NamedTempFile::new()?;
    write_language_model(file.path());
    let graph = onnx::load(file.path())?;
    Ok((file, graph))
}

#[test]
fn a_model_runs_in_a_fraction_of_its_size() -> Result<()> {
    let ((file, _), tokens) = (language_model()?, Tensor::from([5_i64, -1, 4095, 0]));
    // ANCHOR: budget
    let session =
        Session::with_options(onnx::load(file.path())?, Options::default().threads(1).memory(512 << 10))?;
    let memory = session.plan([("tokens", &tokens)])?.memory();
    assert!(memory.peak_bytes() <= 512 << 10);
    assert!(memory.weight_bytes > 0 && memory.remote_bytes > 0);
    // ANCHOR_END: budget

    let plan = run_within(
        &onnx::load(file.path())?,
        &Options::default().threads(1),
        512 * KIB,
        &[("tokens", &tokens)],
    )?;
    assert_eq!((count(&plan, "RemoteGather"), count(&plan, "Init")), (1, 1), "{plan}");
    assert_eq!((count(&plan, "Insert"), count(&plan, "Copy"), count(&plan, "Permute")), (8, 0, 0), "{plan}");
    let steps = plan.steps();
    assert!(steps.iter().filter(|step| step.op == "Insert").all(|step| step.inplace));
    assert_eq!(memory.prepared_bytes, 0);
    Ok(())
}

#[test]
fn a_load_starts_early_only_if_it_can_overlap() -> Result<()> {
    let ((_file, model), tokens) = (language_model()?, Tensor::from([5_i64]));
    let cores = std::thread::available_parallelism()?.get();
    let mut simulated = opweave::Profile::host();
    simulated.name = "simulated".into();
    let within = |threads: usize| {
        // Each thread's scratch takes up to 100 KiB.
        (Options::default().threads(threads), (400 + 100 * threads) * KIB)
    };
    let on_simulated = (within(1).0.device(simulated), within(1).1);
    for ((options, bytes), is_early) in
        [(within(1), cores > 1), (within(cores), false), (within(cores + 30), false), (on_simulated, true)]
    {
        let plan = run_within(&model, &options, bytes, &[("tokens", &tokens)])?;
        let steps = plan.steps();
        let tail: Vec<_> = steps[steps.len() - 3..].iter().map(|step| &*step.op).collect();
        // The last piece was loaded while the one before it was multiplied.
        assert_eq!(tail, [if is_early { "Insert" } else { "RemoteLoad" }, "Linear", "Insert"], "{plan}");
    }
    Ok(())
}

#[test]
fn every_budget_from_the_least_up_gives_the_same_answers() -> Result<()> {
    let ((_file, model), tokens) = (language_model()?, Tensor::from([7_i64, 9]));
    let inputs = [("tokens", &tokens)];
    let threads = |threads| Options::default().threads(threads);
    for options in [threads(1), threads(3), threads(1).opt(Opt::None), threads(1).offload(false)] {
        let (least, mut resident) = (least_memory(&model, &options, &inputs), 0);
        for bytes in [least, least + 1, least * 3, least * 8, least.max(4096 * KIB) * 9] {
            resident = run_within(&model, &options, bytes, &inputs)?.memory().weight_bytes;
        }
        assert_eq!(resident, 1216 * KIB);
        assert!(Session::with_options(model.clone(), options.memory(least - 1))?.run(inputs).is_err());
    }
    Ok(())
}

#[test]
fn one_session_streams_for_any_length_and_for_several_threads() -> Result<()> {
    let (_file, model) = language_model()?;
    let (small, large) = (
        Session::with_options(model.clone(), Options::default().threads(1).memory(400 * KIB))?,
        Session::new(model)?,
    );
    std::thread::scope(|scope| {
        for length in [0, 1, 3, 3] {
            let (small, large, tokens) = (&small, &large, Tensor::vector(vec![length as i64; length]));
            let run = move |session: &Session| session.run([("tokens", &tokens)]).unwrap()[0].clone();
            scope.spawn(move || (0..3).for_each(|_| assert!(run(small) == run(large))));
        }
    });
    assert!(refusal(small.run([("tokens", &[4096_i64].into())])).contains("index 4096 is out of range"));
    Ok(())
}

#[test]
fn gemm_and_conv_split_by_output_channels() -> Result<()> {
    let nodes = [
        node("Conv", "x w b", "c"),
        node("Relu", "c", "r"),
        node("Flatten", "r", "f"),
        node("Gemm", "f v d", "y").with("transB", 1_i64),
    ];
    let model = graph("x", nodes, "y")
        .constant("w", numbers(&[201, 64, 2, 2], 1))
        .constant("b", numbers(&[201], 2))
        .constant("v", numbers(&[333, 201], 3))
        .constant("d", numbers(&[333], 4));
    let (model, x) = (Model::new(13, model).import()?, numbers(&[1, 64, 2, 2], 5));
    let plan = run_within(&model, &Options::default().threads(1), 160 * KIB, &[("x", &x)])?;
    assert!(count(&plan, "ConvChannelsLast") > 1 && count(&plan, "Linear") > 1, "{plan}");
    Ok(())
}

#[test]
fn a_product_of_few_rows_is_split_as_its_weight_is_stored() -> Result<()> {
    let model = graph("x", [node("Gemm", "x w b", "y")], "y")
        .constant("w", numbers(&[500, 130], 1))
        .constant("b", numbers(&[130], 2));
    let (model, options) = (Model::new(13, model).import()?, Options::default().threads(1));
    for (rows, is_summed) in [(1, true), (3, true), (20, false)] {
        let plan = run_within(&model, &options, 160 * KIB, &[("x", &numbers(&[rows, 500], 3))])?;
        let pieces = plan.steps().iter().filter(|step| step.op.starts_with("Linear")).count();
        assert!(pieces > 1 && (count(&plan, "Insert") == 0) == is_summed, "{plan}");
    }
    Ok(())
}

// ANCHOR: split
/// The dot product of `x` with each row of `w`.
#[op(domain = "test.device", split = by_rows)]
fn score(#[shape(k)] x: In<f32>, #[shape(n, k)] w: In<f32>, #[shape(n)] mut y: Out<f32>) {
    for (y, row) in y.iter_mut().zip(w.chunks(x.len().max(1))) {
        *y = row.iter().zip(x.iter()).map(|(w, x)| w * x).sum();
    }
}

fn by_rows(_: &Score, _: &Infer) -> Result<Option<Split>> {
    Ok(Some(Split::Along { output_axis: 0, inputs: vec![("w", 0)] }))
}
// ANCHOR_END: split

#[test]
fn an_outside_op_splits_as_it_declares() -> Result<()> {
    let mut g = Graph::new();
    let (x, w) = (g.input::<f32>("x", [100])?, g.constant(numbers(&[1000, 100], 1)));
    let y = Score.apply(&mut g, x, w)?;
    g.output("y", y)?;
    let plan = run_within(&g, &Options::default().threads(1), 64 * KIB, &[("x", &numbers(&[100], 2))])?;
    assert!(count(&plan, "Score") > 6, "{plan}");
    Ok(())
}

// ANCHOR: summed
/// The rows of `w`, each times its element of `x`, added to `start`.
#[op(domain = "test.device", split = by_rows_or_columns)]
fn blend(
    #[shape(k)] x: In<f32>,
    #[shape(k, n)] w: In<f32>,
    #[shape(n)] start: Option<In<f32>>,
    #[shape(n)] mut y: Out<f32>,
) {
    let n = y.len();
    for (column, y) in y.iter_mut().enumerate() {
        let sum: f32 = x.iter().enumerate().map(|(row, x)| x * w[row * n + column]).sum();
        *y = sum + start.as_ref().map_or(0.0, |start| start[column]);
    }
}

fn by_rows_or_columns(_: &Blend, _: &Infer) -> Result<Option<Split>> {
    let (inputs, summed) = (vec![("w", 1), ("start", 0)], vec![("x", 0), ("w", 0)]);
    Ok(Some(Split::AlongOrSummed { output_axis: 0, inputs, summed, once: vec!["start"] }))
}
// ANCHOR_END: summed

#[test]
fn an_outside_op_is_summed_over_the_rows_of_its_weight() -> Result<()> {
    let mut g = Graph::new();
    let (x, w) = (g.input::<f32>("x", [1000])?, g.constant(numbers(&[1000, 100], 1)));
    let start = g.constant(numbers(&[100], 3));
    let y = Blend.apply(&mut g, x, w, start)?;
    g.output("y", y)?;
    let plan = run_within(&g, &Options::default().threads(1), 64 * KIB, &[("x", &numbers(&[1000], 2))])?;
    assert!(count(&plan, "Blend") > 6 && count(&plan, "Concat") == 0, "{plan}");
    Ok(())
}

/// Reverses its input, which no other op can fuse with or write over.
#[op(domain = "test.device")]
fn mirror(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>) {
    y.iter_mut().zip(x.iter().rev()).for_each(|(y, x)| *y = *x);
}

#[test]
fn activations_spill_only_when_they_must() -> Result<()> {
    // Each value on the way down is needed again on the way up, whatever the order.
    let mut g = Graph::new();
    let mut down = vec![g.input::<f32>("x", [1024])?];
    for level in 0..8 {
        let turned = Mirror.apply(&mut g, down[level])?;
        down.push(Add.apply(&mut g, turned, down[0])?);
    }
    let mut up = down[8];
    for &skip in down[1..8].iter().rev() {
        let turned = Mirror.apply(&mut g, up)?;
        up = Add.apply(&mut g, turned, skip)?;
    }
    g.output("y", up)?;
    let (x, options) = (numbers(&[1024], 1), Options::default().threads(1));
    let least = least_memory(&g, &options, &[("x", &x)]);
    assert!(least <= 5 * 4 * KIB, "{least}");
    let stores =
        |bytes| run_within(&g, &options, bytes, &[("x", &x)]).map(|plan| count(&plan, "RemoteStore"));
    let [tight, roomy, ample] = [stores(least)?, stores(least + 16 * KIB)?, stores(64 * KIB)?];
    assert!(tight > roomy && roomy > 0 && ample == 0, "{tight} {roomy} {ample}");

    let nowhere = tempfile::tempdir()?.path().join("gone");
    let session = Session::with_options(g, options.memory(least).remote_folder(nowhere))?;
    assert!(refusal(session.run([("x", &x)])).contains("a temporary file in"));
    Ok(())
}

#[test]
fn the_stages_of_a_program_share_one_budget() -> Result<()> {
    let layer = |g: &mut Graph, x: Value, seed| {
        let w = g.constant(numbers(&[64, 64], seed));
        MatMul.apply(g, x, w)
    };
    let mut step = Graph::named("step");
    let x = step.add_input("x", Declared::default())?;
    let y = layer(&mut step, x, 1)?;
    step.add_output(y)?;
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1, 64])?.erase();
    let x = layer(&mut g, x, 2)?;
    let x = g.repeat(&Subgraph::new(step)?, 2, &[x])?[0];
    let (x, tall) = (layer(&mut g, x, 3)?, g.constant(numbers(&[100, 1], 4)));
    let y = Mul.apply(&mut g, x, tall)?;
    g.output("y", y)?;

    let (x, options) = (numbers(&[1, 64], 5), Options::default().threads(1));
    let inputs = [("x", &x)];
    let (least, resident) =
        (least_memory(&g, &options, &inputs), least_memory(&g, &options.clone().offload(false), &inputs));
    assert!(least + 32 * KIB < resident, "{least} {resident}");
    for (bytes, streamed) in [(least, 3), (resident - 1, 1)] {
        assert!(count(&run_within(&g, &options, bytes, &inputs)?, "RemoteLoad") >= streamed);
    }
    assert_eq!(run_within(&g, &options, resident, &inputs)?.memory().peak_bytes(), resident);
    Ok(())
}

#[test]
fn random_graphs_agree_under_any_budget() -> Result<()> {
    use opweave_ops::Transpose;
    for seed in 0..30 {
        let (mut rng, mut g) = (fastrand::Rng::with_seed(seed), Graph::new());
        let mut values = vec![g.input::<f32>("x", [12, 12])?.erase()];
        values.extend((0..4).map(|index| g.constant(numbers(&[12, 12], seed + index))));
        for _ in 0..24 {
            let [a, b] = [(); 2].map(|()| values[rng.usize(..values.len())]);
            values.push(match rng.u8(..6) {
                0 | 1 => {
                    let product = MatMul.apply(&mut g, a, b)?;
                    opweave_ops::Sign.apply(&mut g, product)?
                }
                2 => Add.apply(&mut g, a, b)?,
                3 => Transpose { perm: None }.apply(&mut g, a)?,
                4 => Relu.apply(&mut g, a)?,
                _ => Neg.apply(&mut g, a)?,
            });
        }
        let sum = values.iter().rev().try_fold(values[0], |sum, &term| Add.apply(&mut g, sum, term))?;
        g.output("y", sum)?;
        g.add_output(values[rng.usize(..values.len())])?;
        let (x, options) = (
            numbers(&[12, 12], seed),
            Options::default().threads(1).opt(if seed % 3 == 0 { Opt::None } else { Opt::Full }),
        );
        let least = least_memory(&g, &options, &[("x", &x)]);
        for bytes in [least, least + rng.usize(..least)] {
            run_within(&g, &options, bytes, &[("x", &x)])
                .map_err(|error| error.at(format!("seed {seed}")))?;
        }
    }
    Ok(())
}
