use opweave::prelude::*;

#[op(domain = "com.example")]
fn show(x: In<f32>) {
    println!("{:?}", &*x);
}

fn main() {}
