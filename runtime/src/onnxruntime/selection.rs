//! Which ops can run inside onnxruntime, and why the others cannot.

use crate::ir::{AttrKind, Entry, Form, ONNX_DOMAIN, OpDefinition, PortType, canonical_domain};
use crate::tensor::DataType;

/// The last opset that onnxruntime allows a custom domain.
const LAST_OPSET: u32 = 1000;

/// Whether onnxruntime has tensors of this type, laid out as ours are. It packs types narrower than a byte.
pub(crate) fn is_shared(dtype: DataType) -> bool {
    use DataType::*;
    matches!(dtype, Bool | String | F16 | BF16 | F32 | F64 | F8E4M3Fn | F8E4M3Fnuz | F8E5M2 | F8E5M2Fnuz)
        || (dtype.is_int() && dtype.bits() >= Some(8))
}

/// The version of an op that is exported, or why none is. `versions` are all of one name, oldest first.
///
/// Given two versions of a name, onnxruntime runs the older at every opset. So only the newest declaration
/// goes, from the first opset at which it took over, and a model of an earlier opset is refused.
pub(crate) fn exported(versions: &[Entry]) -> Result<Entry, &'static str> {
    let newest = versions.chunk_by(|one, other| std::ptr::eq(one.definition, other.definition)).next_back();
    let entry = *newest.and_then(<[_]>::first).ok_or("it has no version")?;
    if !(1..=LAST_OPSET).contains(&entry.since) {
        return Err("onnxruntime's custom opsets are those from 1 to 1000");
    }
    obstacle(entry.definition).map_or(Ok(entry), Err)
}

/// The first part of a module's path.
pub(crate) fn crate_of(module: &str) -> &str {
    module.split_once("::").map_or(module, |(name, _)| name)
}

/// Whether it is in `ai.onnx` or a domain under that.
pub(crate) fn is_standard(definition: &OpDefinition) -> bool {
    let rest = canonical_domain(definition.domain).strip_prefix(ONNX_DOMAIN);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn obstacle(definition: &OpDefinition) -> Option<&'static str> {
    let has_type = |port: &crate::ir::Port| match port.ty {
        PortType::Fixed(dtype) => is_shared(dtype),
        PortType::Parameter(index) | PortType::Accumulator(index) => {
            definition.types[index].allowed.iter().copied().any(is_shared)
        }
        PortType::Any => true,
    };
    let is_unreadable = |kind| matches!(kind, AttrKind::Graph | AttrKind::Graphs | AttrKind::Type);
    let obstacles = [
        (is_standard(definition), "the standard domains are onnxruntime's own"),
        (definition.private, "it is private"),
        (definition.remote.is_some(), "it uses remote buffers or host streams, which only a session has"),
        (definition.replicated, "it uses replicas, which only a session has"),
        (definition.form == Form::Intrinsic, "it is an intrinsic, which only a session interprets"),
        (
            definition.attributes.iter().any(|attribute| is_unreadable(attribute.kind)),
            "onnxruntime shows a custom op no attribute that is a graph or a type",
        ),
        (
            !definition.inputs.iter().chain(definition.outputs).all(has_type),
            "onnxruntime gives a custom op no sequences, optionals, complex numbers or types under a byte",
        ),
    ];
    obstacles.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{AttrDefinition, Port, PortKind, Registry, RemoteUse, Subgraph};

    fn declare(change: impl FnOnce(&mut OpDefinition)) -> &'static OpDefinition {
        let create = |_: &_| Err(crate::error!("it is never made"));
        let mut definition = OpDefinition::new("com.example", "Op", Form::Kernel, create);
        change(&mut definition);
        Box::leak(Box::new(definition))
    }

    fn choose(definitions: &[&'static OpDefinition]) -> Result<u32, &'static str> {
        let registry = Registry::new(definitions.iter().copied()).unwrap();
        exported(&registry.entries().collect::<Vec<_>>()).map(|entry| entry.since)
    }

    #[test]
    fn only_the_newest_declaration_goes() {
        let since = |opsets| declare(|op| op.since = opsets);
        assert_eq!(choose(&[since(&[1, 4])]), Ok(1));
        assert_eq!(choose(&[since(&[1]), since(&[2, 4])]), Ok(2));
        assert_eq!(choose(&[since(&[1, 5]), since(&[3])]), Ok(5));
    }

    #[test]
    fn each_obstacle_has_its_reason() {
        static SEQUENCE: [Port; 1] = [Port::new("x", PortKind::Host, PortType::Fixed(DataType::Sequence))];
        static PACKED: [Port; 1] = [Port::new("y", PortKind::Out, PortType::Fixed(DataType::I4))];
        static BODY: [AttrDefinition; 1] = [AttrDefinition::new::<Subgraph>("body", "")];
        let cases = [
            (declare(|op| op.domain = ""), "standard"),
            (declare(|op| op.domain = "ai.onnx.ml"), "standard"),
            (declare(|op| op.private = true), "private"),
            (declare(|op| op.remote = Some(RemoteUse::new(false))), "remote"),
            (declare(|op| op.replicated = true), "replicas"),
            (declare(|op| op.form = Form::Intrinsic), "intrinsic"),
            (declare(|op| op.attributes = &BODY), "graph"),
            (declare(|op| op.inputs = &SEQUENCE), "sequences"),
            (declare(|op| op.outputs = &PACKED), "under a byte"),
            (declare(|op| op.since = &[1001]), "1000"),
        ];
        for (definition, word) in cases {
            assert!(choose(&[definition]).is_err_and(|reason| reason.contains(word)), "{word}");
        }
        assert_eq!(choose(&[declare(|op| op.domain = "ai.onnxy")]), Ok(1));
        assert_eq!(choose(&[declare(|op| op.form = Form::Composite)]), Ok(1));
    }
}
