use opweave::prelude::*;

#[op(domain = "com.example", view)]
fn flat(x: &Layout) -> Result<Shape> {
    Ok([x.len()].into())
}

fn main() {}
