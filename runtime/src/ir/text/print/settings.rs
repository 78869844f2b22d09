//! Prints the settings that are not the default, as ` {name = value, …}`.

use std::fmt::Debug;

use super::literals::{self, list};
use super::names::Names;
use crate::ir::text::types::Type;
use crate::ir::{NodeSettings, TensorLocation, Update, ValueData, ValueSettings};
use crate::replica::CommGroup;

#[derive(Default)]
struct Entries(Vec<String>);

impl Entries {
    fn add(&mut self, name: &str, value: String) {
        self.0.push(format!("{name} = {value}"));
    }

    fn unless_default<T: Debug + Default + PartialEq>(&mut self, name: &str, value: &T) {
        if *value != T::default() {
            self.add(name, format!("{value:?}"));
        }
    }

    fn if_set<T: Debug>(&mut self, name: &str, value: &Option<T>) {
        if let Some(value) = value {
            self.add(name, format!("{value:?}"));
        }
    }

    fn finish(self) -> String {
        if self.0.is_empty() { String::new() } else { format!(" {{{}}}", self.0.join(", ")) }
    }
}

pub(super) fn of_node(settings: &NodeSettings, stream: Option<u64>) -> String {
    // Every field is named, so that a new one cannot be forgotten.
    let NodeSettings {
        schedule_priority,
        inplace_priority,
        excluded_patterns,
        virtual_graph,
        tile_set,
        context,
        execution_phase,
        pipeline_stage,
        recompute,
        after_loss,
    } = settings;
    let mut entries = Entries::default();
    entries.unless_default("schedule_priority", schedule_priority);
    entries.if_set("inplace_priority", inplace_priority);
    entries.unless_default("excluded_patterns", excluded_patterns);
    entries.if_set("virtual_graph", virtual_graph);
    entries.unless_default("tile_set", tile_set);
    entries.unless_default("context", context);
    entries.if_set("execution_phase", execution_phase);
    entries.if_set("pipeline_stage", pipeline_stage);
    entries.unless_default("recompute", recompute);
    entries.unless_default("after_loss", after_loss);
    entries.if_set("stream", &stream);
    entries.finish()
}

/// The value's declaration is among them if it is not the type that is `shown`.
pub(super) fn of_value(value: &ValueData, shown: &Type, names: &mut Names<'_>) -> String {
    let ValueSettings {
        roles,
        location,
        update,
        master,
        variable,
        shards,
        batch_axis,
        stream_mode,
        tile_set,
        exchange,
    } = value.settings.as_deref().unwrap_or(ValueSettings::DEFAULT);
    let mut entries = Entries::default();
    if let Some(declared) = value.declared.as_deref().filter(|declared| **declared != shown.declared) {
        entries.add("declared", literals::declared(declared));
    }
    entries.unless_default("roles", roles);
    if let Some(TensorLocation { storage, load_tiles, sharding }) = location {
        entries.add("storage", format!("{storage:?}"));
        entries.unless_default("load_tiles", load_tiles);
        if let Some(sharding) = sharding {
            entries.add("sharding", group(*sharding));
        }
    }
    if let Update::Copy(source) = update {
        if let Some(source) = names.of_handle(*source) {
            entries.add("update", format!("Copy({source})"));
        }
    } else {
        entries.unless_default("update", update);
    }
    if let Some(master) = master.and_then(|master| names.of_handle(master)) {
        entries.add("master", master);
    }
    if variable.group != CommGroup::All {
        entries.add("group", group(variable.group));
    }
    entries.unless_default("retrieval", &variable.retrieval);
    if let Some(shards) = shards {
        let numbers = [shards.replicas(), shards.stride(), shards.group_size()];
        entries.add("shards", list(numbers.map(|number| number.to_string())));
    }
    entries.unless_default("batch_axis", batch_axis);
    entries.unless_default("stream_mode", stream_mode);
    entries.unless_default("tile_set", tile_set);
    entries.unless_default("exchange", exchange);
    entries.finish()
}

fn group(group: CommGroup) -> String {
    match group {
        CommGroup::Strided { stride, size } => format!("Strided({stride}, {size})"),
        other => format!("{other:?}"),
    }
}
