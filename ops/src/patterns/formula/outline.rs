//! How a weight is made from constants, with the constants left out. The layers of a model have equal outlines.

use opweave::ir::{Form, NodeRef};
use opweave::prelude::*;
use smallvec::SmallVec;

use crate::patterns::layout::view_chain;

/// The most values that a formula can have.
const MOST_VALUES: usize = 256;

/// The values that a weight is made from, with the weight first.
pub(super) struct Outline {
    pub values: Vec<Value>,
    pub steps: Vec<Step>,
}

/// One of those values.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Step {
    info: TensorInfo,
    /// Unless it is a constant: the address of its op's definition, and which output it is.
    writer: Option<(usize, usize)>,
    /// By their places in the outline.
    inputs: SmallVec<[Option<u16>; 3]>,
}

impl Outline {
    /// `None` unless the value is computed, by more than views, from nothing but constants. It asks for no size.
    pub(super) fn of(g: &Graph, w: Value) -> Option<Self> {
        g.writer(*view_chain(g, w).last()?)?;
        let mut values = vec![w];
        let mut links = Vec::new();
        while let Some(&value) = values.get(links.len()) {
            let Some(node) = g.writer(value) else {
                links.push(g.is_fixed(value).then_some((None, SmallVec::new()))?);
                continue;
            };
            if !is_plain(node) || values.len() > MOST_VALUES {
                return None;
            }
            let mut place_of = |input: Value| {
                let place = values.iter().position(|&seen| seen == input).unwrap_or(values.len());
                values.extend((place == values.len()).then_some(input));
                place as u16
            };
            let inputs = node.inputs().into_iter().map(|input| input.map(&mut place_of)).collect();
            let output = node.outputs().iter().position(|&output| output == Some(value))?;
            links.push((Some((std::ptr::from_ref(node.op().definition()).addr(), output)), inputs));
        }
        let step =
            |(&value, (writer, inputs))| Some(Step { info: g.info(value).ok()?.clone(), writer, inputs });
        let steps = values.iter().zip(links).map(step).collect::<Option<_>>()?;
        Some(Self { values, steps })
    }

    /// What its steps do not say: each op with its attributes.
    pub(super) fn ops(&self, g: &Graph) -> Vec<Operator> {
        self.values.iter().filter_map(|&value| Some(g.writer(value)?.op().clone())).collect()
    }

    /// The places of the constants that say what a view does, such as a new shape.
    pub(super) fn view_arguments(&self, g: &Graph) -> Vec<usize> {
        let mut places = Vec::new();
        for (&value, step) in self.values.iter().zip(&self.steps) {
            if g.writer(value).is_some_and(|node| node.op().definition().form == Form::View) {
                places.extend(step.inputs.iter().skip(1).flatten().map(|&place| usize::from(place)));
            }
        }
        places
    }
}

/// Whether a node's result follows from its inputs alone, whenever it runs.
fn is_plain(node: NodeRef<'_>) -> bool {
    let definition = node.op().definition();
    let has_effect =
        definition.random || definition.replicated || definition.remote.is_some() || node.op().is_inplace();
    !has_effect && node.befores().is_empty() && node.afters().is_empty() && !node.inputs().is_empty()
}
