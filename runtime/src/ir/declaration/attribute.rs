//! Attributes: the values that a node fixes, and the Rust types that an op reads them as.

use std::fmt::{self, Debug, Display};
use std::marker::PhantomData;

use super::{Declared, Subgraph};
use crate::replica::{CollectiveOperator, CommGroup};
use crate::tensor::{DataType, Element, Tensor};
use crate::{Context, Error, Result, error};

/// The value of an attribute. Booleans and data types are integers, and enums are strings, as in ONNX.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum AttrValue {
    /// An integer, a boolean or ONNX's number for a data type.
    Int(i64),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A float.
    Float(f64),
    /// A list of floats.
    Floats(Vec<f64>),
    /// A string, or the name of an enum's variant.
    String(String),
    /// A list of strings.
    Strings(Vec<String>),
    /// A tensor.
    Tensor(Tensor),
    /// A graph, such as the body of a loop.
    Graph(Subgraph),
    /// A list of graphs.
    Graphs(Vec<Subgraph>),
    /// The declared type of a value, as ONNX's `Optional` takes.
    Type(Declared),
}

impl AttrValue {
    /// The error for a value that is not of the kind wanted.
    pub fn mismatch(&self, wanted: AttrKind) -> Error {
        let error = error!(Attribute: "expected {wanted}, but found {self:?}");
        match (self, wanted) {
            (Self::String(given), AttrKind::Enum(names)) => error.suggest(given, names.iter().copied()),
            _ => error,
        }
    }

    /// The graphs that it holds.
    pub(crate) fn subgraphs(&self) -> &[Subgraph] {
        match self {
            Self::Graph(graph) => std::slice::from_ref(graph),
            Self::Graphs(graphs) => graphs,
            _ => &[],
        }
    }

    /// The index in `names` of the string that this holds; for `#[derive(Attr)]`.
    pub fn variant(&self, names: &'static [&'static str]) -> Result<usize> {
        let found = names.iter().position(|name| matches!(self, Self::String(given) if given == name));
        found.ok_or_else(|| self.mismatch(AttrKind::Enum(names)))
    }
}

/// Prints a float that came from an `f32` with that type's digits.
struct Shortest(f64);

impl Debug for Shortest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let narrow = self.0 as f32;
        if f64::from(narrow) == self.0 { Debug::fmt(&narrow, f) } else { Debug::fmt(&self.0, f) }
    }
}

impl Debug for AttrValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Ints(values) => write!(f, "{values:?}"),
            Self::Float(value) => write!(f, "{:?}", Shortest(*value)),
            Self::Floats(values) => {
                write!(f, "{:?}", values.iter().map(|v| Shortest(*v)).collect::<Vec<_>>())
            }
            Self::String(value) => write!(f, "{value:?}"),
            Self::Strings(values) => write!(f, "{values:?}"),
            Self::Tensor(tensor) => write!(f, "{tensor:?}"),
            Self::Graph(graph) => write!(f, "{graph:?}"),
            Self::Graphs(graphs) => write!(f, "{graphs:?}"),
            Self::Type(declared) => write!(f, "{declared}"),
        }
    }
}

/// The type of an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttrKind {
    /// An integer that is read as true or false.
    Bool,
    /// An integer.
    Int,
    /// A list of integers.
    Ints,
    /// A float.
    Float,
    /// A list of floats.
    Floats,
    /// Any string.
    String,
    /// A list of strings.
    Strings,
    /// A tensor.
    Tensor,
    /// An integer that is ONNX's number for a data type.
    DataType,
    /// A graph, such as the body of a loop.
    Graph,
    /// A list of graphs.
    Graphs,
    /// The declared type of a value, as ONNX's `Optional` takes.
    Type,
    /// A [`CommGroup`], held as two integers: the stride, then the size. A 0 is as large as the replicas allow.
    Group,
    /// One of these strings.
    Enum(&'static [&'static str]),
}

impl Display for AttrKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "a boolean",
            Self::Int => "an integer",
            Self::Ints => "a list of integers",
            Self::Float => "a float",
            Self::Floats => "a list of floats",
            Self::String => "a string",
            Self::Strings => "a list of strings",
            Self::Tensor => "a tensor",
            Self::DataType => "a data type",
            Self::Graph => "a graph",
            Self::Graphs => "a list of graphs",
            Self::Type => "a type",
            Self::Group => "a group of replicas, as [stride, size]",
            Self::Enum(names) => return write!(f, "one of {names:?}"),
        })
    }
}

