//! Changes a model field by field, so that it still decodes and often still imports.

use fastrand::Rng;
use opweave::format::onnx::proto::{
    AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto,
};
use opweave::ir::{Declared, Registry};
use opweave::tensor::{DataType, Tensor, TensorInfo};

const INTEGERS: [i64; 12] = [
    64,
    255,
    1 << 16,
    i32::MAX as i64,
    1 << 31,
    1 << 32,
    1 << 40,
    1 << 62,
    i64::MAX,
    i64::MIN,
    -(1 << 31),
    -100,
];
const FLOATS: [f32; 12] =
    [0.0, -0.0, 0.5, 1.0, -1.0, 3.0, 1e-30, 1e9, 3e38, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

fn integer(rng: &mut Rng) -> i64 {
    if rng.u8(..3) == 0 { INTEGERS[rng.usize(..INTEGERS.len())] } else { rng.i64(-2..7) }
}

fn float(rng: &mut Rng) -> f32 {
    FLOATS[rng.usize(..FLOATS.len())]
}

fn pick<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Adds, removes or replaces an item.
fn edit<T>(items: &mut Vec<T>, item: T, rng: &mut Rng) {
    match (rng.u8(..5), rng.usize(..=items.len())) {
        (0, at) if at < items.len() => drop(items.remove(at)),
        (1.., at) if at < items.len() && rng.u8(..4) > 0 => items[at] = item,
        (_, at) => items.insert(at, item),
    }
}

/// Makes one change, if it finds the kind of thing that it chose to change.
pub fn mutate(model: &mut ModelProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..12) {
        0 => pick(&mut model.opset_import, rng)?.version = rng.i64(1..30),
        1 | 2 => model.model_version ^= 1 << rng.u8(..10),
        _ => graph(model.graph.as_mut()?, rng)?,
    }
    Some(())
}

/// Adds another model's graph, which then reads this one's output.
pub fn append(model: &mut ModelProto, other: ModelProto) -> Option<()> {
    let (graph, mut other) = (model.graph.as_mut()?, other.graph?);
    let (joint, last) = (other.input.first()?.name.clone(), graph.output.first()?.name.clone());
    other.input.remove(0);
    other.initializer.retain(|tensor| tensor.name != joint);
    let suffix = graph.node.len();
    let rename = |name: &mut String| match &**name {
        "" => {}
        _ if *name == joint => name.clone_from(&last),
        _ => *name = format!("{name}{suffix}"),
    };
    other.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output)).for_each(rename);
    other.input.iter_mut().chain(&mut other.output).for_each(|info| rename(&mut info.name));
    other.initializer.iter_mut().for_each(|tensor| rename(&mut tensor.name));
    graph.node.append(&mut other.node);
    graph.input.append(&mut other.input);
    graph.initializer.append(&mut other.initializer);
    graph.output.splice(..1, other.output);
    Some(())
}

fn graph(graph: &mut GraphProto, rng: &mut Rng) -> Option<()> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let names: Vec<_> = inputs.chain(graph.node.iter().flat_map(|node| &node.output)).cloned().collect();
    let name = rng.choice(names).filter(|_| rng.u8(..8) > 0).unwrap_or_default();
    match rng.u8(..20) {
        0..=4 => tensor(pick(&mut graph.initializer, rng)?, rng)?,
        5..=7 => {
            // Together, so that the shapes still agree.
            let dims = &mut pick(&mut graph.initializer, rng)?.dims;
            let (old, new) = (*pick(dims, rng)?, rng.choice([0, 0, 1, 1, 2, 3, 7, 17, 33, 70])?);
            for proto in graph.initializer.iter_mut().filter(|proto| proto.dims.contains(&old)) {
                let dims: Vec<_> = proto.dims.iter().map(|&dim| if dim == old { new } else { dim }).collect();
                remake(proto, &dims, proto.data_type);
            }
        }
        8 => {
            let (old, new) = (pick(&mut graph.initializer, rng)?.data_type, rng.i32(1..27));
            for proto in graph.initializer.iter_mut().filter(|proto| proto.data_type == old) {
                remake(proto, &proto.dims.clone(), new);
            }
        }
        9 => edit(&mut graph.output, ValueInfoProto { name, ..Default::default() }, rng),
        10 => edit(&mut pick(&mut graph.node, rng)?.input, name, rng),
        11 => edit(&mut pick(&mut graph.node, rng)?.output, format!("y{}", rng.u8(..)), rng),
        12 => {
            let mut node = pick(&mut graph.node, rng)?.clone();
            node.output.iter_mut().for_each(|name| name.push('2'));
            *node.input.first_mut()? = name;
            graph.output.push(ValueInfoProto { name: node.output.first()?.clone(), ..Default::default() });
            graph.node.push(node);
        }
        _ => node(pick(&mut graph.node, rng)?, rng)?,
    }
    for input in &mut graph.input {
        if let Some(default) = graph.initializer.iter().find(|tensor| tensor.name == input.name) {
            input.r#type = Some(TypeProto::from(&Declared::from(default.to_tensor().ok()?.info().clone())));
        }
    }
    Some(())
}

