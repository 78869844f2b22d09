use opweave_ops::prelude::*;

#[op(domain = "com.example", composite)]
fn with_graph(g: &mut Graph, x: Expr<f32>) -> Expr<f32> {
    (1.0 + x).ln()
}

#[op(domain = "com.example", composite)]
fn with_value(x: Expr<f32>, w: Value<f32>) -> Expr<f32> {
    x * Expr::from(w)
}

fn main() {}
