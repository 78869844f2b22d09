//! All that the macros' expansions name. It is not part of the public API.
//!
//! Whatever can live here does, to be compiled once and not once for each op.

use std::mem::discriminant;

pub use std::boxed::Box;
pub use std::option::Option::{self, None, Some};
pub use std::result::Result::{Err, Ok};
pub use std::vec::Vec;

pub use inventory::submit;

pub use super::expression::{
    Beside, BesideExpression, BesideOther, Expression, Expressions, expression, expressions,
};
pub use super::typed::{ArithClass, ElementClass, IntClass, Listed, Operands, RealClass, Returned};
pub use super::{formula, reduction};
pub use crate::Result;
pub use crate::ir::{
    Arity, Attr, AttrDefinition, AttrKind, AttrValue, Attributes, Backward, Dim, Expansion, Exported, Expr,
    Form, Gradient, Graph, Infer, Inplace, Layouts, Op, OpDefinition, Operand, Operator, Opsets,
    OptionalOperand, Port, PortKind, PortType, Registration, RemoteUse, Split, TypeOf, TypeParameter, Value,
};
pub use crate::kernel::{
    Any, Arith, Block, Dual, Float, Frame, Int, Number, Out, Prepared, Real, Strided, Variadic, vectorize,
};
pub use crate::replica::Collective;
pub use crate::tensor::{DataType, Element, Layout};

/// The element types, under the names that a type table gives them.
pub mod types {
    pub use std::primitive::{bool, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64};

    pub use crate::tensor::{
        Complex64, Complex128, F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, I2,
        I4, U2, U4, bf16, f16,
    };
}

/// How to handle one field of an op's struct. Only [`field`] asks for `Attr`, so a wrong type is one error.
pub struct Field<A> {
    name: &'static str,
    kind: AttrKind,
    optional: bool,
    default: Option<fn() -> A>,
    absent: fn() -> Option<A>,
    clone: fn(&A) -> A,
    read: fn(&Attributes, &str) -> Result<A>,
    to_value: fn(&A) -> Option<AttrValue>,
}

/// The field for the attribute with this outside name.
pub const fn field<A: Attr>(name: &'static str) -> Field<A> {
    Field {
        name,
        kind: A::KIND,
        optional: A::OPTIONAL,
        default: None,
        absent: A::absent,
        clone: A::clone,
        read: Attributes::read,
        to_value: A::to_value,
    }
}

impl<A> Field<A> {
    /// Sets the default.
    pub const fn or(mut self, default: fn() -> A) -> Self {
        self.default = Some(default);
        self
    }

    /// The declaration, without the default.
    pub const fn definition(&self, doc: &'static str) -> AttrDefinition {
        AttrDefinition { name: self.name, doc, kind: self.kind, required: !self.optional, default: None }
    }

    /// The default, as a node would hold it.
    pub fn default_value(&self) -> Option<AttrValue> {
        (self.to_value)(&self.default?())
    }

    /// The default, or the `None` of an optional attribute.
    pub fn fallback(&self) -> A {
        let value = self.default.map(|default| default()).or_else(self.absent);
        value.expect("the struct has `Default` only if every field has a fallback")
    }

    /// A clone of the field.
    #[inline]
    pub fn copy(&self, value: &A) -> A {
        (self.clone)(value)
    }

    /// Reads the field from a node's attributes.
    pub fn read(&self, attributes: &Attributes) -> Result<A> {
        match self.default {
            Some(default) if attributes.get(self.name).is_none() => Ok(default()),
            _ => (self.read)(attributes, self.name),
        }
    }

    /// Adds the field to a node's attributes.
    pub fn write(&self, value: &A, attributes: &mut Attributes) {
        if let Some(value) = (self.to_value)(value) {
            attributes.set(self.name, value);
        }
    }
}

/// The owned form of a default list of strings.
pub fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}

/// The variant of an `Attr` enum that a node names.
pub fn variant<E: Clone>(value: &AttrValue, names: &'static [&'static str], variants: &[E]) -> Result<E> {
    Ok(variants[value.variant(names)?].clone())
}

/// A variant of an `Attr` enum, as a node holds it.
pub fn variant_name<E>(variant: &E, names: &[&str], variants: &[E]) -> Option<AttrValue> {
    let position = variants.iter().position(|other| discriminant(other) == discriminant(variant))?;
    Some(AttrValue::String(names[position].to_owned()))
}

/// A copy of an op's struct, as a node holds it.
pub fn operator<O: Clone + Into<Operator>>(op: &O) -> Operator {
    op.clone().into()
}

/// One line of a type table.
pub const fn type_parameter(
    name: &'static str,
    allowed: &'static [DataType],
    attribute: Option<&'static str>,
) -> TypeParameter {
    TypeParameter { name, allowed, attribute }
}

/// The type of a constant in a contract.
#[diagnostic::on_unimplemented(message = "a constant in a contract must be an integer, not `{Self}`")]
pub trait Integer {}

#[diagnostic::do_not_recommend]
impl<I: Copy + Eq + std::ops::Shl<u32> + TryInto<i64>> Integer for I {}

