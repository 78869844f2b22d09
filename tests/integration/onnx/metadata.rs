//! What a model says about itself survives an edit, training and export.

use opweave::format::onnx::proto::StringStringEntryProto;
use opweave_ops::{Optimizer, ReduceMean, Softmax, Training};

use super::*;

fn properties(key: &str) -> Vec<StringStringEntryProto> {
    vec![StringStringEntryProto { key: key.into(), value: "a \"value\"\n".into() }]
}

fn described() -> ModelProto {
    let mut product = node("MatMul", "x w", "t").named("product");
    (product.doc_string, product.metadata_props) = ("the node".into(), properties("node"));
    let mut old = node("Squeeze", "t", "y").with("axes", vec![1]);
    old.doc_string = "the converted node".into();
    let main = graph("x", [product, old], "y").constant("w", counting(&[2, 2]));
    let mut main = main.typed("x", open(&["batch", "1", "2"])).typed("y", open(&["batch", "2"]));
    (main.name, main.doc_string, main.metadata_props) =
        ("net".into(), "the graph".into(), properties("graph"));
    main.input[0].doc_string = "the input".into();
    main.output[0].doc_string = "the output".into();
    main.initializer[0].doc_string = "the weight".into();
    ModelProto {
        producer_name: "maker".into(),
        producer_version: "1.2".into(),
        domain: "com.example".into(),
        model_version: 7,
        doc_string: "the model".into(),
        metadata_props: properties("labels"),
        ..Model::new(11, main).0
    }
}

#[track_caller]
fn assert_kept(saved: ModelProto) {
    let original = described();
    let header = |model: &ModelProto| ModelProto { graph: None, opset_import: Vec::new(), ..model.clone() };
    assert_eq!(header(&saved), header(&original));
    let (saved, original) = (saved.graph.unwrap(), original.graph.unwrap());
    assert_eq!((&saved.name, &saved.doc_string), (&original.name, &original.doc_string));
    assert_eq!(saved.metadata_props, original.metadata_props);
    assert_eq!((&saved.input, &saved.output), (&original.input, &original.output));
    assert_eq!(saved.initializer[0].doc_string, "the weight");
    assert_eq!(saved.node[0], original.node[0]);
    assert_eq!(saved.node[1].doc_string, "the converted node");
}

#[test]
fn metadata_survives_an_edit() -> Result<()> {
    let mut g = Model(described()).import()?;
    assert_eq!(g.metadata().unwrap().model_version, 7);
    let y = g.resolve("y")?;
    let probabilities = Softmax { axis: 0 }.apply(&mut g, y)?;
    g.replace_value(y, probabilities)?;
    assert_eq!(imports(&proto(&g)), [("", 13)]);
    assert_kept(proto(&g));
    Ok(())
}

#[test]
fn metadata_survives_training() -> Result<()> {
    let original = Model(described()).import()?;
    let mut g = original.clone();
    g.fix_shape(g.resolve("x")?, [3, 1, 2])?;
    g.infer_shapes()?;
    let y = g.resolve("y")?;
    let loss = ReduceMean::default().apply(&mut g, y, None)?;
    let mut trainer = Training::new(Optimizer::sgd(0.1)).weights(|name| name == "w").start(g, loss)?;
    trainer.step([("x", &counting(&[3, 1, 2]))])?;
    assert_eq!(trainer.trained_model()?.metadata(), original.metadata());
    assert_kept(proto(&trainer.with_weights(&original)?));
    Ok(())
}

#[test]
fn a_new_graph_can_be_described() {
    let mut g = Graph::new();
    assert_eq!(proto(&g).producer_name, "opweave");
    g.metadata_mut().properties.push(("labels".into(), "cat,dog".into()));
    assert_eq!(exported(&g).metadata().unwrap().properties, g.metadata().unwrap().properties);
}
