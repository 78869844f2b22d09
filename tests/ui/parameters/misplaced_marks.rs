use opweave::prelude::*;

#[op(domain = "com.example")]
fn misplaced(
    #[inplace(priority = 5)] a: In<f32>,
    #[known] b: In<i64>,
    #[buffer(id = id)] c: In<f32>,
    #[per_thread] y: Out<f32>,
    #[shape(n)] pool: &Pool,
    #[outputs] count: usize,
) {
}

fn main() {}
