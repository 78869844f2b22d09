//! Moves the views of a weight's formula onto its constants.
//!
//! The weight's two axes are cut into as many finer ones as it takes for each constant to be read by strides. What is
//! left is elementwise ops and look-ups, all over those axes.

use std::cell::RefCell;
use std::collections::HashMap;

use opweave::ir::{Form, NodeRef};
use opweave::prelude::*;
use opweave::system::UnpackBits;
use opweave::tensor::normalize_axis;
use smallvec::{SmallVec, smallvec};

use crate::cast::{Convert, ConvertAny, ConvertWords};
use crate::compose::arguments::product;
use crate::decode::{Axes, MOST_AXES};
use crate::{BitShift, BitwiseAnd, Concat, Gather, GatherElements, ShiftDirection, Where};

/// The most values that are looked at.
const MOST_TERMS: usize = 128;
const MOST_PARTS: usize = 16;
/// What cannot be followed to its constants is computed whole, if the weight has this many times its elements.
const SMALL_SHARE: usize = 8;

/// Where each element of the weight lies in some value, counted in that value's row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub offset: usize,
    pub strides: SmallVec<[usize; MOST_AXES]>,
}

#[derive(Clone)]
pub(super) enum Source {
    Value(Value),
    /// One that stands for part of an op, such as which input of a `Concat` an element comes from.
    Tensor(Tensor),
}

#[derive(Clone)]
pub(super) struct Leaf {
    pub source: Source,
    pub access: Access,
    /// For a table: how many entries it has, and how far apart.
    pub entries: Option<[usize; 2]>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Leaf(Leaf),
    Map(Operator, SmallVec<[Option<usize>; 3]>),
    /// A table and its indices.
    Pick([usize; 2]),
}

#[derive(Clone)]
pub(super) struct Term {
    pub kind: Kind,
    /// A type of one byte that has no arithmetic, such as `F8E4M3Fn`, is carried as `u8`.
    pub dtype: DataType,
    pub axes: Axes,
}

/// A formula over fine axes. Each term comes after those that it reads.
#[derive(Clone)]
pub(super) struct Terms {
    pub shape: Vec<usize>,
    /// The first so many axes make up the weight's rows, and the others its columns.
    pub row_axes: usize,
    pub terms: Vec<Term>,
    /// The constants whose contents have been looked at.
    pub read: RefCell<Vec<Value>>,
}

enum Stop {
    /// An axis has to become two, of which the inner has this length.
    Cut {
        axis: usize,
        inner: usize,
    },
    Unsupported,
}

impl From<opweave::Error> for Stop {
    fn from(_: opweave::Error) -> Self {
        Self::Unsupported
    }
}

type Found<T> = Result<T, Stop>;

impl Term {
    pub(super) fn inputs(&self) -> SmallVec<[usize; 3]> {
        match &self.kind {
            Kind::Leaf(_) => SmallVec::new(),
            Kind::Map(_, inputs) => inputs.iter().flatten().copied().collect(),
            Kind::Pick(inputs) => inputs[..].into(),
        }
    }
}

impl Terms {
    /// The terms of a value that is made from constants, taken as a matrix of this shape, and which is its own.
    pub(super) fn of(g: &Graph, w: Value, [rows, columns]: [usize; 2]) -> Option<(Self, usize)> {
        let (mut shape, mut row_axes) = (vec![rows, columns], 1);
        while shape.len() <= MOST_AXES {
            let strides = (1..=shape.len())
                .map(|axis| if shape[axis - 1] > 1 { product(&shape[axis..]) } else { 0 })
                .collect();
            let terms = Self { shape: shape.clone(), row_axes, terms: Vec::new(), read: RefCell::default() };
            let mut walk = Walk { g, terms, seen: HashMap::new(), visits: 0 };
            match walk.visit(w, Access { offset: 0, strides }) {
                Ok(root) => return Some((walk.terms, root)),
                Err(Stop::Unsupported) => return None,
                Err(Stop::Cut { axis, inner }) => {
                    shape.splice(axis..=axis, [shape[axis] / inner, inner]);
                    row_axes += usize::from(axis < row_axes);
                }
            }
        }
        None
    }

    /// The contents of a source, unless it is computed, or is a constant of the graph with more than `most` elements.
    pub(super) fn contents<'a>(&self, g: &'a Graph, source: &'a Source, most: usize) -> Option<&'a Tensor> {
        match source {
            Source::Tensor(tensor) => Some(tensor),
            Source::Value(value) if g.info(*value).ok()?.len() <= most => {
                self.read.borrow_mut().push(*value);
                g.constant_of(*value).ok()
            }
            Source::Value(_) => None,
        }
    }

