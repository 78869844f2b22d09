//! Calls for the self-test, where it would not guess a valid one.

use opweave::tensor::{DataType, Tensor};

use super::pad::PadV2;
use super::reshape::UnsqueezeV1;
use super::slice::SliceV1;
use super::*;

crate::sampling::samples! {
    reshape:
        Reshape { allowzero: false } => random([2, 3, 2]).input([0_i64, -1]),
        Reshape { allowzero: true } => random([0, 3]).input([3_i64, 0]);
    squeeze: Squeeze => random([1, 3, 1]).input([-1_i64]), Squeeze => random([1, 3, 1]);
    unsqueeze: Unsqueeze => random([2, 3]).input([3_i64, 0]);
    unsqueeze_v1: UnsqueezeV1 { axes: vec![1] } => random([2, 3]);
    expand: Expand => random([3, 1]).input([2_i64, 1, 2]);
    transpose:
        Transpose { perm: None } => random([2, 3]),
        Transpose { perm: Some(vec![1, 2, 0]) } => random([2, 3, 4]);
    slice:
        Slice => random([4, 3]).input([1_i64]).input([3_i64]),
        Slice => random([4, 5]).input([-1, 0]).input([0, 9]).input([1, 0]).input([-2, 3]),
        Slice => random([4]).input([3_i64]).input([1_i64]);
    slice_v1: SliceV1 { starts: vec![1], ends: vec![3], axes: Some(vec![1]) } => random([2, 4]);
    split:
        Split { axis: 1, num_outputs: None } => random([2, 5]).input([2_i64, 0, 3]).outputs(3),
        Split { axis: 0, num_outputs: Some(2) } => random([5]).outputs(2);
    constant: Constant { value_ints: Some(vec![1, 2]), ..Constant::default() } => outputs(1);
    constant_of_shape: ConstantOfShape { value: Some(Tensor::from([7])) } => input([2_i64, 3]);
    range:
        Range::default() => input([7_i64]).input([0_i64]).input([-2_i64]),
        Range::default() => input([0.5_f32]).input([1.9_f32]).input([0.25_f32]);
    concat:
        Concat { axis: -1 } => random([2, 3]).random([2, 0]).random([2, 1]),
        Concat { axis: 0 } => random([1, 2]).random([3, 2]);
    pad:
        Pad { mode: PadMode::Constant } => random([2, 3]).input([1_i64, -1, 0, 2]).random([]),
        Pad { mode: PadMode::Reflect } => random([2, 3]).input([2_i64, 1]).absent().input([-1_i64]);
    pad_v2: PadV2 { pads: vec![1, 2], mode: PadMode::Constant, value: 1.5 } => random([3]);
    center_crop_pad: CenterCropPad { axes: None } => random([5, 2]).input([2_i64, 5]);
    tile: Tile => random([2, 3]).input([2_i64, 2]);
    depth_to_space: DepthToSpace { blocksize: 2, mode: BlockOrder::Dcr } => random([1, 8, 1, 2]);
    space_to_depth: SpaceToDepth { blocksize: 2, mode: BlockOrder::Crd } => random([1, 2, 2, 4]);
    reverse_sequence: ReverseSequence::default() => random([3, 2, 2]).input([3_i64, 2]);
    trilu: Trilu { upper: true } => random([2, 2, 3]), Trilu { upper: false } => random([3, 3]).input([-1_i64]);
    eye_like: EyeLike { dtype: Some(DataType::F32), k: 1 } => random([2, 3]);
}