/// Gives a tensor another shape or type, and repeats its bytes to fill it.
fn remake(proto: &mut TensorProto, dims: &[i64], data_type: i32) -> Option<()> {
    let shape: Vec<_> = dims.iter().map(|&dim| usize::try_from(dim).ok()).collect::<Option<_>>()?;
    let info = TensorInfo::new(DataType::from_onnx_code(data_type.into()).ok()?, shape);
    let mut new = (info.len() <= 2048).then(|| Tensor::zeros(info).ok())??;
    if let Ok(bytes) = new.bytes_mut() {
        bytes.iter_mut().zip(proto.raw_data.iter().cycle()).for_each(|(new, old)| *new = *old);
    }
    *proto = TensorProto::from_tensor(&proto.name, &new).ok()?;
    Some(())
}

fn tensor(proto: &mut TensorProto, rng: &mut Rng) -> Option<()> {
    let mut dims = proto.dims.clone();
    match rng.u8(..6) {
        0 => remake(proto, &dims, rng.i32(1..27)),
        1 | 2 => {
            edit(&mut dims, integer(rng), rng);
            // Only an empty tensor can have a vast dimension in a small file.
            if dims.iter().any(|&dim| dim > 255) {
                edit(&mut dims, 0, rng);
            }
            remake(proto, &dims, proto.data_type)
        }
        _ => {
            let mut tensor = proto.to_tensor().ok()?;
            let (dtype, at) = (tensor.dtype(), rng.usize(..tensor.len().max(1)));
            let value = match dtype {
                DataType::F32 => u64::from(float(rng).to_bits()),
                DataType::F64 => f64::from(float(rng)).to_bits(),
                _ => integer(rng) as u64,
            };
            let element = tensor.bytes_mut().ok()?.chunks_mut(dtype.size()?).nth(at)?;
            element.iter_mut().zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
            *proto = TensorProto::from_tensor(&proto.name, &tensor).ok()?;
            Some(())
        }
    }
}

fn node(node: &mut NodeProto, rng: &mut Rng) -> Option<()> {
    let registry = Registry::global().ok()?;
    match rng.u8(..10) {
        0 => {
            let other = rng.choice(registry.entries().collect::<Vec<_>>())?.definition;
            (node.domain, node.op_type) = (other.domain.into(), other.name.into());
            node.attribute.retain(|held| other.attributes.iter().any(|known| known.name == held.name));
        }
        1 => drop(node.attribute.pop()),
        2..=4 => {
            let versions = registry.entries().filter(|entry| entry.definition.name == node.op_type);
            let definition = rng.choice(versions.collect::<Vec<_>>())?.definition;
            let name = rng.choice(definition.attributes)?.name;
            let mut added = AttributeProto { name: name.into(), ..AttributeProto::default() };
            match rng.u8(..4) {
                0 | 1 => added.i = Some(integer(rng)),
                2 => added.ints = (0..rng.u8(1..5)).map(|_| integer(rng)).collect(),
                _ => added.f = Some(float(rng)),
            }
            node.attribute.retain(|held| held.name != name);
            node.attribute.push(added);
        }
        _ => attribute(pick(&mut node.attribute, rng)?, rng)?,
    }
    Some(())
}

fn attribute(attribute: &mut AttributeProto, rng: &mut Rng) -> Option<()> {
    match attribute {
        AttributeProto { g: Some(body), .. } => graph(body, rng)?,
        AttributeProto { t: Some(value), .. } => tensor(value, rng)?,
        AttributeProto { i: Some(value), .. } => *value = integer(rng),
        AttributeProto { f: Some(value), .. } => *value = float(rng),
        AttributeProto { s: Some(text), .. } => {
            let mut bytes = text.to_vec();
            edit(&mut bytes, rng.choice(*b"abij.,->")?, rng);
            *text = bytes.into();
        }
        _ if attribute.r#type() == AttributeType::Floats => edit(&mut attribute.floats, float(rng), rng),
        _ if attribute.r#type() == AttributeType::Strings => edit(&mut attribute.strings, "Relu".into(), rng),
        _ => edit(&mut attribute.ints, integer(rng), rng),
    }
    Some(())
}
