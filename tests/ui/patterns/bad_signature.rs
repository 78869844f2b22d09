use opweave::prelude::*;

#[pattern(Mul(x, Add(c, _)))]
fn scale<T>(x: Value<T>, c: f32, _: Value) -> Result<Value<T>> {
    Ok(x)
}

fn main() {}
