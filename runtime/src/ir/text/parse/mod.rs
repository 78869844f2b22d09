//! Parses a graph. Each node is checked as it is added, as it is when a program builds the graph.

mod attributes;
mod literals;
mod node;
mod scope;
mod settings;
mod stand_in;

use std::str::FromStr;

use rustc_hash::FxHashMap;

use self::scope::{Definition, Reference, Scope};
use self::stand_in::StandIns;
use super::lex::{Token, Tokens};
use crate::ir::{Graph, Subgraph, ValueData, ValueId, ValueKind};
use crate::limits::Limit;
use crate::tensor::Tensor;
use crate::{Context, Error, Result, error};

/// Reads the text that a graph displays as. A text that leaves out the elements of a tensor is refused: see
/// [`Graph::parse_with_stand_ins`].
///
/// ```
/// let graph: opweave::Graph = "graph(%x: f32[2]) { %y = Duplicate(%x) return %y }".parse()?;
/// assert_eq!(graph.to_string(), "graph(%x: f32[2]) {\n  %y: f32[2] = Duplicate(%x)\n  return %y\n}\n");
/// # opweave::Result::<()>::Ok(())
/// ```
impl FromStr for Graph {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser::new(text, StandIns::default())?;
        let graph = parser.graph()?;
        if *parser.tokens.peek() == Token::End {
            return Ok(graph);
        }
        let error = parser.tokens.expected("the end of the text");
        if parser.tokens.is_at("graph") {
            return Err(error.with_help("read several graphs with `Graph::parse_with_stand_ins`"));
        }
        Err(error)
    }
}

impl Graph {
    /// Reads any number of graphs, such as the text of a plan that runs in several parts, and makes up the
    /// elements that the text leaves out. The graphs have the structure of the originals, for studying their plans.
    pub fn parse_with_stand_ins(text: &str) -> Result<Vec<Self>> {
        let mut parser = Parser::new(text, StandIns::allowed())?;
        let mut graphs = Vec::new();
        while *parser.tokens.peek() != Token::End {
            graphs.push(parser.graph()?);
            parser.shared.clear();
        }
        Ok(graphs)
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    stand_ins: StandIns,
    /// The subgraphs that have a number.
    shared: FxHashMap<u32, Subgraph>,
    /// How many subgraphs, types and tensors the next token is within.
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, stand_ins: StandIns) -> Result<Self> {
        let tokens = Tokens::of(text)?;
        Ok(Self { tokens, stand_ins, shared: FxHashMap::default(), depth: 0 })
    }

    /// Reads something that can hold its own kind. All recursion passes through here, so the stack is bounded.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        let fact = || format!("the text is nested {} deep", self.depth);
        Limit::nesting().check(self.depth, fact).at(|| self.tokens.place())?;
        let found = read(self);
        self.depth -= 1;
        found
    }

    fn graph(&mut self) -> Result<Graph> {
        // On the heap, since each level of subgraphs has one.
        let mut scope = self.header()?;
        while !self.tokens.eat("return") {
            if self.tokens.eat("const") {
                self.stored_value(&mut scope, ValueKind::Constant)?;
            } else if self.tokens.eat("var") {
                self.stored_value(&mut scope, ValueKind::Variable)?;
            } else {
                self.node(&mut scope)?;
            }
        }
        let mut is_first = true;
        while self.tokens.has_item("}", is_first)? {
            let output = scope.find(&Reference::read(&mut self.tokens)?)?;
            scope.graph.push_output(output);
            is_first = false;
        }
        scope.finish()
    }

    /// Reads `graph "name"(input, …) {`.
    fn header(&mut self) -> Result<Box<Scope>> {
        self.tokens.expect("graph")?;
        let has_name = matches!(self.tokens.peek(), Token::Quoted(_));
        let name = if has_name { self.tokens.name("a name")? } else { String::new() };
        let mut scope = Box::new(Scope::new(name));
        // The captured values are of a graph that the text does not give.
        let outer = Graph::new();
        self.tokens.expect("(")?;
        let mut is_first = true;
        while self.tokens.has_item(")", is_first)? {
            if self.tokens.eat("capture") {
                let input = self.input(&mut scope, true)?;
                scope.graph.captures.insert(outer.handle(input), input);
            } else if scope.graph.captures.is_empty() {
                let input = self.input(&mut scope, false)?;
                scope.graph.inputs.push(input);
            } else {
                return Err(self
                    .tokens
                    .expected("`capture`")
                    .with_help("captured values are the last inputs"));
            }
            is_first = false;
        }
        self.tokens.expect("{")?;
        Ok(scope)
    }

    fn input(&mut self, scope: &mut Scope, is_captured: bool) -> Result<ValueId> {
        let kind = if self.tokens.eat("var") { ValueKind::Variable } else { ValueKind::Stream };
        let mut definition = self.definition()?;
        let own_type = definition.given.get_or_insert_default();
        if !is_captured {
            definition.declared.get_or_insert_with(|| own_type.declared.clone());
        }
        let mut value = ValueData::new(kind, None, None);
        if self.tokens.eat("=") {
            let place = self.tokens.place();
            let default = self.data(&definition)?;
            if let Some(declared) = definition.declared.as_ref().filter(|_| kind == ValueKind::Stream) {
                declared.check(default.info()).at(|| place)?;
            }
            value.data = Some(default);
        }
        let id = scope.graph.values.push(value);
        scope.define(id, definition)?;
        Ok(id)
    }

    /// Reads what follows `const` or `var`.
    fn stored_value(&mut self, scope: &mut Scope, kind: ValueKind) -> Result<()> {
        let definition = self.definition()?;
        let place = definition.reference.place;
        let Some(info) = definition.info() else {
            let error = error!(Format: "expected {} to have a type and a fixed shape", definition.reference);
            return Err(error.with_help("write them after its name, as in `%w: f32[2, 3]`").at(place));
        };
        let data = if self.tokens.eat("=") {
            self.data(&definition)?
        } else {
            self.stand_ins.make(&info).at(|| place)?
        };
        // The host's tensor for a variable that is spread over replicas has a shape of its own.
        let is_spread = kind == ValueKind::Variable && definition.is_spread();
        if data.dtype() != info.dtype() || (*data.info() != info && !is_spread) {
            let error =
                error!(Shape: "{} is {info:?}, but its data is {:?}", definition.reference, data.info());
            return Err(error.at(place));
        }
        if kind == ValueKind::Variable && info.dtype().size().is_none() {
            return Err(error!(Type: "a variable cannot hold {}", info.dtype()).at(place));
        }
        let id = scope.graph.values.push(ValueData::with_data(kind, data));
        scope.define(id, definition)
    }

    /// Reads `%name: type {settings}`, of which only the name is required.
    fn definition(&mut self) -> Result<Definition> {
        let mut definition = Definition::new(Reference::read(&mut self.tokens)?);
        if self.tokens.eat(":") {
            definition.given = Some(self.value_type()?);
        }
        if self.tokens.eat("{") {
            self.value_settings(&mut definition)?;
        }
        Ok(definition)
    }

    /// Reads what follows the `=` of a value: its elements, or a tensor with a type of its own.
    fn data(&mut self, definition: &Definition) -> Result<Tensor> {
        match definition.info() {
            Some(info) if self.tokens.is_at("[") => self.elements(info),
            _ => self.tensor(),
        }
    }
}
