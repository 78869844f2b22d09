use opweave::prelude::*;

#[op(domain = "com.example")]
fn misspelt<T: Float>(mut x: InOut<T>, #[shape(4)] sums: Scratch<T::Accum>) {}

#[op(domain = "com.example")]
fn no_number<T: Element>(mut x: InOut<T>, #[shape(4)] sums: Scratch<T::Acc>) {}

#[op(domain = "com.example")]
fn undecided<T: Float>(mut x: InOut<T::Acc>) {}

#[op(domain = "com.example", elementwise)]
fn widen<T: Float>(x: T) -> T::Acc {
    x.widen()
}

fn main() {}
