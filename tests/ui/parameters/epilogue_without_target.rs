use opweave::prelude::*;

#[op(domain = "com.example")]
fn none(#[shape(0)] y: DynOut<f32>, epilogue: Epilogue<f32>) {}

fn main() {}
