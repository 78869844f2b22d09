use opweave::prelude::*;

#[op(domain = "com.example")]
fn count(words: In<String>, #[shape()] mut y: Out<i64>) {
    y[0] = words.len() as i64;
}

fn main() {}
