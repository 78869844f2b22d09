//! Models that the standard does not allow, or is silent on, and that onnxruntime runs. The values are its own.

use super::*;

/// Checks a node's outputs, and those of its export.
#[track_caller]
fn computes(opset: i64, node: NodeProto, inputs: &[Tensor], wanted: &[Tensor]) {
    let graph = single(opset, &node, inputs).import().unwrap();
    for graph in [exported(&graph), graph] {
        let found = results(&graph, inputs).unwrap();
        assert_eq!(found.len(), wanted.len());
        for (found, wanted) in found.iter().zip(wanted) {
            assert_close(found, wanted, &node.op_type);
        }
    }
}

#[test]
fn stft_takes_a_signal_of_two_axes() {
    let inputs = [counting(&[1, 4]), Tensor::scalar(2_i64), Tensor::scalar(2_i64)];
    let wanted = floats(&[1, 2, 2, 2], &[3.0, 0.0, -1.0, 0.0, 7.0, 0.0, -1.0, 0.0]);
    computes(17, node("STFT", "x step _ length", "y"), &inputs, &[wanted]);
}

#[test]
fn layer_normalization_is_there_before_opset_17() {
    let y = floats(&[2, 2], &[2e-5, 3.99996, 2e-5, 3.99996]);
    let statistics = [floats(&[2, 1], &[1.5, 3.5]), floats(&[2, 1], &[1.99996; 2])];
    let mut inputs = [counting(&[2, 2]), counting(&[2]), counting(&[2])];
    let wanted = [std::slice::from_ref(&y), &statistics[..]].concat();
    computes(11, node("LayerNormalization", "x s b", "y mean inverse"), &inputs, &wanted);
    inputs[0] = Tensor::new([2, 2], [1.0, 2.0, 3.0, 4.0].map(f16::from_f32)).unwrap();
    computes(11, node("LayerNormalization", "x s b", "y"), &inputs, &[y]);
}

#[test]
fn simplified_layer_normalization_is_rms_norm() {
    let y = floats(&[2, 2], &[0.632_454_3, 2.529_817, 0.848_527_8, 2.262_741]);
    let inverse = floats(&[2, 1], &[0.632_454_3, 0.282_842_6]);
    let op = |outputs| node("SimplifiedLayerNormalization", "x s", outputs);
    let inputs = [counting(&[2, 2]), counting(&[2])];
    computes(14, op("y"), &inputs, std::slice::from_ref(&y));
    computes(21, op("y inverse"), &inputs, &[y.clone(), inverse.clone()]);
    computes(21, op("y inverse").with("axis", 1), &inputs, &[y, inverse]);
}

#[test]
fn the_experimental_ops_run() {
    let unary = |op| node(op, "x", "y");
    let bent = |op, beta: f32| unary(op).with("alpha", 2.0_f32).with("beta", beta);
    let crop = |border: [i64; 4]| unary("Crop").with("border", border.to_vec());
    let centred = |across| unary("MeanVarianceNormalization").with("across_channels", across);
    let squares = floats(&[2, 2, 1, 2], &[1.0, 4.0, 9.0, 16.0, 25.0, 36.0, 49.0, 64.0]);
    let image = |values: &[f32]| floats(&[2, 2, 1, 2], values);
    let cases = [
        (bent("Affine", 1.0), counting(&[2]), vector(&[3.0, 5.0])),
        (unary("Affine"), counting(&[2]), counting(&[2])),
        (unary("Scale").with("scale", 2.0_f32), counting(&[2]), vector(&[2.0, 4.0])),
        (bent("ParametricSoftplus", 3.0), vector(&[-1.0, 2.0]), vector(&[0.097_174_66, 12.004_951])),
        (bent("ScaledTanh", 0.5), vector(&[-1.0, 2.0]), vector(&[-0.924_234_3, 1.523_188_4])),
        (unary("ThresholdedRelu"), counting(&[2]), vector(&[0.0, 2.0])),
        (unary("MemcpyToHost"), counting(&[2]), counting(&[2])),
        (unary("MemcpyFromHost"), counting(&[2]), counting(&[2])),
        (
            unary("ImageScaler").with("scale", 2.0_f32).with("bias", vec![1.0_f32, 2.0]),
            counting(&[1, 2, 1, 2]),
            floats(&[1, 2, 1, 2], &[3.0, 5.0, 8.0, 10.0]),
        ),
        (crop([1, 2, 0, 1]), counting(&[1, 1, 4, 4]), floats(&[1, 1, 1, 3], &[10.0, 11.0, 12.0])),
        (
            crop([1, 2, 0, 0]).with("scale", vec![2, 1]),
            counting(&[1, 1, 4, 4]),
            floats(&[1, 1, 2, 1], &[10.0, 14.0]),
        ),
        (
            centred(false).with("normalize_variance", false),
            squares.clone(),
            image(&[-15.5, -12.5, -25.5, -18.5, 8.5, 19.5, 14.5, 29.5]),
        ),
        (
            centred(true),
            squares,
            image(&[
                -1.159_783_6,
                -1.017_769_3,
                -0.781_078_8,
                -0.449_712,
                -0.023_669,
                0.497_05,
                1.112_445_5,
                1.822_517,
            ]),
        ),
    ];
    for (node, input, wanted) in cases {
        computes(8, node, &[input], &[wanted]);
    }
    let bounded = [counting(&[4]), [1_i64].into(), [3_i64].into()];
    computes(9, node("DynamicSlice", "x start end", "y"), &bounded, &[vector(&[2.0, 3.0])]);
    computes(4, unary("Reshape").with("shape", vec![-1]), &[counting(&[2, 2])], &[counting(&[4])]);

    let small = [counting(&[1, 1, 2, 2])];
    refused(results(&single(8, &crop([2, 0, 1, 0]), &small).import().unwrap(), &small), "at least [0, 3]");
}

