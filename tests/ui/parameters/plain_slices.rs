use opweave::prelude::*;

#[op(domain = "com.example")]
fn copy<T: Float>(x: &[T], y: &mut [T]) {
    y.copy_from_slice(x);
}

fn main() {}
