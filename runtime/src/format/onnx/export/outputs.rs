//! ONNX wants the type and rank of a model's outputs, which a graph with open dimensions does not store.

use cranelift_entity::SecondaryMap;

use crate::ir::{Declared, Extent, Facts, Graph, OutputFacts, Subgraph, ValueId, infer};
use crate::tensor::{Shape, TensorInfo};
use crate::{Result, error};

/// Sizes to try for open dimensions. One is last, because some ops drop axes of that size.
const TRIAL_SIZES: [usize; 3] = [64, 448, 1];

/// What a graph itself says of an output.
pub(super) fn stored(graph: &Graph, output: ValueId) -> Option<Declared> {
    let data = &graph[output];
    let inferred = data.info.clone().filter(|info| !is_container(info)).map(Declared::from);
    inferred.or_else(|| data.declared.as_deref().cloned())
}

fn is_container(info: &TensorInfo) -> bool {
    matches!(info.dtype(), crate::tensor::DataType::Sequence | crate::tensor::DataType::Optional)
}

/// The type of each output of the model's graph.
pub(super) fn types(main: &Subgraph) -> Result<Vec<Declared>> {
    let graph = main.graph();
    let trial = std::cell::LazyCell::new(|| TRIAL_SIZES.iter().find_map(|&size| infer_with(main, size).ok()));
    let of = |&output: &ValueId| {
        let tried = || trial.as_ref()?[output].info.as_ref().filter(|info| !is_container(info));
        let ranked = |info: &TensorInfo| Declared::new(info.dtype(), vec![Extent::Unknown; info.rank()]);
        stored(graph, output).or_else(|| tried().map(ranked)).ok_or_else(|| {
            error!(Type: "the type and rank of {} are not known before a run", graph.describe(output))
                .with_help("state them with `Graph::declare_output`")
        })
    };
    graph.output_ids().iter().map(of).collect()
}

/// Infers every value as if open dimensions had this size, and data-dependent ones their bound.
fn infer_with(main: &Subgraph, size: usize) -> Result<SecondaryMap<ValueId, OutputFacts>> {
    let (graph, mut found) = (main.graph(), SecondaryMap::<ValueId, OutputFacts>::new());
    for (id, data) in graph.values.iter().filter(|(_, data)| data.producer.is_none()) {
        let size = |extent: &Extent| if let Extent::Fixed(fixed) = extent { *fixed } else { size };
        let open = || {
            Some(TensorInfo::new(
                data.dtype?,
                data.declared.as_ref()?.shape.as_ref()?.iter().map(size).collect::<Shape>(),
            ))
        };
        found[id] = OutputFacts { dtype: data.dtype, info: data.info.clone().or_else(open) };
    }
    for node in main.order().iter().map(|&id| &graph[id]) {
        let facts = |id: ValueId| Facts { data: graph[id].constant(), ..found[id].facts() };
        let inputs: Vec<_> = node.inputs.iter().map(|input| input.map(facts)).collect();
        let inferred = infer(&node.op, &inputs, &node.wanted_outputs(), 0)?;
        let bounds = inferred.signature.map(|signature| signature.bounds).unwrap_or_default();
        for (index, (id, facts)) in node.outputs.iter().zip(inferred.outputs).enumerate() {
            let (Some(id), Some(OutputFacts { dtype, info })) = (*id, facts) else { continue };
            let bound = || Some(TensorInfo::new(dtype?, bounds.get(index)?.clone()?));
            found[id] = OutputFacts { dtype, info: info.or_else(bound) };
        }
    }
    Ok(found)
}
