use super::table;

#[test]
fn items() {
    table(
        "LayerNormalization 17 | f32[1,3] 1 2 6 | f32[3] 2 3 3 | f32[3] 2 1 1 -> f32[1,3] 0.1483618 -0.3887286 5.166186 | f32[1,1] 3 | f32[1,1] 0.4629095
        LayerNormalization 17 axis=0 | f64[2,2] 1 2 6 9 | f64[2,2] 1 2 3 2 -> f64[2,2] -1.093216 -1.561737 1.405563 2.811126
        LayerNormalization 17 epsilon=0.0 | f32[2,2] 1 3 8 4 | f32[2,1] 2 3 -> f32[2,2] -2 2 3 -3
        LayerNormalization 17 epsilon=0.0 | f16[2] 60000 -60000 | f16[] 1 -> f16[2] 1 -1
        LayerNormalization 17 | f32[2] 1 3 | f32[2,1] 2 3 -> ! does not broadcast
        RMSNormalization 23 epsilon=0.0 | f32[2] 3 -3 | f16[2] 2 4 -> f16[2] 2 -4
        InstanceNormalization 6 epsilon=0.0 | f32[1,2,2] 1 3 8 4 | f32[2] 2 3 | f32[2] 10 20 -> f32[1,2,2] 8 12 23 17
        GroupNormalization 21 num_groups=1 epsilon=0.0 | f32[1,2,1] 1 3 | f32[2] 2 3 | f32[2] 10 20 -> f32[1,2,1] 8 23
        GroupNormalization 18 num_groups=1 epsilon=0.0 | f32[1,2,1] 1 3 | f32[1] 2 | f32[1] 10 -> f32[1,2,1] 8 12
        GroupNormalization 21 num_groups=2 | f32[1,1] 1 | f32[1] 1 | f32[1] 1 -> ! does not divide",
    );
}

#[test]
fn batches() {
    table(
        "BatchNormalization 15 epsilon=0.0 | f32[1,2,1] 3 5 | f16[2] 2 4 | f16[2] 1 0 | f64[2] 1 2 | f64[2] 4 16 -> f32[1,2,1] 3 3
        BatchNormalization 14 training_mode=1 momentum=0.5 epsilon=0.0 | f32[2,1] 1000001 1000005 | f32[1] 3 | f32[1] 1 | f32[1] 1 | f32[1] 2 -> f32[2,1] -2 4 | f32[1] 500002 | f32[1] 3
        BatchNormalization 9 epsilon=0.0 | f32[2] 1 5 | f32[1] 3 | f32[1] 1 | f32[1] 1 | f32[1] 4 -> f32[2] 1 7
        BatchNormalization 7 spatial=0 epsilon=0.0 | f32[1,1,2] 3 5 | f32[1,2] 2 4 | f32[1,2] 1 0 | f32[1,2] 1 2 | f32[1,2] 4 16 -> f32[1,1,2] 3 3
        BatchNormalization 15 | f32[1,2] 3 5 | f32[1] 1 | f32[1] 1 | f32[1] 1 | f32[1] 1 -> ! 1 channels",
    );
}

#[test]
fn without_parameters() {
    table(
        "LpNormalization 22 | f32[2,2] 3e30 -4e30 0 0 -> f32[2,2] 0.6 -0.8 0 0
        LpNormalization 1 p=1 axis=0 | f32[2,1] -1 3 -> f32[2,1] -0.25 0.75
        MeanVarianceNormalization 29 axes=[] epsilon=1.0 | f32[2] 1 3 -> f32[2] -0.5 0.5
        LRN 13 size=3 alpha=0.5 | f32[1,3,1,2] 1 2 4 2 5 3 -> f32[1,3,1,2] 0.3650208 1.059369 0.8408964 0.7300415 1.06785 1.263774
        LRN 13 size=2 alpha=2.0 beta=1.0 bias=0.0 | f32[1,2] 1 2 -> f32[1,2] 0.2 0.5",
    );
}