#[test]
fn an_empty_choice_is_the_default() {
    let blank = |op, inputs| node(op, inputs, "y").with("auto_pad", String::new());
    let x = counting(&[1, 1, 3]);
    computes(
        11,
        blank("Conv", "x w"),
        &[x.clone(), counting(&[1, 1, 2])],
        &[floats(&[1, 1, 2], &[5.0, 8.0])],
    );
    for (op, wanted) in [("MaxPool", [2.0, 3.0]), ("AveragePool", [1.5, 2.5])] {
        let pool = blank(op, "x").with("kernel_shape", vec![2]);
        computes(11, pool, std::slice::from_ref(&x), &[floats(&[1, 1, 2], &wanted)]);
    }
    // The two exceptions, which mean something else to onnxruntime.
    let loss = node("NegativeLogLikelihoodLoss", "x target", "y").with("reduction", String::new());
    computes(13, loss, &[counting(&[2, 2]), [0_i64, 1].into()], &[Tensor::scalar(-5.0_f32)]);
    let resize = node("Resize", "x _ scales", "y").with("nearest_mode", String::new());
    computes(13, resize, &[counting(&[2]), vector(&[2.0])], &[vector(&[1.0, 1.0, 1.0, 2.0])]);
}

#[test]
fn an_empty_list_is_the_default() {
    let none = Vec::<i64>::new;
    let resize = node("Resize", "x _ scales", "y").with("axes", none());
    computes(18, resize, &[counting(&[2]), vector(&[2.0])], &[vector(&[1.0, 1.0, 2.0, 2.0])]);
    let fold = node("Col2Im", "x image block", "y").with("pads", none()).with("strides", none());
    let inputs = [counting(&[1, 2, 2]), [1_i64, 3].into(), [1_i64, 2].into()];
    computes(18, fold, &inputs, &[floats(&[1, 1, 1, 3], &[1.0, 5.0, 4.0])]);
}

#[test]
fn an_empty_part_of_a_concat_may_have_any_other_sizes() {
    let concat = || node("Concat", "a b", "y").with("axis", 0);
    computes(13, concat(), &[counting(&[0, 5]), counting(&[1, 2])], &[counting(&[1, 2])]);
    computes(13, concat(), &[counting(&[1, 2]), counting(&[0, 0])], &[counting(&[1, 2])]);
    computes(13, concat(), &[counting(&[0, 5]), counting(&[0, 2])], &[counting(&[0, 5])]);
    // onnxruntime gives three rows of uninitialised memory for these.
    let inputs = [counting(&[1, 2]), counting(&[3, 0])];
    refused(results(&single(13, &concat(), &inputs).import().unwrap(), &inputs), "may differ only on axis 0");
}

#[test]
fn one_element_serves_for_a_scalar_input() {
    let main = graph("x k", [node("Mul", "x k", "y")], "y").typed("x", open(&["2"])).typed("k", open(&[]));
    let feeds = |k| [("x", counting(&[2])), ("k", k)];
    let model = Model::new(13, main.clone());
    gives(&model, &feeds(vector(&[3.0])), "[2] 3 6");
    gives(&model, &feeds(floats(&[1, 1], &[3.0])), "[2] 3 6");
    fails(&model, &feeds(counting(&[2])), "expected f32[], but was given f32[2]");
    gives(&Model::new(13, main.constant("k", [4.0_f32])), &[("x", counting(&[2]))], "[2] 4 8");
}

#[test]
fn a_scalar_and_a_list_of_one_serve_for_each_other_in_ops() {
    let clip = || node("Clip", "x low high", "y");
    computes(13, clip(), &[counting(&[3]), vector(&[2.0]), vector(&[2.5])], &[vector(&[2.0, 2.0, 2.5])]);
    let bounds = [1.0, 3.0, 1.0].map(|bound| vector(&[bound]));
    computes(11, node("Range", "start limit step", "y"), &bounds, &[counting(&[2])]);
    computes(
        13,
        node("Unsqueeze", "x axis", "y"),
        &[counting(&[2]), Tensor::scalar(0_i64)],
        &[counting(&[1, 2])],
    );
    computes(14, node("CumSum", "x axis", "y"), &[counting(&[2]), [0_i64].into()], &[vector(&[1.0, 3.0])]);
    let choice = branches("c", node("Neg", "x", "p"), node("Abs", "x", "q"), "y");
    gives(
        &Model::new(16, graph("c x", [choice], "y")),
        &[("c", [true].into()), ("x", counting(&[1]))],
        "[1] -1",
    );
}

#[test]
fn squeeze_may_name_an_axis_twice() {
    computes(11, node("Squeeze", "x", "y").with("axes", vec![0, 0]), &[counting(&[1, 2])], &[counting(&[2])]);
}