    pub(super) fn push(&mut self, kind: Kind, dtype: DataType) -> usize {
        let mut term = Term { kind, dtype, axes: 0 };
        term.axes = match &term.kind {
            Kind::Leaf(leaf) => leaf
                .access
                .strides
                .iter()
                .enumerate()
                .map(|(axis, &stride)| Axes::from(stride > 0) << axis)
                .sum(),
            _ => term.inputs().iter().fold(0, |axes, &input| axes | self.terms[input].axes),
        };
        self.terms.push(term);
        self.terms.len() - 1
    }

    pub(super) fn map(&mut self, op: impl Into<Operator>, inputs: &[usize], dtype: DataType) -> usize {
        self.push(Kind::Map(op.into(), inputs.iter().copied().map(Some).collect()), dtype)
    }

    /// A term of integers as `u8`s, unless no elementwise op converts its type.
    pub(super) fn low_bytes(&mut self, term: usize) -> Option<usize> {
        let op: Operator = match self.terms[term].dtype {
            DataType::I8 | DataType::I32 | DataType::I64 => Convert { to: DataType::U8 }.into(),
            DataType::I16 | DataType::U16 | DataType::U32 => ConvertWords { to: DataType::U8 }.into(),
            _ => return None,
        };
        Some(self.map(op, &[term], DataType::U8))
    }

    /// A leaf that has a list's elements along some axes, taken as one. `entries` makes a table of it.
    pub(super) fn list(&mut self, list: Tensor, axes: Axes, entries: Option<[usize; 2]>) -> usize {
        let (mut strides, mut stride) = (smallvec![0; self.shape.len()], 1);
        for axis in (0..self.shape.len()).rev().filter(|axis| axes >> axis & 1 == 1) {
            strides[axis] = stride;
            stride *= self.shape[axis];
        }
        self.tensor(list, Access { offset: 0, strides }, entries)
    }

    pub(super) fn scalar<T: Element>(&mut self, value: T) -> usize {
        self.list(Tensor::scalar(value), 0, None)
    }

    fn tensor(&mut self, tensor: Tensor, access: Access, entries: Option<[usize; 2]>) -> usize {
        let dtype = tensor.dtype();
        self.push(Kind::Leaf(Leaf { source: Source::Tensor(tensor), access, entries }), dtype)
    }

    pub(super) fn pick(&mut self, table: usize, indices: usize) -> usize {
        // Bytes need not be widened to serve as indices.
        let widened = match &self.terms[indices].kind {
            Kind::Map(op, inputs) if op.downcast::<Convert>().is_some() => inputs[0],
            _ => None,
        };
        let indices = widened.filter(|&bytes| self.terms[bytes].dtype == DataType::U8).unwrap_or(indices);
        self.push(Kind::Pick([table, indices]), self.terms[table].dtype)
    }

    /// `byte >> shift`, of which so many bits are kept.
    pub(super) fn field(&mut self, byte: usize, shifts: usize, bits: usize) -> usize {
        let shifted = self.map(BitShift { direction: ShiftDirection::Right }, &[byte, shifts], DataType::U8);
        let mask = self.scalar(u8::MAX >> (8 - bits));
        self.map(BitwiseAnd, &[shifted, mask], DataType::U8)
    }
}

/// The type that a term has for a value's.
fn carried(dtype: DataType) -> Found<DataType> {
    match dtype.size() {
        Some(1) if !matches!(dtype, DataType::I8 | DataType::Bool) => Ok(DataType::U8),
        Some(_) => Ok(dtype),
        None => Err(Stop::Unsupported),
    }
}

struct Walk<'a> {
    g: &'a Graph,
    terms: Terms,
    seen: HashMap<(Value, Access), usize>,
    visits: usize,
}

