//! An author's patterns on standard ops match those that are found from their parts, and `plan --explain` says why
//! a pattern does not match.

use std::process::Command;

use opweave::format::{onnx, read_npz, write_npz};
use opweave::ir::{Declared, Extent};
use opweave_ops::{
    Add, Concat, Div, Expand, IsNan, MatMul, Mul, Neg, Pow, ReduceMean, Relu, Shape as ShapeOf, Softmax,
    Sqrt, Unsqueeze, Where,
};

use super::declared::{Hold, Squash, Stretch};
use super::*;

impl Model {
    /// An input with one open axis.
    fn open(&self, shape: &[usize], axis: usize) -> Value {
        let name = format!("x{}", self.feeds.borrow().len());
        let mut extents: Vec<_> = shape.iter().copied().map(Extent::Fixed).collect();
        extents[axis] = "length".into();
        self.feeds.borrow_mut().push((name.clone(), self.random(shape)));
        self.graph.borrow_mut().add_input(&name, Declared::new(DataType::F32, extents)).unwrap()
    }

    fn signed(&self, values: &[i64]) -> Value {
        self.constant(values.to_vec())
    }
}

/// As a Llama that PyTorch exports has it.
fn norm(m: &Model, x: Value, w: Value, epsilon: f32) -> Value {
    let mean = m.op(ReduceMean::default(), [m.op(Pow, [x, m.number(2.0)]), m.signed(&[-1])]);
    let root = m.op(Sqrt, [m.op(Add, [mean, m.number(epsilon)])]);
    m.op(Mul, [w, m.op(Mul, [x, m.op(Div, [m.number(1.0), root])])])
}

/// The same, with four heads that share two. `hide` masks the scores.
fn attention(m: &Model, x: Value, hide: impl Fn(Value) -> Value) -> Value {
    let heads = |count: usize| {
        let projected = m.op(MatMul, [x, m.weight(&[8, 2 * count])]);
        m.transpose(m.op(Reshape::default(), [projected, m.signed(&[1, -1, count as i64, 2])]), &[0, 2, 1, 3])
    };
    let repeated = |x: Value| {
        let length = m.op(ShapeOf { start: 2, end: Some(3) }, [x]);
        let shape = m.op(Concat { axis: 0 }, [m.ints(&[1, 2, 2]), length, m.ints(&[2])]);
        let wide = m.op(Expand, [m.op(Unsqueeze, [x, m.ints(&[2])]), shape]);
        m.op(Reshape::default(), [wide, m.signed(&[1, 4, -1, 2])])
    };
    let (q, k, v) = (heads(4), repeated(heads(2)), repeated(heads(2)));
    let [q, kt] = [q, m.transpose(k, &[0, 1, 3, 2])].map(|x| m.op(Mul, [x, m.number(0.75)]));
    let weights = m.op(Softmax::default(), [hide(m.op(MatMul, [q, kt]))]);
    let weights = m.op(Where, [m.op(IsNan, [weights]), m.number(0.0), weights]);
    let y = m.transpose(m.op(MatMul, [weights, v]), &[0, 2, 1, 3]);
    m.op(Reshape::default(), [y, m.signed(&[1, -1, 8])])
}

/// What the program with the author's patterns says of a model, once its result is found to be right.
fn explained(model: &Model) -> Result<String> {
    let folder = tempfile::tempdir()?;
    onnx::save(&model.graph.borrow(), folder.path().join("m.onnx"))?;
    let feeds = model.feeds.borrow().clone();
    let named: Vec<_> = feeds.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    write_npz(folder.path().join("in.npz"), &named)?;
    let opweave = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_with_patterns"));
        let output = command.args(line.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    opweave("run m.onnx --inputs in.npz --output out.npz");
    let found = read_npz(folder.path().join("out.npz"))?.remove(0).1.to_f64s()?;
    let wanted = model.compile(Options::default().patterns(false))?.1[0].to_f64s()?;
    assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?} is not {wanted:?}");
    Ok(opweave("plan m.onnx --inputs in.npz --explain"))
}

/// How many steps of a plan, which are the lines that start with a number, hold an op.
fn count(plan: &str, op: &str) -> usize {
    let steps =
        plan.lines().filter(|line| line.trim_start().starts_with(|first: char| first.is_ascii_digit()));
    steps.filter(|line| line.contains(op)).count()
}

#[test]
fn a_decoders_norms_and_attention_are_matched_and_no_size_is_pinned() -> Result<()> {
    let model = Model::of(|m| {
        let mut x = m.open(&[1, 5, 8], 1);
        let mask = m.open(&[1, 1, 1, 5], 3);
        for _ in 0..2 {
            let normal = norm(m, x, m.weight(&[8]), 1e-5);
            x = m.op(Add, [x, attention(m, normal, |scores| m.op(Add, [scores, mask]))]);
        }
        x
    });
    let plan = explained(&model)?;
    assert_eq!([count(&plan, "MyNorm"), count(&plan, "MyAttention")], [2, 2], "{plan}");
    assert!(count(&plan, "Mul") == 0 && !plan.contains("pinned") && !plan.contains("`rms_norm`"), "{plan}");
    Ok(())
}

