//! What a graph holds that ONNX has no field for. A node keeps it in attributes whose names start with `__`,
//! which ONNX's own tools pass over.

use std::sync::Arc;

use crate::ir::{AttrValue, Attributes, ExecutionContext, NodeSettings, Recompute, TileSet};
use crate::tensor::Tensor;
use crate::{Result, ensure, error};

/// The key, in an initializer's metadata, that marks it as a variable.
pub(super) const VARIABLE: &str = "opweave.variable";

/// The domain of a standard op's inplace variant whose write matters. Other runtimes refuse it, where they would
/// pass over an attribute and compute something else. Its versions are those of the standard domain.
pub(super) const INPLACE_DOMAIN: &str = "ai.opweave.inplace";

const SCHEDULE_PRIORITY: &str = "__schedule_priority";
const INPLACE_NAMES: &str = "__inplace_op_names";
const INPLACE_PRIORITIES: &str = "__inplace_op_priorities";
const EXCLUDED_PATTERNS: &str = "__exclude_patterns";
const VIRTUAL_GRAPH: &str = "__ipu_number";
const TILE_SET: &str = "__tile_set";
const CONTEXT: &str = "__execution_context";
const PHASE: &str = "__execution_phase";
const STAGE: &str = "__pipeline_stage";
const RECOMPUTE: &str = "__recompute_output_in_backward_pass";
const AFTER_LOSS: &str = "__after_loss";
pub(crate) const INPLACE: &str = "__inplace";
const RUNS_AFTER: &str = "__runs_after";
const RUNS_JUST_AFTER: &str = "__runs_just_after";
const RANDOM_STREAM: &str = "__random_stream";
/// Before the name of a float attribute, for a tensor that holds it as `f64`.
pub(crate) const EXACT: &str = "__exact_";
/// PopART's builder puts this on every node. It points into a file that is not part of the model.
const DEBUG_ID: &str = "__debug_info_id";

const NAMES: [&str; 16] = [
    SCHEDULE_PRIORITY,
    INPLACE_NAMES,
    INPLACE_PRIORITIES,
    EXCLUDED_PATTERNS,
    VIRTUAL_GRAPH,
    TILE_SET,
    CONTEXT,
    PHASE,
    STAGE,
    RECOMPUTE,
    AFTER_LOSS,
    INPLACE,
    RUNS_AFTER,
    RUNS_JUST_AFTER,
    RANDOM_STREAM,
    DEBUG_ID,
];

// Each choice is at the index that is its code in PopART.
const TILE_SETS: [TileSet; 2] = [TileSet::Compute, TileSet::Io];
const CONTEXTS: [ExecutionContext; 4] = {
    use ExecutionContext::{AccumulateOuter, Normal, WeightsFromHost, WeightsToHost};
    [Normal, AccumulateOuter, WeightsFromHost, WeightsToHost]
};
const RECOMPUTES: [Recompute; 3] = [Recompute::Checkpoint, Recompute::Checkpoint, Recompute::Recompute];

pub(super) fn is_reserved(attribute: &str) -> bool {
    attribute.starts_with("__")
}

/// The reserved attributes of a node.
#[derive(Clone, Default)]
pub(super) struct Reserved {
    pub settings: Option<Arc<NodeSettings>>,
    /// Whether the node is its op's inplace variant. It is only read: export uses [`INPLACE_DOMAIN`].
    pub inplace: bool,
    /// The indices of the nodes that must run before it.
    pub after: Vec<usize>,
    /// Likewise, for those that should also run close to it.
    pub just_after: Vec<usize>,
    /// What selects its random numbers, if its place in the list does not.
    pub stream: Option<u64>,
    /// The attributes that lose digits as `f32`.
    pub exact: Vec<(String, AttrValue)>,
}

impl Reserved {
    /// Reads the attributes of a node of this op. Settings that they leave out are `inherited`.
    pub fn read(attributes: &Attributes, op: &str, inherited: Option<Arc<NodeSettings>>) -> Result<Self> {
        if attributes.is_empty() {
            return Ok(Self { settings: inherited, ..Self::default() });
        }
        let mut exact = Vec::new();
        for (name, _) in attributes.iter().filter(|(name, _)| !NAMES.contains(name)) {
            let Some(original) = name.strip_prefix(EXACT) else {
                let error = error!(Attribute: "the reserved attribute `{name}` is not supported");
                return Err(error.with_help("remove it from the node").suggest(name, NAMES));
            };
            exact.push((original.to_owned(), exact_value(&attributes.read(name)?)?));
        }
        let base = inherited.as_deref().unwrap_or(NodeSettings::DEFAULT);
        let mut settings = base.clone();
        settings.schedule_priority = attributes.read_or(SCHEDULE_PRIORITY, || base.schedule_priority)?;
        settings.inplace_priority = inplace_priority(attributes, op)?;
        settings.excluded_patterns.extend(attributes.read_or(EXCLUDED_PATTERNS, Vec::<String>::new)?);
        settings.virtual_graph = attributes.read_or(VIRTUAL_GRAPH, || base.virtual_graph)?;
        settings.execution_phase = attributes.read_or(PHASE, || base.execution_phase)?;
        settings.pipeline_stage = attributes.read_or(STAGE, || base.pipeline_stage)?;
        settings.tile_set = choice(attributes, TILE_SET, &TILE_SETS, base.tile_set)?;
        settings.context = choice(attributes, CONTEXT, &CONTEXTS, base.context)?;
        settings.recompute = choice(attributes, RECOMPUTE, &RECOMPUTES, base.recompute)?;
        settings.after_loss = attributes.read_or(AFTER_LOSS, || base.after_loss)?;
        Ok(Self {
            settings: (settings != *NodeSettings::DEFAULT).then(|| Arc::new(settings)),
            inplace: attributes.read_or(INPLACE, || false)?,
            after: attributes.read_or(RUNS_AFTER, Vec::new)?,
            just_after: attributes.read_or(RUNS_JUST_AFTER, Vec::new)?,
            stream: attributes.read::<Option<i64>>(RANDOM_STREAM)?.map(i64::cast_unsigned),
            exact,
        })
    }

