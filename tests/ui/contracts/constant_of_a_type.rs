use opweave::prelude::*;

#[op(domain = "com.example")]
fn clear<T: Int>(#[shape(T::BITS)] mut x: InOut<T>) {
    x.fill(T::ZERO);
}

fn main() {}
