//! The safetensors format: named tensors, and text about them.

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};

use super::files::{Contents, quoted};
use super::write_atomically;
use crate::limits::check_rank;
use crate::tensor::{DataType, Tensor, TensorInfo};
use crate::{Context, Result, ensure, error};

const TYPES: [(DataType, Dtype); 19] = [
    (DataType::Bool, Dtype::BOOL),
    (DataType::U8, Dtype::U8),
    (DataType::I8, Dtype::I8),
    (DataType::U16, Dtype::U16),
    (DataType::I16, Dtype::I16),
    (DataType::U32, Dtype::U32),
    (DataType::I32, Dtype::I32),
    (DataType::U64, Dtype::U64),
    (DataType::I64, Dtype::I64),
    (DataType::F16, Dtype::F16),
    (DataType::BF16, Dtype::BF16),
    (DataType::F32, Dtype::F32),
    (DataType::F64, Dtype::F64),
    (DataType::Complex64, Dtype::C64),
    (DataType::F8E5M2, Dtype::F8_E5M2),
    (DataType::F8E4M3Fn, Dtype::F8_E4M3),
    (DataType::F8E8M0, Dtype::F8_E8M0),
    (DataType::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (DataType::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
];

/// The header keeps its text under this key, so no tensor can have it.
const METADATA: &str = "__metadata__";

/// What a safetensors file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Safetensors {
    /// The tensors, by name.
    pub tensors: BTreeMap<String, Tensor>,
    /// Free text, by key.
    pub metadata: BTreeMap<String, String>,
}

impl Safetensors {
    /// Reads a file. The tensors are copied, so the file is then free to change.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Contents::of(path).and_then(|contents| Self::parse(&contents.bytes)).at(|| quoted(path))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let (_, header) = SafeTensors::read_metadata(bytes)
            .map_err(|fault| error!(Format: "this is not a whole safetensors file: {fault}"))?;
        let data = &bytes[bytes.len() - header.data_len()..];
        let tensor = |held: &safetensors::tensor::TensorInfo| {
            let known = TYPES.iter().find(|(_, dtype)| *dtype == held.dtype);
            let (dtype, _) = known.ok_or_else(|| error!(Unsupported: "{} is not supported", held.dtype))?;
            check_rank(held.shape.len())?;
            let (start, end) = held.data_offsets;
            Tensor::from_bytes(TensorInfo::new(*dtype, &held.shape[..]), &data[start..end])
        };
        let named = |(name, held): (String, _)| {
            tensor(held).at(|| format!("tensor `{}`", name.escape_debug())).map(|tensor| (name, tensor))
        };
        Ok(Self {
            tensors: BTreeMap::from_iter(header.tensors()).into_iter().map(named).collect::<Result<_>>()?,
            metadata: header.metadata().clone().into_iter().flatten().collect(),
        })
    }

    /// Writes a file. A failure or a crash leaves the file that was there.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut tensors: Vec<_> = self.tensors.iter().collect();
        // Widest first, so that each is aligned.
        tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
        write_atomically(path.as_ref(), |writer| {
            let header = self.header(&tensors)?;
            writer.write_all(&(header.len() as u64).to_le_bytes())?;
            writer.write_all(&header)?;
            Ok(tensors.iter().try_for_each(|(_, tensor)| writer.write_all(tensor.bytes()))?)
        })
    }

    fn header(&self, tensors: &[(&String, &Tensor)]) -> Result<Vec<u8>> {
        let (mut entries, mut end) = (Vec::new(), 0);
        for &(name, tensor) in tensors {
            ensure!(name != METADATA, "no tensor can be named `{METADATA}`");
            let &(_, dtype) = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).ok_or_else(
                || error!(Type: "`{}` holds {}, which safetensors cannot", name.escape_debug(), tensor.dtype()),
            )?;
            let (shape, data_offsets) = (tensor.shape().to_vec(), (end, end + tensor.bytes().len()));
            entries.push((name.clone(), safetensors::tensor::TensorInfo { dtype, shape, data_offsets }));
            end = data_offsets.1;
        }
        let header = Metadata::new(Some(self.metadata.clone().into_iter().collect()), entries);
        let header = header.map_err(|fault| error!(Format: "{fault}"))?;
        let mut bytes = serde_json::to_vec(&header).map_err(|fault| error!(Format: "{fault}"))?;
        bytes.resize(bytes.len().next_multiple_of(size_of::<u64>()), b' ');
        Ok(bytes)
    }
}
