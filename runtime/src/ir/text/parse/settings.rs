//! Parses the settings of a node or a value, from after the `{` of `{name = value, …}`.

use std::fmt::Debug;

use super::Parser;
use super::scope::{Definition, Reference};
use crate::ir::text::lex::Tokens;
use crate::ir::{
    BatchAxis, ExchangeStrategy, ExecutionContext, NodeSettings, Recompute, Role, Storage, StreamMode,
    TileSet, Update,
};
use crate::replica::{CommGroup, ReplicaGrouping, Retrieval};
use crate::{Context, Result, error};

const OF_NODES: &[&str] = &[
    "schedule_priority",
    "inplace_priority",
    "excluded_patterns",
    "virtual_graph",
    "tile_set",
    "context",
    "execution_phase",
    "pipeline_stage",
    "recompute",
    "after_loss",
    "stream",
];

const OF_VALUES: &[&str] = &[
    "declared",
    "roles",
    "storage",
    "load_tiles",
    "sharding",
    "update",
    "master",
    "group",
    "retrieval",
    "shards",
    "batch_axis",
    "stream_mode",
    "tile_set",
    "exchange",
];

const TILE_SETS: &[TileSet] = &[TileSet::Compute, TileSet::Io];
const STORAGES: &[Storage] = &[Storage::OnChip, Storage::OffChip];
const RECOMPUTES: &[Recompute] = &[Recompute::Checkpoint, Recompute::Recompute];
const STREAM_MODES: &[StreamMode] = &[StreamMode::Replicate, StreamMode::Broadcast];
const RETRIEVALS: &[Retrieval] =
    &[Retrieval::OnePerGroup, Retrieval::AllReplicas, Retrieval::AllReduceReplicas];
const CONTEXTS: &[ExecutionContext] = {
    use ExecutionContext::{AccumulateOuter, Normal, WeightsFromHost, WeightsToHost};
    &[WeightsFromHost, Normal, AccumulateOuter, WeightsToHost]
};
const EXCHANGES: &[ExchangeStrategy] = {
    use ExchangeStrategy::{JustInTime, OverlapInnerLoop, OverlapLoops, OverlapStep};
    &[JustInTime, OverlapInnerLoop, OverlapLoops, OverlapStep]
};
const ROLES: &[Role] = {
    use Role::*;
    &[Optimizer, OptimizerState, Accumulator, RemoteArgument, RandomSeed, RestoreInplace, MicroBatch, Scratch]
};

impl Parser<'_> {
    pub(super) fn node_settings(
        &mut self,
        settings: &mut NodeSettings,
        stream: &mut Option<u64>,
    ) -> Result<()> {
        let tokens = &mut self.tokens;
        let mut given = Vec::new();
        while let Some(name) = next_name(tokens, OF_NODES, &mut given)? {
            match name {
                "schedule_priority" => settings.schedule_priority = tokens.number("a float")?,
                "inplace_priority" => settings.inplace_priority = Some(tokens.number("a float")?),
                "excluded_patterns" => {
                    settings.excluded_patterns =
                        tokens.list(|tokens| tokens.name("the name of a pattern"))?;
                }
                "virtual_graph" => settings.virtual_graph = Some(tokens.number("a number")?),
                "tile_set" => settings.tile_set = variant(tokens, TILE_SETS)?,
                "context" => settings.context = variant(tokens, CONTEXTS)?,
                "execution_phase" => settings.execution_phase = Some(tokens.number("a number")?),
                "pipeline_stage" => settings.pipeline_stage = Some(tokens.number("a number")?),
                "recompute" => settings.recompute = variant(tokens, RECOMPUTES)?,
                "after_loss" => settings.after_loss = tokens.number("`true` or `false`")?,
                "stream" => *stream = Some(tokens.number("a number")?),
                _ => unreachable!("every name in `OF_NODES` has an arm"),
            }
        }
        Ok(())
    }

    pub(super) fn value_settings(&mut self, definition: &mut Definition) -> Result<()> {
        let settings = &mut definition.settings;
        let mut given = Vec::new();
        while let Some(name) = next_name(&mut self.tokens, OF_VALUES, &mut given)? {
            let tokens = &mut self.tokens;
            match name {
                "declared" => definition.declared = Some(self.declared()?),
                "roles" => settings.roles = tokens.list(|tokens| variant(tokens, ROLES))?,
                "storage" => settings.location.get_or_insert_default().storage = variant(tokens, STORAGES)?,
                "load_tiles" => {
                    settings.location.get_or_insert_default().load_tiles = variant(tokens, TILE_SETS)?
                }
                "sharding" => settings.location.get_or_insert_default().sharding = Some(group(tokens)?),
                "update" => match choice(tokens, &["None", "Gradient", "Copy"])? {
                    "None" => settings.update = Update::None,
                    "Gradient" => settings.update = Update::Gradient,
                    _ => definition.copied = Some(in_parentheses(tokens, Reference::read)?),
                },
                "master" => definition.master = Some(Reference::read(tokens)?),
                "group" => settings.variable.group = group(tokens)?,
                "retrieval" => settings.variable.retrieval = variant(tokens, RETRIEVALS)?,
                "shards" => settings.shards = Some(grouping(tokens)?),
                "batch_axis" => settings.batch_axis = batch_axis(tokens)?,
                "stream_mode" => settings.stream_mode = variant(tokens, STREAM_MODES)?,
                "tile_set" => settings.tile_set = variant(tokens, TILE_SETS)?,
                "exchange" => settings.exchange = variant(tokens, EXCHANGES)?,
                _ => unreachable!("every name in `OF_VALUES` has an arm"),
            }
        }
        Ok(())
    }
}

