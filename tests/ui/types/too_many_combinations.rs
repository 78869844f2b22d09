use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn mix<A: Element, B: Number, C: Number>(a: A, b: B, c: C) -> A {
    if b > c.cast() { a } else { A::default() }
}

fn main() {}
