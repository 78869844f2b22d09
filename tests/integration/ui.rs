//! Mistakes that must not compile, with the exact errors that they give.
//!
//! `TRYBUILD=overwrite cargo test -p opweave-tests ui` refreshes the expected text.

#[test]
fn mistakes_give_their_errors() {
    trybuild::TestCases::new().compile_fail("ui/*/*.rs");
}

#[test]
fn the_book_lists_every_case() -> std::io::Result<()> {
    let index = std::fs::read_to_string("../book/src/dsl/errors.md")?;
    for group in std::fs::read_dir("ui")? {
        for file in std::fs::read_dir(group?.path())? {
            let path = file?.path().display().to_string().replace('\\', "/");
            assert!(index.contains(&path), "the index of errors lacks {path}");
        }
    }
    Ok(())
}
