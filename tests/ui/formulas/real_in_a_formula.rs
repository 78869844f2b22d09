use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn twice<T: Real>(x: Expr<T>) -> Expr<T> {
    x
}

fn main() {}
