use opweave::prelude::*;

#[op(domain = "com.example")]
fn save(x: In<f32>, #[attr] bufferid: i64, #[buffer(id = buffer_id)] remote: &mut Remote) {}

#[op(domain = "com.example")]
fn keep(x: In<f32>, #[attr] id: f32, #[buffer(id = id)] remote: &mut Remote) {}

fn main() {}
