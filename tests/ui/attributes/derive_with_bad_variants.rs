use opweave::prelude::*;

#[derive(Attr, Clone, Debug)]
enum Mode {
    Constant(f32),
    Edge,
    #[attr(name = "edge")]
    Border,
    #[attr(rename = "WRAP")]
    Wrap,
}

fn main() {}
