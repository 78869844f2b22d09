//! The graph that is being read, and what its names and tags stand for.

use std::fmt::{self, Display};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::ir::text::lex::{Place, Token, Tokens, shortened, value_name};
use crate::ir::text::types::Type;
use crate::ir::{Declared, Graph, NodeId, Update, ValueId, ValueSettings};
use crate::replica::CommGroup;
use crate::tensor::TensorInfo;
use crate::{Result, error};

/// A mention of a value: `%x`, `%x#1` or `%3`.
pub(super) struct Reference {
    pub place: Place,
    /// The same for every mention of one value.
    spelling: String,
    name: Option<String>,
    /// Whether a `#` marks it as one of several values of its name, and not the one that is found by it.
    is_namesake: bool,
}

impl Reference {
    pub(super) fn read(tokens: &mut Tokens<'_>) -> Result<Self> {
        let place = tokens.place();
        let (mut spelling, name) = match tokens.peek() {
            Token::Named(name) => (value_name(name), Some(name.clone())),
            Token::Numbered(number) => (format!("%{number}"), None),
            _ => return Err(tokens.expected("a value, such as `%x`")),
        };
        tokens.advance();
        let is_namesake = tokens.eat("#");
        if is_namesake {
            spelling += &format!("#{}", tokens.number::<u32>("a number")?);
        }
        Ok(Self { place, spelling, name, is_namesake })
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", shortened(&self.spelling))
    }
}

/// What the text says of a value where it defines it.
pub(super) struct Definition {
    pub reference: Reference,
    pub given: Option<Type>,
    pub declared: Option<Declared>,
    pub settings: ValueSettings,
    /// The value in `update = Copy(…)`, which may be defined later.
    pub copied: Option<Reference>,
    /// The value in `master = …`, likewise.
    pub master: Option<Reference>,
}

impl Definition {
    pub(super) fn new(reference: Reference) -> Self {
        Self {
            reference,
            given: None,
            declared: None,
            settings: ValueSettings::default(),
            copied: None,
            master: None,
        }
    }

    pub(super) fn info(&self) -> Option<TensorInfo> {
        self.given.as_ref()?.info()
    }

    pub(super) fn is_spread(&self) -> bool {
        self.settings.shards.is_some() || self.settings.variable.group != CommGroup::All
    }
}

/// An `after @tag`, whose node may come later.
pub(super) struct Constraint {
    pub place: Place,
    pub tag: String,
    pub after: NodeId,
    pub tied: bool,
}

pub(super) struct Scope {
    pub graph: Graph,
    pub tags: FxHashMap<String, NodeId>,
    pub constraints: Vec<Constraint>,
    values: FxHashMap<String, ValueId>,
    copies: Vec<(ValueId, Reference)>,
    masters: Vec<(ValueId, Reference)>,
}

impl Scope {
    pub(super) fn new(name: String) -> Self {
        Self {
            graph: Graph::named(name),
            tags: FxHashMap::default(),
            constraints: Vec::new(),
            values: FxHashMap::default(),
            copies: Vec::new(),
            masters: Vec::new(),
        }
    }

    pub(super) fn find(&self, reference: &Reference) -> Result<ValueId> {
        self.values.get(&reference.spelling).copied().ok_or_else(|| {
            // A number is no misspelling of another, and nor is one letter.
            let is_long = reference.name.as_ref().is_some_and(|name| name.len() > 1);
            let candidates = self.values.keys().map(String::as_str).filter(|_| is_long);
            error!(Graph: "there is no value {reference}")
                .with_help("define it on an earlier line of this graph, or make it an input")
                .suggest(shortened(&reference.spelling), candidates)
                .at(reference.place)
        })
    }

    /// Gives a new value all that its definition says.
    pub(super) fn define(&mut self, id: ValueId, definition: Definition) -> Result<()> {
        let Definition { reference, given, mut declared, settings, copied, master } = definition;
        if self.values.insert(reference.spelling.clone(), id).is_some() {
            return Err(error!(Graph: "{reference} is defined twice").at(reference.place));
        }
        let value = &mut self.graph[id];
        if let Some(given) = given {
            value.dtype = given.dtype();
            value.info = given.info();
            if declared.is_none() && given.needs_declaration() {
                declared = Some(given.declared);
            }
        }
        value.declared = declared.map(Box::new);
        if settings != *ValueSettings::DEFAULT {
            value.settings = Some(Arc::new(settings));
        }
        match reference.name {
            Some(name) if reference.is_namesake => value.name = Some(name.into()),
            Some(name) => self.graph.enter_name(id, name.into()),
            None => {}
        }
        if let Some(source) = copied {
            self.copies.push((id, source));
        }
        if let Some(master) = master {
            self.masters.push((id, master));
        }
        Ok(())
    }

    /// Resolves what was allowed to refer ahead.
    pub(super) fn finish(mut self) -> Result<Graph> {
        for (id, source) in &self.copies {
            let source = self.graph.handle(self.find(source)?);
            Arc::make_mut(self.graph[*id].settings.get_or_insert_default()).update = Update::Copy(source);
        }
        for (id, master) in &self.masters {
            let master = self.graph.handle(self.find(master)?);
            Arc::make_mut(self.graph[*id].settings.get_or_insert_default()).master = Some(master);
        }
        for Constraint { place, tag, after, tied } in &self.constraints {
            let Some(before) = self.tags.get(tag).filter(|before| *before != after) else {
                let tag = shortened(tag);
                let error = error!(Graph: "no other node has the tag `@{}`", tag.escape_debug());
                return Err(error.suggest(tag, self.tags.keys().map(String::as_str)).at(place));
            };
            self.graph.topo_cons.insert(*before, *after, *tied);
        }
        Ok(self.graph)
    }
}
