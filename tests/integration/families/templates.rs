//! What is compiled once, what is compiled again, and what says so.

use std::sync::atomic::{AtomicBool, Ordering};

use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave::{Options, Session};
use opweave_ops as ops;

use crate::plans::step_ops;

const DOMAIN: &str = "test.templates";

fn open_input(g: &mut Graph, name: &str, shape: &[Option<usize>]) -> Result<Value<f32>> {
    let extents = shape.iter().map(|size| size.map_or(Extent::Unknown, Extent::Fixed));
    g.add_input(name, Declared::new(DataType::F32, extents))?.typed(g)
}

fn wave(shape: &[usize]) -> Tensor {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|index: usize| (index as f32 * 0.37).sin()).collect();
    Tensor::new(shape, values).expect("the values fit the shape")
}

/// Runs at each shape, and compares with a session that has met no other. Returns the templates that it took.
fn templates_for(g: &Graph, options: Options, shapes: impl IntoIterator<Item = Vec<usize>>) -> Result<u64> {
    let session = Session::with_options(g.clone(), options.clone())?;
    for shape in shapes {
        let x = wave(&shape);
        let (found, wanted) =
            (session.run([("x", &x)])?, Session::with_options(g.clone(), options.clone())?.run([("x", &x)])?);
        for (found, wanted) in found.iter().zip(wanted.iter()) {
            assert_eq!(found.info(), wanted.info());
            let mut pairs = found.to_f64s()?.into_iter().zip(wanted.to_f64s()?);
            assert!(
                pairs.all(|(found, wanted)| (found - wanted).abs() < 1e-4),
                "{shape:?}: {found:?}, not {wanted:?}"
            );
        }
    }
    Ok(session.compile_counts().templates)
}

/// Attention over two heads of 4, with a causal mask and its shapes computed as exporters write them.
fn attention() -> Result<Graph> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[None, None, Some(8)])?;
    let leading = ops::Shape { start: 0, end: Some(2) }.apply(g, x.erase())?;
    let split = g.vector([2_i64, 4]);
    let shape = g.apply(ops::Concat { axis: 0 }, &[Some(leading.erase()), Some(split.erase())], 1)?[0];
    let mut heads = |seed: usize, perm: [i64; 4]| {
        let w =
            g.constant(wave(&[8 + seed, 8]).view(&Layout::contiguous(&[8 + seed, 8]).slice(0, seed, 8, 1)?)?);
        let y = ops::MatMul.apply(g, x.erase(), w)?;
        let y = ops::Reshape::default().apply(g, y, shape)?;
        ops::Transpose { perm: Some(perm.into()) }.apply(g, y)
    };
    let (q, kt, v) = (heads(0, [0, 2, 1, 3])?, heads(1, [0, 2, 3, 1])?, heads(2, [0, 2, 1, 3])?);
    let scores = ops::MatMul.apply(g, q, kt)?;
    let square = ops::Shape { start: 2, end: None }.apply(g, scores)?;
    let hidden = ops::ConstantOfShape { value: Some(Tensor::vector([-1e30_f32])) }.apply(g, square)?;
    let above = g.scalar(1_i64);
    let mask = ops::Trilu { upper: true }.apply(g, hidden, Some(above))?;
    let scores = ops::Add.apply(g, scores, mask)?;
    let weights = ops::Softmax::default().apply(g, scores)?;
    let y = ops::MatMul.apply(g, weights, v)?;
    g.output("y", y)?;
    Ok(g.clone())
}

