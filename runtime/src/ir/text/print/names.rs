//! Gives each value of a graph a name that no other has in the text.

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::ir::text::lex::value_name;
use crate::ir::{Graph, Update, Value, ValueId, ValueKind};

pub(super) struct Names<'a> {
    graph: &'a Graph,
    inputs: EntitySet<ValueId>,
    /// The values that a variable's update copies, which are printed even if no node uses them.
    copied: EntitySet<ValueId>,
    given: SecondaryMap<ValueId, Option<String>>,
    unnamed: usize,
    /// How many values have been given each name so far, counting from the start the one that is found by it.
    namesakes: FxHashMap<&'a str, usize>,
}

impl<'a> Names<'a> {
    pub(super) fn of(graph: &'a Graph) -> Self {
        let mut names = Self {
            graph,
            inputs: EntitySet::new(),
            copied: EntitySet::new(),
            given: SecondaryMap::new(),
            unnamed: 0,
            namesakes: FxHashMap::default(),
        };
        for &input in graph.inputs.iter().chain(graph.captures.values()) {
            names.inputs.insert(input);
        }
        for (id, value) in &graph.values {
            if let Some(Update::Copy(source)) = value.settings.as_ref().map(|settings| settings.update)
                && let Ok(source) = graph.id_of(source)
                && names.is_defined(id)
            {
                names.copied.insert(source);
            }
        }
        // Passes can leave several values with one name. The one that a user finds by it keeps it unmarked.
        for (name, &id) in &graph.names {
            if names.is_defined(id) && graph[id].name.as_ref() == Some(name) {
                names.given[id] = Some(value_name(name));
                names.namesakes.insert(name, 1);
            }
        }
        names
    }

    /// Whether a value has a `const` or a `var` line.
    pub(super) fn has_own_line(&self, id: ValueId) -> bool {
        let value = &self.graph[id];
        let is_shown = match value.kind {
            ValueKind::Constant => value.is_used() || self.copied.contains(id),
            ValueKind::Variable => true,
            ValueKind::Activation | ValueKind::Stream => false,
        };
        is_shown && value.data.is_some() && !self.inputs.contains(id)
    }

    fn is_defined(&self, id: ValueId) -> bool {
        self.inputs.contains(id) || self.graph[id].producer.is_some() || self.has_own_line(id)
    }

    /// As `%x`, as `%x#1` for another of that name, or as `%3` for a value without one.
    pub(super) fn get(&mut self, id: ValueId) -> String {
        if let Some(given) = &self.given[id] {
            return given.clone();
        }
        let name = match self.graph[id].name.as_deref() {
            Some(name) => {
                let namesakes = self.namesakes.entry(name).or_default();
                let mark = if *namesakes == 0 { String::new() } else { format!("#{namesakes}") };
                *namesakes += 1;
                value_name(name) + &mark
            }
            None => {
                self.unnamed += 1;
                format!("%{}", self.unnamed - 1)
            }
        };
        self.given[id] = Some(name.clone());
        name
    }

    /// The name for a handle, unless it is of another graph or its value is gone.
    pub(super) fn of_handle(&mut self, value: Value) -> Option<String> {
        let id = self.graph.id_of(value).ok()?;
        self.is_defined(id).then(|| self.get(id))
    }
}
