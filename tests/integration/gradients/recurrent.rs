//! Gradients of the recurrent layers.

use opweave::ir::{Attributes, Registry};
use opweave_ops::{LinearAttention, Lstm, UpdateRule};

use super::case::{Case, assert_close};
use super::*;

const STEPS: usize = 3;
const BATCH: usize = 2;
const FEATURES: usize = 3;
const SIZE: usize = 2;

/// A layer with every optional input if it has `lengths`, and otherwise with none.
fn layer(
    case: &mut Case,
    name: &str,
    attributes: &Attributes,
    lengths: Option<[i32; BATCH]>,
) -> Result<Vec<Value>> {
    let gates = match name {
        "RNN" => 1,
        "GRU" => 3,
        _ => 4,
    };
    let direction = attributes.read_or("direction", String::new)?;
    let directions = if direction == "bidirectional" { 2 } else { 1 };
    let batch_first = attributes.read_or("layout", || false)?;
    let laid_out = |first, last| if batch_first { [BATCH, first, last] } else { [first, BATCH, last] };
    let mut inputs = vec![
        Some(case.input(&laid_out(STEPS, FEATURES))),
        Some(case.input(&[directions, gates * SIZE, FEATURES])),
        Some(case.input(&[directions, gates * SIZE, SIZE])),
    ];
    if let Some(lengths) = lengths {
        inputs.push(Some(case.input(&[directions, 2 * gates * SIZE])));
        inputs.push(Some(case.g.constant(lengths)));
        inputs.push(Some(case.input(&laid_out(directions, SIZE))));
        if name == "LSTM" {
            inputs.push(Some(case.input(&laid_out(directions, SIZE))));
            inputs.push(Some(case.input(&[directions, 3 * SIZE])));
        }
    }
    let op = Registry::global()?.find("", name, 14)?.create(attributes)?;
    Ok(case.g.apply(op, &inputs, if name == "LSTM" { 3 } else { 2 })?.into_vec())
}

/// Checks `f64` against finite differences, and `f32`, which has other products, against that.
fn check(name: &str, attributes: &Attributes, lengths: Option<[i32; BATCH]>) -> Result<()> {
    let what = format!("{name} {attributes:?}, lengths {lengths:?}");
    let mut case = Case::new(DataType::F64);
    let outputs = layer(&mut case, name, attributes, lengths)?;
    let wanted = case.check(&Autodiff::new(), &outputs, &what)?;

    let mut case = Case::new(DataType::F32);
    let outputs = layer(&mut case, name, attributes, lengths)?;
    let provided = case.weigh(&outputs)?;
    let inputs = case.g.inputs();
    let gradients = Autodiff::new().gradients(&mut case.g, &provided, &inputs)?;
    let found = case.run(&case.session(&gradients, Options::default())?)?;
    assert_close(&found.concat(), &wanted.concat(), 1e-5, &what);
    Ok(())
}

#[test]
fn each_cell_has_the_gradient_of_every_input() -> Result<()> {
    let cells = [
        ("RNN", Attributes::new()),
        ("GRU", Attributes::new()),
        ("GRU", Attributes::new().with("linear_before_reset", &true)),
        ("LSTM", Attributes::new()),
        ("LSTM", Attributes::new().with("input_forget", &true)),
    ];
    for (name, cell) in cells {
        let going = |direction: &str| cell.clone().with("direction", &direction.to_owned());
        check(name, &cell, None)?;
        check(name, &going("bidirectional").with("layout", &true), Some([2, 3]))?;
        check(name, &going("reverse").with("clip", &0.6_f32), Some([3, 0]))?;
    }
    Ok(())
}

#[test]
fn each_activation_has_its_slope() -> Result<()> {
    let lists = [
        ["HardSigmoid", "Relu", "Affine"],
        ["Softplus", "LeakyRelu", "ScaledTanh"],
        ["Softsign", "ThresholdedRelu", "Elu"],
    ];
    for names in lists {
        let attributes = Attributes::new()
            .with("activations", &names.map(str::to_owned).to_vec())
            .with("activation_alpha", &vec![0.3_f32, 0.7])
            .with("activation_beta", &vec![0.4_f32, 1.5]);
        check("LSTM", &attributes, Some([3, 2]))?;
    }
    Ok(())
}

#[test]
fn padding_does_not_reach_a_gradient() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let outputs = layer(&mut case, "GRU", &Attributes::new(), Some([3, 2]))?;
    let inputs = case.g.inputs();
    let gradients = case.g.gradients(outputs[0], &inputs)?;
    let session = case.session(&gradients, Options::default())?;
    let wanted = case.run(&session)?;
    let mut x = case.feeds[0].1.data::<f32>()?.to_vec();
    x[(STEPS * BATCH - 1) * FEATURES..].fill(f32::NAN);
    case.feeds[0].1 = Tensor::new([STEPS, BATCH, FEATURES], x)?;
    assert_eq!(case.run(&session)?, wanted);
    Ok(())
}

#[test]
fn the_gradients_of_the_weights_are_products_after_the_loop() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let inputs = [&[50, 2, 3][..], &[1, 16, 3], &[1, 16, 4]].map(|shape| case.input(shape));
    let y = case.g.apply(Lstm::default(), &inputs.map(Some), 1)?[0];
    let gradients = case.g.gradients(y, &inputs[1..])?;
    let steps = case.session(&gradients, Options::default())?.plan(case.feeds())?.steps();
    let ops =
        steps.iter().map(|step| step.op.as_str()).filter(|op| op.contains("Linear") || op.contains("Rec"));
    assert_eq!(ops.collect::<Vec<_>>(), ["Linear", "Recurrence", "RecurrenceGradient", "Linear", "Linear"]);
    Ok(())
}

#[test]
fn linear_attention_has_gradients() -> Result<()> {
    let mut case = Case::new(DataType::F32);
    let shapes = [&[1, 3, 8][..], &[1, 3, 4], &[1, 3, 6], &[1, 2, 2, 3], &[1, 3, 2], &[1, 3, 2]];
    let inputs = shapes.map(|shape| Some(case.input(shape)));
    let update_rule = UpdateRule::GatedDelta;
    let op = LinearAttention {
        chunk_size: 64,
        kv_num_heads: 2,
        q_num_heads: 4,
        scale: 0.0,
        update_rule,
        v_num_heads: 0,
    };
    let outputs = case.g.apply(op, &inputs, 3)?;
    case.check(&Autodiff::new(), &outputs, "linear attention").map(drop)
}