#[test]
fn attention_is_compiled_once_for_every_length() -> Result<()> {
    // The first length is taken to be the only one. 4 and 8 are sizes of other axes too.
    let lengths = [5, 7, 4, 8, 2, 3, 19, 64, 65];
    assert_eq!(
        templates_for(&attention()?, Options::default(), lengths.map(|length| vec![1, length, 8]))?,
        2
    );

    let session = Session::new(attention()?)?;
    let plan = |length| session.plan([("x", &wave(&[1, length, 8]))]);
    let (first, _, bound) = (plan(5)?, plan(7)?, plan(30)?);
    assert!(step_ops(&first).contains(&"ScaledDotProduct".to_owned()), "{first}");
    assert!(step_ops(&bound).contains(&"ScaledDotProduct".to_owned()), "{bound}");
    assert!(bound.graph_text().contains("%x: f32[1, 30, 8]"), "{}", bound.graph_text());
    assert_eq!(bound.memory().stream_bytes, 2 * 30 * 8 * 4);
    assert_eq!(session.pins([("x", wave(&[2, 5, 8]).info().clone())]), [""; 0]);
    Ok(())
}

#[test]
fn new_lengths_are_only_bound() -> Result<()> {
    // ANCHOR: counts
    let session = Session::new(attention()?)?;
    for length in [10, 31, 17, 12, 64, 17, 23] {
        session.run([("x", &wave(&[1, length, 8]))])?;
    }
    let counts = session.compile_counts();
    assert_eq!((counts.templates, counts.bindings), (2, 4));
    // ANCHOR_END: counts
    Ok(())
}

#[test]
fn lengths_that_grow_by_a_fixed_step_are_bound_ahead() -> Result<()> {
    let session = Session::new(attention()?)?;
    let mut bindings = Vec::new();
    for length in (10..36).step_by(2) {
        session.run([("x", &wave(&[1, length, 8]))])?;
        bindings.push(session.compile_counts().bindings);
    }
    assert_eq!(bindings, [0, 0, 1, 2, 10, 10, 10, 10, 10, 10, 10, 10, 18]);
    assert_eq!(
        templates_for(&attention()?, Options::default(), (9..30).map(|length| vec![1, length, 8]))?,
        2
    );
    Ok(())
}

/// A guess must be made from the bindings of its own template, whose numbers may be more or fewer than another's.
#[test]
fn runs_that_take_turns_are_each_bound_ahead() -> Result<()> {
    let session = Session::new(attention()?)?;
    for length in 10..18 {
        session.run([("x", &wave(&[1, length, 8]))])?;
        session.run([("x", &wave(&[length - 8, 2 * length, 8]))])?;
    }
    let counts = session.compile_counts();
    assert_eq!((counts.templates, counts.bindings), (4, 20));
    Ok(())
}

#[op(domain = DOMAIN, infer = only_even_infer, private)]
fn only_even(#[shape(n)] x: In<f32>, #[shape(n)] mut y: Out<f32>) {
    y.copy_from_slice(&x);
}

fn only_even_infer(_: &OnlyEven, infer: &mut Infer) -> Result<()> {
    ensure!(infer.shape("x")?[0] % 2 == 0, Shape: "the length is odd");
    Ok(())
}

static WAS_GIVEN_ODD: AtomicBool = AtomicBool::new(false);

#[op(domain = DOMAIN, infer = first_half_infer, private)]
fn first_half(x: In<f32>, mut y: Out<f32>) {
    y.copy_from_slice(&x[..x.len() / 2]);
}

fn first_half_infer(_: &FirstHalf, infer: &mut Infer) -> Result<()> {
    let length = infer.shape("x")?[0];
    WAS_GIVEN_ODD.fetch_or(length % 2 == 1, Ordering::Relaxed);
    infer.set_shape("y", [length / 2])
}

#[test]
fn a_hook_is_not_given_a_shape_that_an_earlier_op_refuses() -> Result<()> {
    let mut g = Graph::new();
    let x = open_input(&mut g, "x", &[None])?;
    let even = OnlyEven.apply(&mut g, x)?;
    let y = FirstHalf.apply(&mut g, even)?;
    g.output("y", y)?;
    let session = Session::with_options(g, Options::default().threads(2))?;
    for length in [6, 10, 8] {
        session.run([("x", &wave(&[length]))])?;
    }
    assert_eq!(session.compile_counts().bindings, 1);
    let error = session.run([("x", &wave(&[7]))]).expect_err("the length is odd");
    assert!(error.to_string().contains("the length is odd"), "{error}");
    assert!(!WAS_GIVEN_ODD.load(Ordering::Relaxed));
    Ok(())
}

