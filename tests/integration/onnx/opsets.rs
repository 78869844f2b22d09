//! Which opset and IR version a model is written at.

use opweave::format::onnx::Export;
use opweave_ops::{
    Add, ArgMax, Cast, Concat, GatherNd, Gemm, Mod, Neg, Reduction, ScatterElements, Sin, Softmax,
};

use super::*;

/// A graph of one new node, whose inputs have these types and shapes.
fn built(op: impl Into<Operator>, inputs: &[(DataType, &[usize])]) -> Graph {
    let mut g = Graph::new();
    let mut values = Vec::new();
    for (index, &(dtype, shape)) in inputs.iter().enumerate() {
        values.push(Some(g.add_input(&format!("x{index}"), TensorInfo::new(dtype, shape)).unwrap()));
    }
    let y = g.apply(op, &values, 1).unwrap()[0];
    g.output("y", y).unwrap();
    g
}

#[test]
fn a_new_node_takes_the_oldest_opset_that_serves() {
    use DataType::{BF16, F8E4M3Fn, F32, I8, I32, I64};
    let matrix = (F32, &[2_usize, 2][..]);
    let scatter =
        |reduction| built(ScatterElements { axis: 0, reduction }, &[matrix, (I64, &[1, 1]), (F32, &[1, 1])]);
    let cases = [
        (built(Gemm::default(), &[matrix, matrix]), "Gemm", 13, 7),
        (built(Gemm::default(), &[(F32, &[3, 2, 2]), matrix]), "MatMul", 13, 7),
        (built(Sin, &[matrix]), "Sin", 7, 4),
        (built(Sin, &[(BF16, &[2])]), "Sin", 22, 10),
        (built(Add, &[(I8, &[2]), (I8, &[2])]), "Add", 14, 7),
        (built(Cast::to(I32), &[matrix]), "Cast", 13, 7),
        (built(Cast::to(F8E4M3Fn), &[matrix]), "Cast", 19, 9),
        (built(Cast::to(DataType::F8E4M3Fnuz), &[matrix]), "Cast", 24, 12),
        (built(opweave_ops::Shape { start: 1, end: None }, &[matrix]), "Shape", 15, 8),
        (built(Mod { fmod: true }, &[matrix, matrix]), "Mod", 13, 7),
        (built(Mod { fmod: false }, &[matrix, matrix]), "Mod", 28, 14),
        (built(GatherNd::default(), &[matrix, (I32, &[1, 1])]), "Cast GatherND", 13, 7),
        (scatter(Reduction::None), "ScatterElements", 13, 7),
        (scatter(Reduction::Add), "ScatterElements", 16, 8),
        (scatter(Reduction::Max), "ScatterElements", 18, 8),
        (scatter(Reduction::Mean), "ScatterElements", 29, 14),
    ];
    for (g, ops, opset, ir_version) in cases {
        let model = proto(&g);
        assert_eq!(
            (&*op_types(&model), imports(&model), model.ir_version),
            (ops, vec![("", opset)], ir_version)
        );
    }
}

#[test]
fn a_type_that_no_opset_has_is_refused() {
    let g = built(opweave_ops::Shrink::default(), &[(DataType::BF16, &[2])]);
    refused(to_bytes(&g), "(Shrink): ai.onnx.Shrink:9 does not allow bf16 for input 0");
}

#[test]
fn the_cap_counts_types_and_attributes() {
    let capped = |g: &Graph, max_opset| {
        let mut export = Export::default();
        export.max_opset = max_opset;
        export.to_bytes(g).map(|bytes| ModelProto::decode(&*bytes).unwrap())
    };
    let vector = (DataType::F32, &[2_usize][..]);
    refused(capped(&built(Sin, &[(DataType::BF16, &[2])]), 21), "needs opset 22");
    refused(
        capped(&built(ArgMax { select_last_index: true, ..Default::default() }, &[vector]), 11),
        "needs opset 12",
    );
    refused(
        capped(&built(Concat { axis: -1 }, &[vector]), 10),
        "needs opset 11 of ai.onnx, but at most 10 is allowed\nhelp: raise `max_opset`",
    );
    assert_eq!(imports(&capped(&built(Concat { axis: 0 }, &[vector]), 10).unwrap()), [("", 7)]);

    // The old softmax has another default axis, and another meaning for any but the last.
    let cube = [(DataType::F32, &[2_usize, 2, 2][..])];
    let model = capped(&built(Softmax { axis: -1 }, &cube), 11).unwrap();
    assert_eq!(model.graph.unwrap().node[0].attribute, [attribute("axis", -1)]);
    refused(capped(&built(Softmax { axis: 1 }, &cube), 11), "needs opset 13");
}

#[test]
fn calls_and_copies_become_standard_ops() -> Result<()> {
    let mut step = Graph::named("step");
    let inner = step.input::<f32>("x", [1])?;
    let next = Neg.apply(&mut step, inner)?;
    step.output("y", next)?;
    let step = Subgraph::new(step)?;
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [1])?.erase();
    let once = g.call(&step, &[x])?[0];
    let copy = opweave::system::Duplicate.apply(&mut g, once)?;
    let y = g.repeat(&step, 2, &[copy])?[0];
    g.output("y", y)?;
    let model = proto(&g);
    assert_eq!((&*op_types(&model), imports(&model)), ("Neg Loop", vec![("", 13)]));
    let body = model.graph.as_ref().unwrap().node[1].subgraphs().next().unwrap();
    let counter = body.input[0].r#type.as_ref().unwrap().to_declared()?;
    assert_eq!(counter.to_string(), "i64[]", "onnxruntime needs its shape");
    assert_eq!(run(&exported(&g), &[("x", vector(&[2.0]))])?, "[1] -2");
    Ok(())
}
