//! Old nodes are converted when a newer one raises the model's opset.

use opweave_ops::{Mul, Softmax, Swish};

use super::*;

/// Adds a node that starts at opset 24.
fn raise(g: &mut Graph) {
    let zero = g.scalar(0.0_f32);
    Swish::default().apply(g, zero).unwrap();
}

#[test]
fn a_softmax_can_be_added_to_an_old_model() -> Result<()> {
    let nodes = [
        node("Unsqueeze", "x", "t").with("axes", vec![1]),
        node("Softmax", "t", "u"),
        node("ReduceSum", "u", "y").with("axes", vec![1]).with("keepdims", false),
    ];
    let main = graph("x", nodes, "y").typed("x y", open(&["batch", "2", "2"]));
    let x = [counting(&[3, 2, 2])];
    for (axis, opset) in [(-1, 11), (1, 14)] {
        let mut g = Model::new(11, main.clone()).import()?;
        let y = g.resolve("y")?;
        let probabilities = Softmax { axis }.apply(&mut g, y)?;
        g.output("probabilities", probabilities)?;
        assert_eq!(imports(&proto(&g)), [("", opset)]);
        for (found, wanted) in results(&exported(&g), &x)?.iter().zip(results(&g, &x)?) {
            assert_close(found, &wanted, "softmax");
        }
    }
    Ok(())
}

#[test]
fn every_old_form_converts_whatever_its_shapes() {
    let unary = |op| node(op, "x", "y");
    let cube = || vec![counting(&[2, 3, 4])];
    let image = || counting(&[1, 2, 4, 5]);
    let channels = || counting(&[2]);
    let text = |text: &str| text.to_owned();
    let statistics = |shape: &[usize]| [vec![counting(&[2, 2, 3])], vec![counting(shape); 4]].concat();
    let batch_norm = |outputs| node("BatchNormalization", "x scale b mean var", outputs);
    let old_resize = node("Resize", "x roi scales sizes", "y")
        .with("coordinate_transformation_mode", text("tf_half_pixel_for_nn"))
        .with("nearest_mode", text("floor"));
    let sum = graph("sum slice", [node("Add", "sum slice", "next")], "next next");
    let keys = || counting(&[1, 1, 3, 2]);
    let cases = [
        (11, unary("Softmax"), cube()),
        (11, unary("Softmax"), vec![counting(&[2, 0, 3])]),
        (11, unary("LogSoftmax").with("axis", 0), cube()),
        (11, unary("Hardmax"), cube()),
        (11, unary("Softmax").with("axis", 2), cube()),
        (11, unary("Squeeze").with("axes", vec![0]), vec![counting(&[1, 1, 2])]),
        (11, unary("Squeeze"), vec![counting(&[1, 1, 2])]),
        (11, unary("Unsqueeze").with("axes", vec![-1]), cube()),
        (11, unary("ReduceSum").with("axes", vec![1]), cube()),
        (13, unary("ReduceMean").with("axes", vec![-1]).with("keepdims", false), cube()),
        (13, unary("ReduceLogSumExp"), cube()),
        (9, unary("Clip").with("min", 3.0_f32), cube()),
        (9, unary("Pad").with("pads", vec![1, 0, 0, 0, 0, 2]).with("value", 7.0_f32), cube()),
        (9, unary("Slice").with("starts", vec![1]).with("ends", vec![-1]).with("axes", vec![2]), cube()),
        (9, node("TopK", "x", "y at").with("k", 2), cube()),
        (11, node("Split", "x", "y z").with("axis", 1).with("split", vec![1, 2]), cube()),
        (11, node("Split", "x", "y z"), cube()),
        (13, node("Split", "x", "y z"), cube()),
        (6, unary("Upsample").with("height_scale", 2.0_f32).with("width_scale", 1.5_f32), vec![image()]),
        (
            7,
            unary("Upsample").with("scales", vec![1.0_f32, 1.0, 2.0, 2.0]).with("mode", text("linear")),
            vec![image()],
        ),
        (9, node("Upsample", "x scales", "y"), vec![image(), vector(&[1.0, 1.0, 2.0, 1.5])]),
        (10, node("Resize", "x scales", "y"), vec![image(), vector(&[1.0, 1.0, 1.5, 0.6])]),
        (11, old_resize, vec![image(), vector(&[]), vector(&[]), [1_i64, 2, 7, 3].into()]),
        (6, node("Dropout", "x", "y").with("is_test", true), cube()),
        (7, node("Dropout", "x", "y mask"), cube()),
        (10, node("Dropout", "x", "y mask").with("ratio", 0.2_f32), cube()),
        (6, batch_norm("y").with("is_test", true), statistics(&[2])),
        (7, batch_norm("y").with("spatial", false), statistics(&[2, 3])),
        (9, batch_norm("y"), statistics(&[2])),
        (9, batch_norm("y next_mean next_var"), statistics(&[2])),
        (
            18,
            node("GroupNormalization", "x scale b", "y").with("num_groups", 2),
            vec![counting(&[1, 4, 3]), channels(), channels()],
        ),
        (6, node("Sub", "a b", "y").with("broadcast", true).with("axis", 1), vec![image(), channels()]),
        (6, node("Less", "a b", "y").with("broadcast", true), vec![image(), counting(&[5])]),
        (6, node("PRelu", "x slope", "y"), vec![floats(&[1, 2, 2], &[-1.0; 4]), channels()]),
        (
            6,
            node("Gemm", "a b c", "y").with("broadcast", true),
            vec![counting(&[2, 2]), counting(&[2, 2]), channels()],
        ),
        (
            6,
            node("RNN", "x w r", "y").with("output_sequence", true).with("hidden_size", 1),
            vec![counting(&[2, 1, 1]), counting(&[1, 1, 1]), counting(&[1, 1, 1])],
        ),
        (9, node("Scatter", "x at new", "y"), vec![channels(), [1_i64].into(), vector(&[9.0])]),
        (9, unary("Erf"), vec![[0_i32, 9].into()]),
        (9, unary("Cast").with("to", DataType::I32), cube()),
        (19, unary("Cast").with("to", DataType::F8E4M3Fnuz), vec![vector(&[f32::INFINITY, 1e9, 2.0])]),
        (16, node("GridSample", "x grid", "y"), vec![image(), floats(&[1, 1, 1, 2], &[0.3, -0.2])]),
        (
            10,
            node("RoiAlign", "x rois at", "y"),
            vec![image(), floats(&[1, 4], &[0.0, 1.0, 2.0, 3.0]), [0_i64].into()],
        ),
        (17, unary("DFT"), vec![counting(&[1, 3, 2, 1])]),
        (
            8,
            node("Scan", "_ first x", "last all").with_graph("body", sum).with("num_scan_inputs", 1),
            vec![channels(), counting(&[2, 3])],
        ),
        (
            23,
            node("Attention", "q k v mask", "y"),
            vec![counting(&[1, 1, 2, 2]), keys(), keys(), counting(&[2, 1])],
        ),
    ];
    for (opset, node, inputs) in cases {
        let what = format!("{} {opset}", node.op_type);
        let mut g = single(opset, &node, &inputs).import().unwrap();
        let wanted = results(&g, &inputs).unwrap();
        raise(&mut g);
        let bytes = to_bytes(&g).unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(imports(&ModelProto::decode(&*bytes).unwrap()), [("", 24)], "{what}");
        let found =
            results(&from_bytes(bytes).unwrap(), &inputs).unwrap_or_else(|error| panic!("{what}: {error}"));
        for (found, wanted) in found.iter().zip(&wanted) {
            assert_close(found, wanted, &what);
        }
    }
}

