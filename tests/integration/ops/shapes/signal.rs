use super::table;

#[test]
fn fourier_transforms() {
    table(
        "DFT 20 | f32[2,2] 1 2 3 5 -> f32[2,2] 4 7 -2 -3
        DFT 20 inverse=1 | f32[2,2] 4 7 -2 -3 -> f32[2,2] 1 2 3 5
        DFT 17 onesided=1 | f32[1,2,1] 1 2 | i32[] 4 -> f32[1,3,2] 3 0 1 -2 -1 0
        DFT 20 inverse=1 onesided=1 | f64[3,2] 10 0 -2 2 -2 0 -> f64[4,1] 1 2 3 4
        DFT 20 | f32[2,1,1] 1 2 | i64[] 1 | i64[] 0 -> f32[1,1,2] 1 0
        DFT 20 | f32[1,2] 1 2 | _ | i64[] -1 -> ! cannot be transformed
        STFT 17 | f32[1,5,1] 1 2 3 4 5 | i64[] 2 | f32[2] 1 2 -> f32[1,2,2,2] 5 0 -3 0 11 0 -5 0
        STFT 17 | f32[1,1,1] 1 | i64[] 1 | _ | i64[] 2 -> ! no frames",
    );
}

#[test]
fn windows_and_filters() {
    table(
        "HannWindow 17 | i64[] 4 -> f32[4] 0 0.5 1 0.5
        HannWindow 17 periodic=0 | i64[] 1 -> f32[1] 1
        HammingWindow 29 periodic=0 | i32[] 3 -> f32[3] 0.08 1 0.08
        HammingWindow 17 | i32[] 2 -> f32[2] 0.08695652 1
        BlackmanWindow 17 output_datatype=f16 | i64[] 0 -> f16[0]
        MelWeightMatrix 17 | i64[] 1 | i64[] 16 | i64[] 8000 | f32[] 0 | f32[] 4000 -> f32[9,1] 0 1 0.5 0 0 0 0 0 0",
    );
}