#[test]
fn a_scale_that_is_an_input_is_the_norms_own() -> Result<()> {
    let plan = explained(&Model::of(|m| norm(m, m.input(&[3, 8]), m.input(&[8]), 1e-5)))?;
    assert_eq!([count(&plan, "MyNorm"), count(&plan, "Mul")], [1, 0], "{plan}");
    Ok(())
}

#[test]
fn what_no_pattern_takes_keeps_its_kernel() -> Result<()> {
    // The first is declined, and the second is taken apart.
    for epsilon in [0.25, 0.5] {
        let model =
            Model::of(|m| m.op(Add, [norm(m, m.input(&[3, 8]), m.weight(&[8]), epsilon), m.weight(&[8])]));
        let plan = explained(&model)?;
        assert_eq!([count(&plan, "RowNorm"), count(&plan, "Add"), count(&plan, "Mul")], [1, 0, 0], "{plan}");
        assert!(plan.contains("`use_my_norm`") || epsilon == 0.5, "{plan}");
    }
    let model = Model::of(|m| {
        let hidden = m.feed(Tensor::new([1, 3], [false, true, false]).unwrap());
        attention(m, m.input(&[1, 3, 8]), |scores| m.op(Where, [hidden, m.number(f32::NEG_INFINITY), scores]))
    });
    let plan = explained(&model)?;
    assert_eq!(count(&plan, "ScaledDotProduct"), 1, "{plan}");
    assert!(plan.contains("where the pattern has a value of f32"), "{plan}");
    Ok(())
}

#[test]
fn the_authors_patterns_pass_their_self_test() -> Result<()> {
    let names = ["use_my_norm", "take_apart", "use_my_attention", "as_norm", "as_attention"];
    let output = Command::new(env!("CARGO_BIN_EXE_with_patterns")).arg("check").args(names).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("patterns: 5 passed"), "{printed}");
    Ok(())
}

#[test]
fn a_plan_says_why_a_pattern_does_not_match() -> Result<()> {
    type Build = fn(&Model, Value) -> Value;
    let cases: [(&str, Build, &str); 8] = [
        ("tenth", |m, x| m.op(Relu, [x]), "no value is the result of Hold"),
        (
            "tenth",
            |m, x| m.op(Hold, [m.op(Relu, [x])]),
            "Hold reads the f32 result of Relu where the pattern has the result of Mul",
        ),
        (
            "tenth",
            |m, x| m.op(Hold, [m.op(Mul, [m.number(0.2), x])]),
            "where the pattern has the constant 0.1",
        ),
        ("fuse_gate", |m, x| m.op(Mul, [x, m.op(Squash, [m.op(Neg, [x])])]), "the same value as elsewhere"),
        (
            "absorb_factor",
            |m, x| m.op(Stretch { by: 2.0 }, [m.op(Mul, [x, x])]),
            "the pattern has a constant number",
        ),
        ("offset_by_weight", |m, x| m.op(Hold, [m.op(Add, [x, x])]), "the function declines"),
        (
            "fuse_gate",
            |m, x| {
                let squashed = m.op(Squash, [x]);
                m.op(Add, [m.op(Mul, [x, squashed]), squashed])
            },
            "is needed elsewhere",
        ),
        (
            "rms_norm",
            |m, x| {
                let mean = m.op(ReduceMean::default(), [m.op(Mul, [x, x]), m.ints(&[0])]);
                m.op(Div, [x, m.op(Sqrt, [mean])])
            },
            "the function declines",
        ),
    ];
    for (name, build, words) in cases {
        let model = Model::of(|m| build(m, m.input(&[2, 3])));
        let lines = model.compile(Options::default().explain(true))?.0.explain();
        let start = format!("pattern `{name}` does not match");
        assert!(
            lines.iter().any(|line| line.starts_with(&start) && line.contains(words)),
            "{name}: {lines:#?}"
        );
        assert!(!model.compile(Options::default())?.0.explain().concat().contains("does not match"));
    }
    let matched = Model::of(|m| m.op(Hold, [m.op(Mul, [m.input(&[2]), m.number(0.1)])]));
    assert!(!matched.compile(Options::default().explain(true))?.0.explain().concat().contains("`tenth`"));
    Ok(())
}

#[test]
fn misses_for_one_reason_share_a_line() -> Result<()> {
    let mut g = Graph::new();
    let mut x = g.input::<f32>("x", [2])?;
    for layer in ["first", "second"] {
        let rectified = Relu.apply(&mut g, x)?;
        x = Hold.apply(&mut g, rectified)?;
        g.set_node_name(g.producer(x).unwrap(), layer)?;
    }
    g.add_output(x)?;
    let lines = Session::with_options(g, Options::default().explain(true))?.plan_shapes([])?.explain();
    let line = lines.iter().find(|line| line.contains("`tenth`")).unwrap();
    assert_eq!(format!("{line}\n"), include_str!("explained.txt"));
    Ok(())
}
