//! Shape contracts: `#[shape(..batch, s, 2 * h)]` as data, and the solver that checks and computes them.
//!
//! Bare names on inputs bind first, across all inputs. Everything else is then checked or computed.

use std::fmt::{self, Display};

use smallvec::SmallVec;

use super::{AttrValue, Op, Port};
use crate::tensor::{Shape, TensorInfo};
use crate::{Error, Result, error};

/// One entry of a shape contract.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Dim {
    /// `_`: any size. On a `DynOut`, no bound.
    Any,
    /// `..name`: any number of axes.
    Rest(&'static str),
    /// One axis.
    Size(Expr),
}

/// The size of an axis.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Expr {
    /// A literal, or the value of a Rust constant.
    Int(i64),
    /// A name that an input binds; for a `..name`, the product of its axes.
    Name(&'static str),
    /// The integer attribute with this outside name.
    Attr(&'static str),
    /// Two sizes and one of `+ - * / %`.
    Binary(&'static Expr, char, &'static Expr),
    /// The lesser of two sizes.
    Min(&'static Expr, &'static Expr),
    /// The greater of two sizes.
    Max(&'static Expr, &'static Expr),
}

impl Expr {
    /// The result of one operator; `None` if it overflows or divides by zero.
    pub(crate) fn operate(left: i64, sign: char, right: i64) -> Option<i64> {
        match sign {
            '+' => left.checked_add(right),
            '-' => left.checked_sub(right),
            '*' => left.checked_mul(right),
            '/' => left.checked_div(right),
            _ => left.checked_rem(right),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |side: &Expr| match side {
            Self::Binary(..) => format!("({side})"),
            _ => side.to_string(),
        };
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Name(name) | Self::Attr(name) => f.write_str(name),
            Self::Binary(left, sign, right) => write!(f, "{} {sign} {}", operand(left), operand(right)),
            Self::Min(left, right) => write!(f, "min({left}, {right})"),
            Self::Max(left, right) => write!(f, "max({left}, {right})"),
        }
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("_"),
            Self::Rest(name) => write!(f, "..{name}"),
            Self::Size(size) => size.fmt(f),
        }
    }
}

/// A contract as it is written, in square brackets.
pub(crate) fn written(contract: &[Dim]) -> String {
    format!("[{}]", contract.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
}

/// The names that a node's inputs bind.
pub(in crate::ir) struct Bindings<'a> {
    op: &'a dyn Op,
    names: SmallVec<[(&'static str, &'a [usize]); 6]>,
}

