use opweave::prelude::*;
use opweave_ops::{Constant, ConstantOfShape, Identity};

use super::table;

#[test]
fn views_that_keep_the_order() {
    table(
        "Reshape 14 | i32[2,2,1] 1 2 3 4 | i64[2] 0 -1 -> i32[2,2] 1 2 3 4
        Reshape 14 allowzero=1 | f32[0,3] | i64[2] 3 0 -> f32[3,0]
        Reshape 5 | i32[1] 7 | i64[0] -> i32[] 7
        Reshape 14 | f32[0,3] | i64[2] 0 -1 -> ! no single value
        Reshape 14 | i32[2] 1 2 | i64[2] -1 -1 -> ! more than one -1
        Reshape 14 | i32[2] 1 2 | i64[1] 3 -> ! 2 elements
        Flatten 13 axis=2 | i32[2,1] 1 2 -> i32[2,1] 1 2
        Flatten 13 axis=-2 | i32[2,1] 1 2 -> i32[1,2] 1 2
        Squeeze 13 | i32[1,2,1] 1 2 -> i32[2] 1 2
        Squeeze 11 axes=[-1] | i32[1,2,1] 1 2 -> i32[1,2] 1 2
        Squeeze 13 | i32[1,2] 1 2 | i64[1] 1 -> ! not 1
        Unsqueeze 13 | i32[2] 1 2 | i64[2] -1 0 -> i32[1,2,1] 1 2
        Unsqueeze 11 axes=[0,-3] | i32[2] 1 2 -> ! twice
        Expand 13 | i32[2,1] 1 2 | i64[3] 1 1 2 -> i32[1,2,2] 1 1 2 2
        Expand 8 | i32[2] 1 2 | i64[1] 3 -> ! do not broadcast",
    );
}

#[test]
fn views_that_reorder_or_select() {
    table(
        "Transpose 13 | i32[2,3] 1 2 3 4 5 6 -> i32[3,2] 1 4 2 5 3 6
        Transpose 13 perm=[0] | i32[1,2] 1 2 -> ! not a permutation
        Slice 13 | i32[5] 0 1 2 3 4 | i64[1] -1 | i64[1] -9223372036854775808 | _ | i64[1] -1 -> i32[5] 4 3 2 1 0
        Slice 13 | i32[5] 0 1 2 3 4 | i64[1] 0 | i64[1] 5 | _ | i64[1] -1 -> i32[0]
        Slice 13 | i32[2,3] 1 2 3 4 5 6 | i32[1] -9 | i32[1] 9 | i32[1] -1 | i32[1] 2 -> i32[2,2] 1 3 4 6
        Slice 13 | i32[0] | i64[1] -1 | i64[1] -9 | _ | i64[1] -1 -> i32[0]
        Slice 13 | i32[1] 5 | i64[1] 0 | i64[1] 1 | _ | i64[1] 0 -> ! cannot be 0
        Slice 9 starts=[1] ends=[3] | i32[4] 1 2 3 4 -> i32[2] 2 3
        Split 18 num_outputs=2 | i32[3] 1 2 3 -> i32[2] 1 2 | i32[1] 3
        Split 13 axis=1 | i32[2,2] 1 2 3 4 | i64[3] 1 0 1 -> i32[2,1] 1 3 | i32[2,0] | i32[2,1] 2 4
        Split 11 split=[1,2] | i32[3] 1 2 3 -> i32[1] 1 | i32[2] 2 3
        Split 13 | i32[3] 1 2 3 | i64[1] 2 -> ! do not add up",
    );
}

#[test]
fn measuring_and_generating() {
    table(
        "Shape 15 start=-2 end=9 | f32[4,0,3] -> i64[2] 0 3
        Shape 15 start=2 end=1 | f32[4,0,3] -> i64[0]
        Size 13 | f32[] 1 -> i64[] 1
        Constant 13 value_ints=[1,2] -> i64[2] 1 2
        Constant 13 value_int=1 value_float=0.5 -> ! exactly one
        ConstantOfShape 9 | i64[2] 1 2 -> f32[1,2] 0 0
        ConstantOfShape 9 | i64[1] -2 -> ! negative
        Range 11 | i32[] 10 | i32[] 3 | i32[] -3 -> i32[3] 10 7 4
        Range 11 | i16[] -30000 | i16[] 32000 | i16[] 30000 -> i16[3] -30000 0 30000
        Range 11 | i64[] 9007199254740992 | i64[] 9007199254740993 | i64[] 1 -> i64[1] 9007199254740992
        Range 27 | f16[] 1 | f16[] 2.25 | f16[] 0.5 -> f16[3] 1 1.5 2
        Range 11 | f32[] 1 | f32[] 0 | f32[] 1 -> f32[0]
        Range 11 | i64[] 1 | i64[] 2 | i64[] 0 -> ! do not lead
        EyeLike 22 k=1 dtype=f16 | i32[2,3] 9 9 9 9 9 9 -> f16[2,3] 0 1 0 0 0 1",
    );
}