/// Reads the next `name =`, or the closing `}`.
fn next_name(
    tokens: &mut Tokens<'_>,
    names: &[&'static str],
    given: &mut Vec<&'static str>,
) -> Result<Option<&'static str>> {
    if !tokens.has_item("}", given.is_empty())? {
        return Ok(None);
    }
    let place = tokens.place();
    let name = choice(tokens, names)?;
    if given.contains(&name) {
        return Err(error!(Format: "the setting `{name}` is given twice").at(place));
    }
    given.push(name);
    tokens.expect("=")?;
    Ok(Some(name))
}

fn choice(tokens: &mut Tokens<'_>, words: &[&'static str]) -> Result<&'static str> {
    Ok(words[tokens.one_of(words)?])
}

/// Reads a variant of an enum, by its name in Rust.
fn variant<T: Copy + Debug>(tokens: &mut Tokens<'_>, all: &[T]) -> Result<T> {
    let names: Vec<_> = all.iter().map(|variant| format!("{variant:?}")).collect();
    Ok(all[tokens.one_of(&names)?])
}

fn in_parentheses<T>(tokens: &mut Tokens<'_>, read: impl FnOnce(&mut Tokens<'_>) -> Result<T>) -> Result<T> {
    tokens.expect("(")?;
    let found = read(tokens)?;
    tokens.expect(")")?;
    Ok(found)
}

fn number(tokens: &mut Tokens<'_>) -> Result<usize> {
    tokens.number("a number")
}

fn batch_axis(tokens: &mut Tokens<'_>) -> Result<BatchAxis> {
    Ok(match choice(tokens, &["First", "None", "Axis"])? {
        "First" => BatchAxis::First,
        "None" => BatchAxis::None,
        _ => BatchAxis::Axis(in_parentheses(tokens, number)?),
    })
}

fn group(tokens: &mut Tokens<'_>) -> Result<CommGroup> {
    Ok(match choice(tokens, &["All", "None", "Consecutive", "Orthogonal", "Strided"])? {
        "All" => CommGroup::All,
        "None" => CommGroup::None,
        "Consecutive" => CommGroup::Consecutive(in_parentheses(tokens, number)?),
        "Orthogonal" => CommGroup::Orthogonal(in_parentheses(tokens, number)?),
        _ => in_parentheses(tokens, |tokens| {
            let stride = number(tokens)?;
            tokens.expect(",")?;
            Ok(CommGroup::Strided { stride, size: number(tokens)? })
        })?,
    })
}

fn grouping(tokens: &mut Tokens<'_>) -> Result<ReplicaGrouping> {
    let place = tokens.place();
    match tokens.list(number)?[..] {
        [replicas, stride, size] => ReplicaGrouping::new(replicas, stride, size).at(|| place),
        _ => Err(error!(Format: "expected `[replicas, stride, size]`").at(place)),
    }
}
