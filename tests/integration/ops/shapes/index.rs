use opweave::prelude::*;
use opweave_ops::{Gather, TopK};

use super::table;

#[test]
fn gathers() {
    table(
        "Gather 13 axis=-1 | f32[2,3] 1 2 3 4 5 6 | i64[2] -1 -3 -> f32[2,2] 3 1 6 4
        Gather 13 axis=-1 | f32[2,3] 1 2 3 4 5 6 | i64[1] 3 -> ! index 3 is out of range for axis 1
        Gather 13 | u8[2,3] 1 2 3 4 5 6 | i32[] 1 -> u8[3] 4 5 6
        Gather 13 | String[2] a b | i64[1,2] 1 1 -> String[1,2] b b
        Gather 13 | f32[0,2] | i64[0] -> f32[0,2]
        Gather 13 | f32[2,0] | i64[1] -3 -> ! out of range
        GatherElements 13 axis=1 | i32[3,2] 1 2 3 4 5 6 | i64[2,3] 0 0 -1 1 0 1 -> i32[2,3] 1 1 2 4 3 4
        GatherElements 13 | i32[2,1] 1 2 | i64[1,2] 0 0 -> ! only on axis 0
        GatherND 13 | i32[2,2] 1 2 3 4 | i64[2,2] 1 0 0 -1 -> i32[2] 3 2
        GatherND 29 batch_dims=1 | i32[2,2,2] 0 1 2 3 4 5 6 7 | i32[2,1] 1 0 -> i32[2,2] 2 3 4 5
        GatherND 13 | i32[2] 1 2 | i64[2] 0 0 -> ! from 1 to 1",
    );
}

#[test]
fn neighbours_are_gathered_with_their_bits_intact() -> Result<()> {
    for (rows, len) in [(9, 16), (11, 37), (300, 301)] {
        // As floats, these are signalling NaNs.
        let word = |row: i64, at: i64| 0x7f80_0001 + (row * len + at) as i32;
        let words: Vec<_> = (0..rows * len).map(|at| word(0, at)).collect();
        let x = Tensor::new([rows as usize, len as usize], words)?;
        let tripled: Vec<_> = (0..3 * len).map(|at| at / 3).collect();
        let mirrored: Vec<_> = (-5..len + 5).map(|at| len - 1 - (len - 1 - at.abs()).abs()).collect();
        let backwards: Vec<_> = (1..=len).map(|at| -at).collect();
        for indices in [tripled, mirrored, backwards] {
            let picks = |row| indices.iter().map(move |at| word(row, at.rem_euclid(len)));
            let wanted: Vec<_> = (0..rows).flat_map(picks).collect();
            let y = opweave::eval(Gather { axis: 1 }, [x.clone(), Tensor::vector(indices.clone())])?;
            assert_eq!(y.data::<i32>()?, wanted, "{indices:?}");
        }
    }
    Ok(())
}

