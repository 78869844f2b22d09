use opweave::prelude::*;

#[op(domain = "com.example")]
fn count(items: Host<Sequense>, #[shape()] mut y: Out<i64>) {
    y[0] = items.len() as i64;
}

fn main() {}
