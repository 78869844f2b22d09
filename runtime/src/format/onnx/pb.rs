//! A file of one ONNX value: a tensor, a sequence, an optional or a map.

use std::io::Write;
use std::mem;
use std::path::Path;

use prost::encoding::{WireType, encode_key, encode_varint};

use super::proto::{Bytes, ContainerProto, MapProto, Message, ModelProto, TensorProto, ValueKind};
use super::tensors::TensorReader;
use super::wire;
use crate::format::files::read_file;
use crate::format::identify::FileKind;
use crate::format::write_atomically;
use crate::tensor::{DataType, Layout, Tensor, TensorInfo, try_with_capacity};
use crate::{Result, ensure};

/// Reads a `.pb` file. Nothing in one says which message it holds, so `kind` must be `Sequence`, `Optional` or
/// `Map` to read those; with anything else it is read as a tensor, of whatever type it has.
pub fn read_pb(path: impl AsRef<Path>, kind: Option<DataType>) -> Result<Tensor> {
    let path = path.as_ref();
    read_file(path, |reader| {
        let bytes = Bytes::from(reader.bytes(0..reader.len())?);
        read_value(&bytes, kind, &TensorReader::copying(Some(path))).map_err(|error| {
            if wire::decode::<ModelProto>(&bytes, FileKind::OnnxModel)
                .is_ok_and(|model| model.ir_version > 0 && model.graph.is_some())
            {
                return FileKind::OnnxValue.but_found(FileKind::OnnxModel);
            }
            FileKind::OnnxValue.mistaken(&bytes).unwrap_or(error)
        })
    })
}

pub(super) fn read_value(bytes: &Bytes, kind: Option<DataType>, reader: &TensorReader) -> Result<Tensor> {
    let Some(kind) = kind.filter(|kind| kind.is_container()) else {
        return reader.read(&wire::decode(bytes, FileKind::OnnxValue)?);
    };
    // A scalar tensor would otherwise pass for an empty container.
    ensure!(wire::fields(bytes).all(|field| field.number <= 7), Format: "the file does not hold an ONNX {kind}");
    if kind == DataType::Map {
        return read_map(&wire::decode(bytes, FileKind::OnnxValue)?, reader);
    }
    read_container(&wire::decode(bytes, FileKind::OnnxValue)?, kind, reader)
}

/// Recurses no deeper than decoding did.
fn read_container(proto: &ContainerProto, kind: DataType, reader: &TensorReader) -> Result<Tensor> {
    let mut items: Vec<Tensor> = (proto.tensor_values.iter().map(|item| reader.read(item)))
        .chain(proto.sparse_tensor_values.iter().map(|item| reader.read_sparse(item)))
        .chain(proto.sequence_values.iter().map(|item| read_container(item, DataType::Sequence, reader)))
        .chain(proto.optional_values.iter().map(|item| read_container(item, DataType::Optional, reader)))
        .chain(proto.map_values.iter().map(|item| read_map(item, reader)))
        .collect::<Result<_>>()?;
    if kind == DataType::Sequence {
        return Ok(Tensor::sequence(items));
    }
    ensure!(items.len() <= 1, Format: "an optional holds one value at most, but this has {}", items.len());
    Ok(Tensor::optional(items.pop()))
}

fn read_map(proto: &MapProto, reader: &TensorReader) -> Result<Tensor> {
    let keys = match DataType::from_onnx_code(proto.key_type.into())? {
        DataType::String => Tensor::from_strings([proto.string_keys.len()], proto.string_keys.clone())?,
        _ => Tensor::vector(&proto.keys),
    };
    let listed = proto.values.as_ref().map(|values| read_container(values, DataType::Sequence, reader));
    let listed = listed.transpose()?.unwrap_or_else(|| Tensor::sequence(Vec::new()));
    let values = listed.items()?;
    let dtype = values.first().map_or(DataType::F32, Tensor::dtype);
    let is_single = |value: &Tensor| value.len() == 1 && value.dtype() == dtype && !dtype.is_container();
    ensure!(values.iter().all(is_single), Unsupported: "the values of a map must be single elements of one type");
    let joined = if dtype == DataType::String {
        let strings = values.iter().map(Tensor::strings).collect::<Result<Vec<_>>>()?;
        Tensor::from_strings([values.len()], strings.concat())?
    } else {
        let bytes = values.iter().map(Tensor::try_bytes).collect::<Result<Vec<_>>>()?;
        Tensor::from_bytes(TensorInfo::new(dtype, [values.len()]), &bytes.concat())?
    };
    Tensor::map(keys, joined)
}

