use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn plus<T: Arith>(a: T, b: Option<T>) -> T {
    a + b.unwrap_or(T::ZERO)
}

fn build(g: &mut Graph, a: Value<f32>, b: Option<Value>) -> Result<Value<f32>> {
    Plus.apply(g, a, b)
}

fn main() {}
