use super::table;

#[test]
fn windows() {
    table(
        "MaxPool 12 kernel_shape=[2] strides=[2] ceil_mode=1 | i8[1,1,3] -5 -7 -9 -> i8[1,1,2] -5 -9
        MaxPool 22 kernel_shape=[2,2] | f32[1,2,2,3] 3 4 1 2 4 4 2 1 4 3 4 1 -> f32[1,2,1,2] 4 4 4 4 | i64[1,2,1,2] 1 1 10 8
        MaxPool 8 kernel_shape=[2,2] storage_order=1 | f64[1,2,2,3] 3 5 5 2 4 1 5 2 2 5 3 5 -> f64[1,2,1,2] 5 5 5 5 | i64[1,2,1,2] 2 2 6 11
        MaxPool 22 kernel_shape=[2] strides=[2] pads=[0,1] ceil_mode=1 | f32[1,1,2] 1 2 -> f32[1,1,1] 2
        MaxPool 22 kernel_shape=[1] pads=[0,1] ceil_mode=1 | f32[1,1,2] 1 2 -> f32[1,1,2] 1 2
        MaxPool 22 kernel_shape=[2,2] | f32[1,1,2] 1 2 -> ! the window has 2 axes
        AveragePool 19 kernel_shape=[3] pads=[1,1] strides=[2] ceil_mode=1 | f32[1,1,4] 1 4 5 1 -> f32[1,1,3] 2.5 3.333333 1
        AveragePool 19 kernel_shape=[3] pads=[1,1] strides=[2] ceil_mode=1 count_include_pad=1 | f32[1,1,4] 2 1 2 2 -> f32[1,1,3] 1 1.666667 1
        AveragePool 22 kernel_shape=[2,1,2] auto_pad=SAME_UPPER | f32[1,1,2,1,2] 1 5 2 5 -> f32[1,1,2,1,2] 3.25 5 3.5 5
        AveragePool 19 kernel_shape=[2] dilations=[2] strides=[2] ceil_mode=1 count_include_pad=1 | f32[1,1,4] 1 2 3 4 -> f32[1,1,2] 2 1.5
        LpPool 18 kernel_shape=[2] p=1 pads=[1,0] | f32[1,1,2] -3 4 -> f32[1,1,2] 3 7
        LpPool 2 kernel_shape=[2] | f32[1,1,3] 4 1 4 -> f32[1,1,2] 4.123106 4.123106
        LpPool 18 kernel_shape=[1] p=0 | f32[1,1,1] 1 -> ! positive
        MaxUnpool 22 kernel_shape=[2] strides=[2] | f32[1,1,2] 5 6 | i64[1,1,2] 1 2 -> f32[1,1,4] 0 5 6 0
        MaxUnpool 22 kernel_shape=[2] | f32[1,1,1] 5 | i64[1,1,1] 2 -> ! outside the output",
    );
}

#[test]
fn whole_images() {
    table(
        "GlobalAveragePool 22 | f32[1,2,2,2] 4 1 1 2 1 3 3 4 -> f32[1,2,1,1] 2 2.75
        GlobalAveragePool 1 | f64[2,1,2] 3 3 2 3 -> f64[2,1,1] 3 2.5
        GlobalMaxPool 22 | f32[1,2,1,3] 3 5 4 4 3 2 -> f32[1,2,1,1] 5 4
        GlobalLpPool 2 | f32[1,1,2] 3 -4 -> f32[1,1,1] 5
        GlobalMaxPool 22 | f32[1,1,0] -> ! empty",
    );
}