/// Writes a tensor or a container as a `.pb` file.
pub fn write_pb(path: impl AsRef<Path>, name: &str, value: &Tensor) -> Result<()> {
    write_atomically(path.as_ref(), |writer| write_value(writer, name, value))
}

pub(crate) fn write_value(writer: &mut dyn Write, name: &str, value: &Tensor) -> Result<()> {
    match value.dtype() {
        DataType::Sequence | DataType::Optional => write_message(writer, &container(name, value)?),
        DataType::Map => write_message(writer, &map(name, value)?),
        _ => write_tensor(writer, TensorProto::from_tensor(name, value)?),
    }
}

fn write_message(writer: &mut dyn Write, message: &impl Message) -> Result<()> {
    let mut encoded = try_with_capacity(message.encoded_len())?;
    message.encode_raw(&mut encoded);
    Ok(writer.write_all(&encoded)?)
}

/// Writes the elements from where they lie, after the other fields.
fn write_tensor(writer: &mut dyn Write, mut proto: TensorProto) -> Result<()> {
    const RAW_DATA: u32 = 9;
    let elements = mem::take(&mut proto.raw_data);
    write_message(writer, &proto)?;
    if !elements.is_empty() {
        let mut prefix = Vec::new();
        encode_key(RAW_DATA, WireType::LengthDelimited, &mut prefix);
        encode_varint(elements.len() as u64, &mut prefix);
        writer.write_all(&prefix)?;
        writer.write_all(&elements)?;
    }
    Ok(())
}

fn container(name: &str, value: &Tensor) -> Result<ContainerProto> {
    let kind_of = |item: &Tensor| match item.dtype() {
        DataType::Sequence => ValueKind::Sequence,
        DataType::Optional => ValueKind::Optional,
        DataType::Map => ValueKind::Map,
        _ => ValueKind::Tensor,
    };
    let (items, kind_if_empty) = match value.dtype() {
        DataType::Sequence => (value.items()?, ValueKind::Tensor),
        _ => (value.content()?.map(std::slice::from_ref).unwrap_or_default(), ValueKind::Undefined),
    };
    let kind = items.first().map_or(kind_if_empty, kind_of);
    let mut proto =
        ContainerProto { name: name.into(), elem_type: Some(kind.into()), ..ContainerProto::default() };
    for item in items {
        ensure!(kind_of(item) == kind, Type: "an ONNX sequence cannot mix tensors and containers");
        match kind {
            ValueKind::Sequence => proto.sequence_values.push(container("", item)?),
            ValueKind::Optional => proto.optional_values.push(container("", item)?),
            ValueKind::Map => proto.map_values.push(map("", item)?),
            _ => proto.tensor_values.push(TensorProto::from_tensor("", item)?),
        }
    }
    Ok(proto)
}

fn map(name: &str, value: &Tensor) -> Result<MapProto> {
    let [keys, values] = value.entries()?;
    let single = |index: usize| values.view(&Layout::contiguous(&[]).shifted(index as isize));
    let values = Tensor::sequence((0..values.len()).map(single).collect::<Result<_>>()?);
    let (numbers, strings) = match keys.dtype() {
        DataType::String => (Vec::new(), keys.strings()?.to_vec()),
        _ => (keys.to_i64s()?, Vec::new()),
    };
    Ok(MapProto {
        name: name.into(),
        key_type: keys.dtype().onnx_code(),
        keys: numbers,
        string_keys: strings,
        values: Some(container("", &values)?),
    })
}
