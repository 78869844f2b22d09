//! The listings of the book's page on limits.

use std::time::Duration;

use opweave::format::onnx;
use opweave::{Cancel, Outputs, RunOptions};

use super::*;

#[test]
fn limits_and_cancelling() -> Result<()> {
    let path = tempfile::NamedTempFile::new()?;
    endless().write(&path);
    // ANCHOR: limits
    let mut limits = Limits::default();
    limits.tensor_bytes = 256 << 20;
    let graph = limits.scope(|| onnx::load(&path))?;
    let session = Session::with_options(graph, Options::default().limits(limits))?;
    // ANCHOR_END: limits

    // ANCHOR: cancel
    let cancel = Cancel::new();
    let options = RunOptions::default().deadline(Duration::from_secs(600)).cancel(cancel.clone());
    std::thread::spawn(move || cancel.cancel());
    let error = session.run_with([], &mut Outputs::default(), &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    // ANCHOR_END: cancel
    Ok(())
}