impl Walk<'_> {
    fn visit(&mut self, value: Value, access: Access) -> Found<usize> {
        let key = (value, access);
        if let Some(&term) = self.seen.get(&key) {
            return Ok(term);
        }
        self.visits += 1;
        let node = self
            .g
            .writer(value)
            .filter(|_| self.visits <= 4 * MOST_TERMS && self.terms.terms.len() < MOST_TERMS);
        let term = match node.map_or(Err(Stop::Unsupported), |node| self.follow(node, value, &key.1)) {
            Err(Stop::Unsupported) => self.leaf(value, key.1.clone(), None),
            found => found,
        }?;
        self.seen.insert(key, term);
        Ok(term)
    }

    fn leaf(&mut self, value: Value, access: Access, entries: Option<[usize; 2]>) -> Found<usize> {
        let is_small = self.g.info(value)?.len() <= product(&self.terms.shape) / SMALL_SHARE;
        if self.g.writer(value).is_some() && !is_small {
            return Err(Stop::Unsupported);
        }
        let dtype = carried(self.g.dtype(value)?)?;
        Ok(self.terms.push(Kind::Leaf(Leaf { source: Source::Value(value), access, entries }), dtype))
    }

    fn follow(&mut self, node: NodeRef<'_>, value: Value, access: &Access) -> Found<usize> {
        let (g, op) = (self.g, node.op());
        let (shape, first) = (g.info(value)?.shape(), node.input(0).ok_or(Stop::Unsupported)?);
        match op.definition().form {
            Form::View => {
                let layout = g
                    .layout_after(value, &Layout::contiguous(g.info(first)?.shape()))
                    .ok_or(Stop::Unsupported)?;
                let access = self.through(access, &layout)?;
                self.visit(first, access)
            }
            Form::Elementwise => {
                let mut inputs = SmallVec::new();
                for input in node.inputs() {
                    inputs.push(input.map(|input| self.broadcast(input, shape, access)).transpose()?);
                }
                if carried(g.dtype(value)?)? != g.dtype(value)? {
                    return Err(Stop::Unsupported);
                }
                Ok(self.terms.push(Kind::Map(op.clone(), inputs), g.dtype(value)?))
            }
            _ if op.downcast::<ConvertAny>().is_some() => self.conversion(op, first, access),
            _ if op.downcast::<UnpackBits>().is_some() => self.bits(first, g.dtype(value)?, access),
            _ => match (op.downcast::<Concat>(), op.downcast::<Gather>(), op.downcast::<GatherElements>()) {
                (Some(op), ..) => self.parts(node, normalize_axis(op.axis, shape.len())?, shape, access),
                (_, Some(op), _) => self.slices(node, normalize_axis(op.axis, g.rank(first)?)?, access),
                (.., Some(op)) => self.elements(node, normalize_axis(op.axis, shape.len())?, shape, access),
                _ => Err(Stop::Unsupported),
            },
        }
    }

    /// An input of an elementwise op.
    fn broadcast(&mut self, input: Value, shape: &[usize], access: &Access) -> Found<usize> {
        let info = self.g.info(input)?;
        if carried(info.dtype())? != info.dtype() {
            return Err(Stop::Unsupported);
        }
        let access = self.through(access, &Layout::contiguous(info.shape()).broadcast_to(shape)?)?;
        self.visit(input, access)
    }

    /// A conversion from a type of one byte is a table.
    fn conversion(&mut self, op: &Operator, codes: Value, access: &Access) -> Found<usize> {
        let dtype = self.g.dtype(codes)?;
        let spare = 8_usize
            .checked_sub(dtype.bits().unwrap_or(16))
            .filter(|_| dtype != DataType::Bool)
            .ok_or(Stop::Unsupported)?;
        let stored = |byte: u8| match dtype.is_signed_int() {
            true => ((byte << spare).cast_signed() >> spare).cast_unsigned(),
            false => byte << spare >> spare,
        };
        let all: Vec<_> = (0..=u8::MAX).map(stored).collect();
        let table =
            opweave::eval(op.clone(), [Tensor::from_bytes(TensorInfo::new(dtype, [all.len()]), &all)?])?;
        if carried(table.dtype())? != table.dtype() || dtype == DataType::I8 {
            return Err(Stop::Unsupported);
        }
        let (codes, table) =
            (self.visit(codes, access.clone())?, self.terms.list(table, 0, Some([all.len(), 1])));
        Ok(self.terms.pick(table, codes))
    }

    fn bits(&mut self, stream: Value, dtype: DataType, access: &Access) -> Found<usize> {
        let bits = dtype.bits().filter(|bits| 8 % bits == 0).ok_or(Stop::Unsupported)?;
        let shape = [self.g.info(stream)?.len(), 8 / bits];
        let (bytes, fields) = (self.along(access, &shape, &[1, 0])?, self.along(access, &shape, &[0, 1])?);
        let shifts = Tensor::vector((0..8).step_by(bits).collect::<Vec<u8>>());
        let (byte, shifts) = (self.visit(stream, bytes)?, self.terms.tensor(shifts, fields, None));
        Ok(self.terms.field(byte, shifts, bits))
    }

    /// Parts of one shape are a choice among them.
    fn parts(&mut self, node: NodeRef<'_>, axis: usize, shape: &[usize], access: &Access) -> Found<usize> {
        let parts: Vec<_> = node.inputs().into_iter().flatten().collect();
        let count = parts.len();
        if count > MOST_PARTS
            || parts
                .iter()
                .any(|&part| self.g.info(part).map(TensorInfo::len).ok() != Some(product(shape) / count))
        {
            return Err(Stop::Unsupported);
        }
        let shape = [product(&shape[..axis]), count, product(&shape[axis..]) / count];
        let (within, which) =
            (self.along(access, &shape, &[shape[2], 0, 1])?, self.along(access, &shape, &[0, 1, 0])?);
        let mut chosen = self.visit(parts[0], within.clone())?;
        for (index, &part) in parts.iter().enumerate().skip(1) {
            let part = self.visit(part, within.clone())?;
            let is_chosen = Tensor::vector((0..count).map(|other| other == index).collect::<Vec<_>>());
            let is_chosen = self.terms.tensor(is_chosen, which.clone(), None);
            chosen = self.terms.map(Where, &[is_chosen, part, chosen], self.terms.terms[part].dtype);
        }
        Ok(chosen)
    }

    /// `Gather`.
    fn slices(&mut self, node: NodeRef<'_>, axis: usize, access: &Access) -> Found<usize> {
        let (Some(data), Some(indices)) = (node.input(0), node.input(1)) else {
            return Err(Stop::Unsupported);
        };
        let given = self.g.info(data)?.shape();
        let (len, inner) = (given[axis], product(&given[axis + 1..]));
        let shape = [product(&given[..axis]), self.g.info(indices)?.len(), inner];
        let (table, picks) =
            (self.along(access, &shape, &[len * inner, 0, 1])?, self.along(access, &shape, &[0, 1, 0])?);
        let (indices, table) = (self.visit(indices, picks)?, self.leaf(data, table, Some([len, inner]))?);
        Ok(self.terms.pick(table, indices))
    }

    /// `GatherElements`.
    fn elements(&mut self, node: NodeRef<'_>, axis: usize, shape: &[usize], access: &Access) -> Found<usize> {
        let (Some(data), Some(indices)) = (node.input(0), node.input(1)) else {
            return Err(Stop::Unsupported);
        };
        let given = self.g.info(data)?.shape();
        let mut strides: Vec<_> = (1..=given.len()).map(|axis| product(&given[axis..])).collect();
        let entries = [given[axis], std::mem::take(&mut strides[axis])];
        let table = self.along(access, shape, &strides)?;
        let (indices, table) = (self.visit(indices, access.clone())?, self.leaf(data, table, Some(entries))?);
        Ok(self.terms.pick(table, indices))
    }

    fn along(&self, access: &Access, shape: &[usize], strides: &[usize]) -> Found<Access> {
        let strides: Vec<_> = strides.iter().map(|&stride| stride as isize).collect();
        self.through(access, &Layout::strided(shape, &strides, 0, usize::MAX)?)
    }

    /// Where the weight's elements lie in what a value is a view of.
    fn through(&self, access: &Access, layout: &Layout) -> Found<Access> {
        let layout = layout.coalesced();
        let shape = layout.shape();
        if layout.is_empty() || layout.strides().iter().any(|&stride| stride < 0) {
            return Err(Stop::Unsupported);
        }
        let units: SmallVec<[_; MOST_AXES]> = (1..=shape.len()).map(|axis| product(&shape[axis..])).collect();
        // The greatest index that is reached on each axis. An index that passed its end would carry into the next.
        let mut reached: SmallVec<[_; MOST_AXES]> =
            units.iter().zip(shape).map(|(unit, len)| access.offset / unit % len).collect();
        let distance = |axis: usize, steps: usize| steps * layout.strides()[axis].unsigned_abs();
        let offset = layout.offset()
            + reached.iter().enumerate().map(|(axis, &index)| distance(axis, index)).sum::<usize>();
        let mut strides = smallvec![0; access.strides.len()];
        for (fine, (&stride, &len)) in
            access.strides.iter().zip(&self.terms.shape).enumerate().filter(|(_, (stride, _))| **stride > 0)
        {
            let axis = units.iter().position(|&unit| unit <= stride).ok_or(Stop::Unsupported)?;
            let step = stride / units[axis];
            let room = shape[axis] / step;
            if stride % units[axis] == 0
                && room * step == shape[axis]
                && (2..len).contains(&room)
                && len % room == 0
            {
                return Err(Stop::Cut { axis: fine, inner: room });
            }
            reached[axis] += step * (len - 1);
            if stride % units[axis] != 0 || reached[axis] >= shape[axis] {
                return Err(Stop::Unsupported);
            }
            strides[fine] = distance(axis, step);
        }
        Ok(Access { offset, strides })
    }
}
