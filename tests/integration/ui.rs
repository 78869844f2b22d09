//! Mistakes that must not compile, with the exact errors that they give.
//!
//! `TRYBUILD=overwrite cargo test -p opweave-tests ui` refreshes the expected text.

#[test]
fn mistakes_give_their_errors() {
    trybuild::TestCases::new().compile_fail("ui/*/*.rs");
}
