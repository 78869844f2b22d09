use opweave::prelude::*;
use opweave_ops::Cast;

use super::{run, table, tensor};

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
        Cast 25 to=I4 | f32[5] -8.5 1.5 7.9 8 nan -> I4[5] -8 1 7 0 0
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

#[test]
fn packing() {
    table(
        "Pack 29 bits=5 | u8[2,3] 1 2 3 31 0 16 -> u8[2,2] 65 12 31 64
        Pack 29 bits=5 output_type=u32 axis=0 | u8[3,1] 1 2 3 -> u32[1,1] 3137
        Pack 29 radix=3 group_size=5 | u8[7] 0 1 2 0 1 1 2 -> u8[2] 102 7
        Pack 29 radix=2 group_size=62 output_type=u32 | u8[2] 1 1 -> u32[2] 3 0
        Pack 29 bits=2 | u8[1] 4 -> ! below 4
        Pack 29 bits=2 radix=4 | u8[1] 1 -> ! either
        Pack 29 radix=256 group_size=8 | u8[1] 1 -> ! 63 bits
        Unpack 29 bits=3 | u8[3] 136 198 250 | i64[] 8 -> u8[8] 0 1 2 3 4 5 6 7
        Unpack 29 radix=3 group_size=5 | u32[1] 1894 | i64[] 7 -> u8[7] 0 1 2 0 1 1 2
        Unpack 29 bits=3 | u8[1] 255 | i64[] 9223372036854775807 -> ! words
        DequantizePacked 29 format=gguf:q4_0 shape=[32] | u8[1] 0 -> ! takes 18 bytes
        DequantizePacked 29 format=gguf:q4_0 shape=[0,5] | u8[0] -> ! multiple",
    );
}

/// The checksums are of what the `onnx` package decodes from the same bytes.
#[test]
fn block_formats() {
    for (name, elements, bytes, wanted) in [
        ("q1_0", 128, 18, 0xae9a530a9a000000),
        ("q2_0", 64, 18, 0xa1c1a1fe1f31c000),
        ("q4_0", 32, 18, 0xff0f1cee13147800),
        ("q4_1", 32, 20, 0xc5f3580058084000),
        ("q5_0", 32, 22, 0xaa4c1fc78072cc00),
        ("q5_1", 32, 24, 0xca1ec18ae0f44000),
        ("q8_0", 32, 34, 0x21396f5320163900),
        ("q8_1", 32, 36, 0xdf08e510200f3000),
        ("q2_k", 256, 84, 0xe2070ef9b9717408),
        ("q3_k", 256, 110, 0x0717bf3498fa4e00),
        ("q4_k", 256, 144, 0x8614a21366017260),
        ("q5_k", 256, 176, 0xfcbbc7521a59ba60),
        ("q6_k", 256, 210, 0x7c111898b4751578),
        ("q8_k", 256, 292, 0x90edaeed03d67194),
        ("iq4_nl", 32, 18, 0xc39bc4479f178b80),
        ("iq4_xs", 256, 136, 0xaf95e229d9ce83b4),
        ("tq1_0", 256, 54, 0xe7ee6d9dd0500000),
        ("tq2_0", 256, 66, 0x6c8089bae4bf4000),
        ("mxfp4", 32, 17, 0xc7d0119ca0800000),
        ("nvfp4", 64, 36, 0x98210c94ac900000),
    ] {
        let block: Vec<_> = (0..bytes).map(|i| ((i * i * 7 + i * 37 + 90) % 251).to_string()).collect();
        let call = format!(
            "DequantizePacked 29 format=gguf:{name} shape=[{elements}] | u8[{bytes}] {}",
            block.join(" ")
        );
        let values = run(&call, 1).unwrap().remove(0);
        let bits = values.data::<f32>().unwrap().iter().map(|value| u64::from(value.to_bits()));
        assert_eq!(bits.fold(0, |sum: u64, bits| sum.wrapping_mul(31).wrapping_add(bits)), wanted, "{name}");
    }
}
