use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn plus<T: Arith>(a: T, b: T) -> T {
    a + b
}

fn build(g: &mut Graph, a: Value<f32>, b: Value<f16>) -> Result<Value<f32>> {
    Plus.apply(g, a, b)
}

fn main() {}
