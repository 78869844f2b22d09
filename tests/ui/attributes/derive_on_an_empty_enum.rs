use opweave::prelude::*;

#[derive(Attr, Clone, Debug)]
enum Mode {}

fn main() {}
