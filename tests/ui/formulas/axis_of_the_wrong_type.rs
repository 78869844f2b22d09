use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn average(x: Expr<f32>, #[attr] axis: usize) -> Expr<f32> {
    x.mean(axis)
}

fn main() {}
