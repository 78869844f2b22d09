//! Calls for the self-test, where it would not guess a valid one.

use super::*;

crate::sampling::samples! {
    gather:
        Gather { axis: 0 } => random([4, 3]).input([[2_i64, 0], [-1, 2]]),
        Gather { axis: 1 } => random([2, 3, 2]).input([1, -3]);
    gather_elements: GatherElements { axis: 1 } => random([3, 3]).input([[2_i64, 2], [-1, 0]]);
    gather_nd:
        GatherNd { batch_dims: 0 } => random([2, 3, 2]).input([[1_i64, 2], [-1, -1]]),
        GatherNd { batch_dims: 1 } => random([2, 3, 2]).input([[2], [0]]);
    scatter: Scatter { axis: 0 } => random([3, 2]).input([[2_i64, 0]]).random([1, 2]);
    scatter_elements:
        ScatterElements { axis: 1, reduction: Reduction::None } => random([2, 3]).input([[2_i64, 0]]).random([1, 2]),
        ScatterElements { axis: 0, reduction: Reduction::Add } => random([3]).input([1, -2]).random([2]),
        ScatterElements { axis: 0, reduction: Reduction::Max } => random([3]).input([1, 1, 0]).random([3]);
    scatter_nd:
        ScatterNd { reduction: Reduction::None } => random([3, 2]).input([[2_i64], [0]]).random([2, 2]),
        ScatterNd { reduction: Reduction::Mean } => random([3, 2]).input([[1], [0], [1]]).random([3, 2]);
    tensor_scatter:
        TensorScatter::default() => random([2, 4, 2]).random([2, 1, 2]).input([3_i64, 1]),
        TensorScatter { axis: 2, mode: CacheMode::Circular } => random([1, 2, 3]).random([1, 2, 2]).input([5_i64]);
    one_hot: OneHot { axis: 1 } => input([[0_i64, -1], [7, 1]]).input([3_i64]).input([0.5_f32, 2.0]);
    compress: Compress { axis: Some(1) } => random([2, 3]).input([true, false, true]);
    unique:
        Unique::default() => input([3, 1, 3, 2]).outputs(4),
        Unique { axis: Some(1), sorted: false } => input([[2, 1, 2], [0, 5, 0]]).outputs(4);
    top_k:
        TopK::default() => random([2, 5]).input([2_i64]),
        TopK { axis: 0, largest: false, sorted: true } => random([4, 2]).input([3_i64]);
}
