use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn halve(x: Expr<i64>) -> Expr<i64> {
    x * 0.5
}

#[op(domain = "com.example", composite)]
fn complement(x: Expr<i64>) -> Expr<i64> {
    1.0 - x
}

fn main() {}