    /// The attributes from which [`read`](Self::read) gives this again.
    pub fn write(self, op: &str) -> Attributes {
        fn filled<T>(list: Vec<T>) -> Option<Vec<T>> {
            (!list.is_empty()).then_some(list)
        }
        fn code<T: PartialEq + Default>(choices: &[T], choice: T) -> Option<usize> {
            choices.iter().position(|known| *known == choice).filter(|_| choice != T::default())
        }
        // Every field is named, so that a new one cannot be forgotten here.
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
        } = self.settings.map(Arc::unwrap_or_clone).unwrap_or_default();
        let mut attributes = Attributes::new()
            .with(SCHEDULE_PRIORITY, &(schedule_priority != 0.0).then_some(schedule_priority))
            .with(INPLACE_NAMES, &inplace_priority.map(|_| vec![format!("{op}Inplace")]))
            .with(INPLACE_PRIORITIES, &inplace_priority.map(|priority| vec![priority]))
            .with(EXCLUDED_PATTERNS, &filled(excluded_patterns))
            .with(VIRTUAL_GRAPH, &virtual_graph)
            .with(TILE_SET, &code(&TILE_SETS, tile_set))
            .with(CONTEXT, &code(&CONTEXTS, context))
            .with(PHASE, &execution_phase)
            .with(STAGE, &pipeline_stage)
            .with(RECOMPUTE, &code(&RECOMPUTES, recompute))
            .with(AFTER_LOSS, &after_loss.then_some(true))
            .with(RUNS_AFTER, &filled(self.after))
            .with(RUNS_JUST_AFTER, &filled(self.just_after))
            .with(RANDOM_STREAM, &self.stream.map(u64::cast_signed));
        for (name, value) in self.exact {
            let tensor = match value {
                AttrValue::Float(value) => Tensor::scalar(value),
                AttrValue::Floats(values) => Tensor::vector(values),
                _ => continue,
            };
            attributes.set([EXACT, &name].concat(), AttrValue::Tensor(tensor));
        }
        attributes
    }
}

/// The float or floats that an `EXACT` attribute holds.
pub(crate) fn exact_value(tensor: &Tensor) -> Result<AttrValue> {
    Ok(match (tensor.shape(), tensor.data::<f64>()?) {
        ([], &[value]) => AttrValue::Float(value),
        (_, values) => AttrValue::Floats(values.to_vec()),
    })
}

/// The value, if it holds a float that `f32` cannot.
pub(super) fn beyond_f32(value: &AttrValue) -> Option<AttrValue> {
    let floats = match value {
        AttrValue::Float(float) => std::slice::from_ref(float),
        AttrValue::Floats(floats) => floats,
        _ => return None,
    };
    floats.iter().any(|&float| !float.is_nan() && f64::from(float as f32) != float).then(|| value.clone())
}

fn choice<T: Copy>(attributes: &Attributes, name: &str, choices: &[T], default: T) -> Result<T> {
    let Some(code) = attributes.read::<Option<usize>>(name)? else { return Ok(default) };
    let last = choices.len() - 1;
    choices
        .get(code)
        .copied()
        .ok_or_else(|| error!(Attribute: "`{name}` is {code}, but must be from 0 to {last}"))
}

fn inplace_priority(attributes: &Attributes, op: &str) -> Result<Option<f32>> {
    let names = attributes.read_or(INPLACE_NAMES, Vec::<String>::new)?;
    let priorities = attributes.read_or(INPLACE_PRIORITIES, Vec::<f32>::new)?;
    ensure!(
        names.len() == priorities.len(),
        Attribute: "`{INPLACE_NAMES}` has {} names, but `{INPLACE_PRIORITIES}` has {} priorities", names.len(), priorities.len()
    );
    // PopART has several variants of some ops, such as `AddLhsInplace`; here the best of them decides.
    let is_variant = |name: &&String| name.starts_with(op) && name.ends_with("Inplace");
    if let Some(stranger) = names.iter().find(|name| !is_variant(name)) {
        let error = error!(Attribute: "`{INPLACE_NAMES}` has `{stranger}`, which is not a variant of {op}");
        return Err(error.with_help(format!("its variant is `{op}Inplace`")));
    }
    Ok(priorities.into_iter().reduce(f32::max))
}
