use opweave::prelude::*;

#[op(domain = "com.example", sinse = 2, types(T = [f32, f61]))]
fn shift<T: Float>(#[shape(.., d)] mut x: InOut<T>, by: f32, #[attr] mode: String) {
    x[0] += T::of(by);
}

fn main() {}
