//! What can stand beside an expression: another of its type, or a plain number.

use opweave::error;
use opweave::ir::{Fractional, Numeric, Traced};
use opweave::prelude::*;

use super::Expr;
use super::precision::{is_half, wide};
use super::scope::Scope;
use crate::cast::scalar_of;

/// An operand without its static type. It is public only for [`ExprOperand`] to name.
#[derive(Clone, Copy)]
pub enum Operand {
    Expression(Traced),
    Float(f64),
    Integer(i128),
    Bool(bool),
}

/// What can be combined with an `Expr<T>`: another, an integer if `T` is a number, or a float if `T` is a float.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be combined with an `Expr<{T}>`",
    label = "this needs an `Expr<{T}>`, or a number of that kind",
    note = "nothing is converted by itself: `cast` one side, as in `x.cast::<f32>()`"
)]
pub trait ExprOperand<T> {
    #[doc(hidden)]
    fn operand(self) -> Operand;
}

#[diagnostic::do_not_recommend]
impl<T> ExprOperand<T> for Expr<T> {
    fn operand(self) -> Operand {
        Operand::Expression(self.traced)
    }
}

#[diagnostic::do_not_recommend]
impl ExprOperand<bool> for bool {
    fn operand(self) -> Operand {
        Operand::Bool(self)
    }
}

macro_rules! numbers {
    ($bound:ident, $variant:ident, $held:ty: $($number:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: $bound> ExprOperand<T> for $number {
            fn operand(self) -> Operand {
                Operand::$variant(self as $held)
            }
        }
    )*};
}

numbers!(Fractional, Float, f64: f32, f64);
numbers!(Numeric, Integer, i128: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl Scope {
    /// Operands of one type as expressions. A number takes the type of the others, or else `stated`.
    pub fn operands<const N: usize>(
        &mut self,
        operands: [Operand; N],
        stated: Option<DataType>,
    ) -> Result<[Traced; N]> {
        let mut dtype = stated;
        for operand in operands {
            if let Operand::Expression(x) = operand {
                self.value(x)?;
                dtype = dtype.or(self.dtype(x));
            }
        }
        let mut results = [Traced::default(); N];
        for (result, operand) in results.iter_mut().zip(operands) {
            *result = match (operand, dtype) {
                (Operand::Expression(mut x), _) => {
                    x.dtype = x.dtype.or(stated);
                    x
                }
                (number, Some(dtype)) => self.number(number, dtype)?,
                (_, None) => {
                    let error = error!(Type: "nothing says which type the number has");
                    return Err(error.with_help("give the expression beside it a type, with `typed`"));
                }
            };
        }
        Ok(results)
    }

    fn number(&mut self, number: Operand, dtype: DataType) -> Result<Traced> {
        // An epsilon may be too small for `f16`.
        if is_half(dtype) {
            return Ok(wide(self.graph.constant(tensor_of(number, DataType::F32)?), dtype));
        }
        Ok(Traced::new(self.graph.constant(tensor_of(number, dtype)?), Some(dtype)))
    }
}

fn tensor_of(number: Operand, dtype: DataType) -> Result<Tensor> {
    fn exact<I: Element + TryFrom<i128>>(number: i128) -> Result<Tensor> {
        let refusal = |_| error!(Type: "{number} is outside the range of {}", I::DATA_TYPE.rust_name());
        I::try_from(number).map(Tensor::scalar).map_err(refusal)
    }
    match (number, dtype) {
        (Operand::Bool(flag), DataType::Bool) => Ok(Tensor::scalar(flag)),
        (Operand::Float(number), _) if dtype.is_float() => scalar_of(dtype, number),
        (Operand::Integer(number), _) if dtype.is_float() => scalar_of(dtype, number as f64),
        (Operand::Integer(number), DataType::I8) => exact::<i8>(number),
        (Operand::Integer(number), DataType::I16) => exact::<i16>(number),
        (Operand::Integer(number), DataType::I32) => exact::<i32>(number),
        (Operand::Integer(number), DataType::I64) => exact::<i64>(number),
        (Operand::Integer(number), DataType::U8) => exact::<u8>(number),
        (Operand::Integer(number), DataType::U16) => exact::<u16>(number),
        (Operand::Integer(number), DataType::U32) => exact::<u32>(number),
        (Operand::Integer(number), DataType::U64) => exact::<u64>(number),
        _ => Err(error!(Type: "the number is of another kind than the {} beside it", dtype.rust_name())
            .with_help("`cast` the expression first")),
    }
}
