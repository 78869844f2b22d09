//! What can be said of a node's outputs while onnxruntime loads the model.
//!
//! onnxruntime folds constants and shares buffers on the strength of these shapes, so none is ever a guess.
//! It also drops any error from here, so a faulty node is given no shapes, and is refused when it runs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Result;
use crate::ir::{
    self, Arity, AttrValue, Dim, Expr, Extent, Facts, Form, Inferred, OpDefinition, Operator, PortKind,
    PortType,
};
use crate::tensor::{DataType, Shape, TensorInfo};

/// A tensor as the model describes it. Axes of one name are equal, as onnxruntime has it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Outline {
    pub dtype: DataType,
    pub axes: Vec<Extent>,
}

/// The outline of each output port, where its type and rank are certain. That of a variadic port holds for
/// all its tensors.
pub(super) fn outputs(op: &Operator, inputs: &[Option<Outline>]) -> Result<Vec<Option<Outline>>> {
    let definition = op.definition();
    let ranked = |(index, input)| known_axes(definition, index, input);
    let axes: Vec<_> = inputs.iter().enumerate().map(ranked).collect();
    let inferred = infer(op, inputs, &axes, fixed)?;
    let names = Names::bind(op, &axes);

    let outline = |index: usize| {
        let (port, facts) = (&definition.outputs[index], inferred.outputs[index].as_ref()?);
        let source = definition.inplace.iter().find(|pair| pair.output == index);
        let mut found = match (&facts.info, definition.form, source) {
            (Some(info), ..) => info.shape().iter().copied().map(Extent::Fixed).collect(),
            (_, Form::Elementwise, _) => {
                let present = axes.iter().zip(inputs).filter(|(_, input)| input.is_some());
                present
                    .map(|(axes, _)| *axes)
                    .try_fold(Vec::new(), |all, axes| Some(broadcast(&all, axes?)))?
            }
            (_, Form::Kernel, Some(pair)) => (*axes.get(pair.input)?)?.to_vec(),
            _ => names.axes(port.shape?)?,
        };
        for axis in &mut found {
            // The contract of a `DynOut` is only a bound.
            if *axis == Extent::Unknown || port.kind == PortKind::DynOut {
                *axis = fresh_name(definition);
            }
        }
        let dtype = facts.dtype.or_else(|| erased_type(op, inputs, &axes, index))?;
        Some(Outline { dtype, axes: found })
    };
    Ok((0..definition.outputs.len()).map(outline).collect())
}

/// An unknown rank arrives as rank 0, so only a contract can vouch for a scalar.
fn known_axes<'a>(
    definition: &OpDefinition,
    index: usize,
    input: &'a Option<Outline>,
) -> Option<&'a [Extent]> {
    let must_be_scalar = definition.input(index)?.shape.is_some_and(<[_]>::is_empty);
    Some(&*input.as_ref()?.axes).filter(|axes| must_be_scalar || !axes.is_empty())
}

/// The type of an `Any` output: what the `infer` hook makes it for axes of 1, or else that of the first `Any`
/// input. Unlike a shape it can be a guess, since each run checks it.
fn erased_type(
    op: &Operator,
    inputs: &[Option<Outline>],
    axes: &[Option<&[Extent]>],
    output: usize,
) -> Option<DataType> {
    let tried = infer(op, inputs, axes, |axis| fixed(axis).or(Some(1))).ok();
    let is_erased =
        |&index: &usize| op.definition().input(index).is_some_and(|port| port.ty == PortType::Any);
    let first = || (0..inputs.len()).filter(is_erased).find_map(|index| Some(inputs[index].as_ref()?.dtype));
    tried.and_then(|tried| tried.outputs[output].as_ref()?.dtype).or_else(first)
}

