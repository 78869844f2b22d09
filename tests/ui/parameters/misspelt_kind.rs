use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear<T: Float>(mut x: InOtu<T>) {
    x.fill(T::ZERO);
}

fn main() {}
