use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn soften(x: Expr<i32>) -> Expr<i32> {
    Elu::default().of(x)
}

#[op(domain = "com.example", composite)]
fn rectify(x: Expr<f32>, slope: Expr<f16>) -> Expr<f32> {
    PRelu.of(x, slope)
}

fn main() {}
