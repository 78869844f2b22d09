use opweave::prelude::*;

#[op(domain = "com.example", independent(rows))]
fn sort_rows(
    #[shape(rows, d)] x: InOut<f32>,
    #[shape(rows, d)] copy: Scratch<f32>,
    #[per_thread]
    #[shape(d)]
    order: Scratch<i64>,
) {
}

fn main() {}
