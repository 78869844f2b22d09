//! Moves a model's large tensors to a file beside it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::format::onnx::proto::{
    Bytes, DataLocation, GraphProto, ModelProto, StringStringEntryProto, TensorProto,
};
use crate::{Result, error};

/// Smaller tensors stay in the model, where other tools' shape inference can read them.
const MIN_BYTES: usize = 1024;

/// Enough for any vector load by a reader that maps the file.
const ALIGNMENT: usize = 64;

pub(super) struct ExternalData {
    pub path: PathBuf,
    location: String,
    parts: Vec<Bytes>,
    len: usize,
}

impl ExternalData {
    /// Takes the data out of the model that is to be written at this path.
    pub fn take(model: &mut ModelProto, path: &Path) -> Result<Self> {
        let name = path.file_name().and_then(|name| name.to_str());
        let name = name.ok_or_else(|| error!("a model with external data needs a file name in UTF-8"))?;
        let location = format!("{name}.data");
        let mut data = Self { path: path.with_file_name(&location), location, parts: Vec::new(), len: 0 };
        model.graph.iter_mut().for_each(|graph| data.take_from(graph));
        Ok(data)
    }

    fn take_from(&mut self, graph: &mut GraphProto) {
        graph.initializer.iter_mut().for_each(|tensor| self.take_tensor(tensor));
        for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
            attribute.t.iter_mut().for_each(|tensor| self.take_tensor(tensor));
            let nested = attribute.g.as_deref_mut().into_iter().chain(&mut attribute.graphs);
            nested.for_each(|graph| self.take_from(graph));
        }
    }

    fn take_tensor(&mut self, tensor: &mut TensorProto) {
        let (offset, length) = (self.len, tensor.raw_data.len());
        if length >= MIN_BYTES {
            let entries = [
                ("location", self.location.clone()),
                ("offset", offset.to_string()),
                ("length", length.to_string()),
            ];
            tensor.external_data =
                entries.map(|(key, value)| StringStringEntryProto { key: key.into(), value }).into();
            tensor.set_data_location(DataLocation::External);
            self.parts.push(std::mem::take(&mut tensor.raw_data));
            self.len += length.next_multiple_of(ALIGNMENT);
        }
    }

    pub fn write(&self, writer: &mut dyn Write) -> Result<()> {
        for part in &self.parts {
            writer.write_all(part)?;
            let padding = part.len().next_multiple_of(ALIGNMENT) - part.len();
            io::copy(&mut io::repeat(0).take(padding as u64), writer)?;
        }
        Ok(())
    }
}
