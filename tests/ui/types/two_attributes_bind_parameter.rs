use opweave::prelude::*;

#[op(domain = "com.example", elementwise)]
fn convert<U: Number>(x: f32, #[attr] to: TypeOf<U>, #[attr] into: TypeOf<U>) -> U {
    x.cast()
}

fn main() {}