impl<'a> Bindings<'a> {
    /// Binds names from the inputs, and checks every input against its contract.
    pub(in crate::ir) fn solve(op: &'a dyn Op, inputs: &[Option<&'a TensorInfo>]) -> Result<Self> {
        let definition = op.definition();
        let contracted = || {
            let with_port = |(index, info): (usize, &Option<&'a TensorInfo>)| {
                let port = definition.input(index)?;
                Some((port, port.shape?, (*info)?))
            };
            inputs.iter().enumerate().filter_map(with_port)
        };
        let mut bindings = Self { op, names: SmallVec::new() };
        let solved = contracted()
            .try_for_each(|(port, contract, info)| bindings.bind(port, contract, info.shape()))
            .and_then(|()| {
                contracted()
                    .try_for_each(|(port, contract, info)| bindings.check(port, contract, info.shape()))
            });
        match solved {
            Ok(()) => Ok(bindings),
            Err(error) => {
                let line = |(port, contract, info): (&Port, _, &TensorInfo)| {
                    format!("\n  `{}` must be {} and is {:?}", port.name, written(contract), info.shape())
                };
                Err(error!(Shape: "{}{}", error.message(), contracted().map(line).collect::<String>()))
            }
        }
    }

    fn bind(&mut self, port: &Port, contract: &[Dim], shape: &'a [usize]) -> Result<()> {
        for (dim, axes) in align(port, contract, shape)? {
            let (Dim::Rest(name) | Dim::Size(Expr::Name(name))) = dim else { continue };
            match self.axes(name) {
                None => self.names.push((name, axes)),
                Some(bound) if bound == axes => {}
                // A name bound by `..name` stands for the product of its axes.
                Some(bound) if matches!(dim, Dim::Size(_)) && product(bound) == axes[0] => {}
                Some(bound) => {
                    let show = |axes: &[usize]| match dim {
                        Dim::Rest(_) => format!("{axes:?}"),
                        _ => product(axes).to_string(),
                    };
                    let (here, before) = (show(axes), show(bound));
                    return Err(error!("`{dim}` is {here} in `{}`, but {before} before it", port.name));
                }
            }
        }
        Ok(())
    }

    fn check(&self, port: &Port, contract: &[Dim], shape: &[usize]) -> Result<()> {
        for (dim, axes) in align(port, contract, shape)? {
            if let Dim::Size(size) = dim
                && let wanted = self.size(size)?
                && wanted != axes[0]
            {
                let value = if matches!(size, Expr::Int(_)) { String::new() } else { format!(" = {wanted}") };
                return Err(error!(
                    "`{}` has an axis of {} where {size}{value} is needed",
                    port.name, axes[0]
                ));
            }
        }
        Ok(())
    }

    /// The shape that an output's contract gives. An axis with no bound is `usize::MAX`.
    pub(in crate::ir) fn shape(&self, contract: &[Dim]) -> Result<Shape> {
        let mut shape = Shape::default();
        for dim in contract {
            match dim {
                Dim::Any => shape.push(usize::MAX),
                Dim::Rest(name) => {
                    shape.extend(self.axes(name).ok_or_else(|| unbound(name))?.iter().copied())
                }
                Dim::Size(size) => shape.push(self.size(size)?),
            }
        }
        Ok(shape)
    }

    /// The size of a name; 0 if only an absent input would have bound it.
    pub(in crate::ir) fn dim(&self, name: &str) -> usize {
        self.axes(name).map_or(0, product)
    }

    fn axes(&self, name: &str) -> Option<&'a [usize]> {
        self.names.iter().find(|(bound, _)| *bound == name).map(|&(_, axes)| axes)
    }

    fn size(&self, size: &Expr) -> Result<usize> {
        let value = self.value(size)?;
        usize::try_from(value).map_err(|_| error!(Shape: "the size {size} is {value}, which is negative"))
    }

    fn value(&self, size: &Expr) -> Result<i64> {
        let value = match *size {
            Expr::Int(value) => Some(value),
            Expr::Name(name) => i64::try_from(product(self.axes(name).ok_or_else(|| unbound(name))?)).ok(),
            Expr::Attr(name) => match self.op.attributes().get(name) {
                Some(&AttrValue::Int(value)) => Some(value),
                _ => return Err(unbound(name)),
            },
            Expr::Binary(left, sign, right) => Expr::operate(self.value(left)?, sign, self.value(right)?),
            Expr::Min(left, right) => Some(self.value(left)?.min(self.value(right)?)),
            Expr::Max(left, right) => Some(self.value(left)?.max(self.value(right)?)),
        };
        value.ok_or_else(|| error!(Shape: "the size {size} overflows or divides by zero"))
    }
}

/// Pairs each entry of a contract with its axes.
pub(super) fn align<'c, 's>(
    port: &Port,
    contract: &'c [Dim],
    mut shape: &'s [usize],
) -> Result<impl Iterator<Item = (&'c Dim, &'s [usize])> + use<'c, 's>> {
    let fixed = contract.iter().filter(|dim| !matches!(dim, Dim::Rest(_))).count();
    let (rank, open) = (shape.len(), fixed < contract.len());
    if rank < fixed || (rank > fixed && !open) {
        let least = if open { "at least " } else { "" };
        return Err(error!("`{}` has rank {rank}, but needs rank {least}{fixed}", port.name));
    }
    Ok(contract.iter().filter_map(move |dim| {
        let count = if matches!(dim, Dim::Rest(_)) { rank - fixed } else { 1 };
        Some((dim, shape.split_off(..count)?))
    }))
}

fn product(axes: &[usize]) -> usize {
    axes.iter().fold(1, |product, &axis| product.saturating_mul(axis))
}

fn unbound(name: &str) -> Error {
    error!(Shape: "nothing gives the size `{name}`")
}
