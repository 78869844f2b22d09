//! What a pattern's function can ask and say, beyond the value that it returns.

use std::any::TypeId;

use super::declaration::NAMED;
use super::lineage::Structs;
use crate::ir::{Op, Operator, Value};

/// Where a pattern matched. A pattern takes `&mut Site` to do more than replace the one value.
#[derive(Debug)]
pub struct Site {
    pub(super) others: Vec<(Value, Value)>,
    pub(super) recognised: Option<Recognised>,
    /// The composites that the matched nodes come from.
    origins: Structs,
    memory_is_limited: bool,
}

/// A value of a replacement, and the call of a composite that it is the result of.
#[derive(Debug)]
pub(super) struct Recognised {
    pub value: Value,
    pub op: Operator,
    pub inputs: Vec<Option<Value>>,
}

impl Site {
    pub(super) fn new(origins: Structs, memory_is_limited: bool) -> Self {
        Self { others: Vec::new(), recognised: None, origins, memory_is_limited }
    }

    /// Also replaces `old`, which a node computes, by `new`, if the pattern goes on to return a value. The same
    /// guards apply as to the match, and all the replacements are made or none.
    pub fn replace<T, U>(&mut self, old: Value<T>, new: Value<U>) {
        self.others.push((old.erase(), new.erase()));
    }

    /// Whether any pattern names the composite `O`, and has yet to be offered the match as one.
    pub fn is_sought<O: Op>(&self) -> bool {
        let id = TypeId::of::<O>();
        NAMED.contains(&id) && !self.origins.contains(&id)
    }

    /// Lets other patterns match `value`, which this one has built, as the result of a composite. The composite is
    /// not built, so the replacement stays as it is if none of them applies. It must use each of `inputs`.
    ///
    /// Decline unless the composite [is sought](Self::is_sought), or the pattern would apply for ever.
    pub fn recognise<T>(&mut self, value: Value<T>, op: impl Into<Operator>, inputs: &[Option<Value>]) {
        self.recognised = Some(Recognised { value: value.erase(), op: op.into(), inputs: inputs.to_vec() });
    }

    /// Whether the plan has a memory budget, so that speed must not be bought with a copy of a weight or a
    /// longer-lived activation.
    pub fn memory_is_limited(&self) -> bool {
        self.memory_is_limited
    }
}