/// The op's own inference. It gives the types, and the shapes too if every axis has a `size`.
fn infer(
    op: &Operator,
    inputs: &[Option<Outline>],
    axes: &[Option<&[Extent]>],
    size: fn(&Extent) -> Option<usize>,
) -> Result<Inferred> {
    let definition = op.definition();
    // An `infer` hook may read how many outputs the node has, and onnxruntime does not say.
    let is_counted = definition.outputs.iter().all(|port| port.arity != Arity::Variadic);
    let info = |(input, axes): (&Option<Outline>, &Option<&[Extent]>)| {
        let shape = (*axes)?.iter().map(size).collect::<Option<Shape>>().filter(|_| is_counted)?;
        Some(TensorInfo::new(input.as_ref()?.dtype, shape))
    };
    let infos: Vec<_> = inputs.iter().zip(axes).map(info).collect();
    let facts: Vec<_> = (inputs.iter().zip(&infos))
        .map(|(input, info)| {
            Some(Facts { dtype: Some(input.as_ref()?.dtype), info: info.as_ref(), data: None })
        })
        .collect();
    let is_possible = |output| {
        let mut sources = definition.inplace.iter().filter(|pair| pair.output == output);
        sources.all(|pair| inputs.get(pair.input).is_some_and(Option::is_some))
    };
    ir::infer(op, &facts, &(0..definition.outputs.len()).map(is_possible).collect::<Vec<_>>(), 0)
}

fn fixed(axis: &Extent) -> Option<usize> {
    if let Extent::Fixed(size) = axis { Some(*size) } else { None }
}

/// An axis equal to no other. One without a name would be recorded with the size -1.
fn fresh_name(definition: &OpDefinition) -> Extent {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    Extent::Named(format!("{}.{}_{}", definition.domain, definition.name, COUNT.fetch_add(1, Relaxed)))
}

fn broadcast(one: &[Extent], other: &[Extent]) -> Vec<Extent> {
    let from_end = |axes: &[Extent], back| axes.iter().rev().nth(back).cloned().unwrap_or(Extent::Fixed(1));
    let axis = |back| match (from_end(one, back), from_end(other, back)) {
        (Extent::Fixed(1), axis) | (axis, Extent::Fixed(1)) => axis,
        (axis @ Extent::Fixed(_), _) | (_, axis @ Extent::Fixed(_)) => axis,
        (one, other) if one == other => one,
        _ => Extent::Unknown,
    };
    (0..one.len().max(other.len())).rev().map(axis).collect()
}

/// The names that the inputs' contracts bind, to axes that may be symbolic.
struct Names<'a> {
    op: &'a Operator,
    bound: Vec<(&'static str, &'a [Extent])>,
}

impl<'a> Names<'a> {
    fn bind(op: &'a Operator, inputs: &[Option<&'a [Extent]>]) -> Self {
        let mut bound = Vec::new();
        for (index, axes) in inputs.iter().enumerate() {
            let contract = op.definition().input(index).and_then(|port| port.shape);
            let Some((contract, mut axes)) = contract.zip(*axes) else { continue };
            let rest = (axes.len() + 1).saturating_sub(contract.len());
            for dim in contract {
                let taken = axes.split_off(..if matches!(dim, Dim::Rest(_)) { rest } else { 1 });
                if let (Dim::Rest(name) | Dim::Size(Expr::Name(name)), Some(taken)) = (dim, taken) {
                    bound.push((*name, taken));
                }
            }
        }
        Self { op, bound }
    }

    fn get(&self, name: &str) -> Option<&'a [Extent]> {
        self.bound.iter().find(|(bound, _)| *bound == name).map(|&(_, axes)| axes)
    }

    /// The axes that a contract gives; `None` if their number is unknown.
    fn axes(&self, contract: &[Dim]) -> Option<Vec<Extent>> {
        let mut axes = Vec::new();
        for dim in contract {
            match dim {
                Dim::Any => axes.push(Extent::Unknown),
                Dim::Rest(name) => axes.extend_from_slice(self.get(name)?),
                Dim::Size(Expr::Name(name)) if let Some([only]) = self.get(name) => axes.push(only.clone()),
                Dim::Size(size) => {
                    let size = self.value(size).and_then(|size| usize::try_from(size).ok());
                    axes.push(size.map_or(Extent::Unknown, Extent::Fixed));
                }
            }
        }
        Some(axes)
    }

    fn value(&self, size: &Expr) -> Option<i64> {
        match *size {
            Expr::Int(value) => Some(value),
            Expr::Name(name) => (self.get(name)?.iter())
                .try_fold(1_i64, |product, axis| product.checked_mul(fixed(axis)?.try_into().ok()?)),
            Expr::Attr(name) => match self.op.attributes().get(name)? {
                AttrValue::Int(value) => Some(*value),
                _ => None,
            },
            Expr::Binary(left, sign, right) => Expr::operate(self.value(left)?, sign, self.value(right)?),
            Expr::Min(left, right) => Some(self.value(left)?.min(self.value(right)?)),
            Expr::Max(left, right) => Some(self.value(left)?.max(self.value(right)?)),
        }
    }
}
