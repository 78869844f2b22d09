//! An op with its operands, in a form from which it can be called for other sizes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::Result;
use crate::ir::{Facts, Graph, Operator, ValueId};
use crate::sizes::{MOST_ELEMENTS, Numbers, Varying};
use crate::tensor::{Tensor, TensorInfo};

/// An input of a call, as it is for the present shapes, and how it varies.
struct Operand {
    info: TensorInfo,
    data: Option<Tensor>,
    varying: Option<Arc<Varying>>,
}

/// An operand that varies, for one set of numbers.
enum Resolved {
    Info(TensorInfo),
    Data(Tensor),
}

pub(super) struct Call {
    pub op: Operator,
    pub wanted: SmallVec<[bool; 8]>,
    operands: Vec<Option<Operand>>,
    /// Whether it is equal to a call that has other weights of the same shapes.
    pub ignores_weights: bool,
}

impl Call {
    /// Returns `None` if a shape is unknown. `sees_data` says of which inputs the op sees the contents.
    pub(super) fn of(
        graph: &Graph,
        op: &Operator,
        inputs: &[Option<ValueId>],
        wanted: &[bool],
        sees_data: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let mut operands = Vec::with_capacity(inputs.len());
        for (index, input) in inputs.iter().enumerate() {
            let Some(input) = input else {
                operands.push(None);
                continue;
            };
            let value = &graph[*input];
            let data = value.constant().filter(|_| sees_data(index)).cloned();
            let varying = match &value.varying {
                Some(varying) if data.is_none() && varying.contents.is_some() => {
                    Varying::with_axes(&varying.axes)
                }
                varying => varying.clone(),
            };
            operands.push(Some(Operand { info: value.info.clone()?, data, varying }));
        }
        Some(Self { op: op.clone(), wanted: wanted.into(), operands, ignores_weights: false })
    }

    /// Whether anything that the op sees varies.
    pub(super) fn varies(&self) -> bool {
        self.operands.iter().flatten().any(|operand| operand.varying.is_some())
    }

    /// Lends `work` the operands as they are for these numbers.
    pub(super) fn with_facts<R>(
        &self,
        numbers: &Numbers,
        work: impl FnOnce(&[Option<Facts<'_>>]) -> Result<R>,
    ) -> Result<R> {
        let mut resolved = SmallVec::<[Option<Resolved>; 4]>::new();
        for operand in &self.operands {
            resolved.push(match operand {
                Some(Operand { data: Some(data), varying: Some(varying), .. }) => {
                    Some(Resolved::Data(varying.tensor_at(data, numbers)?))
                }
                Some(Operand { info, varying: Some(varying), .. }) => {
                    Some(Resolved::Info(varying.info_at(info, numbers)))
                }
                _ => None,
            });
        }
        let mut facts = SmallVec::<[Option<Facts<'_>>; 4]>::new();
        for (operand, resolved) in self.operands.iter().zip(&resolved) {
            facts.push(operand.as_ref().map(|operand| {
                let (info, data) = match resolved {
                    Some(Resolved::Data(data)) => (data.info(), Some(data)),
                    Some(Resolved::Info(info)) => (info, None),
                    None => (&operand.info, operand.data.as_ref()),
                };
                Facts { dtype: Some(info.dtype()), info: Some(info), data }
            }));
        }
        work(&facts)
    }

    fn has_same_data(&self, one: &Operand, other: &Operand) -> bool {
        match (&one.data, &other.data) {
            (Some(one), Some(other)) if one.len() <= MOST_ELEMENTS => one == other,
            (Some(one), Some(other)) => self.ignores_weights || one.identity() == other.identity(),
            (one, other) => one.is_none() && other.is_none(),
        }
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |pair: (&Option<Operand>, &Option<Operand>)| match pair {
            (Some(one), Some(other)) => {
                one.info == other.info && one.varying == other.varying && self.has_same_data(one, other)
            }
            (one, other) => one.is_none() && other.is_none(),
        };
        std::ptr::eq(self.op.definition(), other.op.definition())
            && self.op.is_inplace() == other.op.is_inplace()
            && self.ignores_weights == other.ignores_weights
            && self.wanted == other.wanted
            && self.operands.len() == other.operands.len()
            && self.operands.iter().zip(&other.operands).all(is_same)
            && self.op.attributes() == other.op.attributes()
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::from_ref(self.op.definition()).hash(state);
        self.op.attributes().hash_values(state);
        for operand in self.operands.iter().flatten() {
            operand.info.hash(state);
            operand.varying.hash(state);
            match &operand.data {
                Some(data) if data.len() <= MOST_ELEMENTS => data.bytes().hash(state),
                Some(data) if !self.ignores_weights => data.identity().hash(state),
                _ => {}
            }
        }
    }
}
