//! A cache that is fed back grows in place, and no tensor that a caller holds changes.

use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave::{Opt, Options, Outputs, Session};
use opweave_ops::Attention;
use opweave_ops::{Expr, concat, formula};
use opweave_tests::counting::thread_bytes;
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

#[path = "../outside/swapped.rs"]
mod swapped;

use crate::ir::refusal;
use crate::plans::step_ops;

const HEADS: usize = 2;
const SIZE: usize = 16;

fn wave(shape: &[usize], phase: f32) -> Tensor {
    let data: Vec<_> =
        (0..shape.iter().product::<usize>()).map(|at| (at as f32 * 0.37 + phase).sin()).collect();
    Tensor::new(shape, data).expect("the data fits the shape")
}

fn heads(length: &str) -> Declared {
    Declared::new(DataType::F32, [Extent::from("batch"), HEADS.into(), length.into(), SIZE.into()])
}

/// Attention of `x` on a cache that `x` is added to.
fn plain() -> Result<Graph> {
    let mut g = Graph::new();
    let (x, past) = (g.add_input("x", heads("new"))?, g.add_input("past", heads("seen"))?);
    let present = formula(&mut g, || concat(&[past, x].map(Expr::from), 2))?;
    let y = g.apply(Attention::default(), &[x, present, present].map(Some), 1)?[0];
    g.output("y", y)?;
    g.output("present", present)?;
    Ok(g)
}

fn step(session: &Session, past: &Tensor, new: usize, phase: f32) -> Result<Outputs> {
    session.run([("x", &wave(&[past.shape()[0], HEADS, new, SIZE], phase)), ("past", past)])
}

#[track_caller]
fn assert_same(got: &Outputs, wanted: &Outputs) -> Result<()> {
    let pairs = got[0].data::<f32>()?.iter().zip(wanted[0].data::<f32>()?);
    assert!(pairs.into_iter().all(|(got, wanted)| (got - wanted).abs() < 1e-5));
    assert_eq!(got[1], wanted[1]);
    Ok(())
}

#[test]
fn every_way_to_feed_it_back_gives_what_copying_does() -> Result<()> {
    let (session, copying) =
        (Session::new(plain()?)?, Session::with_options(plain()?, Options::default().opt(Opt::None))?);
    let mut rng = fastrand::Rng::with_seed(0);
    for batch in [1, 3] {
        // Each cache that is still held, and what it must hold.
        let empty = wave(&[batch, HEADS, 0, SIZE], 0.0);
        let mut held = vec![(empty.clone(), empty)];
        for round in 0..80 {
            // Most often the latest, as a decoder does; otherwise an earlier one, as a search does.
            let (ours, theirs) =
                &held[if rng.u8(..4) > 0 { held.len() - 1 } else { rng.usize(..held.len()) }];
            let new = if rng.bool() { 1 } else { rng.usize(1..20) };
            let (got, wanted) =
                (step(&session, ours, new, round as f32)?, step(&copying, theirs, new, round as f32)?);
            // Looking at a cache makes a copy of it, which would hide a later change.
            assert!(
                got[0]
                    .data::<f32>()?
                    .iter()
                    .zip(wanted[0].data::<f32>()?)
                    .all(|(got, wanted)| (got - wanted).abs() < 1e-5)
            );
            held.push((got[1].clone(), wanted[1].clone()));
            if rng.u8(..4) == 0 {
                held.remove(rng.usize(..held.len()));
            }
        }
        assert!(held.iter().all(|(ours, theirs)| ours == theirs));
    }
    Ok(())
}

#[test]
fn a_token_takes_memory_for_itself_and_not_for_the_past() -> Result<()> {
    let session = Session::with_options(plain()?, Options::default().threads(1))?;
    let mut past = step(&session, &wave(&[1, HEADS, 0, SIZE], 0.0), 4000, 0.0)?[1].clone();
    past = step(&session, &past, 1, 1.0)?[1].clone();
    let (before, mut all) = (thread_bytes(), Vec::new());
    for token in 0..6 {
        all.push(past.clone());
        past = step(&session, &past, 1, token as f32)?[1].clone();
    }
    assert!(thread_bytes() - before < past.byte_len() as isize);
    // The prompt, and one for all the tokens.
    assert_eq!(session.compile_counts().templates, 2);

    let plan = session.plan([("x", &wave(&[1, HEADS, 1, SIZE], 0.0)), ("past", &past)])?;
    assert_eq!(step_ops(&plan), ["Append", "ScaledDotProduct"]);
    assert!(plan.memory().stream_bytes < past.byte_len() + 1000, "{plan}");
    Ok(())
}

#[test]
fn writing_to_a_cache_changes_no_other_and_is_seen_by_the_next_run() -> Result<()> {
    let (session, copying) =
        (Session::new(plain()?)?, Session::with_options(plain()?, Options::default().opt(Opt::None))?);
    let first = step(&session, &wave(&[1, HEADS, 3, SIZE], 0.0), 2, 1.0)?[1].clone();
    let mut second = step(&session, &first, 1, 2.0)?[1].clone();
    second.data_mut::<f32>()?[0] = 9.0;
    assert_eq!(first.data::<f32>()?[0], 0.0);
    assert_same(&step(&session, &second, 1, 3.0)?, &step(&copying, &second, 1, 3.0)?)
}

fn grouped(more_inputs: &str) -> Result<Graph> {
    let attention = node(
        "com.microsoft.GroupQueryAttention",
        &format!("x _ _ keys values last total{more_inputs}"),
        "y all_keys all_values",
    )
    .with("num_heads", 4_i64)
    .with("kv_num_heads", HEADS as i64);
    let main = graph("x keys values last total", [attention], "y all_keys all_values")
        .typed("keys", heads("seen"))
        .typed("values", heads("seen"));
    Model::new(21, main).importing("com.microsoft", 1).import()
}

