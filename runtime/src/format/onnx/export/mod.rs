//! Writes a graph as a model.
//!
//! A draft of the graph loses its inplace ops, gets its opsets and has the nodes that those lack converted. Then it
//! is written, with a function for each composite that other runtimes lack. What ONNX has no field for is kept in reserved attributes if other runtimes get the same results
//! without it, and otherwise in a domain that they refuse.

mod attributes;
mod bodies;
mod calls;
mod convert;
mod draft;
mod functions;
mod graphs;
mod identity;
mod ir_version;
mod names;
mod opsets;
mod outputs;
mod schemas;
mod versions;
mod weights;
mod writes;

use std::path::Path;

use self::draft::Draft;
use self::graphs::Writer;
pub use self::schemas::Schemas;
use self::weights::ExternalData;
use super::NEWEST_OPSET;
use super::proto::{Message, ModelProto};
use crate::format::files::quoted;
use crate::format::replace::Replacements;
use crate::ir::{Graph, Subgraph};
use crate::tensor::try_with_capacity;
use crate::{Context, Result, ensure, error};

/// Protobuf readers refuse a longer message.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// Writes a graph to a file. If it would exceed 2 GiB, its weights go to a second file, whose name is the
/// first's with `.data` added. A failure leaves both files as they were.
pub fn save(graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
    Export::default().save(graph, path)
}

/// The bytes of a graph's model, which cannot exceed 2 GiB.
pub fn to_bytes(graph: &Graph) -> Result<Vec<u8>> {
    Export::default().to_bytes(graph)
}

/// How a graph is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Export {
    /// The newest opset of the standard domain that the model may import, for the sake of an older reader.
    pub max_opset: u32,
    /// A file that would have more bytes than this keeps its weights in a second file.
    pub external_above: usize,
}

impl Default for Export {
    fn default() -> Self {
        Self { max_opset: NEWEST_OPSET, external_above: MAX_MESSAGE_BYTES }
    }
}

impl Export {
    /// As [`save`], with these choices.
    pub fn save(self, graph: &Graph, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut model = self.model(graph).at(|| quoted(path))?;
        let is_large = model.encoded_len() > self.external_above.min(MAX_MESSAGE_BYTES);
        let data = is_large.then(|| ExternalData::take(&mut model, path)).transpose().at(|| quoted(path))?;
        let mut files = Replacements::default();
        files.add(path, |writer| Ok(writer.write_all(&encode(&model)?)?))?;
        data.iter().try_for_each(|data| files.add(&data.path, |writer| data.write(writer)))?;
        files.commit()
    }

    /// As [`to_bytes`], with these choices.
    pub fn to_bytes(self, graph: &Graph) -> Result<Vec<u8>> {
        encode(&self.model(graph)?)
    }

    fn model(self, graph: &Graph) -> Result<ModelProto> {
        let main = Subgraph::new(graph.clone())?;
        ensure!(self.max_opset > 0, "`max_opset` must be at least 1");
        ensure!(main.captures().is_empty(), Graph: "the graph captures values, so it can only be part of another");
        let (draft, imports) = opsets::choose(&Draft::of(&main)?, self.max_opset.min(NEWEST_OPSET))?;
        let mut writer = Writer::new(imports, &draft);
        let mut model = graph.metadata().cloned().unwrap_or_default().write();
        model.graph = Some(writer.main(&draft)?);
        writer.finish(&mut model);
        Ok(model)
    }
}

fn encode(model: &ModelProto) -> Result<Vec<u8>> {
    let len = model.encoded_len();
    if len > MAX_MESSAGE_BYTES {
        let error = error!(Limit: "the model takes {len} bytes, but one message can hold only 2 GiB");
        return Err(error.with_help("`save` keeps numeric weights in a second file"));
    }
    let mut bytes = try_with_capacity(len)?;
    model.encode_raw(&mut bytes);
    Ok(bytes)
}
