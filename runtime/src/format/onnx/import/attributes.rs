//! `AttributeProto` to [`AttrValue`].

use super::Importer;
use crate::format::onnx::proto::{AttributeProto, AttributeType, GraphProto, Message, NodeProto};
use crate::format::onnx::reserved::is_reserved;
use crate::format::onnx::text;
use crate::ir::{AttrValue, Attributes, Subgraph};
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
    /// Either the reserved attributes of a node, or the others.
    pub(super) fn attributes(&mut self, node: &'m NodeProto, reserved: bool) -> Result<Attributes> {
        ensure!(node.attribute.len() <= MAX_ATTRIBUTES, Limit: "it has more than {MAX_ATTRIBUTES} attributes");
        let mut attributes = Attributes::new();
        for attribute in node.attribute.iter().filter(|attribute| is_reserved(&attribute.name) == reserved) {
            let name = &attribute.name;
            ensure!(attributes.get(name).is_none(), Attribute: "the attribute `{name}` is given twice");
            let Some(written) = self.follow(attribute)? else { continue };
            if !attribute.ref_attr_name.is_empty() {
                self.spend(0, written.proto.encoded_len())?;
            }
            attributes.set(name.clone(), self.value(written).at(|| format!("attribute `{name}`"))?);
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

    fn value(&mut self, Written { proto, scope }: Written<'m>) -> Result<AttrValue> {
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
                AttrValue::Graph(self.subgraph(proto.g.as_ref().ok_or_else(empty)?, scope)?)
            }
            AttributeType::Graphs => AttrValue::Graphs(
                proto.graphs.iter().map(|graph| self.subgraph(graph, scope)).collect::<Result<_>>()?,
            ),
            AttributeType::Undefined => return Err(empty()),
            AttributeType::Tensors | AttributeType::SparseTensors | AttributeType::TypeProtos => {
                bail!(Unsupported: "lists of tensors and of types are not supported as attributes")
            }
        })
    }

    fn subgraph(&mut self, proto: &'m GraphProto, scope: usize) -> Result<Subgraph> {
        Subgraph::new(self.graph(proto, Some(scope))?)
    }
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
