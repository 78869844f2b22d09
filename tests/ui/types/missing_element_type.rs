use opweave::prelude::*;

#[op(domain = "com.example")]
fn count(x: In, words: Host, like: Meta<f32>, #[shape()] mut y: Out<i64>) {
    y[0] = 0;
}

fn main() {}
