use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn convert(x: f32, #[attr] to: TypeOf<u8>) -> u8 {
    x as u8
}

fn main() {}