/// Admits a constant to a contract. A cast alone would take floats and `bool`s too.
pub const fn integer<I: Integer>(constant: I) -> I {
    constant
}

/// What `#[buffer(..)]` says.
pub const fn remote_use(
    writes: bool,
    id: Option<&'static str>,
    row: Option<usize>,
    like: Option<usize>,
) -> RemoteUse {
    RemoteUse { writes, id, row, like }
}

/// Calls a `restore` hook on the frame's state and its only output.
pub fn restore<O, T: crate::kernel::Stored, S: Prepared>(
    op: &O,
    frame: &mut Frame<'_>,
    hook: fn(&O, &S, Out<'_, T>) -> Result<()>,
) -> Result<()> {
    let state =
        frame.prepared().ok_or_else(|| crate::error!(Internal: "there is no state to restore from"))?;
    hook(op, state, frame.output(0)?)
}

/// Calls a `prepare` hook on the frame's only input.
pub fn prepare<O, T: crate::kernel::Stored, S: Prepared>(
    op: &O,
    frame: &Frame<'_>,
    hook: fn(&O, Strided<'_, T>) -> Result<Option<S>>,
) -> Result<Option<Box<dyn Prepared>>> {
    let Some(index) = frame.inputs.iter().position(Option::is_some) else { return Ok(None) };
    Ok(hook(op, frame.input(index)?)?.map(|state| Box::new(state) as Box<dyn Prepared>))
}

/// What an elementwise function computes on: an element, or a dual number whose tangent is the result.
pub trait Lane: Copy {
    /// What a block holds.
    type Stored: Element;

    /// An argument. `varied` says whether the derivative is taken with respect to it.
    fn load(stored: Self::Stored, varied: bool) -> Self;

    /// What to keep of the function's result.
    fn store(self) -> Self::Stored;
}

impl<T: Element> Lane for T {
    type Stored = T::Plain;

    #[inline(always)]
    fn load(stored: T::Plain, _: bool) -> T {
        T::from_plain(stored)
    }

    #[inline(always)]
    fn store(self) -> T::Plain {
        self.into_plain()
    }
}

impl<F: Float> Lane for Dual<F> {
    type Stored = F;

    #[inline(always)]
    fn load(stored: F, varied: bool) -> Self {
        Self::new(stored, if varied { F::ONE } else { F::ZERO })
    }

    #[inline(always)]
    fn store(self) -> F {
        self.tangent
    }
}

/// Runs a loop, which is compiled for each instruction set if `WIDE`.
#[inline(always)]
pub fn sweep<const WIDE: bool>(body: impl FnOnce()) {
    if WIDE { vectorize(body) } else { body() }
}

/// Stands for a slice whose elements are all the same.
pub struct Repeated<T>(pub T);

impl<T> std::ops::Index<usize> for Repeated<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, _: usize) -> &T {
        &self.0
    }
}

/// The first `count` elements of an optional input.
#[inline(always)]
pub fn trim<T>(input: Option<&[T]>, count: usize) -> Option<&[T]> {
    Some(&input?[..count])
}

/// Collects element `i` of each tensor of a variadic input.
#[inline]
pub fn gather<S: Copy, T>(into: &mut Variadic<T>, inputs: &[&[S]], i: usize, load: impl Fn(usize, S) -> T) {
    into.clear();
    into.extend(inputs.iter().enumerate().map(|(position, input)| load(position, input[i])));
}

/// Gives the stand-ins of an op that failed to compile their type.
pub trait Broken {
    /// Never a real type: the array's length is always a `compile_error!`.
    type Type;
}

impl<const N: usize> Broken for [(); N] {
    type Type = ();
}

/// Reports a block of types that are not in the op's table.
#[cold]
pub fn no_loop(types: &[DataType]) -> ! {
    panic!("a block's types are checked against the table, but the op has no loop for {types:?}")
}

/// Calls that only the runtime can make. The integration tests cover the rest of what `#[op]` generates.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::op;

    #[op(domain = "test.support", elementwise, private, grad = auto)]
    fn scaled_product<T: Real>(scale: T, shift: Option<T>, factors: &[T]) -> T {
        scale * factors.iter().copied().product::<T>() - shift.unwrap_or(T::ZERO)
    }

    fn derivatives(arguments: &[f32]) -> Vec<f32> {
        let inputs: Vec<_> = arguments.iter().map(|argument| Some(bytemuck::bytes_of(argument))).collect();
        let derivative = |varied| {
            let mut slope = f32::NAN;
            let output = bytemuck::bytes_of_mut(&mut slope);
            ScaledProduct.run_derivative(varied, Block { types: &[DataType::F32], inputs: &inputs, output });
            slope
        };
        (0..arguments.len()).map(derivative).collect()
    }

    #[test]
    fn each_kind_of_input_can_be_varied() {
        assert_eq!(derivatives(&[2.0, 9.0, 3.0, 5.0]), [15.0, -1.0, 10.0, 6.0]);
        assert_eq!(derivatives(&[2.0, 9.0, 3.0, 5.0, 7.0]), [105.0, -1.0, 70.0, 42.0, 30.0]);
    }
}
