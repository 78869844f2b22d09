//! Layouts whose sizes, strides and offset may vary.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::{Axes, Freedom, Function, Number, Numbers, Results, Size, derive, fixed_axes, product, shape_at};
use crate::Result;
use crate::tensor::Layout;

/// A layout as it is for the present inputs, and how it varies.
///
/// Its rank, which axes are 0 or 1, whether it is contiguous and whether it repeats elements are the same for the
/// whole family, and so can be read from the present layout. Anything else must be asked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TrackedLayout {
    present: Layout,
    /// The axes, the strides and the offset.
    numbers: Option<Arc<[Number]>>,
}

impl From<Layout> for TrackedLayout {
    fn from(present: Layout) -> Self {
        Self { present, numbers: None }
    }
}

impl Deref for TrackedLayout {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        &self.present
    }
}

impl TrackedLayout {
    fn new(present: Layout, numbers: &[Number]) -> Self {
        Self { present, numbers: numbers.iter().any(|number| number.varies()).then(|| numbers.into()) }
    }

    pub(crate) fn contiguous(axes: &[Number]) -> Self {
        let shape: crate::tensor::Shape = axes.iter().map(|axis| axis.present() as usize).collect();
        let present = Layout::contiguous(&shape);
        if !axes.iter().any(|axis| axis.varies()) {
            return present.into();
        }
        let mut strides = Axes::from_elem(Number::fixed(1), axes.len());
        for axis in (1..axes.len()).rev() {
            let is_empty = axes[axis].present() == 0;
            strides[axis - 1] = if is_empty { strides[axis] } else { strides[axis].times(axes[axis]) };
        }
        Self::new(present, &[axes, &strides, &[Number::fixed(0)]].concat())
    }

    /// Adds a layout to a function's results.
    pub(crate) fn write(layout: &Layout, results: &mut Results) {
        results.fact(layout.is_contiguous());
        results.fact(layout.has_repeats());
        results.shape(layout.shape());
        for &stride in layout.strides() {
            results.push(stride as i64, Freedom::Free);
        }
        results.push(layout.offset() as i64, Freedom::Free);
    }

    /// Takes from the front of `numbers` what [`write`](Self::write) added for `present`.
    pub(crate) fn read(present: Layout, numbers: &mut &[Number]) -> Self {
        const FACTS: usize = 3;
        let (own, rest) = numbers.split_at(FACTS + 2 * present.rank() + 1);
        *numbers = rest;
        Self::new(present, &own[FACTS..])
    }

    pub(crate) fn varies(&self) -> bool {
        self.numbers.is_some()
    }

    pub(crate) fn axes(&self) -> Axes {
        match &self.numbers {
            Some(numbers) => numbers[..self.rank()].into(),
            None => fixed_axes(self.shape()),
        }
    }

    fn all_numbers(&self) -> Vec<Number> {
        if let Some(numbers) = &self.numbers {
            return numbers.to_vec();
        }
        let strides = self.strides().iter().map(|&stride| Number::fixed(stride as i64));
        self.axes().into_iter().chain(strides).chain([self.offset().into()]).collect()
    }

    pub(crate) fn strides_and_offset(&self) -> Vec<Number> {
        self.all_numbers().split_off(self.rank())
    }

    /// The number of elements, repeats included.
    pub(crate) fn count(&self) -> Number {
        if self.varies() { product(&self.axes()) } else { self.len().into() }
    }

    /// The lowest element.
    pub(crate) fn start(&self) -> Number {
        let present = Number::from(self.span().start);
        match &self.numbers {
            Some(numbers) if self.is_contiguous() && !self.is_empty() => numbers[numbers.len() - 1],
            Some(_) => derive(Start(self.clone())).map_or(present, |derived| derived.numbers[0]),
            None => present,
        }
    }

    /// The same layout, further on in the storage.
    pub(crate) fn moved(&self, by: Number) -> Self {
        let present = self.present.shifted(by.present() as isize);
        if !self.varies() && !by.varies() {
            return present.into();
        }
        let mut numbers = self.all_numbers();
        if let Some(offset) = numbers.last_mut() {
            *offset = offset.plus(by);
        }
        Self::new(present, &numbers)
    }

    /// What it comes to.
    pub(crate) fn at(&self, numbers: &Numbers) -> Layout {
        let Some(own) = &self.numbers else { return self.present.clone() };
        let (axes, rest) = own.split_at(self.rank());
        let strides = rest[..self.rank()].iter().map(|&stride| numbers.get(stride) as isize).collect();
        Layout::new(shape_at(axes, numbers), strides, numbers.size(rest[self.rank()]))
    }

    /// Answers a question about two layouts. The tape relies on the answer.
    pub(crate) fn compare(&self, other: &Self, question: fn(&Layout, &Layout) -> bool) -> bool {
        if self.varies() || other.varies() {
            derive(Comparison { layouts: [self.clone(), other.clone()], question });
        }
        question(self, other)
    }
}

#[derive(Hash, PartialEq)]
struct Start(TrackedLayout);

impl Function for Start {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        results.push(self.0.at(numbers).span().start as i64, Freedom::Free);
        Ok(())
    }
}

struct Comparison {
    layouts: [TrackedLayout; 2],
    question: fn(&Layout, &Layout) -> bool,
}

// Two pointers to one function may differ, which costs only an entry. Two that are equal do the same.
impl PartialEq for Comparison {
    fn eq(&self, other: &Self) -> bool {
        self.layouts == other.layouts && std::ptr::fn_addr_eq(self.question, other.question)
    }
}

impl Hash for Comparison {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.layouts.hash(state);
    }
}

impl Function for Comparison {
    fn evaluate(&self, numbers: &Numbers, results: &mut Results) -> Result<()> {
        results.fact((self.question)(&self.layouts[0].at(numbers), &self.layouts[1].at(numbers)));
        Ok(())
    }
}

/// A [`Layout`] whose sizes may differ from run to run, for a pattern to follow views without pinning them.
///
/// It comes from [`contiguous`](Self::contiguous) and [`Graph::sized_layout_after`](crate::Graph::sized_layout_after).
#[derive(Clone)]
pub struct SizedLayout(pub(crate) TrackedLayout);

impl SizedLayout {
    /// The row-major layout of a shape.
    pub fn contiguous(sizes: &[Size]) -> Self {
        Self(TrackedLayout::contiguous(&sizes.iter().map(|size| size.number()).collect::<Axes>()))
    }

    /// The size of each axis.
    pub fn sizes(&self) -> Vec<Size> {
        self.0.axes().into_iter().map(Size::of).collect()
    }

    /// The distance between neighbours on each axis, whichever way it runs.
    pub fn distances(&self) -> Vec<Size> {
        let strides = &self.0.all_numbers()[self.0.rank()..2 * self.0.rank()];
        let distance = |&stride: &Number| {
            let is_backward = Size::of(stride) < 0;
            Size::of(stride.times(Number::fixed(if is_backward { -1 } else { 1 })))
        };
        strides.iter().map(distance).collect()
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.0.is_contiguous()
    }
}
