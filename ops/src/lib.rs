//! The standard ops of opweave.
