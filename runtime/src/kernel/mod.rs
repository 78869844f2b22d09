//! What a kernel sees: its arguments, the bounds on element types, vector dispatch and threads.
