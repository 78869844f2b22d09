//! `TensorProto` to and from [`Tensor`].

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::external::ExternalFiles;
use super::proto::{Bytes, DataLocation, TensorProto};
use crate::limits::check_rank;
use crate::tensor::{DataType, Shape, SourceFile, Tensor, TensorInfo, try_with_capacity};
use crate::{Error, Result, bail, ensure, error};

/// Up to this many bytes of a model in memory are copied, which is cheaper than realigning them later.
const SMALL: usize = 1024;

/// Reads the tensors of one file.
pub(super) struct TensorReader {
    /// The file that the messages were decoded from.
    source: Option<Arc<SourceFile>>,
    external: ExternalFiles,
    /// Whether its tensors must be in memory of their own.
    copies: bool,
    /// The bytes that its sparse tensors have taken so far.
    pub densified: Cell<usize>,
}

impl TensorReader {
    pub fn new(source: Option<Arc<SourceFile>>, path: Option<&Path>) -> Self {
        let external = ExternalFiles::beside(path);
        Self { source, external, copies: false, densified: Cell::new(0) }
    }

    /// Finds external data in this folder.
    pub fn look_in(&mut self, folder: &Path) {
        self.external = ExternalFiles::within(folder);
    }

    /// A reader whose tensors do not depend on any file.
    pub fn copying(path: Option<&Path>) -> Self {
        Self { copies: true, ..Self::new(None, path) }
    }

    pub fn read(&self, proto: &TensorProto) -> Result<Tensor> {
        self.read_unnamed(proto).map_err(|error| in_tensor(error, &proto.name))
    }

    pub(super) fn read_unnamed(&self, proto: &TensorProto) -> Result<Tensor> {
        let info = TensorInfo::new(DataType::from_onnx_code(proto.data_type.into())?, shape_of(&proto.dims)?);
        ensure!(info.dtype() != DataType::Undefined, Format: "it has no data type");
        ensure!(proto.segment.is_none(), Unsupported: "it is a segment of a larger tensor, which is not supported");
        if info.dtype() == DataType::String {
            return read_strings(proto, &info);
        }
        if proto.data_location() == DataLocation::External {
            let (file, range) = self.external.locate(&proto.external_data, info.stored_bytes()?)?;
            return self.in_file(info, &file, range);
        }
        let raw = &proto.raw_data;
        if raw.is_empty() {
            return match self.place_in_source(proto) {
                Some((file, range)) => self.in_file(info, file, range),
                None => read_typed(proto, info),
            };
        }
        from_stored(info, raw.len(), |info| {
            if self.copies || raw.len() <= SMALL {
                Tensor::from_bytes(info, raw)
            } else {
                Tensor::from_owner(info, Arc::new(raw.clone()), 0..raw.len())
            }
        })
    }

    /// Makes a tensor of bytes in their stored form, which stay in the file unless it copies.
    fn in_file(&self, info: TensorInfo, file: &Arc<SourceFile>, range: Range<usize>) -> Result<Tensor> {
        from_stored(info, range.len(), |info| {
            let tensor = Tensor::from_file(info, file, range)?;
            if self.copies { tensor.in_memory() } else { Ok(tensor) }
        })
    }

    /// Where a tensor's `raw_data` is, if it was left in the file.
    fn place_in_source(&self, proto: &TensorProto) -> Option<(&Arc<SourceFile>, Range<usize>)> {
        let file = self.source.as_ref()?;
        let end = proto.raw_data_start.checked_add(proto.raw_data_len)?;
        let is_there = proto.raw_data_len > 0 && end <= file.len() as u64;
        is_there.then_some((file, proto.raw_data_start as usize..end as usize))
    }
}

/// A tensor from `len` bytes in their stored form. `take` makes a tensor of just those bytes.
fn from_stored(
    info: TensorInfo,
    len: usize,
    take: impl FnOnce(TensorInfo) -> Result<Tensor>,
) -> Result<Tensor> {
    info.check_stored_bytes(len)?;
    match info.dtype().packed_bits() {
        Some(_) => Tensor::from_bits(info, take(TensorInfo::new(DataType::U8, [len]))?),
        None => take(info),
    }
}