/// Layers that are twins share their code. They must keep their own weights, and those that only look alike their own
/// attributes.
#[test]
fn layers_that_look_alike_keep_what_differs() -> Result<()> {
    let g = &mut Graph::new();
    let mut y = open_input(g, "x", &[None, Some(8)])?;
    for (layer, alpha) in [0.5, 0.5, 0.25, 0.5, 0.25].into_iter().enumerate() {
        let w = wave(&[8 + layer, 8]).view(&Layout::contiguous(&[8 + layer, 8]).slice(0, layer, 8, 1)?)?;
        let w = g.constant(w).typed::<f32>(g)?;
        y = ops::MatMul.apply(g, y, w)?;
        y = ops::LeakyRelu { alpha }.apply(g, y)?;
    }
    g.output("y", y)?;
    for threads in [1, 3] {
        let shapes = [3, 5, 9, 2, 40].map(|rows| vec![rows, 8]);
        assert_eq!(templates_for(g, Options::default().threads(threads), shapes)?, 2);
    }
    Ok(())
}

#[test]
fn causal_attention_serves_every_length_of_its_past() -> Result<()> {
    for left_window_size in [-1, 3] {
        let g = &mut Graph::new();
        let past = Some(open_input(g, "x", &[Some(1), Some(2), None, Some(4)])?.erase());
        let new = Some(g.constant(wave(&[1, 2, 2, 4])));
        let op = ops::Attention { is_causal: true, left_window_size, ..Default::default() };
        let y = g.apply(op, &[new, new, new, None, past, past], 1)?[0];
        g.output("y", y)?;
        let shapes = [5, 9, 3, 20, 11, 70].map(|length| vec![1, 2, length, 4]);
        assert_eq!(templates_for(g, Options::default(), shapes)?, 2);
    }
    Ok(())
}

#[test]
fn convolutions_through_columns_serve_every_width() -> Result<()> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[Some(1), Some(2), Some(3), Some(3), None])?;
    let w = g.constant(wave(&[2, 2, 2, 2, 2])).typed::<f32>(g)?;
    let y = ops::ConvTranspose { strides: Some(vec![2; 3]), ..Default::default() }.apply(g, x, w, None)?;
    let y = ops::Conv::default().apply(g, y, w, None)?;
    g.output("y", y)?;
    let shapes = [5, 9, 4, 20, 11, 7].map(|width| vec![1, 2, 3, 3, width]);
    assert_eq!(templates_for(g, Options::default(), shapes)?, 2);
    Ok(())
}

#[test]
fn sizes_that_were_equal_may_come_to_differ() -> Result<()> {
    let shapes = [[3, 3], [5, 5], [6, 6], [2, 5], [5, 2], [7, 7], [3, 9]];
    assert_eq!(templates_for(&attention()?, Options::default(), shapes.map(|[b, s]| vec![b, s, 8]))?, 3);
    Ok(())
}

#[test]
fn a_convolutional_network_is_compiled_once_for_every_width() -> Result<()> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[Some(1), Some(3), Some(8), None])?;
    let (w, v) =
        (g.constant(wave(&[4, 3, 3, 3])).assume::<f32>(), g.constant(wave(&[4, 4, 1, 1])).assume::<f32>());
    let y = ops::Conv { pads: Some(vec![1; 4]), ..Default::default() }.apply(g, x, w, None)?;
    let y = ops::Relu.apply(g, y)?;
    let y = ops::Conv { strides: Some(vec![2, 2]), ..Default::default() }.apply(g, y, v, None)?;
    let y = ops::GlobalAveragePool.apply(g, y)?;
    g.output("y", y)?;
    let templates =
        |widths: [usize; 6]| templates_for(g, Options::default(), widths.map(|width| vec![1, 3, 8, width]));
    assert_eq!(templates([10, 13, 9, 30, 17, 8])?, 2);
    // While every width is even, the stride makes some sizes equal, and the first odd one parts them.
    assert_eq!(templates([8, 12, 9, 30, 17, 10])?, 3);
    Ok(())
}

