//! Makes an op from the attributes of one of onnxruntime's nodes.

use crate::format::onnx::reserved::{EXACT, INPLACE, exact_value};
use crate::ir::{AttrKind, AttrValue, Attributes, Entry, Operator};
use crate::{Context, Result, error};

/// A node, whose attributes can be asked for by name but not listed.
pub(super) trait Attributed {
    /// An attribute as it is written, whatever the op expects, so that a wrong type is never taken for
    /// absence. An empty list may be of any kind.
    fn attribute(&self, name: &str) -> Result<Option<AttrValue>>;
}

pub(super) fn create(entry: Entry, node: &dyn Attributed) -> Result<Operator> {
    let read = |name: &str| node.attribute(name).at(|| format!("attribute `{name}`"));
    if read(INPLACE)?.is_some_and(|inplace| inplace != AttrValue::Int(0)) {
        let error = error!(Unsupported: "an op cannot change its input for certain in onnxruntime");
        return Err(error.with_help(format!("use {} and its output", entry.definition.name)));
    }
    let mut attributes = Attributes::new();
    for declared in entry.definition.attributes {
        let value = match (read(&[EXACT, declared.name].concat())?, read(declared.name)?) {
            (Some(AttrValue::Tensor(exact)), _) => exact_value(&exact)?,
            (_, Some(value)) => as_declared(value, declared.kind),
            (_, None) => continue,
        };
        attributes.set(declared.name, value);
    }
    entry.create(&attributes)
}

fn as_declared(value: AttrValue, kind: AttrKind) -> AttrValue {
    match (&value, kind) {
        (AttrValue::Ints(list), AttrKind::Floats) if list.is_empty() => AttrValue::Floats(Vec::new()),
        (AttrValue::Ints(list), AttrKind::Strings) if list.is_empty() => AttrValue::Strings(Vec::new()),
        _ => value,
    }
}
