use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn ramp<T: Float>(x: Expr<T>) -> Expr<T> {
    x + x.positions(-1)
}

fn main() {}
