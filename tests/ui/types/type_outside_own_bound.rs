use opweave::prelude::*;

trait Small: Element {}
impl Small for u8 {}

#[op(domain = "com.example", elementwise, types(T = [u8, u64]))]
fn same<T: Small>(x: T) -> T {
    x
}

fn main() {}
