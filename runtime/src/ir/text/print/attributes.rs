//! Prints the attributes of a node, and keeps track of the subgraphs that several of them share.

use rustc_hash::FxHashMap;

use super::literals::{self, list};
use crate::error::guard;
use crate::ir::text::elements::to_word;
use crate::ir::text::lex::word_or_quoted;
use crate::ir::{Attr, AttrKind, AttrValue, Attributes, Derivative, Graph, Operator, Subgraph};
use crate::tensor::DataType;

/// The most elements of a tensor that are printed. More than of a constant, since inference can read an attribute.
const MOST_ELEMENTS: usize = 1024;

/// The subgraphs within a graph, by identity. One that is held twice is printed once, under a number.
#[derive(Default)]
pub(super) struct Bodies {
    /// Each with the number of attributes that hold it. Keeping it here stops its identity from being reused.
    holders: FxHashMap<usize, (Subgraph, usize)>,
    numbers: FxHashMap<usize, usize>,
}

impl Bodies {
    pub(super) fn of(graph: &Graph) -> Self {
        let mut bodies = Self::default();
        bodies.count(graph);
        bodies
    }

    fn count(&mut self, graph: &Graph) {
        for (_, node) in graph.iter_nodes().filter(|(_, node)| node.definition().has_subgraphs()) {
            for body in node.op.attributes().subgraphs() {
                let (_, holders) = self.holders.entry(body.identity()).or_insert((body.clone(), 0));
                *holders += 1;
                if *holders == 1 {
                    self.count(body.graph());
                }
            }
        }
    }

    /// The text for a body. At its first mention, it is added to those that `follow` the node.
    fn mention(&mut self, body: &Subgraph, follow: &mut Vec<Subgraph>) -> String {
        if self.holders.get(&body.identity()).is_none_or(|&(_, holders)| holders == 1) {
            follow.push(body.clone());
            return "subgraph".to_owned();
        }
        let next = self.numbers.len();
        let number = *self.numbers.entry(body.identity()).or_insert(next);
        if number == next {
            follow.push(body.clone());
        }
        format!("subgraph #{number}")
    }
}

/// `<name = value, …>` or nothing, and the subgraphs to print after the node.
pub(super) fn of(op: &Operator, bodies: &mut Bodies) -> (String, Vec<Subgraph>) {
    let mut attributes = op.attributes();
    shorten_floats(op, &mut attributes);
    let mut follow = Vec::new();
    let mut entries = Vec::new();
    for (name, value) in attributes.iter() {
        let declared = op.definition().attributes.iter().find(|declared| declared.name == name);
        let is_data_type = declared.is_some_and(|declared| declared.kind == AttrKind::DataType);
        let text = match value {
            AttrValue::Int(code) if is_data_type => {
                DataType::from_value(value).map_or(code.to_string(), |dtype| dtype.rust_name().to_owned())
            }
            AttrValue::Float(number) => float(*number),
            AttrValue::Floats(numbers) => list(numbers.iter().copied().map(float)),
            AttrValue::Tensor(tensor) => literals::tensor(tensor, MOST_ELEMENTS),
            AttrValue::Type(declared) => literals::declared(declared),
            AttrValue::Graph(body) => bodies.mention(body, &mut follow),
            AttrValue::Graphs(several) => list(several.iter().map(|body| bodies.mention(body, &mut follow))),
            AttrValue::Int(_) | AttrValue::Ints(_) | AttrValue::String(_) | AttrValue::Strings(_) => {
                format!("{value:?}")
            }
        };
        entries.push(format!("{} = {text}", word_or_quoted(name)));
    }
    let text = if entries.is_empty() { String::new() } else { format!("<{}>", entries.join(", ")) };
    (text, follow)
}

fn float(number: f64) -> String {
    if number.is_nan() { to_word(DataType::F64, &number.to_le_bytes()) } else { format!("{number:?}") }
}

/// An `f32` field is held as an `f64`, in which 0.1 becomes 0.10000000149011612. This gives each float attribute
/// the digits of an `f32`, if those make the same op.
fn shorten_floats(op: &Operator, attributes: &mut Attributes) {
    let op = op.downcast::<Derivative>().map_or(op, Derivative::forward);
    let shorten = |&number: &f64| (number as f32).to_string().parse().unwrap_or(number);
    let exact = op.attributes();
    for (name, value) in exact.iter() {
        let short = match value {
            AttrValue::Float(number) => AttrValue::Float(shorten(number)),
            AttrValue::Floats(numbers) => AttrValue::Floats(numbers.iter().map(shorten).collect()),
            _ => continue,
        };
        if short == *value {
            continue;
        }
        let mut trial = exact.clone();
        trial.set(name.to_owned(), short.clone());
        let remade = guard(|| Ok((op.definition().create)(&trial)?.attributes()));
        if remade.is_ok_and(|remade| remade.get(name) == Some(value)) {
            attributes.set(name.to_owned(), short);
        }
    }
}
