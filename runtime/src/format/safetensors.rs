//! The safetensors format: named tensors, and text about them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::files::read_file;
use super::write_atomically;
use crate::limits::check_rank;
use crate::tensor::{DataType, Reader, Tensor, TensorInfo};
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

/// The format allows no longer header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Reads the header, and checks that its tensors fill the rest of the file.
fn read_header(reader: &mut Reader<'_>) -> Result<Metadata> {
    let broken = |why: &dyn Display| error!(Format: "this is not a whole safetensors file: {why}");
    let mut len = [0; 8];
    reader.read_at(0, &mut len).map_err(|_| broken(&"it has no header"))?;
    let rest = reader.len() - len.len();
    let header_len = u64::from_le_bytes(len);
    if header_len > MAX_HEADER_BYTES.min(rest as u64) {
        return Err(broken(&format!("its header would take {header_len} bytes")));
    }
    let text = reader.bytes(len.len()..len.len() + header_len as usize)?;
    let header: Metadata = serde_json::from_slice(&text).map_err(|fault| broken(&fault))?;
    let (needed, held) = (header.data_len(), rest - text.len());
    if needed != held {
        return Err(broken(&format!("its tensors take {needed} bytes, but it has {held} for them")));
    }
    Ok(header)
}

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
        read_file(path.as_ref(), Self::parse)
    }

    fn parse(reader: &mut Reader<'_>) -> Result<Self> {
        let header = read_header(reader)?;
        let data_start = reader.len() - header.data_len();
        let mut tensor = |held: &safetensors::tensor::TensorInfo| {
            let known = TYPES.iter().find(|(_, dtype)| *dtype == held.dtype);
            let (dtype, _) = known.ok_or_else(|| error!(Unsupported: "{} is not supported", held.dtype))?;
            check_rank(held.shape.len())?;
            let mut tensor = Tensor::zeros(TensorInfo::new(*dtype, &held.shape[..]))?;
            let bytes = tensor.bytes_mut()?;
            reader.read_at(data_start + held.data_offsets.0, bytes)?;
            if *dtype == DataType::Bool {
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            Result::<_>::Ok(tensor)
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
            for (_, tensor) in &tensors {
                writer.write_all(tensor.in_memory()?.bytes())?;
            }
            Ok(())
        })
    }

    fn header(&self, tensors: &[(&String, &Tensor)]) -> Result<Vec<u8>> {
        let (mut entries, mut end) = (Vec::new(), 0);
        for &(name, tensor) in tensors {
            ensure!(name != METADATA, "no tensor can be named `{METADATA}`");
            let &(_, dtype) = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).ok_or_else(
                || error!(Type: "`{}` holds {}, which safetensors cannot", name.escape_debug(), tensor.dtype()),
            )?;
            let (shape, data_offsets) = (tensor.shape().to_vec(), (end, end + tensor.byte_len()));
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
