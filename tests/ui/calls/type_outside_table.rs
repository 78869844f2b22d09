use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn root<T: Real>(x: T) -> T {
    x.sqrt()
}

fn build(g: &mut Graph, x: Value<i64>) -> Result<Value<i64>> {
    Root.apply(g, x)
}

fn main() {}
