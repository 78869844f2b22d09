use opweave::ir::{
    AttrValue, Attributes, Dim, Form, Op, OpDefinition, Operator, Port, PortKind, PortType, Registry,
};
use opweave::kernel::Frame;
use opweave::prelude::*;

use super::refusal;

// ANCHOR: by_hand
/// Counts a tensor's elements that are not zero.
#[derive(Debug)]
struct CountNonZero;

static COUNT_NON_ZERO: OpDefinition = {
    let mut definition =
        OpDefinition::new("com.example", "CountNonZero", Form::Kernel, |_| Ok(CountNonZero.into()));
    definition.inputs = const { &[Port::new("x", PortKind::In, PortType::Fixed(DataType::F32))] };
    definition.outputs =
        const { &[Port::new("count", PortKind::Out, PortType::Fixed(DataType::I64)).shape(&[] as &[Dim])] };
    definition
};

impl Op for CountNonZero {
    fn definition(&self) -> &'static OpDefinition {
        &COUNT_NON_ZERO
    }

    fn run(&self, frame: &mut Frame<'_>) -> Result<()> {
        let (x, mut count): (In<f32>, Out<i64>) = (frame.input(0)?, frame.output(0)?);
        count[0] = x.iter().filter(|&&value| value != 0.0).count() as i64;
        Ok(())
    }
}
// ANCHOR_END: by_hand

#[test]
fn an_op_can_be_written_by_hand() -> Result<()> {
    let op: Operator = Registry::new([&COUNT_NON_ZERO])?
        .find("com.example", "CountNonZero", 3)?
        .create(&Attributes::new())?;
    assert_eq!(opweave::eval(op, [[1.0_f32, 0.0, 2.0]])?, Tensor::scalar(2_i64));
    Ok(())
}

#[test]
fn a_second_registration_is_an_error() {
    let message = refusal(Registry::new([&COUNT_NON_ZERO, &COUNT_NON_ZERO]));
    assert!(message.contains("com.example.CountNonZero:1 is registered twice"), "{message}");
}

#[test]
fn the_highest_version_not_above_the_opset_is_chosen() -> Result<()> {
    let registry = Registry::global()?;
    for (opset, since) in [(6, 6), (12, 7), (13, 13), (18, 14)] {
        assert_eq!(registry.find("", "Add", opset)?.to_string(), format!("ai.onnx.Add:{since}"));
    }
    assert!(registry.exact("ai.onnx", "Add", 13).is_some() && registry.exact("ai.onnx", "Add", 12).is_none());
    assert!(registry.find("ai.graphcore", "RemoteLoadInplace", 1)?.inplace);
    assert!(refusal(registry.find("", "Erf", 8)).contains("it starts at 9"));
    assert!(refusal(registry.find("", "Sigmod", 13)).contains("did you mean `Sigmoid`?"));
    assert!(refusal(registry.find("com.mine", "Frob", 1)).contains("use my_ops as _;"));
    Ok(())
}

#[test]
fn attributes_are_enforced() -> Result<()> {
    let load = Registry::global()?.find("ai.graphcore", "RemoteLoad", 1)?;
    let with = |name: &'static str, value| {
        let mut attributes = Attributes::new();
        attributes.set(name, value);
        load.create(&attributes)
    };
    assert!(refusal(load.create(&Attributes::new())).contains("the attribute `bufferid` is missing"));
    assert!(refusal(with("buffer_id", AttrValue::Int(0))).contains("did you mean `bufferid`?"));
    assert!(refusal(with("bufferid", AttrValue::Float(0.5))).contains("expected an integer, but found 0.5"));
    assert_eq!(format!("{:?}", with("bufferid", AttrValue::Int(3))?), "RemoteLoad<bufferid = 3>");
    Ok(())
}