pub(super) fn in_tensor(error: Error, name: &str) -> Error {
    if name.is_empty() { error } else { error.at(format_args!("tensor `{name}`")) }
}

pub(super) fn shape_of(dims: &[i64]) -> Result<Shape> {
    check_rank(dims.len())?;
    dims.iter()
        .map(|&dim| usize::try_from(dim).map_err(|_| error!(Format: "it has a dimension of {dim}")))
        .collect()
}

fn check_count(info: &TensorInfo, field: &str, needed: usize, given: usize) -> Result<()> {
    ensure!(needed == given, Format: "{info:?} takes {needed} values in `{field}`, but has {given}");
    Ok(())
}

fn read_strings(proto: &TensorProto, info: &TensorInfo) -> Result<Tensor> {
    check_count(info, "string_data", info.len(), proto.string_data.len())?;
    let text = |(index, bytes): (usize, &Bytes)| {
        String::from_utf8(bytes.to_vec()).map_err(|_| error!(Format: "string {index} is not UTF-8"))
    };
    Tensor::from_strings(info.shape(), proto.string_data.iter().enumerate().map(text).collect::<Result<_>>()?)
}

/// Reads the repeated field that ONNX assigns to the type, where each value's low bytes are one number.
fn read_typed(proto: &TensorProto, info: TensorInfo) -> Result<Tensor> {
    use bytemuck::cast_slice;
    let dtype = info.dtype();
    let (field, values, value_size): (_, &[u8], _) = match dtype {
        DataType::F32 | DataType::Complex64 => ("float_data", cast_slice(&proto.float_data), 4),
        DataType::F64 | DataType::Complex128 => ("double_data", cast_slice(&proto.double_data), 8),
        DataType::I64 => ("int64_data", cast_slice(&proto.int64_data), 8),
        DataType::U32 | DataType::U64 => ("uint64_data", cast_slice(&proto.uint64_data), 8),
        _ => ("int32_data", cast_slice(&proto.int32_data), 4),
    };
    // Elements share a value only where a whole number of them fills a byte.
    let sharing = dtype.packed_bits().filter(|bits| 8 % bits == 0);
    let size = if sharing.is_some() { info.stored_bytes()? } else { info.bytes()? };
    let number_size = dtype.alignment();
    check_count(&info, field, size / number_size, values.len() / value_size)?;
    if number_size == value_size {
        return Tensor::from_bytes(info, values);
    }
    let mut bytes = try_with_capacity(size)?;
    for value in values.chunks_exact(value_size) {
        match dtype {
            DataType::Bool => bytes.push(u8::from(value != [0; 4])),
            // The bits above an element's own are dropped, as they are for the wider types.
            DataType::F6E2M3 | DataType::F6E3M2 => bytes.push(value[0] & 0x3F),
            _ => bytes.extend_from_slice(&value[..number_size]),
        }
    }
    match sharing {
        Some(_) => Tensor::from_bits(info, Tensor::new([bytes.len()], bytes)?),
        None => Tensor::from_bytes(info, &bytes),
    }
}

struct Elements(Tensor);

impl AsRef<[u8]> for Elements {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl TensorProto {
    /// The message for a tensor of numbers or strings. It shares the tensor's bytes, unless they must be packed.
    pub fn from_tensor(name: &str, tensor: &Tensor) -> Result<Self> {
        let dtype = tensor.dtype();
        let dims = tensor.shape().iter().map(|&dim| dim as i64).collect();
        let mut proto = Self { name: name.into(), dims, data_type: dtype.onnx_code(), ..Self::default() };
        match (dtype, dtype.packed_bits()) {
            _ if dtype.is_container() => {
                bail!(Type: "an ONNX tensor cannot hold {dtype} values")
            }
            (DataType::String, _) => {
                proto.string_data = tensor.strings()?.iter().cloned().map(Bytes::from).collect()
            }
            (_, Some(_)) => proto.raw_data = Bytes::from_owner(Elements(tensor.to_bits()?)),
            (_, None) => proto.raw_data = Bytes::from_owner(Elements(tensor.in_memory()?)),
        }
        Ok(proto)
    }

    /// A copy of the value, which cannot be external.
    pub fn to_tensor(&self) -> Result<Tensor> {
        TensorReader::copying(None).read(self)
    }
}
