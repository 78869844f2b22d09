//! The partial derivative of an op with `grad = auto`, as an elementwise op in its own right, so that it fuses.
//!
//! It takes whatever the forward op takes, so it cannot have one declaration: each is derived from that op's.

use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::error;
use crate::ir::{Attributes, Form, OPWEAVE_DOMAIN, Op, OpDefinition, Operator};
use crate::kernel::Block;

#[derive(Debug)]
pub(crate) struct Derivative {
    definition: &'static OpDefinition,
    forward: Operator,
    input: usize,
}

impl Derivative {
    /// The attribute that holds the index of the input.
    pub(in crate::ir) const INPUT: &str = "with respect to";

    pub(in crate::ir) fn forward(&self) -> &Operator {
        &self.forward
    }

    pub(crate) fn new(forward: &Operator, input: usize) -> Self {
        Self { definition: derived(forward.definition()), forward: forward.clone(), input }
    }
}

impl Op for Derivative {
    fn definition(&self) -> &'static OpDefinition {
        self.definition
    }

    fn attributes(&self) -> Attributes {
        self.forward.attributes().with(Self::INPUT, &self.input)
    }

    fn run_block(&self, block: Block<'_>) {
        self.forward.run_derivative(self.input, block);
    }
}

/// Each definition is made once, and lives as long as the one that it comes from: for ever.
fn derived(forward: &'static OpDefinition) -> &'static OpDefinition {
    static MADE: LazyLock<Mutex<FxHashMap<usize, &'static OpDefinition>>> = LazyLock::new(Mutex::default);
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    made.entry(std::ptr::from_ref(forward).addr()).or_insert_with(|| {
        let name = format!("{}Derivative", forward.name).leak();
        let create = |_: &_| Err(error!(Unsupported: "a derivative is made only by differentiating its op"));
        Box::leak(Box::new(OpDefinition {
            types: forward.types,
            inputs: forward.inputs,
            outputs: forward.outputs,
            attributes: forward.attributes,
            inplace: forward.inplace,
            cheap: forward.cheap,
            private: true,
            ..OpDefinition::new(OPWEAVE_DOMAIN, name, Form::Elementwise, create)
        }))
    })
}
