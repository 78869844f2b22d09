use opweave::prelude::*;

#[op(domain = "com.example")]
struct Twice;

fn main() {}
