//! Parses an op with its attributes, and the subgraphs that follow its node.

use rustc_hash::FxHashMap;

use super::Parser;
use super::literals::data_type;
use crate::ir::text::elements::from_word;
use crate::ir::text::lex::{Place, Token, Tokens, shortened};
use crate::ir::text::op_names::{self, Variant};
use crate::ir::{
    AttrKind, AttrValue, Attributes, Derivative, Entry, Graph, Inputs, Operator, Subgraph, ValueId,
};
use crate::tensor::DataType;
use crate::{Context, Result, ensure, error};

pub(super) struct WrittenOp {
    pub place: Place,
    variant: Variant,
    attributes: Attributes,
    /// For a derivative, the input that it is with respect to.
    input: Option<usize>,
    /// The `subgraph`s among the attributes, whose text is still to come.
    mentions: Vec<Mention>,
}

struct Mention {
    /// The index of the attribute in the op's definition.
    attribute: usize,
    number: Option<u32>,
}

enum Body {
    /// Its text follows the node.
    Written(Place, Box<Graph>),
    /// It was written earlier, under this number.
    Shared(u32),
}

impl WrittenOp {
    pub(super) fn create(self) -> Result<Operator> {
        let Variant { entry, is_derivative } = self.variant;
        if !is_derivative {
            return entry.create(&self.attributes);
        }
        let count = entry.definition.inputs.len();
        let Some(input) = self.input.filter(|&input| input < count) else {
            return Err(error!(Attribute: "expected the attribute {:?}, below {count}", Derivative::INPUT));
        };
        let forward = Entry { inplace: false, ..entry }.create(&self.attributes)?;
        Ok(Operator::from(Derivative::new(&forward, input)).with_inplace(entry.inplace))
    }

    /// Sets an attribute to a subgraph, or adds it to the attribute's list.
    fn attach(&mut self, attribute: usize, body: Subgraph) {
        let name = self.variant.entry.definition.attributes[attribute].name;
        let value = match self.attributes.get(name) {
            Some(AttrValue::Graphs(earlier)) => AttrValue::Graphs([&earlier[..], &[body]].concat()),
            _ => AttrValue::Graph(body),
        };
        self.attributes.set(name, value);
    }
}

