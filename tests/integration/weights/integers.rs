//! Between its first `QuantizeLinear` and its last `DequantizeLinear`, a quantised model holds only bytes.

use opweave::prelude::*;
use opweave::{Opt, Options, Session};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

use super::{codes, floats};
use crate::plans::step_ops;

const CHANNELS: usize = 72;

/// A residual block with a depthwise convolution, two pools and a classifier, in QDQ form.
fn network(activations: DataType) -> Result<Graph> {
    let mut nodes = Vec::new();
    let mut quantised = |op: Option<_>, name: &str, scale: &str| {
        nodes.extend(op);
        nodes.push(node("QuantizeLinear", &format!("{name} {scale} zero"), &format!("{name}_bytes")));
        nodes.push(node("DequantizeLinear", &format!("{name}_bytes {scale} zero"), &format!("{name}_real")));
    };
    quantised(None, "x", "fine");
    quantised(Some(node("Conv", "x_real filter", "a").with("pads", vec![1_i64; 4])), "a", "coarse");
    let depthwise =
        node("Conv", "a_real taps", "b").with("group", CHANNELS as i64).with("pads", vec![1_i64; 4]);
    quantised(Some(depthwise), "b", "fine");
    quantised(Some(node("Conv", "b_real mix", "c")), "c", "coarse");
    quantised(Some(node("Add", "c_real a_real", "d")), "d", "coarse");
    quantised(Some(node("MaxPool", "d_real", "e").with("kernel_shape", vec![2_i64, 2])), "e", "coarse");
    quantised(Some(node("GlobalAveragePool", "e_real", "f")), "f", "coarse");
    quantised(Some(node("Flatten", "f_real", "g")), "g", "coarse");
    quantised(Some(node("Gemm", "g_real head", "y").with("transB", 1_i64)), "y", "coarse");

    let weights = [
        ("filter", vec![CHANNELS, 8, 3, 3]),
        ("taps", vec![CHANNELS, 1, 3, 3]),
        ("mix", vec![CHANNELS, CHANNELS, 1, 1]),
        ("head", vec![CHANNELS; 2]),
    ];
    let dequantised = weights
        .iter()
        .map(|(name, _)| node("DequantizeLinear", &format!("{name}_codes steps"), name).with("axis", 0_i64));
    let zero = opweave::eval(
        opweave_ops::Cast::to(activations),
        [Tensor::scalar(if activations == DataType::U8 { 120 } else { -9 })],
    )?;
    let steps: Vec<_> = (0..CHANNELS).map(|channel| 0.001 + channel as f32 * 1e-5).collect();
    let mut main = graph("x", dequantised.chain(nodes), "y_real")
        .constant("zero", zero)
        .constant("steps", Tensor::vector(steps));
    main = main.constant("fine", Tensor::scalar(0.008_f32)).constant("coarse", Tensor::scalar(0.02_f32));
    for (seed, (name, shape)) in weights.iter().enumerate() {
        main = main.constant(&format!("{name}_codes"), codes(DataType::I8, shape, seed as u64));
    }
    Model::new(21, main).import()
}

#[test]
fn a_network_in_qdq_form_runs_on_bytes_from_end_to_end() -> Result<()> {
    for activations in [DataType::U8, DataType::I8] {
        let (model, x) = (network(activations)?, floats(&[2, 8, 9, 7], 1));
        let wanted = Session::with_options(model.clone(), Options::default().opt(Opt::None))?
            .run([("x", &x)])?[0]
            .to_f64s()?;
        for options in [Options::default().threads(2), Options::default().threads(1).memory(96 << 10)] {
            let session = Session::with_options(model.clone(), options)?;
            let got = session.run([("x", &x)])?[0].to_f64s()?;
            // A sum that lies between two steps may be rounded to either.
            let steps: Vec<_> =
                got.iter().zip(&wanted).map(|(got, wanted)| ((got - wanted) / 0.02).abs().round()).collect();
            assert!(steps.iter().all(|&steps| steps <= 1.0) && steps.iter().sum::<f64>() < 15.0, "{steps:?}");

            let mut ops = step_ops(&session.plan([("x", &x)])?);
            ops.retain(|op| !["RemoteLoad", "Transpose"].contains(&&**op));
            let wanted = [
                "Quantize",
                "ByteConv",
                "ByteConv",
                "ByteConv+QuantizedAdd",
                "BytePool",
                "BytePool",
                "ByteProduct",
                "Dequantize",
            ];
            assert_eq!(ops, wanted);
        }
    }
    Ok(())
}

#[test]
fn floats_are_quantised_before_they_are_rearranged() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [6, 8])?;
    let y = opweave_ops::formula(&mut g, || {
        opweave_ops::Expr::from(x).tanh().reshape([6, 2, 4]).permute([1, 0, 2])
    })?;
    let inputs = [y.erase(), g.scalar(0.01_f32).erase(), g.scalar(128_u8).erase()].map(Some);
    let bytes = g.apply(opweave_ops::QuantizeLinear::default(), &inputs, 1)?[0];
    g.output("y", bytes)?;
    let plan = super::checked(&g, &floats(&[6, 8], 1), Options::default(), "heads")?;
    assert_eq!(step_ops(&plan), ["Tanh+Quantize", "Transpose"]);
    Ok(())
}
