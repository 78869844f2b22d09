//! `AttributeProto` to [`AttrValue`].

use super::Importer;
use super::graphs::Nesting;
use crate::format::onnx::proto::{AttributeProto, AttributeType, GraphProto, Message, NodeProto};
use crate::format::onnx::reserved::is_reserved;
use crate::format::onnx::text;
use crate::ir::{AttrKind, AttrValue, Attributes, Form, OpDefinition, Subgraph};
use crate::system::Loop;
use crate::{Context, Result, bail, ensure, error};

/// Far more than any op has. Finding one by name takes time in proportion to their number.
const MAX_ATTRIBUTES: usize = 1024;

/// An attribute's value, and the index of the scope whose names it sees if it is a graph.
#[derive(Clone, Copy)]
pub(super) struct Written<'m> {
    pub proto: &'m AttributeProto,
    pub scope: usize,
}

impl<'m> Importer<'m> {
    /// The attributes of a node for its op or, given none, the reserved ones.
    pub(super) fn attributes(
        &mut self,
        node: &'m NodeProto,
        op: Option<&OpDefinition>,
    ) -> Result<Attributes> {
        let reserved = op.is_none();
        ensure!(node.attribute.len() <= MAX_ATTRIBUTES, Limit: "it has more than {MAX_ATTRIBUTES} attributes");
        let mut attributes = Attributes::new();
        for attribute in node.attribute.iter().filter(|attribute| is_reserved(&attribute.name) == reserved) {
            let name = &attribute.name;
            ensure!(attributes.get(name).is_none(), Attribute: "the attribute `{name}` is given twice");
            let Some(written) = self.follow(attribute)? else { continue };
            if !attribute.ref_attr_name.is_empty() {
                self.spend(0, written.proto.encoded_len())?;
            }
            let value = self.value(written, op).at(|| format!("attribute `{name}`"))?;
            if !op.is_some_and(|op| is_blank_choice(op, name, &value)) {
                attributes.set(name.clone(), value);
            }
        }
        Ok(attributes)
    }

    /// Where an attribute's value is written; `None` if it refers to one that the caller left out.
    pub(super) fn follow(&self, proto: &'m AttributeProto) -> Result<Option<Written<'m>>> {
        match (proto.ref_attr_name.as_str(), self.current_call()) {
            ("", _) => Ok(Some(Written { proto, scope: self.scope() })),
            (name, Some(call)) => Ok(call.attributes.get(name).copied()),
            (name, None) => {
                bail!(Attribute: "the attribute `{}` refers to `{name}`, but is not in a function", proto.name)
            }
        }
    }

    fn value(
        &mut self,
        Written { proto, scope }: Written<'m>,
        op: Option<&OpDefinition>,
    ) -> Result<AttrValue> {
        let nesting = Nesting {
            scope,
            is_loop: op.zip(Loop::__DEFINITION).is_some_and(|(op, repeat)| std::ptr::eq(op, repeat)),
            is_in_kernel: op.is_some_and(|op| op.form == Form::Kernel),
        };
        let empty = || error!(Attribute: "it has no value");
        Ok(match kind(proto) {
            AttributeType::Int => AttrValue::Int(proto.i()),
            AttributeType::Ints => AttrValue::Ints(proto.ints.clone()),
            AttributeType::Float => AttrValue::Float(proto.f().into()),
            AttributeType::Floats => AttrValue::Floats(proto.floats.iter().copied().map(f64::from).collect()),
            AttributeType::String => AttrValue::String(text(proto.s.as_deref().unwrap_or_default())),
            AttributeType::Strings => {
                AttrValue::Strings(proto.strings.iter().map(|bytes| text(bytes)).collect())
            }
            AttributeType::Tensor => {
                AttrValue::Tensor(self.file.tensor(proto.t.as_ref().ok_or_else(empty)?)?)
            }
            AttributeType::SparseTensor => {
                AttrValue::Tensor(self.file.sparse_tensor(proto.sparse_tensor.as_ref().ok_or_else(empty)?)?)
            }
            AttributeType::TypeProto => AttrValue::Type(proto.tp.as_ref().ok_or_else(empty)?.to_declared()?),
            AttributeType::Graph => {
                AttrValue::Graph(self.subgraph(proto.g.as_ref().ok_or_else(empty)?, nesting)?)
            }
            AttributeType::Graphs => AttrValue::Graphs(
                proto.graphs.iter().map(|graph| self.subgraph(graph, nesting)).collect::<Result<_>>()?,
            ),
            AttributeType::Undefined => return Err(empty()),
            AttributeType::Tensors | AttributeType::SparseTensors | AttributeType::TypeProtos => {
                bail!(Unsupported: "lists of tensors and of types are not supported as attributes")
            }
        })
    }

    fn subgraph(&mut self, proto: &'m GraphProto, nesting: Nesting) -> Result<Subgraph> {
        Subgraph::new(self.graph(proto, Some(nesting))?)
    }
}

/// Whether an attribute is the empty string, which some writers give for a choice that they leave to the default.
fn is_blank_choice(op: &OpDefinition, name: &str, value: &AttrValue) -> bool {
    if !matches!(value, AttrValue::String(text) if text.is_empty()) {
        return false;
    }
    let kind = op.attributes.iter().find(|declared| declared.name == name).map(|declared| declared.kind);
    matches!(kind, Some(AttrKind::Enum(choices)) if !choices.contains(&""))
}

/// The oldest writers do not state the type, but fill only one field.
fn kind(proto: &AttributeProto) -> AttributeType {
    let filled = [
        (proto.r#type() != AttributeType::Undefined, proto.r#type()),
        (proto.i.is_some(), AttributeType::Int),
        (proto.f.is_some(), AttributeType::Float),
        (proto.s.is_some(), AttributeType::String),
        (proto.t.is_some(), AttributeType::Tensor),
        (proto.g.is_some(), AttributeType::Graph),
        (!proto.ints.is_empty(), AttributeType::Ints),
        (!proto.floats.is_empty(), AttributeType::Floats),
        (!proto.strings.is_empty(), AttributeType::Strings),
    ];
    filled.into_iter().find(|(filled, _)| *filled).map_or(AttributeType::Undefined, |(_, kind)| kind)
}
