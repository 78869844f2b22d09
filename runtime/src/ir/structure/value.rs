//! Values: the tensors of a graph, and the handles to them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cranelift_entity::entity_impl;
use smallvec::SmallVec;

use super::{Graph, NodeId, ValueSettings};
use crate::kernel::Any;
use crate::sizes::Varying;
use crate::tensor::{DataType, Element, Shape, Tensor, TensorInfo};
use crate::{Result, ensure, error};

/// The index of a value in its graph.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ValueId(u32);
entity_impl!(ValueId, "%");

/// A handle to a tensor of a [`Graph`].
///
/// The compiler checks a `Value<f32>` against an op's type table. A plain `Value` is checked when the
/// node is added.
pub struct Value<T = Any> {
    pub(crate) id: ValueId,
    /// Tells a value of another graph from one of this.
    pub(in crate::ir) graph: u32,
    element: PhantomData<fn() -> T>,
}

impl<T> Value<T> {
    pub(in crate::ir) fn new(id: ValueId, graph: u32) -> Self {
        Self { id, graph, element: PhantomData }
    }

    /// Forgets the element type.
    pub fn erase(self) -> Value {
        self.assume()
    }

    /// Restores the element type; an error if the value has another.
    pub fn typed<U: Element>(self, graph: &Graph) -> Result<Value<U>> {
        let data = graph.data_of(self)?;
        let wanted = U::DATA_TYPE.rust_name();
        if let Some(held) = data.dtype.filter(|&held| held != U::DATA_TYPE) {
            return Err(error!(Type: "{} holds {}, not {wanted}", graph.describe(self.id), held.rust_name()));
        }
        Ok(self.assume())
    }

    /// Changes the element type with no check. A wrong one is found when a node takes the value.
    pub fn assume<U>(self) -> Value<U> {
        Value::new(self.id, self.graph)
    }
}

impl<T> Copy for Value<T> {}
impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Eq for Value<T> {}
impl<T, U> PartialEq<Value<U>> for Value<T> {
    fn eq(&self, other: &Value<U>) -> bool {
        (self.id, self.graph) == (other.id, other.graph)
    }
}

impl<T> std::hash::Hash for Value<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.id, f)
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueKind {
    /// A node computes it.
    Activation,
    /// Its data is fixed.
    Constant,
    /// The host, or the node that calls the graph, supplies it for each run.
    Stream,
    /// It keeps its contents from one run to the next.
    Variable,
}

/// One axis of a [`Declared`] shape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// Exactly this size.
    Fixed(usize),
    /// Any size. The name is a hint: two axes that share it may still differ.
    Named(String),
    /// Any size.
    Unknown,
}

impl From<usize> for Extent {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&str> for Extent {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

/// What is required of the tensors given for an input. The default requires nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declared {
    /// The data type.
    pub dtype: Option<DataType>,
    /// The axes.
    pub shape: Option<Vec<Extent>>,
    /// For a sequence or an optional, what it holds. For a map, each value.
    pub content: Option<Box<Declared>>,
    /// For a map, the type of its keys.
    pub key: Option<DataType>,
}

impl Declared {
    /// A tensor of known rank.
    pub fn new(dtype: DataType, shape: impl IntoIterator<Item = Extent>) -> Self {
        Self { dtype: Some(dtype), shape: Some(shape.into_iter().collect()), ..Self::default() }
    }

    /// A map from keys of one type to single values of another.
    pub fn map(key: DataType, value: DataType) -> Self {
        Self { key: Some(key), content: Some(Box::new(value.into())), ..DataType::Map.into() }
    }

    /// The info, if nothing is left open.
    pub fn info(&self) -> Option<TensorInfo> {
        let fixed = |extent: &Extent| if let Extent::Fixed(size) = extent { Some(*size) } else { None };
        Some(TensorInfo::new(self.dtype?, self.shape.as_ref()?.iter().map(fixed).collect::<Option<Shape>>()?))
    }

    /// Checks a tensor that is given for it. One element in any shape serves for a scalar, as in other runtimes.
    pub(crate) fn admit(&self, mut tensor: Tensor) -> Result<Tensor> {
        let is_scalar = self.shape.as_ref().is_some_and(Vec::is_empty);
        if is_scalar && tensor.len() == 1 && !tensor.shape().is_empty() {
            tensor = tensor.reshaped(Shape::new())?;
        }
        self.check(tensor.info())?;
        Ok(tensor)
    }

