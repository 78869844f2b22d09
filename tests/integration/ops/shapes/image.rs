use super::table;

#[test]
fn resizing() {
    table(
        "Resize 19 | i32[2] 1 2 | _ | f32[1] 2.5 -> i32[5] 1 1 1 2 2
        Resize 19 nearest_mode=round_prefer_ceil axes=[-1] | u8[1,4] 1 2 3 4 | _ | _ | i64[1] 2 -> u8[1,2] 2 4
        Resize 11 | String[2] a b | f32[0] | f32[0] | i64[1] 4 -> String[4] a a b b
        Resize 19 | u8[10] 0 1 2 3 4 5 6 7 8 9 | _ | f32[1] 0.7 -> u8[7] 0 2 3 4 6 7 9
        Resize 19 mode=linear | f32[2,2] 0 4 8 12 | _ | f32[2] 2 1.5 -> f32[4,3] 0 2 4 2 4 6 6 8 10 8 10 12
        Resize 19 mode=linear coordinate_transformation_mode=align_corners | u8[2] 0 10 | _ | _ | i64[1] 4 -> u8[4] 0 3 7 10
        Resize 19 mode=linear antialias=1 | f32[4] 0 8 16 24 | _ | f32[1] 0.5 -> f32[2] 5 19
        Resize 19 mode=cubic coordinate_transformation_mode=asymmetric | f64[2] 0 1 | _ | f32[1] 2 -> f64[4] 0 0.5 1 1.09375
        Resize 19 mode=linear coordinate_transformation_mode=tf_crop_and_resize extrapolation_value=9.0 | f32[2] 0 4 | f32[2] -0.5 1.5 | _ | i64[1] 5 -> f32[5] 9 0 2 4 9
        Resize 19 keep_aspect_ratio_policy=not_larger | u8[1,2] 1 2 | _ | _ | i64[2] 4 4 -> u8[2,4] 1 1 2 2 1 1 2 2
        Resize 19 mode=linear | f32[0,1] | _ | f32[2] 1 2 -> f32[0,2]
        Resize 19 | f32[0] | _ | _ | i64[1] 2 -> ! is empty
        Resize 19 | f32[1] 1 | _ | f32[1] 2 | i64[1] 2 -> ! exactly one
        Resize 19 | f32[1] 1 | _ | f32[1] nan -> ! positive
        Resize 10 | i32[4] 1 2 3 4 | f32[1] 0.6 -> i32[2] 1 3
        Upsample 9 mode=linear | f32[2] 0 4 | f32[1] 2 -> f32[4] 0 2 4 4
        Upsample 6 height_scale=1.0 width_scale=2.0 | f32[1,1,1,2] 1 2 -> f32[1,1,1,4] 1 1 2 2",
    );
}

#[test]
fn grids() {
    table(
        "GridSample 20 | f32[1,2,2] 2 4 6 8 | f32[1,3,1] 0 -1 3 -> f32[1,2,3] 3 1 0 7 3 0
        GridSample 20 padding_mode=border mode=nearest | i32[1,1,2] 2 4 | f32[1,2,1] -7 inf -> i32[1,1,2] 2 4
        GridSample 20 padding_mode=reflection align_corners=1 | f32[1,1,2] 0 4 | f32[1,2,1] 1.5 -4 -> f32[1,1,2] 3 2
        GridSample 16 mode=bilinear align_corners=1 | f16[1,1,2,2] 0 4 8 12 | f32[1,1,1,2] 1 0 -> f16[1,1,1,1] 8
        GridSample 20 | f32[1,1,1,1] 1 | f32[1,1,1,1] 0 -> ! 2 coordinates
        AffineGrid 20 | f32[1,2,3] 2 0 0 0 1 3 | i64[4] 1 1 1 2 -> f32[1,1,2,2] -1 3 1 3",
    );
}

#[test]
fn regions() {
    table(
        "RoiAlign 16 output_width=2 | f32[1,1,2,2] 0 4 8 12 | f32[1,4] 0 0 2 2 | i64[1] 0 -> f32[1,1,1,2] 4 8
        RoiAlign 10 mode=max sampling_ratio=1 | f32[1,1,2,2] 0 4 8 12 | f32[1,4] 0 0 1 1 | i64[1] 0 -> f32[1,1,1,1] 3
        RoiAlign 16 | f32[1,1,1,1] 1 | f32[1,4] 0 0 1 1 | i64[1] 1 -> ! the batch has 1
        MaxRoiPool 22 pooled_shape=[1,2] | f32[1,1,2,2] -1 -4 -8 -2 | f32[1,5] 0 1 0 2 1 -> f32[1,1,1,2] -2 0
        NonMaxSuppression 11 | f32[1,3,4] 0 0 2 2 2 2 0 0.5 5 5 6 6 | f32[1,1,3] 1 2 1 | i64[] 9 | f32[] 0.5 -> i64[2,3] 0 0 1 0 0 2
        NonMaxSuppression 11 center_point_box=1 | f32[1,2,4] 0 0 2 2 3 0 2 2 | f32[1,2,2] 3 2 1 2 | i64[1] 9 | _ | f32[1] 1 -> i64[3,3] 0 0 0 0 0 1 0 1 1
        NonMaxSuppression 10 | f32[1,1,4] 0 0 1 1 | f32[1,1,1] 1 -> i64[0,3]
        Col2Im 18 | i32[1,2,2] 1 2 10 20 | i64[1] 3 | i64[1] 2 -> i32[1,1,3] 1 12 20
        Col2Im 18 pads=[1,0] dilations=[2] strides=[2] | f32[1,2,2] 1 2 10 20 | i64[1] 4 | i64[1] 2 -> f32[1,1,4] 0 12 0 20
        Col2Im 18 | i32[1,2,1] 1 2 | i64[1] 3 | i64[1] 2 -> ! do not give",
    );
}
