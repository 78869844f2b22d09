//! Calls for the self-test, where it would not guess a valid one.

use super::*;

crate::sampling::samples! {
    gather:
        Gather { axis: 0 } => random([4, 3]).input([[2_i64, 0], [-1, 2]]),
        Gather { axis: -1 } => random([2, 2, 3]).input([1, -3]);
}
