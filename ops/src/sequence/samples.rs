//! Calls for the self-test, which cannot guess a sequence.

use opweave::prelude::*;

use super::*;

type Samples = Result<Vec<Sample>>;

fn row() -> Tensor {
    Tensor::vector([1.0_f32, 2.0])
}

fn rows() -> Tensor {
    Tensor::sequence(vec![row(), Tensor::vector([3.0_f32, 4.0])])
}

pub(super) fn construct() -> Samples {
    Ok(vec![Sample::new(SequenceConstruct).input(row()).input(row())])
}

pub(super) fn length() -> Samples {
    Ok(vec![Sample::new(SequenceLength).input(rows())])
}

pub(super) fn at() -> Samples {
    Ok(vec![Sample::new(SequenceAt).input(rows()).input(Tensor::scalar(-1_i64))])
}

pub(super) fn insert() -> Samples {
    let append = Sample::new(SequenceInsert).input(rows()).input(row());
    Ok(vec![append.clone().input(Tensor::scalar(0_i32)), append])
}

pub(super) fn erase() -> Samples {
    let last = Sample::new(SequenceErase).input(rows());
    Ok(vec![last.clone().input(Tensor::scalar(0_i32)), last])
}

pub(super) fn split() -> Samples {
    let each = Sample::new(SplitToSequence { axis: -1, keepdims: false }).input(row());
    Ok(vec![each.clone().input([0_i64, 2]), each])
}

pub(super) fn concat() -> Samples {
    Ok([false, true]
        .map(|new_axis| Sample::new(ConcatFromSequence { axis: -1, new_axis }).input(rows()))
        .into())
}

pub(super) fn optional() -> Samples {
    Ok(vec![Sample::new(Optional::default()).input(row())])
}

pub(super) fn has_element() -> Samples {
    Ok([None, Some(row())].map(|held| Sample::new(OptionalHasElement).input(Tensor::optional(held))).into())
}

pub(super) fn get_element() -> Samples {
    Ok(vec![Sample::new(OptionalGetElement).input(Tensor::optional(Some(rows())))])
}
