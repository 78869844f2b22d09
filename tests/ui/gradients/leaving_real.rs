use opweave::prelude::*;

#[op(domain = "com.example", elementwise, grad = auto)]
fn same<T: Real>(x: T) -> T {
    T::of(x)
}

fn main() {}
