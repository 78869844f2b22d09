use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn twice(x: f32) -> Result<f32> {
    Ok(x + x)
}

fn main() {}
