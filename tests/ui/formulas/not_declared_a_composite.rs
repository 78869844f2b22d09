use opweave_ops::prelude::*;

#[op(domain = "com.example")]
fn twice<T: Float>(x: Expr<T>) -> Expr<T> {
    x + x
}

fn main() {}
