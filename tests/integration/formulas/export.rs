//! Composites as the functions of an exported model.

use opweave::Session;
use opweave::format::onnx::proto::{Message, ModelProto, NodeProto};
use opweave::format::onnx::{Export, from_bytes, to_bytes};
use opweave::ir::Declared;
use opweave_ops::prelude::*;

use super::listings::{AlibiAttention, GemmaNorm, SmoothedCrossEntropy};
use super::{assert_close, open_input, wave};

const DOMAIN: &str = "test.functions";

fn proto(g: &Graph) -> ModelProto {
    ModelProto::decode(&*to_bytes(g).unwrap()).unwrap()
}

/// The name and the overload of each function.
fn functions(model: &ModelProto) -> Vec<String> {
    model.functions.iter().map(|function| format!("{}{}", function.name, function.overload)).collect()
}

/// A model as a program would load it that has only the standard ops.
fn without_ops(model: &ModelProto) -> Result<Graph> {
    fn rename(domain: &mut String) {
        if !domain.is_empty() {
            domain.push_str(".unlinked");
        }
    }
    fn rename_in(nodes: &mut [NodeProto]) {
        for node in nodes {
            rename(&mut node.domain);
            for body in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
                rename_in(&mut body.node);
            }
        }
    }
    let mut model = model.clone();
    rename_in(&mut model.graph.as_mut().unwrap().node);
    model.opset_import.iter_mut().for_each(|import| rename(&mut import.domain));
    for function in &mut model.functions {
        rename(&mut function.domain);
        rename_in(&mut function.node);
        function.opset_import.clone_from(&model.opset_import);
    }
    from_bytes(model.encode_to_vec())
}

fn run(g: &Graph, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let session = Session::new(g.clone())?;
    let names = session.inputs().iter().map(|input| &*input.name);
    Ok(session.run(names.zip(tensors))?.into_vec())
}

/// Checks that a graph's model gives its results, with its ops and without them.
#[track_caller]
fn assert_exports(g: &Graph, model: &ModelProto, runs: &[Vec<Tensor>]) -> Result<()> {
    for loaded in [from_bytes(model.encode_to_vec())?, without_ops(model)?] {
        for tensors in runs {
            for (found, wanted) in run(&loaded, tensors)?.iter().zip(run(g, tensors)?) {
                assert_eq!(found.info(), wanted.info());
                assert_close(found, &wanted.to_f64s()?, 1e-5);
            }
        }
    }
    Ok(())
}

/// A graph of one node on inputs of `f32`, in whose shapes 0 is open.
fn alone(op: impl Into<Operator>, shapes: &[&[usize]]) -> Result<Graph> {
    let mut g = Graph::new();
    let mut inputs = Vec::new();
    for (index, shape) in shapes.iter().enumerate() {
        inputs.push(Some(open_input(&mut g, &format!("x{index}"), DataType::F32, shape)?));
    }
    let y = g.apply(op, &inputs, 1)?[0];
    g.output("y", y)?;
    Ok(g)
}

fn waves(shapes: &[&[usize]]) -> Vec<Tensor> {
    shapes.iter().enumerate().map(|(seed, shape)| wave(shape, seed)).collect()
}

#[test]
fn a_node_stays_and_gains_a_function() -> Result<()> {
    let g = alone(GemmaNorm { epsilon: 0.5 }, &[&[2, 3], &[3]])?;
    let model = proto(&g);
    assert_eq!((functions(&model), model.ir_version), (vec!["GemmaNorm".to_owned()], 8));
    let loaded = from_bytes(model.encode_to_vec())?;
    let ops: Vec<_> =
        loaded.nodes().map(|node| node.op().downcast::<GemmaNorm>().map(|op| op.epsilon)).collect();
    assert_eq!(ops, [Some(0.5)]);
    assert_eq!(proto(&loaded).functions, model.functions);
    assert_exports(&g, &model, &[waves(&[&[2, 3], &[3]])])
}

#[test]
fn a_function_serves_every_open_size() -> Result<()> {
    let g = alone(AlibiAttention { window: 3 }, &[&[0, 2, 0, 4][..]; 3])?;
    let sizes = [(1, 1, 1), (3, 2, 7), (2, 5, 5)];
    let runs = sizes.map(|(batch, s, t)| waves(&[&[batch, 2, s, 4], &[batch, 2, t, 4], &[batch, 2, t, 4]]));
    assert_exports(&g, &proto(&g), &runs)?;

    // The last axis is declared open, but the weight leaves it no choice.
    let g = alone(GemmaNorm::default(), &[&[0, 0], &[5]])?;
    assert_exports(&g, &proto(&g), &[waves(&[&[3, 5], &[5]])])?;

    let mut g = Graph::new();
    let logits = open_input(&mut g, "logits", DataType::F32, &[0, 0])?;
    let labels = open_input(&mut g, "labels", DataType::I64, &[0])?;
    let loss = SmoothedCrossEntropy::default().apply(&mut g, logits, labels)?;
    g.output("loss", loss)?;
    assert_exports(&g, &proto(&g), &[vec![wave(&[2, 5], 0), [4_i64, 1].into()]])
}

