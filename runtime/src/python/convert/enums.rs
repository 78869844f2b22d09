//! Rust enums as classes of Python's `enum`.

use std::fmt::Debug;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyString};

use crate::ir::{
    ExchangeStrategy, ExecutionContext, Recompute, Storage, StreamMode, TensorClass, TileSet, ValueKind,
};
use crate::python::module::{defined, package_of};
use crate::replica::Retrieval;
use crate::tensor::{Access, DataType};
use crate::{SyncState, error};

/// An enum that Python sees, once [`add_enum`] has added it.
pub trait Enumeration: Copy + Debug + PartialEq + 'static {
    /// The name of the class.
    const NAME: &'static str;
    /// Its docstring.
    const DOC: &'static str;
    /// The members, whose values count from 0.
    const MEMBERS: &'static [Self];

    /// A member's name; by default that of its variant, in capitals with underscores.
    fn member_name(self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").chars() {
            name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
            name.extend(letter.to_uppercase());
        }
        name
    }
}

/// Adds the class of an enum to a module.
pub fn add_enum<E: Enumeration>(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let members: Vec<_> = E::MEMBERS.iter().map(|member| member.member_name()).zip(0..).collect();
    let keywords = [("module", package_of(module)?)].into_py_dict(py)?;
    let class = py.import("enum")?.call_method("Enum", (E::NAME, members), Some(&keywords))?;
    class.setattr("__doc__", E::DOC)?;
    module.add(E::NAME, class)
}

/// A member of an enum, as an argument or a result. An argument can also be the member's name, in any case.
#[derive(Clone, Copy, Debug)]
pub struct Member<E>(pub E);

impl<'py, E: Enumeration> IntoPyObject<'py> for Member<E> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        defined(py, E::NAME)?.get_item(self.0.member_name())
    }
}

impl<E: Enumeration> FromPyObject<'_, '_> for Member<E> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: String = if object.is_instance_of::<PyString>() {
            object.extract()?
        } else if object.is_instance(&defined(object.py(), E::NAME)?)? {
            object.getattr("name")?.extract()?
        } else {
            return Err(error!(Type: "expected a {}, but was given {}", E::NAME, object.repr()?).into());
        };
        let found = E::MEMBERS.iter().find(|member| member.member_name().eq_ignore_ascii_case(&name));
        found.map(|&member| Self(member)).ok_or_else(|| {
            let names: Vec<_> = E::MEMBERS.iter().map(|member| member.member_name()).collect();
            error!("{name:?} is not a {}", E::NAME)
                .with_help(format!("use one of {}", names.join(", ")))
                .into()
        })
    }
}

/// [`ValueKind`] under PopART's names and numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::python) enum TensorType {
    ActGrad,
    Const,
    Stream,
    Unknown,
    Variable,
}

impl From<ValueKind> for TensorType {
    fn from(kind: ValueKind) -> Self {
        match kind {
            ValueKind::Activation => Self::ActGrad,
            ValueKind::Constant => Self::Const,
            ValueKind::Stream => Self::Stream,
            ValueKind::Variable => Self::Variable,
        }
    }
}

/// [`Update`](crate::ir::Update) without its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::python) enum UpdateType {
    None,
    Gradient,
    Copy,
}

/// [`Return`](crate::ir::Return) without its period.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::python) enum ReturnType {
    All,
    EveryN,
    Final,
    Sum,
}

impl Enumeration for DataType {
    const NAME: &'static str = "DataType";
    const DOC: &'static str = "The type of a tensor's elements. A NumPy dtype will do wherever one is taken.";
    const MEMBERS: &'static [Self] = Self::ALL;

    fn member_name(self) -> String {
        self.name().into()
    }
}

macro_rules! enumerations {
    ($(#[doc = $doc:literal] $name:ident = $rust:ty { $($member:ident),* })*) => {
        $(impl Enumeration for $rust {
            const NAME: &'static str = stringify!($name);
            const DOC: &'static str = $doc.trim_ascii();
            const MEMBERS: &'static [Self] = &[$(Self::$member),*];
        })*

        pub(super) fn add_all(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(add_enum::<$rust>(module)?;)*
            add_enum::<DataType>(module)
        }
    };
}

enumerations! {
    /// What an op does to a region.
    AccessType = Access { None, Read, Write, ReadWrite }
    /// Which of a step's values of an anchor go back to the host.
    AnchorReturnType = ReturnType { All, EveryN, Final, Sum }
    /// How far the transfers of an input or an output are moved to overlap with computing.
    ExchangeStrategy = ExchangeStrategy { JustInTime, OverlapInnerLoop, OverlapLoops, OverlapStep }
    /// The parts of a step, in the order in which they run.
    ExecutionContext = ExecutionContext { WeightsFromHost, Normal, AccumulateOuter, WeightsToHost }
    /// Whether a backward pass keeps an op's outputs or computes them again.
    RecomputeType = Recompute { Checkpoint, Recompute }
    /// Whether each replica has an input of its own, or all get the same.
    ReplicatedStreamMode = StreamMode { Replicate, Broadcast }
    /// Which copy of a variable was written last.
    SyncState = SyncState { InSync, HostNewer, DeviceNewer }
    /// The kinds of tensor that can be given a location together.
    TensorClass = TensorClass { Activation, Weight, OptimizerState, Accumulator }
    /// Whether a tensor is kept on the device or in a remote buffer.
    TensorStorage = Storage { OnChip, OffChip }
    /// Where a tensor comes from. No tensor is UNKNOWN.
    TensorType = TensorType { ActGrad, Const, Stream, Unknown, Variable }
    /// A share of a device's tiles.
    TileSet = TileSet { Compute, Io }
    /// The copies that reading a variable gives. ALL_REDUCE_REPLICAS is the sum of those in each group.
    VariableRetrievalMode = Retrieval { OnePerGroup, AllReplicas, AllReduceReplicas }
    /// How training changes a variable.
    VariableUpdateType = UpdateType { None, Gradient, Copy }
}
