use opweave::prelude::*;
use opweave_ops::Cast;

use super::{table, tensor};

#[test]
fn casts() {
    table(
        "Cast 25 to=i32 | f32[3] -1.9 2.9 nan -> i32[3] -1 2 0
        Cast 25 to=i8 | i16[1] 200 -> i8[1] -56
        Cast 25 to=u64 | i8[1] -1 -> u64[1] 18446744073709551615
        Cast 25 to=bool | f32[3] -0 0.1 nan -> bool[3] 0 1 1
        Cast 25 to=f16 | bool[2] 1 0 -> f16[2] 1 0
        Cast 25 to=f16 | f32[2] 1e6 0.1 -> f16[2] inf 0.0999755859375
        Cast 25 to=I4 | i32[2] 9 -3 -> I4[2] -7 -3
        Cast 25 to=F8E4M3Fn | f32[3] 1000 -inf 17 -> F8E4M3Fn[3] 448 -448 16
        Cast 25 to=F8E5M2 saturate=0 | f32[1] 1e6 -> F8E5M2[1] inf
        Cast 25 to=F8E4M3Fnuz | f32[2] inf 1000 -> F8E4M3Fnuz[2] 240 240
        Cast 23 to=F8E4M3Fnuz | f32[2] inf 1000 -> F8E4M3Fnuz[2] nan 240
        Cast 25 to=F8E8M0 round_mode=down | f32[1] 7 -> F8E8M0[1] 4
        Cast 25 to=Complex64 | f32[1] 7 -> ! cannot be converted
        CastLike 25 | f32[1] 2.5 | i64[0] -> i64[1] 2
        Cast 25 to=String | f32[4] 0.1 -inf nan 3 -> String[4] 0.1 -INF NaN 3
        Cast 25 to=String | i64[1] 9007199254740993 -> String[1] 9007199254740993
        Cast 25 to=i32 | String[2] 100.5 1E2 -> i32[2] 100 100
        Cast 25 to=f32 | String[1] ten -> ! is not a number
        BitCast 26 to=i32 | f32[1] 1 -> i32[1] 1065353216
        BitCast 26 to=I4 | U4[2] 15 7 -> I4[2] -1 7
        BitCast 26 to=i64 | f32[2] 1 2 -> ! width",
    );
}

/// Each source lies just above a tie of the target, and on that tie once it is rounded to `f32` or `f64`.
#[test]
fn casts_round_once() {
    table(
        "Cast 25 to=f16 | f64[1] 2049.0000001 -> f16[1] 2050
        Cast 25 to=bf16 | i32[1] 1077936129 -> bf16[1] 1082130432
        Cast 25 to=bf16 | i64[1] 1157425104234217473 -> bf16[1] 1161928703861587968
        Cast 25 to=f32 | u64[1] 1152921573326323713 -> f32[1] 1152921642045800448",
    );
}

#[test]
fn every_real_type_converts_to_every_other() {
    let types = || DataType::ALL.iter().filter(|dtype| dtype.is_float() || dtype.is_fixed_point());
    for from in types() {
        let one = tensor(&format!("{}[2] 1 1", from.rust_name()));
        for &to in types() {
            let cast = opweave::eval(Cast::to(to), [one.clone()]).unwrap();
            assert_eq!((cast.dtype(), cast.to_f64s().unwrap()), (to, vec![1.0; 2]), "from {from}");
        }
    }
}

#[test]
fn scaled_casts() {
    table(
        "Pow2ScaleThenCast 1 to=F8E4M3Fnuz | f32[3] 3 991.6 992 | i32[] -2 -> F8E4M3Fnuz[3] 0.75 240 nan
        Pow2ScaleThenCast 1 to=F8E5M2Fnuz nan_on_overflow=0 | f64[2] -7e4 inf | i32[] 0 -> F8E5M2Fnuz[2] -57344 nan
        Pow2ScaleThenCast 1 to=F8E5M2Fnuz | f32[] 1 | i32[] 32 -> ! from -32 to 31
        Pow2ScaleThenCast 1 to=F8E5M2 | f32[] 1 | i32[] 0 -> ! F8E5M2Fnuz
        CastThenPow2Scale 1 to=f16 | F8E4M3Fnuz[2] 0.75 nan | i32[] 2 -> f16[2] 3 nan",
    );
}

#[test]
fn quantisation() {
    table(
        "QuantizeLinear 10 | f32[5] 1 3 -300 1e30 -inf | f32[] 2 | u8[] 127 -> u8[5] 127 129 0 255 0
        QuantizeLinear 13 axis=0 | f32[2,2] 2 4 -6 900 | f32[2] 2 3 | i8[2] 0 -1 -> i8[2,2] 1 2 -3 127
        QuantizeLinear 21 output_dtype=I4 block_size=2 | f32[1,3] 2 -40 8 | f32[1,2] 2 4 -> I4[1,3] 1 -8 2
        QuantizeLinear 21 output_dtype=i16 | f16[2] -3 30000 | f16[] 0.5 -> i16[2] -6 32767
        QuantizeLinear 25 | f32[2] 3 1e5 | f32[] 2 | F8E4M3Fn[] 0 -> F8E4M3Fn[2] 1.5 448
        QuantizeLinear 25 output_dtype=i8 | f32[] 1 | f32[] 1 | u8[] 0 -> ! output_dtype
        QuantizeLinear 25 output_dtype=i64 | f32[] 1 | f32[] 1 -> ! not a quantised type
        QuantizeLinear 25 | f32[1,3] 1 2 3 | f32[2] 1 1 -> ! needs [3]
        DequantizeLinear 10 | u8[2] 0 255 | f32[] 2 | u8[] 128 -> f32[2] -256 254
        DequantizeLinear 21 block_size=2 | U4[1,4] 1 2 3 4 | f16[1,2] 1 10 | U4[1,2] 0 1 -> f16[1,4] 1 2 20 30
        DequantizeLinear 21 axis=0 block_size=9223372036854775807 | i8[2,2] 1 2 3 4 | f32[1,2] 1 2 -> f32[2,2] 1 4 3 8
        DequantizeLinear 21 block_size=3 | i8[1,4] 1 2 3 4 | f32[1,4] 1 1 1 1 -> ! needs [1, 2]
        DequantizeLinear 25 | i8[1] 1 | f32[] 1 | u8[] 0 -> ! `zero_point` is
        DynamicQuantizeLinear 11 | f32[3] -10 3 500 -> u8[3] 0 7 255 | f32[] 2 | u8[] 5
        DynamicQuantizeLinear 11 | f32[2] 0 0 -> u8[2] 0 0 | f32[] 1 | u8[] 0
        DynamicQuantizeLinear 11 | f32[0] -> u8[0] | f32[] 1 | u8[] 0",
    );
}
