use opweave::prelude::*;

#[op(domain = "com.example", types(T = [f32, u8]), grad = auto)]
fn top<T: Float>(#[shape(n)] x: In<T>, #[shape(k)] values: Out<T>, indices: Out<i64>) {}

fn main() {}
