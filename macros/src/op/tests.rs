//! The stages of `#[op]`, on tokens.
