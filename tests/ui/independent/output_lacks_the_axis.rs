use opweave::prelude::*;

#[op(domain = "com.example", independent(rows))]
fn column_sums(#[shape(rows, d)] x: In<f32>, #[shape(d)] y: Out<f32>) {}

#[op(domain = "com.example", independent(m, n))]
fn both_ways(#[shape(m, n)] x: In<f32>, #[shape(m, n)] y: Out<f32>, #[shape(n, m)] turned: Out<f32>) {}

fn main() {}
