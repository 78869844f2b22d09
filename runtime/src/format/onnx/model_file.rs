//! An ONNX model, decoded, with its weights still in the file.

use std::path::Path;
use std::sync::Arc;

use super::proto::{Bytes, ModelProto, SparseTensorProto, TensorProto};
use super::skim::skim;
use super::tensors::TensorReader;
use super::wire;
use crate::format::files::{Contents, quoted};
use crate::format::identify::{FileKind, cut_short};
use crate::tensor::{SourceFile, Tensor};
use crate::{Context, Result, error};

/// A decoded model, and the means to read its tensors. The tensors may outlive it.
pub(crate) struct ModelFile {
    model: ModelProto,
    tensors: TensorReader,
}

impl ModelFile {
    /// Decodes a model. Errors name the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let decode = |contents| match contents {
            Contents::File(file) => Self::decode(file.reading(skim)?.into(), Some(file), Some(path)),
            Contents::Memory(bytes) => Self::decode(bytes, None, Some(path)),
        };
        Contents::of(path).and_then(decode).at(|| quoted(path))
    }

    /// Decodes a model that is in memory. It has no folder, so it cannot have external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::decode(bytes.into(), None, None)
    }

    /// Finds external data in this folder.
    pub fn look_in(&mut self, folder: &Path) {
        self.tensors.look_in(folder);
    }

    fn decode(bytes: Bytes, file: Option<Arc<SourceFile>>, path: Option<&Path>) -> Result<Self> {
        let kind = FileKind::OnnxModel;
        // A file that ends between two fields decodes, but lacks the later ones.
        let model = wire::decode(&bytes, kind).and_then(|model: ModelProto| match model.graph {
            None if model.ir_version > 0 => Err(cut_short("the model has no graph")),
            None => Err(kind.mistaken(&bytes).unwrap_or_else(|| kind.damaged("it has no graph"))),
            Some(_) if model.ir_version >= 3 && model.opset_import.is_empty() => {
                Err(error!(Format: "the model imports no operator set, or the file is cut short")
                    .with_help("download it again, or add the missing `opset_import`"))
            }
            Some(_) => Ok(model),
        });
        let model = model.map_err(|error| match wire::decode::<TensorProto>(&bytes, kind) {
            Ok(tensor) if tensor.data_type != 0 => kind.but_found(FileKind::OnnxValue),
            _ => error,
        })?;
        Ok(Self { model, tensors: TensorReader::new(file, path) })
    }

    /// The model, which is certain to have a graph.
    pub fn model(&self) -> &ModelProto {
        &self.model
    }

    /// The value of one of the model's tensors. Raw and external bytes are neither copied nor read, unless
    /// they are few, packed or `bool`. Errors name the tensor, if it has a name.
    pub fn tensor(&self, proto: &TensorProto) -> Result<Tensor> {
        self.tensors.read(proto)
    }

    /// The dense value of one of the model's sparse tensors.
    pub fn sparse_tensor(&self, proto: &SparseTensorProto) -> Result<Tensor> {
        self.tensors.read_sparse(proto)
    }
}
