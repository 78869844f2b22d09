//! Fixtures shared by the integration tests and the benchmarks.
