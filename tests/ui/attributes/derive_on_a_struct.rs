use opweave::prelude::*;

#[derive(Attr, Clone, Debug)]
struct Window {
    size: usize,
}

fn main() {}
