use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn root<T: Number>(x: Expr<T>) -> Expr<T> {
    x.sqrt()
}

#[op(domain = "com.example", composite)]
fn count_positive(x: Expr<f32>) -> Expr<bool> {
    x.gt(0).sum(-1)
}

fn main() {}
