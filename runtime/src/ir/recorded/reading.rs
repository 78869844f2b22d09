//! Reading sizes that may vary: without pinning them, or by pinning them.

use std::panic::Location;

use crate::ir::{Graph, Value, ValueData, ValueId, ValueKind};
use crate::sizes::{self, Axes, Constant, Number, Numbers, Size, Varying, fixed_axes};
use crate::tensor::{Tensor, TensorInfo};
use crate::{Result, error};

impl Graph {
    /// The size of each axis of a value; an error if its shape depends on the run. Unlike
    /// [`shape`](Self::shape), this pins none of them, so a pattern that uses it serves every shape.
    pub fn sizes<T>(&self, value: Value<T>) -> Result<Vec<Size>> {
        self.present_info(value)?;
        Ok(self.axes(value.id).into_iter().map(Size::of).collect())
    }

    /// The number of elements in a value, as [`sizes`](Self::sizes) gives its axes.
    pub fn count<T>(&self, value: Value<T>) -> Result<Size> {
        Ok(self.sizes(value)?.into_iter().product())
    }

    /// The number of axes of a value; an error if that depends on the run.
    pub fn rank<T>(&self, value: Value<T>) -> Result<usize> {
        Ok(self.present_info(value)?.rank())
    }

    /// Adds a constant of rank 1 that holds these sizes, such as the shape for a reshape.
    pub fn vector_of_sizes(&mut self, sizes: &[Size]) -> Value<i64> {
        let id = self.vector_of_numbers(&sizes.iter().map(|size| size.number()).collect::<Axes>());
        self.handle(id)
    }

    pub(crate) fn vector_of_numbers(&mut self, numbers: &[Number]) -> ValueId {
        let tensor = Tensor::vector(numbers.iter().map(|number| number.present()).collect::<Vec<_>>());
        self.push_constant(Constant { varying: Varying::with_elements(tensor.shape(), numbers), tensor })
    }

    /// A value's info for the present shapes. It pins nothing.
    pub(crate) fn present_info<T>(&self, value: Value<T>) -> Result<&TensorInfo> {
        let unknown =
            || error!(Shape: "the shape of {} is not known before the run", self.describe(value.id));
        self.data_of(value)?.info.as_ref().ok_or_else(unknown)
    }

    /// The axes of a value whose shape is known.
    pub(crate) fn axes(&self, id: ValueId) -> Axes {
        match &self[id].varying {
            Some(varying) => varying.axes.clone(),
            None => fixed_axes(self.info_of(id).shape()),
        }
    }

    /// The number of elements in such a value.
    pub(crate) fn count_of(&self, id: ValueId) -> Number {
        match &self[id].varying {
            Some(varying) => sizes::product(&varying.axes),
            None => self.info_of(id).len().into(),
        }
    }

    /// Whether two such values have one shape for the whole family.
    pub(crate) fn always_have_one_shape(&self, one: ValueId, other: ValueId) -> bool {
        if self.info_of(one).shape() != self.info_of(other).shape() {
            return false;
        }
        let is_fixed = self[one].varying.is_none() && self[other].varying.is_none();
        is_fixed
            || self.axes(one).into_iter().zip(self.axes(other)).all(|(one, other)| one.always_equals(other))
    }

    /// Keeps the family to the present shape of a value and, if it is a constant, its present contents.
    pub(crate) fn pin(&self, id: ValueId, reason: &dyn Fn() -> String) {
        let Some(varying) = &self[id].varying else { return };
        varying.pin_shape(reason);
        if let Some(tensor) = self[id].constant() {
            varying.pin_contents(tensor, reason);
        }
    }

    /// Pins every value, for code that may read any of them.
    pub(crate) fn pin_all(&self, reason: &str) {
        if sizes::is_recording() {
            for id in self.values.keys() {
                self.pin(id, &|| reason.to_owned());
            }
        }
    }
}

impl Graph {
    /// The graph as it is for other numbers, with nothing left that varies.
    pub(crate) fn at(&self, numbers: &Numbers) -> Result<Self> {
        let mut graph = self.clone();
        for value in graph.values.values_mut() {
            let Some(varying) = value.varying.take() else { continue };
            value.info = value.info.as_ref().map(|info| varying.info_at(info, numbers));
            value.data = value.data.as_ref().map(|data| varying.tensor_at(data, numbers)).transpose()?;
        }
        for node in graph.nodes.values_mut().flatten() {
            node.signature = node.signature.as_ref().map(|signature| signature.at(numbers));
        }
        Ok(graph)
    }

    /// The info of a value whose shape is known, for other numbers.
    pub(crate) fn info_at(&self, id: ValueId, numbers: &Numbers) -> TensorInfo {
        match &self[id].varying {
            Some(varying) => varying.info_at(self.info_of(id), numbers),
            None => self.info_of(id).clone(),
        }
    }
}

impl ValueData {
    /// A value of the same type and shape, for the whole family.
    pub(crate) fn like(kind: ValueKind, other: &Self) -> Self {
        let varying = other.varying.as_ref().and_then(|varying| Varying::with_axes(&varying.axes));
        Self { varying, ..Self::new(kind, other.dtype, other.info.clone()) }
    }

    /// Pins its shape, which the caller hands to an author's code.
    #[track_caller]
    pub(in crate::ir) fn reveal_shape(&self) {
        if let Some(varying) = &self.varying {
            let caller = Location::caller();
            varying.pin_shape(&|| format!("a shape is read at {}:{}", caller.file(), caller.line()));
        }
    }

    /// Pins its contents, which the caller hands to an author's code.
    #[track_caller]
    pub(in crate::ir) fn reveal_contents(&self) {
        let Some(tensor) = &self.data else { return };
        super::note_contents_read(tensor);
        if let Some(varying) = &self.varying {
            let caller = Location::caller();
            varying.pin_contents(tensor, &|| {
                format!("a constant is read at {}:{}", caller.file(), caller.line())
            });
        }
    }
}
