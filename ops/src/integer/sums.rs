//! What the product and the convolution of bytes share: their inputs after the two factors, and what those mean.

use opweave::ir::{AttrKind, AttrValue};
use opweave::kernel::Byte;
use opweave::kernel::product::{Grid, Rescale};
use opweave::prelude::*;

/// A sum of this many products of bytes less their zero points cannot overflow.
pub(crate) const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

/// A [`Grid`] as an attribute: the zero point, the least result and the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Steps(pub(crate) Grid);

impl Attr for Steps {
    const KIND: AttrKind = AttrKind::Ints;

    fn from_value(value: &AttrValue) -> Result<Self> {
        let numbers: Result<Vec<_>, _> =
            Vec::<i64>::from_value(value)?.into_iter().map(i16::try_from).collect();
        let Ok(&[zero, low, high]) = numbers.as_deref() else {
            bail!(Attribute: "a grid has a zero point and two limits, each of 16 bits")
        };
        Ok(Self(Grid { zero, low, high }))
    }

    fn to_value(&self) -> Option<AttrValue> {
        [self.0.zero, self.0.low, self.0.high].map(i64::from).to_vec().to_value()
    }
}

/// The inputs of either op.
#[derive(Clone, Copy)]
pub(crate) struct SumInputs {
    pub(crate) factors: [Value; 2],
    pub(crate) zeros: [Option<Value>; 2],
    pub(crate) bias: Option<Value>,
    pub(crate) scales: Option<Value>,
    pub(crate) addends: Option<Value>,
}

impl SumInputs {
    /// Those of exact sums.
    pub(crate) fn new(factors: [Value; 2], zeros: [Option<Value>; 2]) -> Self {
        Self { factors, zeros, bias: None, scales: None, addends: None }
    }

    /// Those of the node that computes a value.
    pub(crate) fn of(g: &Graph, y: Value) -> Option<Self> {
        let node = g.writer(y)?;
        let (factors, zeros) = ([node.input(0)?, node.input(1)?], [node.input(2), node.input(3)]);
        Some(Self { factors, zeros, bias: node.input(4), scales: node.input(5), addends: node.input(6) })
    }

    pub(crate) fn apply(self, g: &mut Graph, op: impl Into<Operator>) -> Result<Value> {
        let Self { factors: [a, b], zeros: [a_zero, b_zero], bias, scales, addends } = self;
        Ok(g.apply(op.into(), &[Some(a), Some(b), a_zero, b_zero, bias, scales, addends], 1)?[0])
    }
}

pub(super) fn bytes_of<B: Byte>(zeros: Option<In<'_, B>>) -> &[u8] {
    bytemuck::cast_slice(zeros.map_or(&[][..], |zeros| zeros.as_slice()))
}

pub(super) fn rescale<'a>(
    bias: Option<In<'a, i32>>,
    [scales, addends]: [Option<In<'a, f32>>; 2],
    grid: Option<Steps>,
) -> Rescale<'a> {
    let floats = |list: Option<In<'a, f32>>| list.map_or(&[][..], |list| list.as_slice());
    Rescale {
        bias: bias.map_or(&[], |bias| bias.as_slice()),
        factors: floats(scales),
        addends: floats(addends),
        grid: grid.unwrap_or_default().0,
    }
}

/// Checks that each of these inputs has one number, or `most`.
pub(super) fn check_lists(infer: &Infer, names: &[&str], most: usize) -> Result<()> {
    for name in names {
        let given = infer.optional(name)?.map_or(1, TensorInfo::len);
        ensure!(given == 1 || given == most, Shape: "`{name}` has {given} values, but must have 1 or {most}");
    }
    Ok(())
}

/// Those of these inputs that have a number for each column, with the axis along which they do.
pub(super) fn by_column(infer: &Infer, names: &[&'static str]) -> Result<Vec<(&'static str, usize)>> {
    let mut found = Vec::new();
    for &name in names {
        if infer.optional(name)?.is_some_and(|list| list.len() > 1) {
            found.push((name, 0));
        }
    }
    Ok(found)
}