#[test]
fn a_shape_that_the_graph_cannot_take_is_refused_as_ever() -> Result<()> {
    let g = &mut Graph::new();
    let (x, pairs) = (open_input(g, "x", &[None])?, g.vector([-1_i64, 2]));
    let y = ops::Reshape::default().apply(g, x.erase(), pairs)?;
    g.output("y", y)?;
    let session = Session::new(g.clone())?;
    let run = |length| session.run([("x", &wave(&[length]))]).map(|outputs| outputs[0].shape().to_vec());
    assert_eq!([run(4)?, run(6)?, run(10)?], [[2, 2], [3, 2], [5, 2]]);
    let message = run(7).expect_err("7 is odd").to_string();
    assert!(message.contains("(Reshape): no single value for the -1"), "{message}");
    assert_eq!(run(8)?, [4, 2]);
    assert_eq!(session.compile_counts().templates, 2);
    Ok(())
}

#[test]
fn what_follows_a_cut_is_compiled_once() -> Result<()> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[None])?;
    let positive = ops::Relu.apply(g, x)?;
    let found = ops::NonZero.apply(g, positive)?;
    let y = ops::Gather { axis: 0 }.apply(g, x.erase(), found)?;
    let y = ops::Exp.apply(g, y)?;
    g.output("y", y)?;
    assert_eq!(templates_for(g, Options::default(), (1..8).map(|waves| vec![17 * waves]))?, 4);
    Ok(())
}

#[test]
fn a_loop_that_grows_its_state_and_slices_by_its_counter_is_compiled_once() -> Result<()> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[None])?;
    let mut body = Graph::new();
    let (counter, goes_on) = (body.input::<i64>("counter", [])?, body.input::<bool>("goes_on", [])?);
    let (state, source) = (body.add_input("state", DataType::F32)?, body.capture(g, x)?);
    let (zero, two) = (body.vector([0_i64]), body.vector([2_i64]));
    let start = ops::Unsqueeze.apply(&mut body, counter.erase(), zero)?.typed::<i64>(&body)?;
    let end = ops::Add.apply(&mut body, start, two)?;
    let part = ops::Slice.apply(&mut body, source.erase(), start, end, None, None)?;
    let grown = body.apply(ops::Concat { axis: 0 }, &[Some(state), Some(part)], 1)?[0];
    body.add_output(goes_on)?;
    body.add_output(grown)?;
    let trips = g.scalar(30_i64);
    let y = g.while_loop(&Subgraph::new(body)?, Some(trips), None, &[x.erase()], &[])?[0];
    g.output("y", y)?;

    let (session, x) = (Session::new(g.clone())?, wave(&[40]));
    let y = session.run([("x", &x)])?;
    let parts = x.data::<f32>()?.windows(2).take(30).flatten();
    assert_eq!(y[0].data::<f32>()?, x.data::<f32>()?.iter().chain(parts).copied().collect::<Vec<_>>());
    assert!(session.compile_counts().templates <= 6, "{:?}", session.compile_counts());
    Ok(())
}

/// Divides each element by the length, which it takes as an attribute.
#[op(domain = DOMAIN, elementwise)]
fn share(x: f32, #[attr(default = 1)] among: usize) -> f32 {
    x / among as f32
}

#[op(domain = DOMAIN, composite)]
fn share_equally(g: &mut Graph, x: Value<f32>) -> Result<Value<f32>> {
    Share { among: g.info(x)?.len() }.apply(g, x)
}

