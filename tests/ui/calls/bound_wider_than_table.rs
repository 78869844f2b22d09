use opweave::prelude::*;

#[op(domain = "com.example", elementwise, types(T = [f32, f16]))]
fn root<T: Real>(x: T) -> T {
    x.sqrt()
}

fn build<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    Root.apply(g, x)
}

fn main() {}
