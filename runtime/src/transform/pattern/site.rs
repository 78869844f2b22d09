//! What a pattern's function can ask and say, beyond the value that it returns.

use std::any::{Any, TypeId};

use rustc_hash::FxHashMap;

use super::declaration::NAMED;
use super::lineage::Structs;
use crate::ir::{Op, Operator, Value};

/// What patterns keep from one match to the next, by its type.
pub(super) type Memos = FxHashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// Where a pattern matched. A pattern takes `&mut Site` to do more than replace the one value.
#[derive(Debug)]
pub struct Site {
    pub(super) others: Vec<(Value, Value)>,
    pub(super) recognised: Option<Recognised>,
    /// The composites that the matched nodes come from.
    origins: Structs,
    memory_is_limited: bool,
    pub(super) memos: Memos,
}

/// A value of a replacement, and the call of a composite that it is the result of.
#[derive(Debug)]
pub(super) struct Recognised {
    pub value: Value,
    pub op: Operator,
    pub inputs: Vec<Option<Value>>,
}

impl Site {
    pub(super) fn new(origins: Structs, memory_is_limited: bool, memos: Memos) -> Self {
        Self { others: Vec::new(), recognised: None, origins, memory_is_limited, memos }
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

    /// The one `T` that all the matches in this graph share. The layers of a model are alike, so what is slow to work
    /// out for one can be kept here for the others.
    pub fn memo<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        let memo = self.memos.entry(TypeId::of::<T>()).or_insert_with(|| Box::new(T::default()));
        memo.downcast_mut().expect("a memo is kept under its own type")
    }

    /// Whether the plan has a memory budget, so that speed must not be bought with a copy of a weight or a
    /// longer-lived activation.
    pub fn memory_is_limited(&self) -> bool {
        self.memory_is_limited
    }
}
