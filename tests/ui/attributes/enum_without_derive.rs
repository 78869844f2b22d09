use opweave::prelude::*;

#[derive(Clone, Debug)]
enum Mode {
    Up,
    Down,
}

#[op(domain = "com.example", elementwise)]
fn round(x: f32, #[attr] mode: Mode) -> f32 {
    if matches!(mode, Mode::Up) { x.ceil() } else { x.floor() }
}

fn main() {}
