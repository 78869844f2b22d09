//! What a model says about itself and its parts. None of it affects a result.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Graph, NodeId};

/// What a model says about itself. It is read with the model, and written with it again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that made the model. If it is empty, export names opweave.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace, such as `com.example`.
    pub domain: String,
    /// The model's own version.
    pub model_version: i64,
    /// Its description.
    pub doc_string: String,
    /// Keys and values: ONNX's `metadata_props`.
    pub properties: Vec<(String, String)>,
}

/// The description and the properties of a graph, a node or a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Notes {
    pub doc_string: String,
    pub properties: Vec<(String, String)>,
}

/// All the metadata that a graph holds.
#[derive(Clone, Default)]
pub(crate) struct Annotations {
    pub model: Option<Metadata>,
    pub graph: Notes,
    pub nodes: FxHashMap<NodeId, Notes>,
    /// By name, which an output keeps when another value takes its place.
    pub values: FxHashMap<String, Notes>,
}

impl Graph {
    /// What its model says about itself, if it was read from one or was given any.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.annotations.as_ref()?.model.as_ref()
    }

    /// Its model's metadata, to change.
    pub fn metadata_mut(&mut self) -> &mut Metadata {
        self.annotations_mut().model.get_or_insert_default()
    }

    pub(crate) fn annotations_mut(&mut self) -> &mut Annotations {
        Arc::make_mut(self.annotations.get_or_insert_default())
    }
}