#[op(domain = DOMAIN, composite)]
fn by_dims(
    #[shape(..rows, s)] x: Expr<f32>,
    #[shape(..rows, t)] y: Expr<f32>,
    #[dim] rows: usize,
    #[dim] s: usize,
    #[dim] t: usize,
) -> Expr<f32> {
    let sums = x.sum(-1) / (s as f32).sqrt() + y.sum(-1) * (0.3 / t as f32);
    sums + rows + (2 * s + 1) + (t as i64 - s as i64) + s / 2 + t.div_ceil(4)
}

#[op(domain = DOMAIN, composite)]
fn rearranged(past: Expr<f32>, x: Expr<f32>) -> Expr<f32> {
    let all = concat(&[past, x], 1);
    let (one, other) = (all + all.positions(1).cast()).halves(-1);
    (one * other).unflatten(-1, [2, -1]).flatten(0, 2)
}

#[op(domain = DOMAIN, composite)]
fn by_graph(g: &mut Graph, x: Value<f32>) -> Result<Value> {
    let shape = g.shape(x)?;
    let swapped = g.vector([shape[1] as i64, (shape[0] * shape[2]) as i64]);
    Reshape::default().apply(g, x.erase(), swapped)
}

#[test]
fn numbers_that_follow_from_open_sizes_are_computed() -> Result<()> {
    let g = alone(ByDims, &[&[0, 0, 0], &[0, 0, 0]])?;
    assert_exports(&g, &proto(&g), &[waves(&[&[2, 3, 5], &[2, 3, 9]]), waves(&[&[1, 4, 6], &[1, 4, 1]])])?;
    let g = alone(Rearranged, &[&[0, 0, 0], &[0, 0, 0]])?;
    assert_exports(&g, &proto(&g), &[waves(&[&[2, 3, 8], &[2, 1, 8]]), waves(&[&[3, 0, 12], &[3, 5, 12]])])?;
    let g = alone(ByGraph, &[&[0, 0, 0]])?;
    assert_exports(&g, &proto(&g), &[waves(&[&[2, 3, 5]])])
}

#[test]
fn uses_that_differ_get_overloads_and_equal_ones_share() -> Result<()> {
    let mut g = Graph::new();
    let mut x = open_input(&mut g, "x", DataType::F32, &[0, 3])?;
    let w = g.constant(wave(&[3], 1));
    for epsilon in [0.5, 2.0, 0.5] {
        x = GemmaNorm { epsilon }.apply(&mut g, x, w)?;
    }
    let [x, w] = [x, w].map(|value| Cast::to(DataType::F16).apply(&mut g, value));
    let y = GemmaNorm { epsilon: 0.5 }.apply(&mut g, x?, w?)?;
    g.output("y", y)?;
    let model = proto(&g);
    assert_eq!(functions(&model), ["GemmaNorm", "GemmaNorm2", "GemmaNorm3"]);
    assert_eq!(model.ir_version, 10);
    assert_exports(&g, &model, &[waves(&[&[4, 3]])])
}

#[op(domain = DOMAIN, composite, private)]
fn mirrored(x: Expr<f32>) -> Expr<f32> {
    x.t() * x.size(-1).cast()
}

#[op(domain = DOMAIN, same_as = RowSumsFormula)]
fn row_sums(#[shape(..rows, d)] x: In<f32>, #[shape(..rows)] mut y: Out<f32>, #[dim] d: usize) {
    for (row, sum) in y.iter_mut().enumerate() {
        *sum = x[row * d..][..d].iter().sum();
    }
}

#[op(domain = DOMAIN, composite, private)]
fn row_sums_formula(#[shape(..rows, _)] x: Expr<f32>) -> Expr<f32> {
    x.sum(-1).squeeze(-1)
}

#[op(domain = DOMAIN, composite)]
fn nested(x: Expr<f32>) -> Expr<f32> {
    RowSums.of(Mirrored.of(Mirrored.of(x).unsqueeze(0)))
}