#[test]
fn scatters() {
    table(
        "Scatter 9 axis=1 | i32[1,3] 1 2 3 | i32[1,2] 2 0 | i32[1,2] 8 9 -> i32[1,3] 9 2 8
        ScatterElements 13 | String[2] a b | i64[1] -1 | String[1] c -> String[2] a c
        ScatterElements 18 reduction=add | i8[2] 100 2 | i64[2] 0 0 | i8[2] 20 20 -> i8[2] -116 2
        ScatterElements 18 reduction=mul | bool[2] 1 1 | i64[2] 0 1 | bool[2] 0 1 -> bool[2] 0 1
        ScatterElements 18 reduction=min | f16[2] 1 2 | i64[2] 1 1 | f16[2] 0.5 3 -> f16[2] 1 0.5
        ScatterElements 29 reduction=mean | i8[2] -100 5 | i64[2] 0 0 | i8[2] -100 -101 -> i8[2] -101 5
        ScatterElements 18 reduction=add | String[1] a | i64[1] 0 | String[1] b -> ! does not apply
        ScatterElements 13 | i32[1] 1 | i64[1] 0 | f32[1] 1 -> ! one type
        ScatterND 13 | i32[2,2] 1 2 3 4 | i64[1,1] 1 | i32[1,2] 8 9 -> i32[2,2] 1 2 8 9
        ScatterND 29 reduction=mean | f32[2,1] 1 2 | i32[3,1] 0 1 0 | f32[3,1] 2 4 6 -> f32[2,1] 3 3
        ScatterND 18 reduction=max | i32[2] 1 5 | i64[2,1] 0 1 | i32[2] 3 3 -> i32[2] 3 5
        ScatterND 13 | i32[2] 1 2 | i64[1,1] 2 | i32[1] 0 -> ! out of range
        ScatterND 13 | i32[2] 1 2 | i64[1,1] 0 | i32[2] 0 0 -> ! call for [1]
        TensorScatter 24 axis=1 | i32[2,3] 0 0 0 0 0 0 | i32[2,1] 7 8 | i64[2] 2 0 -> i32[2,3] 0 0 7 8 0 0
        TensorScatter 24 axis=1 mode=circular | i32[1,3] 0 0 0 | i32[1,2] 7 8 | i64[1] 5 -> i32[1,3] 8 0 7
        TensorScatter 24 axis=1 | i32[1,3] 0 0 0 | i32[1,2] 7 8 | i64[1] 2 -> ! do not fit
        OneHot 11 axis=0 | f32[3] -1 5 0.9 | i32[] 2 | i32[2] 3 7 -> i32[2,3] 3 3 7 7 3 3",
    );
}

#[test]
fn selecting_by_value() {
    table(
        "NonZero 13 | f32[2,2] -0 nan 2 0 -> i64[2,2] 0 1 1 0
        NonZero 13 | i16[2] -32768 0 -> i64[1,1] 0
        NonZero 13 | bool[] 1 -> i64[0,1]
        Compress 11 axis=-1 | i32[2,3] 1 2 3 4 5 6 | bool[2] 0 1 -> i32[2,1] 2 5
        Compress 11 | i32[2,2] 1 2 3 4 | bool[3] 0 0 0 -> i32[0]
        Compress 11 | i32[1] 1 | bool[2] 0 1 -> ! out of range
        Unique 11 | i32[4] 2 -1 2 0 -> i32[3] -1 0 2 | i64[3] 1 3 0 | i64[4] 2 0 2 1 | i64[3] 1 1 2
        Unique 11 sorted=0 axis=1 | f32[2,3] 2 1 2 0 5 -0 -> f32[2,2] 2 1 0 5 | i64[2] 0 1 | i64[3] 0 1 0
        Unique 11 | String[3] b a b -> String[2] a b
        TopK 11 | f32[5] 1 3 nan 3 -2 | i64[1] 3 -> f32[3] nan 3 3 | i64[3] 2 1 3
        TopK 11 axis=0 largest=0 | i8[2,2] 1 -2 -3 4 | i64[1] 1 -> i8[1,2] -3 -2 | i64[1,2] 1 0
        TopK 11 | u8[2] 1 2 | i64[1] 0 -> u8[0] | i64[0]
        TopK 9 k=1 | f32[2] 1 2 -> f32[1] 2 | i64[1] 1",
    );
}

#[test]
fn top_k_of_a_long_row_agrees_with_a_stable_sort() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let row: Vec<_> = (0..2000).map(|_| rng.i32(-300..300)).collect();
    let mut order: Vec<_> = (0..2000_i64).collect();
    order.sort_by_key(|&at| -row[at as usize]);
    for k in [1, 20, 2000] {
        let inputs = [Some(Tensor::vector(&row)), Some(Tensor::from([k as i64]))];
        assert_eq!(opweave::eval_all(TopK::default(), &inputs, 2)?[1], Tensor::vector(&order[..k]));
    }
    assert!(opweave::eval(TopK::default(), [Tensor::vector(&row), Tensor::from([2001_i64])]).is_err());
    Ok(())
}