/// A type that can hold an attribute in an op's struct. Derive it for an enum of unit variants.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an attribute",
    note = "use an integer, a float, `bool`, `&str`, a slice of those, `&Tensor`, `DataType`, \
            an `Option` of one, or an enum with `#[derive(Attr)]`"
)]
pub trait Attr: Clone + Debug + Send + Sync + 'static {
    /// The type as listings name it.
    const KIND: AttrKind;
    /// Whether a node may leave it out.
    const OPTIONAL: bool = false;

    /// Reads a node's value.
    fn from_value(value: &AttrValue) -> Result<Self>;

    /// The value that a node would hold; `None` to leave it out.
    fn to_value(&self) -> Option<AttrValue>;

    /// What it is when a node leaves it out, if it may.
    fn absent() -> Option<Self> {
        None
    }
}

impl<A: Attr> Attr for Option<A> {
    const KIND: AttrKind = A::KIND;
    const OPTIONAL: bool = true;

    fn from_value(value: &AttrValue) -> Result<Self> {
        A::from_value(value).map(Some)
    }

    fn to_value(&self) -> Option<AttrValue> {
        self.as_ref()?.to_value()
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

/// Implements `Attr` for a type and, if a plural kind is given, for a `Vec` of it.
macro_rules! attr {
    ($ty:ty, $kind:ident in $variant:ident $(, $plural:ident)?: $read:expr, $write:expr) => {
        impl Attr for $ty {
            const KIND: AttrKind = AttrKind::$kind;

            fn from_value(value: &AttrValue) -> Result<Self> {
                let AttrValue::$variant(held) = value else { return Err(value.mismatch(Self::KIND)) };
                $read(held)
            }

            fn to_value(&self) -> Option<AttrValue> {
                Some(AttrValue::$variant($write(self)))
            }
        }
        $(impl Attr for Vec<$ty> {
            const KIND: AttrKind = AttrKind::$plural;

            fn from_value(value: &AttrValue) -> Result<Self> {
                let AttrValue::$plural(held) = value else { return Err(value.mismatch(Self::KIND)) };
                held.iter().map($read).collect()
            }

            fn to_value(&self) -> Option<AttrValue> {
                Some(AttrValue::$plural(self.iter().map($write).collect()))
            }
        })?
    };
}

macro_rules! integer_attrs {
    ($($ty:ty)*) => {$(
        attr!($ty, Int in Int, Ints: narrow::<$ty>, |&v| i64::try_from(v).unwrap_or(i64::MAX));
    )*};
}

fn narrow<T: TryFrom<i64>>(&value: &i64) -> Result<T> {
    T::try_from(value)
        .map_err(|_| error!(Attribute: "{value} is out of range for {}", std::any::type_name::<T>()))
}

fn cloned<T: Clone>(value: &T) -> Result<T> {
    Ok(value.clone())
}

integer_attrs!(i8 i16 i32 isize u8 u16 u32 u64 usize);
attr!(i64, Int in Int, Ints: cloned, Clone::clone);
attr!(bool, Bool in Int, Ints: |&v: &i64| Ok(v != 0), |&v: &bool| i64::from(v));
attr!(f32, Float in Float, Floats: |&v: &f64| Ok(v as f32), |&v: &f32| f64::from(v));
attr!(f64, Float in Float, Floats: cloned, Clone::clone);
attr!(String, String in String, Strings: cloned, Clone::clone);
attr!(Tensor, Tensor in Tensor: cloned, Clone::clone);
attr!(Declared, Type in Type: cloned, Clone::clone);
attr!(Subgraph, Graph in Graph, Graphs: cloned, Clone::clone);
attr!(DataType, DataType in Int: |&code| DataType::from_onnx_code(code), |v: &DataType| i64::from(v.onnx_code()));

attr!(CommGroup, Group in Ints: read_group, write_group);

fn read_group(numbers: &[i64]) -> Result<CommGroup> {
    match numbers.iter().map(narrow).collect::<Result<Vec<usize>>>()?[..] {
        [1, 0] => Ok(CommGroup::All),
        [1, 1] => Ok(CommGroup::None),
        [1, size] => Ok(CommGroup::Consecutive(size)),
        [0, size] if size > 0 => Ok(CommGroup::Orthogonal(size)),
        [stride, size] if size > 0 => Ok(CommGroup::Strided { stride, size }),
        _ => Err(error!(Attribute: "{numbers:?} is no group of replicas")
            .with_help("give [stride, size]; [1, 0] is all the replicas, and a stride of 0 is the widest")),
    }
}

fn write_group(group: &CommGroup) -> Vec<i64> {
    let stride = match *group {
        CommGroup::Orthogonal(_) => 0,
        CommGroup::Strided { stride: 0, .. } => -1,
        CommGroup::Strided { stride, .. } => stride as i64,
        _ => 1,
    };
    // A zero that was given must not come back as "all".
    vec![stride, group.size().map_or(0, |size| if size == 0 { -1 } else { size as i64 })]
}

impl Attr for CollectiveOperator {
    const KIND: AttrKind = AttrKind::Enum(Self::NAMES);

    fn from_value(value: &AttrValue) -> Result<Self> {
        let by_code = if let &AttrValue::Int(code) = value { Self::ALL.get(code as usize) } else { None };
        by_code.map_or_else(|| Ok(Self::ALL[value.variant(Self::NAMES)?]), |&op| Ok(op))
    }

    fn to_value(&self) -> Option<AttrValue> {
        Some(AttrValue::String(Self::NAMES[*self as usize].to_owned()))
    }
}

/// An attribute that binds the type parameter `T`. The op's struct holds it as a [`DataType`].
#[derive(Clone, Copy, Debug, Default)]
pub struct TypeOf<T>(PhantomData<T>);

impl<T: Element> TypeOf<T> {
    /// The marker.
    pub const fn new() -> Self {
        Self(PhantomData)
    }

    /// The data type of `T`.
    pub const fn dtype(self) -> DataType {
        T::DATA_TYPE
    }
}

/// The attributes of a node, by name, in the order in which they were set.
#[derive(Clone, Default)]
pub struct Attributes(Vec<(std::borrow::Cow<'static, str>, AttrValue)>);

/// Two graphs are equal if they are one, or if they are the same elementwise ops on scalars.
impl PartialEq for Attributes {
    fn eq(&self, other: &Self) -> bool {
        let is_same = |one: &AttrValue, other: &AttrValue| match (one, other) {
            (AttrValue::Graph(one), AttrValue::Graph(other)) => {
                one == other || one.is_same_scalar_function(other)
            }
            _ => one == other,
        };
        self.0.len() == other.0.len()
            && self.0.iter().zip(&other.0).all(|(one, other)| one.0 == other.0 && is_same(&one.1, &other.1))
    }
}

impl Attributes {
    /// No attributes.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Sets an attribute from a field of an op's struct.
    #[must_use]
    pub fn with<A: Attr>(mut self, name: &'static str, value: &A) -> Self {
        if let Some(value) = value.to_value() {
            self.set(name, value);
        }
        self
    }

    /// Sets or replaces an attribute.
    pub fn set(&mut self, name: impl Into<std::borrow::Cow<'static, str>>, value: AttrValue) {
        let name = name.into();
        match self.0.iter_mut().find(|(held, _)| *held == name) {
            Some((_, held)) => *held = value,
            None => self.0.push((name, value)),
        }
    }

    /// An attribute's value.
    pub fn get(&self, name: &str) -> Option<&AttrValue> {
        self.iter().find(|(held, _)| *held == name).map(|(_, value)| value)
    }

    /// Reads an attribute that has no default.
    pub fn read<A: Attr>(&self, name: &str) -> Result<A> {
        let missing = || {
            error!(Attribute: "the attribute `{name}` is missing").with_help(format!("give it {}", A::KIND))
        };
        self.read_if_set(name)?.or_else(A::absent).ok_or_else(missing)
    }

    /// Reads an attribute that has a default.
    pub fn read_or<A: Attr>(&self, name: &str, default: impl FnOnce() -> A) -> Result<A> {
        Ok(self.read_if_set(name)?.unwrap_or_else(default))
    }

    fn read_if_set<A: Attr>(&self, name: &str) -> Result<Option<A>> {
        self.get(name).map(A::from_value).transpose().at(|| format!("attribute `{name}`"))
    }

    /// Every name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &AttrValue)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hashes the numbers and the text. Attributes that are equal hash alike.
    pub(crate) fn hash_values(&self, state: &mut impl std::hash::Hasher) {
        use std::hash::Hash;
        for (_, value) in &self.0 {
            match value {
                AttrValue::Int(value) => value.hash(state),
                AttrValue::Ints(values) => values.hash(state),
                AttrValue::Float(value) => value.to_bits().hash(state),
                AttrValue::Floats(values) => values.iter().for_each(|value| value.to_bits().hash(state)),
                AttrValue::String(value) => value.hash(state),
                AttrValue::Strings(values) => values.hash(state),
                AttrValue::Tensor(tensor) => tensor.hash_cheaply(state),
                AttrValue::Graph(_) | AttrValue::Graphs(_) | AttrValue::Type(_) => {}
            }
        }
    }

    /// The graphs among the values, in order.
    pub(crate) fn subgraphs(&self) -> impl Iterator<Item = &Subgraph> {
        self.iter().flat_map(|(_, value)| value.subgraphs())
    }
}

/// `<name = value, …>`, or nothing if there are none.
impl Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter().enumerate() {
            write!(f, "{}{name} = {value:?}", if index == 0 { "<" } else { ", " })?;
        }
        if self.is_empty() { Ok(()) } else { f.write_str(">") }
    }
}
