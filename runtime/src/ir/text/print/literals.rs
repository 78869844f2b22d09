//! Prints types and tensors.

use crate::ir::text::elements::{part_type, to_word};
use crate::ir::text::lex::word_or_quoted;
use crate::ir::text::types::Type;
use crate::ir::{Declared, Extent};
use crate::tensor::{DataType, Tensor};

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

pub(super) fn value_type(of: &Type) -> String {
    let text = declared(&of.declared);
    if of.meta_shape.is_empty() { text } else { format!("{text} of {}", of.meta_shape) }
}

pub(super) fn declared(of: &Declared) -> String {
    let mut text = of.dtype.map_or("?", DataType::rust_name).to_owned();
    if let Some(content) = &of.content {
        let key = of.key.map_or("?", DataType::rust_name);
        let key = if of.dtype == Some(DataType::Map) { format!("{key}, ") } else { String::new() };
        text += &format!("<{key}{}>", declared(content));
    }
    if let Some(axes) = &of.shape {
        text += &list(axes.iter().map(axis));
    }
    text
}

fn axis(extent: &Extent) -> String {
    match extent {
        Extent::Fixed(size) => size.to_string(),
        Extent::Named(name) => word_or_quoted(name),
        Extent::Unknown => "?".to_owned(),
    }
}

/// A tensor's type and then, unless there are more than `most`, its elements.
pub(super) fn tensor(data: &Tensor, most: usize) -> String {
    let own_type = value_type(&data.info().into());
    match elements(data, most) {
        Some(elements) => format!("{own_type} {elements}"),
        None => own_type,
    }
}

/// `None` if there are more than `most`, or if they are in a file that cannot be read.
pub(super) fn elements(data: &Tensor, most: usize) -> Option<String> {
    if data.len() > most {
        return None;
    }
    let dtype = data.dtype();
    Some(match dtype {
        DataType::String => list(data.strings().ok()?.iter().map(|text| format!("{text:?}"))),
        DataType::Sequence => list(data.items().ok()?.iter().map(|item| tensor(item, most))),
        DataType::Optional => list(data.content().ok()?.map(|item| tensor(item, most))),
        DataType::Map => list(data.entries().ok()?.map(|part| tensor(part, most))),
        _ => list(data.try_bytes().ok()?.chunks(dtype.size()?).map(|bytes| element(dtype, bytes))),
    })
}

fn element(dtype: DataType, bytes: &[u8]) -> String {
    match part_type(dtype) {
        Some(part) => list(bytes.chunks(bytes.len() / 2).map(|bytes| to_word(part, bytes))),
        None => to_word(dtype, bytes),
    }
}
