use opweave::prelude::*;

#[op(domain = "com.example", view)]
fn flat(x: Meta) -> Result<Layout> {
    Ok(Layout::contiguous(x.shape()))
}

fn main() {}
