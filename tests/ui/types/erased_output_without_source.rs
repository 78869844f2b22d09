use opweave::prelude::*;

#[op(domain = "com.example")]
fn zero(#[shape()] mut y: Out<Any>) {
    y.bytes_mut().fill(0);
}

fn main() {}
