use super::table;

#[test]
fn matrix_products() {
    table(
        "MatMul 13 | f32[3] 3 3 4 | f32[3] 5 1 1 -> f32[] 22
        MatMul 13 | f32[2] 5 5 | f32[2,2,1] 2 2 5 3 -> f32[2,1] 20 40
        MatMul 13 | f16[2,1,1,2] 2 5 2 3 | f16[3,2,1] 4 3 1 1 5 4 -> f16[2,3,1,1] 23 7 30 17 5 22
        MatMul 1 | f64[2,1,2] 5 3 5 2 | f64[2] 3 4 -> f64[2,1] 27 23
        MatMul 13 | f32[2,0] | f32[0,2] -> f32[2,2] 0 0 0 0
        MatMul 13 | f32[0,2] | f32[2,2] 1 2 1 3 -> f32[0,2]
        MatMul 13 | i32[1,2] 2147483647 1 | i32[2,1] 1 1 -> i32[1,1] -2147483648
        MatMul 13 | f16[3] 2048 1 1 | f16[3] 1 1 1 -> f16[] 2050
        MatMul 13 | f32[1,2] 1 2 | f32[1,2] 1 2 -> ! differ on the inner axis (2 and 1)
        MatMul 13 | f32[] 1 | f32[1] 1 -> ! a scalar
        Gemm 13 transA=1 transB=1 alpha=0.5 beta=2.0 | f32[3,2] 5 1 2 3 5 2 | f32[2,3] 3 2 1 4 1 2 | f32[2] 3 3 -> f32[2,2] 18 22 11.5 11.5
        Gemm 13 | f64[2,2] 1 5 4 5 | f64[2,2] 1 4 2 3 | f64[2,1] 5 2 -> f64[2,2] 16 24 16 33
        Gemm 29 | f32[2] 1 2 | f32[2,2] 1 2 3 4 | f32[] 10 -> f32[2] 17 20
        Gemm 13 beta=0.0 | f32[1,1] 2 | f32[1,1] 3 | f32[1] nan -> f32[1,1] 6
        Gemm 13 | i64[1,1] 9007199254740993 | i64[1,1] 1 | i64[1] 2 -> i64[1,1] 9007199254740995
        Gemm 13 | f32[1,1] 2 | f32[1,1] 3 | f32[2] 1 1 -> ! does not broadcast
        Gemm 6 broadcast=1 | f32[1,1] 2 | f32[1,1] 3 | f32[1] 1 -> f32[1,1] 7
        Gemm 6 | f32[1,1] 2 | f32[1,1] 3 | f32[1] 1 -> ! `broadcast` is not set
        GroupedMatMul 29 | f32[1,2] 1 2 | f32[2,2,1] 1 1 3 4 | i32[1,2] 1 0 | f32[2,1] 10 20 -> f32[1,2,1] 31 13
        GroupedMatMul 29 | f32[1,1] 1 | f32[1,1,1] 1 | i64[1,1] -1 -> ! out of range",
    );
}

#[test]
fn quantised_products() {
    table(
        "MatMulInteger 10 | u8[2,2] 255 255 0 7 | i8[2,2] -128 127 -128 3 | u8[] 9 | i8[2] 1 -2 -> i32[2,2] -63468 32964 1419 -1171
        MatMulInteger 10 | i8[2,1] -128 5 | u8[1,1] 255 | i8[2] 127 4 -> i32[2,1] -65025 255
        MatMulInteger 10 | u8[2,1,1] 3 4 | u8[1,1] 2 | u8[2,1,1] 1 5 -> i32[2,1,1] 4 -2
        MatMulInteger 10 | u8[1,1] 3 | u8[1,1] 2 | u8[2] 1 5 -> ! must have 1
        QLinearMatMul 10 | u8[2,2] 9 200 3 4 | f32[] 0.5 | u8[] 3 | u8[2,1] 7 9 | f32[] 1 | u8[] 4 | f32[] 1 | u8[] 1 -> u8[2,1] 255 3
        MatMulPow2Scaled 1 | F8E4M3Fnuz[1,2] 240 0.5 | F8E5M2Fnuz[2,1] 1024 4096 | i32[] -10 -> f16[1,1] 242
        MatMulPow2Scaled 1 | F8E4M3Fnuz[1] 1 | F8E4M3Fnuz[1] 1 | i32[] 32 -> ! 32
        MatMulPow2Scaled 1 | F8E4M3Fnuz[1] 1 | f16[1] 1 | i32[] 0 -> ! f16",
    );
}
