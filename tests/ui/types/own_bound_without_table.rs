use opweave::prelude::*;

trait Small: Element {}

#[op(domain = "com.example", elementwise)]
fn same<T: Small>(x: T) -> T {
    x
}

fn main() {}