impl Parser<'_> {
    /// Reads `Name:opset<name = value, …>`, of which only the name is required.
    pub(super) fn op(&mut self) -> Result<WrittenOp> {
        let place = self.tokens.place();
        let name = self.tokens.name("an op")?;
        let opset = if self.tokens.eat(":") { Some(self.tokens.number("an opset")?) } else { None };
        let variant = op_names::find(&name, opset).at(|| place)?;
        let mut op =
            WrittenOp { place, variant, attributes: Attributes::new(), input: None, mentions: Vec::new() };
        let mut given = Vec::new();
        if self.tokens.eat("<") {
            while self.tokens.has_item(">", given.is_empty())? {
                let place = self.tokens.place();
                let name = self.tokens.name("the name of an attribute")?;
                if given.contains(&name) {
                    return Err(error!(Attribute: "the attribute `{name}` is given twice").at(place));
                }
                self.tokens.expect("=")?;
                if variant.is_derivative && name == Derivative::INPUT {
                    op.input = Some(self.tokens.number("the index of an input")?);
                } else {
                    let index = attribute_index(variant.entry, &name).at(|| place)?;
                    self.attribute(&mut op, index)?;
                }
                given.push(name);
            }
        }
        Ok(op)
    }

    fn attribute(&mut self, op: &mut WrittenOp, index: usize) -> Result<()> {
        let declared = &op.variant.entry.definition.attributes[index];
        let tokens = &mut self.tokens;
        let value = match declared.kind {
            AttrKind::Bool | AttrKind::Int => AttrValue::Int(integer(tokens)?),
            AttrKind::Ints | AttrKind::Group => AttrValue::Ints(tokens.list(integer)?),
            AttrKind::Float => AttrValue::Float(float(tokens)?),
            AttrKind::Floats => AttrValue::Floats(tokens.list(float)?),
            AttrKind::String | AttrKind::Enum(_) => AttrValue::String(tokens.name(declared.kind)?),
            AttrKind::Strings => AttrValue::Strings(tokens.list(|tokens| tokens.name("a string"))?),
            AttrKind::DataType => match tokens.peek() {
                Token::Word(code) if code.parse::<i64>().is_ok() => AttrValue::Int(integer(tokens)?),
                _ => AttrValue::Int(data_type(tokens)?.onnx_code().into()),
            },
            AttrKind::Tensor => AttrValue::Tensor(self.tensor()?),
            AttrKind::Type => AttrValue::Type(self.declared()?),
            AttrKind::Graph => {
                op.mentions.push(mention(tokens, index)?);
                return Ok(());
            }
            AttrKind::Graphs => {
                op.mentions.extend(tokens.list(|tokens| mention(tokens, index))?);
                AttrValue::Graphs(Vec::new())
            }
        };
        op.attributes.set(declared.name, value);
        Ok(())
    }

    /// Reads the subgraphs that follow a node, and makes them the values of its attributes.
    pub(super) fn bodies(&mut self, op: &mut WrittenOp, outer: &Graph, inputs: &Inputs) -> Result<()> {
        let mut bodies = Vec::new();
        let mut input_counts = Vec::new();
        let mut numbered_here = FxHashMap::default();
        for mention in &op.mentions {
            if let Some(number) = mention.number {
                let earlier = self.shared.get(&number).map(Subgraph::input_count);
                if let Some(count) = earlier.or(numbered_here.get(&number).copied()) {
                    bodies.push(Body::Shared(number));
                    input_counts.push(count);
                    continue;
                }
            }
            let place = self.tokens.place();
            let graph = Box::new(self.nested(Self::graph)?);
            let count = graph.inputs.len() + graph.captures.len();
            numbered_here.extend(mention.number.map(|number| (number, count)));
            bodies.push(Body::Written(place, graph));
            input_counts.push(count);
        }
        let ends = argument_ends(&op.mentions, &input_counts, inputs.len());
        for ((mention, body), end) in std::mem::take(&mut op.mentions).into_iter().zip(bodies).zip(ends) {
            let body = match body {
                Body::Shared(number) => self.shared[&number].clone(),
                Body::Written(place, graph) => freeze(*graph, outer, &inputs[..end]).at(|| place)?,
            };
            if let Some(number) = mention.number {
                self.shared.insert(number, body.clone());
            }
            op.attach(mention.attribute, body);
        }
        Ok(())
    }
}

/// Where the arguments of each subgraph end among a node's inputs. They are its last inputs, with the subgraphs
/// in the order in which the op declares them.
fn argument_ends(mentions: &[Mention], input_counts: &[usize], inputs: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..mentions.len()).collect();
    order.sort_by_key(|&index| mentions[index].attribute);
    let mut ends = vec![0; mentions.len()];
    let mut end = inputs;
    for index in order.into_iter().rev() {
        ends[index] = end;
        end = end.saturating_sub(input_counts[index]);
    }
    ends
}

/// Freezes a graph whose captured values are the last of `arguments`.
fn freeze(mut graph: Graph, outer: &Graph, arguments: &[Option<ValueId>]) -> Result<Subgraph> {
    let streams: Vec<_> = std::mem::take(&mut graph.captures).into_values().collect();
    let last = &arguments[arguments.len().saturating_sub(streams.len())..];
    let captures: Vec<_> = last.iter().flatten().map(|&id| outer.handle(id)).collect();
    ensure!(captures.len() == streams.len(), Graph: "the node has no input for a value that this graph captures");
    graph.inputs.extend(streams);
    Subgraph::freeze(graph, captures, None)
}

fn attribute_index(entry: Entry, name: &str) -> Result<usize> {
    let declared = entry.definition.attributes;
    declared
        .iter()
        .position(|attribute| attribute.name == name)
        .ok_or_else(|| entry.no_attribute(shortened(name)))
}

fn mention(tokens: &mut Tokens<'_>, attribute: usize) -> Result<Mention> {
    tokens.expect("subgraph")?;
    let number = if tokens.eat("#") { Some(tokens.number("a number")?) } else { None };
    Ok(Mention { attribute, number })
}

fn integer(tokens: &mut Tokens<'_>) -> Result<i64> {
    tokens.word("an integer", |word| word.parse().ok().or(word.parse::<bool>().ok().map(i64::from)))
}

fn float(tokens: &mut Tokens<'_>) -> Result<f64> {
    tokens.word("a float", |word| Some(f64::from_le_bytes(from_word(DataType::F64, word)?.try_into().ok()?)))
}
