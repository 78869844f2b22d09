//! A model's metadata, to and from its messages.

use super::proto::{ModelProto, StringStringEntryProto};
use super::reserved::VARIABLE;
use crate::ir::{Metadata, Notes};

impl Metadata {
    pub(super) fn read(model: &ModelProto) -> Self {
        Self {
            producer_name: model.producer_name.clone(),
            producer_version: model.producer_version.clone(),
            domain: model.domain.clone(),
            model_version: model.model_version,
            doc_string: model.doc_string.clone(),
            properties: read_properties(&model.metadata_props),
        }
    }

    /// A model with this metadata, and nothing else.
    pub(super) fn write(mut self) -> ModelProto {
        if self.producer_name.is_empty() {
            self.producer_name = env!("CARGO_PKG_NAME").into();
            self.producer_version = env!("CARGO_PKG_VERSION").into();
        }
        ModelProto {
            producer_name: self.producer_name,
            producer_version: self.producer_version,
            domain: self.domain,
            model_version: self.model_version,
            doc_string: self.doc_string,
            metadata_props: write_properties(self.properties),
            ..ModelProto::default()
        }
    }
}

impl Notes {
    /// `None` if there is nothing to keep.
    pub(super) fn read(doc_string: &str, entries: &[StringStringEntryProto]) -> Option<Self> {
        let mut properties = read_properties(entries);
        properties.retain(|(key, _)| key != VARIABLE);
        let notes = Self { doc_string: doc_string.to_owned(), properties };
        (notes != Self::default()).then_some(notes)
    }
}

fn read_properties(entries: &[StringStringEntryProto]) -> Vec<(String, String)> {
    entries.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect()
}

pub(super) fn write_properties(properties: Vec<(String, String)>) -> Vec<StringStringEntryProto> {
    properties.into_iter().map(|(key, value)| StringStringEntryProto { key, value }).collect()
}