#[test]
fn functions_nest_and_a_kernel_has_its_formula() -> Result<()> {
    let g = alone(Nested, &[&[0, 0]])?;
    let model = proto(&g);
    assert_eq!(functions(&model), ["Mirrored", "Mirrored2", "RowSums", "Nested"]);
    assert_exports(&g, &model, &[waves(&[&[2, 5]]), waves(&[&[1, 3]])])
}

#[op(domain = DOMAIN, composite)]
fn with_gaps(
    skipped: Option<Expr<f32>>,
    x: Expr<f32>,
    #[known] axes: Expr<i64>,
) -> (Option<Expr<f32>>, Expr<f32>, Expr<f32>) {
    (skipped, x, ReduceMax::default().of(x, Some(axes)))
}

#[test]
fn operands_may_be_left_out_or_returned_as_they_are() -> Result<()> {
    let mut g = Graph::new();
    let x = open_input(&mut g, "x", DataType::F32, &[0, 3])?;
    let axes = g.constant([1_i64]);
    let node = g.add_node(WithGaps, &[None, Some(x), Some(axes)], &[false, true, true])?;
    for output in g.node(node)?.outputs().into_iter().flatten() {
        g.add_output(output)?;
    }
    assert_exports(&g, &proto(&g), &[waves(&[&[2, 3]])])
}

#[op(domain = DOMAIN, composite)]
fn capped(#[shape(n)] x: Expr<f32>, #[dim] n: usize) -> Expr<f32> {
    x * n.min(5000)
}

#[op(domain = DOMAIN, composite)]
fn tabulated(#[shape(n)] x: Expr<f32>, #[dim] n: usize) -> Expr<f32> {
    x + Expr::<f32>::constant(wave(&[n], 0))
}

#[op(domain = DOMAIN, composite)]
fn branching(#[shape(n)] x: Expr<f32>, #[dim] n: usize) -> Expr<f32> {
    if n.is_multiple_of(2) { x } else { -x }
}

#[test]
fn a_body_that_no_function_can_say_has_none() -> Result<()> {
    for op in [Operator::from(Capped), Tabulated.into(), Branching.into()] {
        assert_eq!(functions(&proto(&alone(op.clone(), &[&[0]])?)), [""; 0], "{op}");
        let fixed = alone(op, &[&[3]])?;
        assert_exports(&fixed, &proto(&fixed), &[waves(&[&[3]])])?;
    }

    // The node without a function must not call the other's.
    let mut g = alone(Capped, &[&[3]])?;
    let open = open_input(&mut g, "open", DataType::F32, &[0])?;
    let z = Capped.apply(&mut g, open)?;
    g.output("z", z)?;
    let model = proto(&g);
    assert!(without_ops(&model).is_err_and(|error| error.to_string().contains("Capped")));
    let tensors = waves(&[&[3], &[4]]);
    assert_eq!(run(&from_bytes(model.encode_to_vec())?, &tensors)?, run(&g, &tensors)?);
    Ok(())
}

#[op(domain = DOMAIN, composite)]
fn by_length(x: Expr<f32>) -> Expr<f32> {
    x / x.size(-1).cast()
}

#[test]
fn a_size_that_only_seems_fixed_is_checked() -> Result<()> {
    // Export tries the graph with every element true.
    let mut g = Graph::new();
    let flags = g.input::<bool>("flags", [3])?;
    let found = NonZero.apply(&mut g, flags)?;
    let numbers = Cast::to(DataType::F32).apply(&mut g, found)?;
    let y = ByLength.apply(&mut g, numbers)?;
    g.declare_output(y, Declared::from(DataType::F32))?;
    g.output("y", y)?;
    let model = proto(&g);
    assert_exports(&g, &model, &[vec![[true; 3].into()]])?;
    assert!(run(&without_ops(&model)?, &[[false, true, true].into()]).is_err());
    Ok(())
}

#[op(domain = DOMAIN, composite)]
fn near_zero(x: Expr<f32>) -> Expr<f32> {
    concat(&[x.ln_1p() / x, x.exp_m1() / x, x.mean(0)], 0)
}

#[test]
fn a_function_keeps_to_the_opset_of_its_model() -> Result<()> {
    let g = alone(NearZero, &[&[0]])?;
    let values = [1e-10_f32, 3e-6, -2e-4, 0.9, -0.9, 1.0, 30.0];
    for (max_opset, wanted) in [(29, 18), (13, 13)] {
        let mut export = Export::default();
        export.max_opset = max_opset;
        let model = ModelProto::decode(&*export.to_bytes(&g)?).unwrap();
        assert_eq!(model.opset_import[0].version, wanted);
        assert_exports(&g, &model, &[vec![values.into()]])?;
    }
    Ok(())
}