#[test]
fn joining_and_repeating() {
    table(
        "Concat 13 axis=-1 | u8[2,1] 1 4 | u8[2,0] | u8[2,2] 2 3 5 6 -> u8[2,3] 1 2 3 4 5 6
        Concat 13 axis=0 | String[1] a | String[2] b a -> String[3] a b a
        Concat 13 axis=0 | i32[1] 1 | f32[1] 1 -> ! differ in type
        Concat 13 axis=0 | i32[1,1] 1 | i32[1,2] 1 2 -> ! only on axis 0
        Tile 13 | i32[2,1] 1 2 | i64[2] 2 2 -> i32[4,2] 1 1 2 2 1 1 2 2
        Tile 6 | i32[2] 1 2 | i64[1] 0 -> i32[0]
        DepthToSpace 13 blocksize=2 | u8[1,8,1,1] 0 1 2 3 4 5 6 7 -> u8[1,2,2,2] 0 2 4 6 1 3 5 7
        DepthToSpace 13 blocksize=2 mode=CRD | u8[1,4,1,2] 0 1 2 3 4 5 6 7 -> u8[1,1,2,4] 0 2 1 3 4 6 5 7
        SpaceToDepth 13 blocksize=2 | u8[1,2,2,2] 0 2 4 6 1 3 5 7 -> u8[1,8,1,1] 0 1 2 3 4 5 6 7
        SpaceToDepth 13 blocksize=2 | u8[1,1,1,2] 1 2 -> ! cannot be cut
        ReverseSequence 10 | i32[3,2] 1 2 3 4 5 6 | i64[2] 3 2 -> i32[3,2] 5 4 3 2 1 6
        ReverseSequence 10 batch_axis=0 time_axis=1 | i32[1,2] 1 2 | i64[1] 3 -> ! from 0 to 2
        Trilu 14 | i32[2,3] 1 2 3 4 5 6 | i64[] 1 -> i32[2,3] 0 2 3 0 0 6
        Trilu 14 upper=0 | i32[2,1,2] 1 2 3 4 -> i32[2,1,2] 1 0 3 0",
    );
}

#[test]
fn padding() {
    table(
        "Pad 13 | i32[1,2] 1 2 | i64[4] 1 -1 0 1 | i32[] 9 -> i32[2,2] 9 9 2 9
        Pad 13 | String[1] a | i64[2] 1 0 | String[] b -> String[2] b a
        Pad 13 | i32[2] 1 2 | i64[2] -3 2 -> i32[1] 0
        Pad 13 | i32[2] 1 2 | i64[2] -2 -1 -> ! cannot be padded
        Pad 13 mode=reflect | i32[3] 1 2 3 | i64[2] 2 3 -> i32[8] 3 2 1 2 3 2 1 2
        Pad 18 mode=edge | i32[1,2] 1 2 | i64[2] 1 2 | _ | i32[1] -1 -> i32[1,5] 1 1 2 2 2
        Pad 19 mode=wrap | i32[3] 1 2 3 | i64[2] -1 3 -> i32[5] 2 3 2 3 2
        Pad 13 mode=edge | i32[0] | i64[2] 1 0 -> ! no elements
        Pad 10 pads=[0,1] value=1.5 | f16[1] 3 -> f16[2] 3 1.5
        CenterCropPad 18 | i32[1,4] 1 2 3 4 | i64[2] 4 1 -> i32[4,1] 0 2 0 0",
    );
}

#[test]
fn identity_passes_sequences_and_optionals() {
    let sequence = Tensor::sequence(vec![Tensor::from([1, 2]), Tensor::scalar(3)]);
    for value in [Tensor::optional(Some(sequence.clone())), Tensor::optional(None), sequence] {
        assert_eq!(opweave::eval(Identity, [value.clone()]).unwrap(), value);
    }
}

#[test]
fn attributes_that_hold_tensors_or_lists() -> Result<()> {
    let sevens = ConstantOfShape { value: Some(Tensor::from([7_u8])) };
    assert_eq!(opweave::eval(sevens, [[2_i64]])?, Tensor::from([7_u8, 7]));
    let words = Constant { value_strings: Some(vec!["a".into()]), ..Constant::default() };
    assert_eq!(opweave::eval_all(words, &[], 1)?, [Tensor::from_strings([1], vec!["a".into()])?]);
    Ok(())
}