/// Stands for a division by the length, until a pattern replaces it.
#[op(domain = DOMAIN, elementwise)]
fn by_length(x: f32) -> f32 {
    x
}

#[pattern(ByLength(x))]
fn divide_by_length(g: &mut Graph, x: Value<f32>) -> Result<Option<Value<f32>>> {
    let length = g.shape(x)?[0];
    let length = g.scalar(length as f32);
    ops::Div.apply(g, x, length).map(Some)
}

#[test]
fn code_that_reads_a_size_stays_right_and_is_named() -> Result<()> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[None])?;
    let y = ShareEqually.apply(g, x)?;
    let y = ByLength.apply(g, y)?;
    g.output("y", y)?;
    let session = Session::new(g.clone())?;
    for length in [2, 4, 8, 16, 32, 4] {
        let y = session.run([("x", &Tensor::vector(vec![1024.0_f32; length]))])?;
        assert_eq!(y[0].data::<f32>()?, vec![1024.0 / (length * length) as f32; length]);
    }
    assert_eq!((session.compile_counts().templates, session.compile_counts().bindings), (5, 0));

    let pins = Session::new(g.clone())?.pins([("x", TensorInfo::new(DataType::F32, [3]))]).join("\n");
    for part in [
        "(ShareEqually) expands to other nodes",
        "pattern `divide_by_length`",
        "a shape is read at",
        "templates.rs:",
    ] {
        assert!(pins.contains(part), "{pins}");
    }
    Ok(())
}

#[op(domain = DOMAIN, view)]
fn as_rows(x: &Layout) -> Result<Layout> {
    x.reshape(&[x.len() / x.shape()[x.rank() - 1].max(1), x.shape()[x.rank() - 1]])
}

// ANCHOR: sizes
/// Replaces `AsRows` by a reshape, where the rows are at least two long.
#[pattern(AsRows(x))]
fn as_reshape(g: &mut Graph, x: Value) -> Result<Option<Value>> {
    let sizes = g.sizes(x)?;
    let Some(&columns) = sizes.last().filter(|&&columns| columns >= 2) else { return Ok(None) };
    let shape = g.vector_of_sizes(&[g.count(x)? / columns, columns]);
    ops::Reshape::default().apply(g, x, shape).map(Some)
}
// ANCHOR_END: sizes

#[test]
fn a_pattern_that_uses_sizes_serves_every_shape() -> Result<()> {
    let g = &mut Graph::new();
    let x = open_input(g, "x", &[None, None, None])?;
    let y = AsRows.apply(g, x.erase())?;
    g.output("y", y)?;
    let shapes = [[2, 3, 4], [3, 5, 7], [4, 4, 4], [9, 2, 3]];
    assert_eq!(templates_for(g, Options::default(), shapes.map(Vec::from))?, 2);
    assert!(Session::new(g.clone())?.plan([("x", &wave(&[2, 3, 4]))])?.graph_text().contains("Reshape"));
    Ok(())
}

#[test]
fn a_budget_holds_for_every_binding() -> Result<()> {
    const BUDGET: usize = 96 << 10;
    let g = &mut Graph::new();
    let mut y = open_input(g, "x", &[None, Some(64)])?;
    for layer in 0..12 {
        let w: Vec<_> = (0..64 * 64).map(|index| ((index * (layer + 2)) as f32).sin() / 8.0).collect();
        let w = g.constant(Tensor::new([64, 64], w)?).typed::<f32>(g)?;
        y = ops::MatMul.apply(g, y, w)?;
    }
    g.output("y", y)?;
    let options = Options::default().threads(1).memory(BUDGET);
    let lengths = (2..40).map(|rows| vec![rows, 64]);
    assert!(templates_for(g, options.clone(), lengths.clone())? <= 8);
    let session = Session::with_options(g.clone(), options)?;
    for shape in lengths {
        assert!(session.plan([("x", &wave(&shape))])?.memory().peak_bytes() <= BUDGET, "{shape:?}");
    }
    Ok(())
}
