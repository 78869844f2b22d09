//! The text form of a graph, which prints and parses back. The book's page "Graphs as text" describes it.
//!
//! Printing a parsed text gives that text again. The text is deterministic, and numbers unnamed values in order of
//! appearance, so that it does not show what a pass made and removed on the way.

mod elements;
mod lex;
mod op_names;
mod parse;
mod print;
mod types;

/// The stream that a node has when it is added at this position, and that the text therefore leaves out.
fn default_stream(position: usize) -> u64 {
    super::mix(0, position as u64)
}