    /// Checks a tensor's info against it.
    pub fn check(&self, info: &TensorInfo) -> Result<()> {
        if self.shape.is_none() {
            crate::limits::check_rank(info.rank())?;
        }
        if let Some(wanted) = self.dtype.filter(|&wanted| wanted != info.dtype()) {
            let error = error!(Type: "expected {wanted}, but was given {}", info.dtype());
            return Err(error.with_help(format!("convert it first; in NumPy, `array.astype(\"{wanted}\")`")));
        }
        let fits =
            |(extent, size): (&Extent, &usize)| !matches!(extent, Extent::Fixed(fixed) if fixed != size);
        let matches =
            |shape: &Vec<Extent>| shape.len() == info.rank() && shape.iter().zip(info.shape()).all(fits);
        ensure!(self.shape.as_ref().is_none_or(matches), Shape: "expected {self}, but was given {}", info.brief());
        Ok(())
    }
}

impl From<DataType> for Declared {
    fn from(dtype: DataType) -> Self {
        Self { dtype: Some(dtype), ..Self::default() }
    }
}

impl From<TensorInfo> for Declared {
    fn from(info: TensorInfo) -> Self {
        Self::new(info.dtype(), info.shape().iter().copied().map(Extent::Fixed))
    }
}

/// As `f32[batch, 3, ?]`.
impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.dtype.map_or("?", |dtype| dtype.rust_name()))?;
        let Some(shape) = &self.shape else { return Ok(()) };
        let show = |extent: &Extent| match extent {
            Extent::Fixed(size) => size.to_string(),
            Extent::Named(name) => name.clone(),
            Extent::Unknown => "?".to_owned(),
        };
        write!(f, "[{}]", shape.iter().map(show).collect::<Vec<_>>().join(", "))
    }
}

/// A position among a node's inputs or outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub node: NodeId,
    pub index: u32,
}

/// What a graph stores for a value.
#[derive(Clone)]
pub(crate) struct ValueData {
    pub name: Option<Arc<str>>,
    pub kind: ValueKind,
    pub dtype: Option<DataType>,
    /// Unknown until the shapes and `Known` values that it depends on are.
    pub info: Option<TensorInfo>,
    /// A constant's data, a variable's first contents, or a stream's default.
    pub data: Option<Tensor>,
    /// Set if `info` and `data` are only those for the present shapes, of the family that is being compiled for.
    pub varying: Option<Arc<Varying>>,
    pub producer: Option<Slot>,
    /// In no order.
    pub uses: SmallVec<[Slot; 2]>,
    /// How many times it is an output of the graph.
    pub output_uses: u32,
    pub declared: Option<Box<Declared>>,
    pub settings: Option<Arc<ValueSettings>>,
    pub erased: bool,
}

impl ValueData {
    pub(crate) fn new(kind: ValueKind, dtype: Option<DataType>, info: Option<TensorInfo>) -> Self {
        Self {
            name: None,
            kind,
            dtype,
            info,
            data: None,
            varying: None,
            producer: None,
            uses: SmallVec::new(),
            output_uses: 0,
            declared: None,
            settings: None,
            erased: false,
        }
    }

    pub(crate) fn with_info(kind: ValueKind, info: TensorInfo) -> Self {
        Self::new(kind, Some(info.dtype()), Some(info))
    }

    pub(crate) fn with_data(kind: ValueKind, data: Tensor) -> Self {
        let info = data.info().clone();
        Self { data: Some(data), ..Self::with_info(kind, info) }
    }

    pub(crate) fn constant(&self) -> Option<&Tensor> {
        self.data.as_ref().filter(|_| self.kind == ValueKind::Constant)
    }

    pub(crate) fn is_used(&self) -> bool {
        !self.uses.is_empty() || self.output_uses > 0
    }

    pub(crate) fn facts(&self) -> Facts<'_> {
        Facts { dtype: self.dtype, info: self.info.as_ref(), data: self.constant() }
    }
}

/// What is known of a tensor before a run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts<'a> {
    pub dtype: Option<DataType>,
    pub info: Option<&'a TensorInfo>,
    pub data: Option<&'a Tensor>,
}

impl<'a> Facts<'a> {
    pub(crate) fn of(tensor: &'a Tensor) -> Self {
        Self { dtype: Some(tensor.dtype()), info: Some(tensor.info()), data: Some(tensor) }
    }
}
