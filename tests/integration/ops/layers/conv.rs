use super::table;

#[test]
fn convolutions() {
    table(
        "Conv 22 pads=[1,0] strides=[2] | f32[1,2,4] 4 1 2 5 3 3 2 1 | f32[2,2,2] 3 4 3 4 2 4 4 5 | f32[2] 3 1 -> f32[1,2,2] 31 31 32 33
        Conv 11 auto_pad=SAME_LOWER | f32[1,1,2,3] 4 3 5 3 2 1 | f32[1,1,2,2] 3 4 4 5 -> f32[1,1,2,3] 20 31 37 31 46 42
        Conv 11 auto_pad=SAME_UPPER | f16[1,1,2,3] 2 3 5 2 2 5 | f16[1,1,2,2] 3 3 4 3 -> f16[1,1,2,3] 29 47 35 12 21 15
        Conv 1 group=2 dilations=[2] | f32[1,4,3] 5 4 1 1 3 5 1 4 4 4 5 1 | f32[2,2,2] 3 5 2 1 3 1 2 5 -> f32[1,2,1] 27 20
        Conv 22 group=2 dilations=[2] | f64[1,4,3] 4 5 5 5 2 3 4 2 5 1 5 4 | f64[2,2,2] 2 4 3 5 5 2 3 2 | f64[2] 4 4 -> f64[1,2,1] 62 45
        Conv 22 pads=[1,0,0,0,0,0] | f32[1,1,2,2,2] 5 5 5 5 5 1 1 3 | f32[1,1,2,1,2] 2 5 4 3 -> f32[1,1,2,2,1] 35 35 58 48
        Conv 22 | f32[0,1,2] | f32[1,1,2] 1 1 -> f32[0,1,1]
        Conv 22 | f32[1,0,2] | f32[1,0,2] | f32[1] 5 -> f32[1,1,1] 5
        Conv 22 | f32[1,1,1] 1 | f32[1,1,2] 1 1 -> ! the window spans 2
        Conv 22 | f32[1,2,1] 1 1 | f32[1,1,1] 1 -> ! the input has 2 channels
        Conv 22 strides=[0] | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! must be positive
        Conv 22 group=0 | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! `group` is 0
        Conv 22 pads=[1] | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! must have 2 values
        Conv 22 pads=[9223372036854775807,0] | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! more than
        Conv 22 kernel_shape=[2] | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! `kernel_shape`
        DeformConv 22 | f32[1,1,1,2] 2 4 | f32[1,1,1,1] 1 | f32[1,2,1,2] 0 0.5 0.5 0 -> f32[1,1,1,2] 3 2
        DeformConv 22 | f32[1,1,2] 2 4 | f32[1,1,1] 1 | f32[1,1,2] nan inf -> f32[1,1,2] 0 0
        CausalConvWithState 29 | f32[1,1,2] 1 2 | f32[1,1,2] 10 1 | _ | f32[1,1,1] 5 -> f32[1,1,2] 51 12 | f32[1,1,1] 2",
    );
}

#[test]
fn transposed_convolutions() {
    table(
        "ConvTranspose 22 strides=[2] pads=[1,1] | f32[1,2,2] 3 3 5 1 | f32[2,1,4] 3 4 3 5 5 5 3 5 | f32[1] 1 -> f32[1,1,4] 38 39 58 13
        ConvTranspose 11 group=2 dilations=[2] | f32[1,2,2] 4 2 2 4 | f32[2,2,2] 4 5 2 5 5 2 1 4 -> f32[1,4,4] 16 8 20 10 8 4 20 10 10 20 4 8 2 4 8 16
        ConvTranspose 11 strides=[2] output_padding=[1] | f32[1,1,2] 5 3 | f32[1,1,2] 1 1 -> f32[1,1,5] 5 5 3 3 0
        ConvTranspose 11 strides=[2] output_shape=[4] | f32[1,1,2] 2 4 | f32[1,1,3] 2 1 4 -> f32[1,1,4] 2 16 4 16
        ConvTranspose 11 strides=[2] auto_pad=SAME_UPPER | f32[1,1,2] 4 1 | f32[1,1,3] 3 2 3 -> f32[1,1,4] 12 8 15 2
        ConvTranspose 11 pads=[2,2] | f32[1,1,1] 1 | f32[1,1,1] 1 -> ! the length -3",
    );
}

#[test]
fn quantised_convolutions() {
    table(
        "ConvInteger 10 pads=[1,0] | u8[1,1,2] 255 0 | u8[2,1,2] 1 4 2 3 | u8[] 7 | u8[] 2 -> i32[1,2,2] 496 -262 248 -7
        QLinearConv 10 | u8[1,1,2] 9 200 | f32[] 0.5 | u8[] 3 | i8[2,1,1] -2 3 | f32[2] 1 0.25 | i8[2] 0 0 | f32[] 1 | u8[] 10 | i32[2] 4 -2 -> u8[1,2,2] 6 0 12 84
        ConvPow2Scaled 1 | F8E5M2Fnuz[1,1,2] 57344 8192 | F8E4M3Fnuz[1,1,2] 2 1 | i32[] -12 -> f16[1,1,1] 30",
    );
}
