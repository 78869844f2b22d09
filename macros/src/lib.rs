//! The procedural macros of opweave.