#[test]
fn grouped_attention_decodes_in_place_what_it_gives_for_a_whole_prompt() -> Result<()> {
    const WIDTH: usize = 8 * SIZE;
    let (session, tokens) = (Session::new(grouped("")?)?, wave(&[1, 150, WIDTH], 0.0));
    let run = |positions: std::ops::Range<usize>, keys: &Tensor, values: &Tensor| {
        let x = Tensor::new(
            [1, positions.len(), WIDTH],
            &tokens.data::<f32>()?[positions.start * WIDTH..positions.end * WIDTH],
        )?;
        let (last, total) = (Tensor::from([positions.end as i32 - 1]), Tensor::scalar(positions.end as i32));
        session.run([("x", &x), ("keys", keys), ("values", values), ("last", &last), ("total", &total)])
    };
    let empty = wave(&[1, HEADS, 0, SIZE], 0.0);
    let whole = run(0..150, &empty, &empty)?;
    let mut outputs = run(0..130, &empty, &empty)?;
    let compiled = session.compile_counts().templates;
    for token in 130..150 {
        outputs = run(token..token + 1, &outputs[1], &outputs[2])?;
        let wanted = &whole[0].data::<f32>()?[token * 4 * SIZE..];
        assert!(
            outputs[0].data::<f32>()?.iter().zip(wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-5)
        );
    }
    assert_eq!((&outputs[1], &outputs[2]), (&whole[1], &whole[2]));
    assert_eq!(session.compile_counts().templates, compiled + 1);
    Ok(())
}

#[test]
fn the_first_prompt_is_compiled_for_prompts_of_any_length() -> Result<()> {
    let mut g = plain()?;
    let ids = g.add_input("ids", Declared::new(DataType::I64, [Extent::from("batch"), "new".into()]))?;
    let next = formula(&mut g, || Expr::from(ids).typed::<i64>() + 1)?;
    g.output("next", next)?;
    for batch in [1, 3] {
        let (session, plain) =
            (Session::new(g.clone())?, Session::with_options(g.clone(), Options::default().opt(Opt::None))?);
        for new in [5, 40, 9] {
            let (x, past) = (wave(&[batch, HEADS, new, SIZE], 0.0), wave(&[batch, HEADS, 0, SIZE], 0.0));
            let inputs =
                [("x", &x), ("past", &past), ("ids", &Tensor::new([batch, new], vec![7_i64; batch * new])?)];
            assert_same(&session.run(inputs)?, &plain.run(inputs)?)?;
        }
        assert_eq!(session.compile_counts().templates, 1);
    }
    Ok(())
}

#[test]
fn an_input_that_is_not_implemented_is_refused_by_name() -> Result<()> {
    let (x, empty) = (wave(&[1, 1, 8 * SIZE], 0.0), wave(&[1, HEADS, 0, SIZE], 0.0));
    let inputs = [
        ("x", &x),
        ("keys", &empty),
        ("values", &empty),
        ("last", &Tensor::from([0_i32])),
        ("total", &Tensor::scalar(1_i32)),
    ];
    let said = refusal(grouped(" _ _ _ _ x").and_then(Session::new).and_then(|session| session.run(inputs)));
    assert!(said.contains("`head_sink` is not implemented"), "{said}");
    Ok(())
}

#[test]
fn an_authors_attention_and_weight_format_decode_as_the_built_in_ones_do() -> Result<()> {
    const WIDTH: usize = 256;
    let attention = node(
        "com.microsoft.GroupQueryAttention",
        "qkv _ _ keys values last total cos sin",
        "y all_keys all_values",
    )
    .with("num_heads", 4_i64)
    .with("kv_num_heads", HEADS as i64)
    .with("do_rotary", 1_i64);
    let main =
        graph("x keys values last total", [node("MatMul", "x w", "qkv"), attention], "y all_keys all_values")
            .typed("keys", heads("seen"))
            .typed("values", heads("seen"))
            .constant(
                "w",
                opweave::eval(opweave_ops::Mul, [wave(&[WIDTH, 8 * SIZE], 0.0), Tensor::scalar(0.1_f32)])?,
            )
            .constant("cos", wave(&[30, SIZE / 2], std::f32::consts::FRAC_PI_2))
            .constant("sin", wave(&[30, SIZE / 2], 0.0));
    let original = Model::new(21, main).importing("com.microsoft", 1).import()?;
    let with_window = |window| {
        let mut g = original.clone();
        swapped::swap(&mut g, window).and_then(|()| Session::new(g))
    };
    let (x, past) = (wave(&[1, 1, WIDTH], 1.0), wave(&[1, HEADS, 20, SIZE], 2.0));
    let (last, total) = (Tensor::from([20_i32]), Tensor::scalar(21_i32));
    let inputs = [("x", &x), ("keys", &past), ("values", &past), ("last", &last), ("total", &total)];
    let wanted = Session::new(original.clone())?.run(inputs)?[0].to_f64s()?;
    let distance = |session: &Session| -> Result<f64> {
        let got = session.run(inputs)?[0].to_f64s()?;
        Ok(got.iter().zip(&wanted).fold(0.0, |most, (got, wanted)| (got - wanted).abs().max(most)))
    };
    assert!(distance(&with_window(17)?)? < 0.02 && distance(&with_window(2)?)? > 0.1);

    let plan = with_window(2)?.plan(inputs)?;
    let count = |op: &str| step_ops(&plan).iter().filter(|step| *step == op).count();
    assert_eq!(["DecodedProduct", "Append", "ScaledDotProduct"].map(count), [1, 2, 1], "{plan}");
    Ok(())
}
