use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn negate(x: f32) -> f32 {
    -x
}

#[pattern(Negate(Negat(x)))]
fn negate_twice(_: &mut Graph, x: Value) -> Result<Option<Value>> {
    Ok(Some(x))
}

fn main() {}
