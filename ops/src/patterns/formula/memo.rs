//! Works a formula out once for all the weights that are made alike.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use opweave::prelude::*;
use opweave::system::Restride;

use super::found::{Decoding, Lines};
use super::outline::{Outline, Step};
use super::terms::Source;

/// The latest weight that had each outline.
#[derive(Default)]
struct Known(HashMap<(Vec<Step>, [usize; 2], Lines), Example>);

struct Example {
    ops: Vec<Operator>,
    /// The constants whose contents were relied on, by their places in the outline.
    contents: Vec<(usize, Tensor)>,
    values: Arc<[Value]>,
    decoding: Option<Arc<Decoding>>,
}

impl Example {
    fn serves(&self, g: &Graph, outline: &Outline) -> bool {
        let is_same = |(one, other): (&Operator, Operator)| {
            std::ptr::addr_eq(&**one, &*other) || one.attributes() == other.attributes()
        };
        let holds = |(place, tensor): &(usize, Tensor)| {
            g.constant_of(outline.values[*place]).is_ok_and(|own| own == tensor)
        };
        self.ops.iter().zip(outline.ops(g)).all(is_same) && self.contents.iter().all(holds)
    }
}

/// A matrix that is made from constants that are smaller than it.
pub(super) struct Formula {
    pub decoding: Arc<Decoding>,
    /// The values of the weight that it was worked out for, which it names, and those that have their places here.
    named: Arc<[Value]>,
    own: Vec<Value>,
}

impl Formula {
    /// That of the weight with this outline, taken as a matrix of this shape.
    pub(super) fn of(
        g: &Graph,
        site: &mut Site,
        outline: Outline,
        shape: [usize; 2],
        lines: Lines,
    ) -> Result<Option<Self>> {
        let known = &mut site.memo::<Known>().0;
        let key = (outline.steps.clone(), shape, lines);
        let example = match known.get(&key).filter(|example| example.serves(g, &outline)) {
            Some(example) => example,
            None => {
                let (decoding, read) = Decoding::of(g, outline.values[0], shape, lines)?;
                let read = read.iter().filter_map(|value| outline.values.iter().position(|own| own == value));
                let contents = read
                    .chain(outline.view_arguments(g))
                    .filter_map(|place| Some((place, g.constant_of(outline.values[place]).ok()?.clone())))
                    .collect();
                let (values, decoding) = (outline.values[..].into(), decoding.map(Arc::new));
                known
                    .entry(key)
                    .insert_entry(Example { ops: outline.ops(g), contents, values, decoding })
                    .into_mut()
            }
        };
        let named = example.values.clone();
        Ok(example.decoding.clone().map(|decoding| Self { decoding, named, own: outline.values }))
    }

    fn view(&self, g: &mut Graph, source: &Source, view: Restride) -> Result<Value> {
        let source = match source {
            Source::Value(value) => {
                let place = self.named.iter().position(|named| named == value);
                self.own[place.expect("a formula reads only the values of its outline")]
            }
            Source::Tensor(tensor) => g.constant(tensor.clone()),
        };
        view.apply(g, source)
    }

    /// The matrix of 16-bit floats, if all that it does is to widen one.
    pub(super) fn narrow_matrix(&self, g: &mut Graph) -> Result<Option<Value>> {
        self.decoding.narrow.as_ref().map(|(source, view)| self.view(g, source, view.clone())).transpose()
    }

    /// The operands for a range of the first axis. With each is whether it varies along that.
    pub(super) fn operands(&self, g: &mut Graph, range: Range<usize>) -> Result<Vec<(Value, bool)>> {
        let mut operands = Vec::new();
        for (source, view) in &self.decoding.operands {
            let (mut view, varies) = (view.clone(), view.shape[0] > 1);
            if varies {
                view.shape[0] = range.len();
                view.offset += range.start * view.strides[0].unsigned_abs();
            }
            operands.push((self.view(g, source, view)?, varies));
        }
        Ok(operands)
    }
}
