//! Parses a node: `outputs = Op<attributes>(inputs) {settings} @tag after @other`, and then its subgraphs.

use std::panic::Location;
use std::sync::Arc;

use super::Parser;
use super::attributes::WrittenOp;
use super::scope::{Constraint, Definition, Reference, Scope};
use crate::ir::text::default_stream;
use crate::ir::text::lex::{Place, Token};
use crate::ir::{Form, Inputs, Label, NodeId, NodeSettings, Operator, Origin, OutputFacts, infer};
use crate::watch::Watch;
use crate::{Context, Result, error};

/// A node's own line.
struct Line {
    outputs: Vec<Option<Definition>>,
    op: WrittenOp,
    inputs: Inputs,
    settings: NodeSettings,
    stream: Option<u64>,
}

impl Parser<'_> {
    pub(super) fn node(&mut self, scope: &mut Scope) -> Result<()> {
        Watch::current().check()?;
        let mut line = self.line(scope)?;
        self.bodies(&mut line.op, &scope.graph, &line.inputs)?;
        add(line, scope)
    }

    fn line(&mut self, scope: &mut Scope) -> Result<Box<Line>> {
        let outputs = self.outputs()?;
        let op = self.op()?;
        let mut inputs = Inputs::new();
        self.tokens.expect("(")?;
        while self.tokens.has_item(")", inputs.is_empty())? {
            if self.tokens.eat("_") {
                inputs.push(None);
            } else {
                inputs.push(Some(scope.find(&Reference::read(&mut self.tokens)?)?));
            }
        }
        let mut line = Line { outputs, op, inputs, settings: NodeSettings::default(), stream: None };
        if self.tokens.eat("{") {
            self.node_settings(&mut line.settings, &mut line.stream)?;
        }
        self.constraints(scope)?;
        Ok(Box::new(line))
    }

    /// Reads up to the op, which for a node without outputs is nothing.
    fn outputs(&mut self) -> Result<Vec<Option<Definition>>> {
        let mut outputs = Vec::new();
        match self.tokens.peek() {
            Token::Named(_) | Token::Numbered(_) | Token::Word("_") => {}
            Token::Word(_) | Token::Quoted(_) => return Ok(outputs),
            _ => return Err(self.tokens.expected("a node, `const`, `var` or `return`")),
        }
        while self.tokens.has_item("=", outputs.is_empty())? {
            outputs.push(if self.tokens.eat("_") { None } else { Some(self.definition()?) });
        }
        Ok(outputs)
    }

    /// Reads the tag and the constraints of the node that is about to be added.
    fn constraints(&mut self, scope: &mut Scope) -> Result<()> {
        let node = NodeId::from_u32(scope.graph.node_bound() as u32);
        let place = self.tokens.place();
        if self.tokens.eat("@") && scope.tags.insert(self.tokens.name("a tag")?, node).is_some() {
            return Err(error!(Graph: "another node has this tag").at(place));
        }
        while self.tokens.is_at("just") || self.tokens.is_at("after") {
            let tied = self.tokens.eat("just");
            self.tokens.expect("after")?;
            let place = self.tokens.place();
            self.tokens.expect("@")?;
            scope.constraints.push(Constraint { place, tag: self.tokens.name("a tag")?, after: node, tied });
        }
        Ok(())
    }
}

/// Checks a node and adds it. The line is boxed because the caller recurses, so its frame must stay small.
fn add(line: Box<Line>, scope: &mut Scope) -> Result<()> {
    let Line { outputs, op, inputs, settings, stream } = *line;
    let place = op.place;
    let op = op.create().at(|| place)?;
    let wanted: Vec<_> = outputs.iter().map(Option::is_some).collect();
    let mut inferred = infer(&op, &scope.graph.facts_of(&inputs), &wanted, 0).at(|| &op).at(|| place)?;
    for (output, facts) in outputs.iter().flatten().zip(inferred.outputs.iter().flatten()) {
        check_type(output, facts, &op)?;
        // The text may leave open what could be inferred, as a graph does until `infer_shapes` is called.
        if facts.info.is_some() && output.given.is_some() && output.info().is_none() {
            inferred.signature = None;
        }
    }
    // For the same reason, it may give a stream for parts that can by now be seen to draw nothing.
    let has_parts = op.definition().form == Form::Composite || op.definition().has_subgraphs();
    if stream.is_some() && has_parts && !inferred.effects.random {
        inferred.effects.unknown = true;
    }
    let stream = stream.unwrap_or(default_stream(scope.graph.node_bound()));
    let node = scope.graph.insert_inferred(op, inputs, inferred, label(place, settings, stream));
    let values: Vec<_> = scope.graph[node].output_values().collect();
    for (value, definition) in values.into_iter().zip(outputs.into_iter().flatten()) {
        scope.define(value, definition)?;
    }
    Ok(())
}

fn check_type(output: &Definition, inferred: &OutputFacts, op: &Operator) -> Result<()> {
    if output.given.as_ref().is_none_or(|given| given.admits(inferred.dtype, inferred.info.as_ref())) {
        return Ok(());
    }
    let found = match &inferred.info {
        Some(info) => match info.meta_shape() {
            Some(whole) => format!("{info:?} of {whole:?}"),
            None => format!("{info:?}"),
        },
        None => inferred.dtype.map_or("?", |dtype| dtype.rust_name()).to_owned(),
    };
    let error = error!(Type: "{op} gives {found}, which is not the type written for {}", output.reference);
    Err(error.with_help("correct the type, or leave it out").at(output.reference.place))
}

/// The node is named after its line, so that a later error leads back to the text.
fn label(place: Place, settings: NodeSettings, stream: u64) -> Label {
    let mut label = Label::new(Origin::Rust(Location::caller()));
    label.name = Some(format!("line {}", place.line).into());
    label.stream = stream;
    if settings != *NodeSettings::DEFAULT {
        label.settings = Some(Arc::new(settings));
    }
    label
}
