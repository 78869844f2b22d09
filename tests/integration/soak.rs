//! The soak of `examples/soak.rs`, in short.

use opweave::{Options, Result};
use opweave_tests::counting::thread_bytes;
use opweave_tests::soak::Soak;

#[test]
fn eight_threads_share_a_session_through_failures() -> Result<()> {
    let soak = Soak::new(Options::default().threads(2))?;
    soak.side_by_side(1, 8, 100)?;
    assert!(soak.refusals() > 40 && soak.new_shapes() > 8);
    Ok(())
}

#[test]
fn memory_stays_flat_as_shapes_change() -> Result<()> {
    let soak = Soak::new(Options::default().threads(1).cached_plans(1))?;
    // The same calls each time, but for the shapes that are new.
    let held_after_calls = || soak.calls(1, 0, 300).map(|()| (thread_bytes(), soak.new_shapes()));
    let ((before, seen), (after, all)) = (held_after_calls()?, held_after_calls()?);
    assert!(all > seen && after <= before, "{} new shapes left {} more bytes", all - seen, after - before);
    Ok(())
}