#[test]
fn nodes_in_subgraphs_convert_too() -> Result<()> {
    let lifted = node("Unsqueeze", "x", "p").with("axes", vec![0]);
    let choice = branches("c", lifted, node("Dropout", "x", "q"), "y");
    let mut g = Model::new(11, graph("c x", [choice], "y")).import()?;
    raise(&mut g);
    for (condition, wanted) in [(true, "[1, 2] 1 2"), (false, "[2] 1 2")] {
        assert_eq!(run(&exported(&g), &[("c", Tensor::scalar(condition)), ("x", counting(&[2]))])?, wanted);
    }
    Ok(())
}

#[test]
fn a_node_that_cannot_be_converted_is_named() {
    let resize = node("Resize", "x roi scales", "y")
        .with("coordinate_transformation_mode", "tf_half_pixel_for_nn".to_owned());
    let mut g = Model::new(11, graph("x roi scales", [resize.with("mode", "linear".to_owned())], "y"))
        .import()
        .unwrap();
    assert_eq!(imports(&proto(&g)), [("", 11)]);
    raise(&mut g);
    refused(
        to_bytes(&g),
        "(Swish) starts at 24, and node 0 (Resize) ends at 12 and cannot be converted: no later opset has",
    );
}

// ANCHOR: convert
/// `x * factor`.
#[op(domain = "com.example.versions", name = "Times", since = 2, elementwise)]
fn times(x: f32, factor: f32) -> f32 {
    x * factor
}

/// The form whose factor is an attribute.
#[op(domain = "com.example.versions", name = "Times", since = 1, elementwise, convert = with_factor_input)]
fn times_v1(x: f32, #[attr] factor: f32) -> f32 {
    x * factor
}

fn with_factor_input(op: &TimesV1, g: &mut Graph, node: &Exported) -> Result<Vec<Value>> {
    let factor = g.scalar(op.factor);
    let y = Times.apply(g, node.input("x")?, factor)?;
    Ok(vec![y.erase()])
}
// ANCHOR_END: convert

/// The form that squares: a composite, which needs no hook.
#[op(domain = "com.example.versions", name = "Square", since = 1, until = 1, composite)]
fn old_square(g: &mut Graph, x: Value) -> Result<Value> {
    Mul.apply(g, x, x)
}

#[test]
fn an_authors_old_ops_convert() -> Result<()> {
    let mut g = Graph::new();
    let x = g.add_input("x", open(&["n"]))?;
    let old = TimesV1 { factor: 3.0 }.apply(&mut g, x)?;
    let square = OldSquare.apply(&mut g, old.erase())?;
    g.output("square", square)?;
    assert_eq!(op_types(&proto(&g)), "Times Square");
    let new = Times.apply(&mut g, square, x)?;
    g.output("y", new)?;
    let model = proto(&g);
    assert_eq!((&*op_types(&model), imports(&model)[1]), ("Times Mul Times", ("com.example.versions", 2)));
    assert_eq!(run(&exported(&g), &[("x", vector(&[2.0]))])?, "[1] 36 | [1] 72");
    Ok(())
}
