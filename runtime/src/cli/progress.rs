//! Progress on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows a spinner while `work` runs.
pub(super) fn during<R>(message: &'static str, work: impl FnOnce() -> R) -> R {
    let spinner = styled(ProgressBar::new_spinner(), message, "{spinner} {msg} {elapsed}");
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    work()
}

/// A bar of `count` items. It is drawn only when it advances, so it takes no time from what is being timed.
pub(super) fn counting(message: &'static str, count: usize) -> ProgressBar {
    styled(ProgressBar::new(count as u64), message, "{msg} {bar:30} {pos}/{len} {eta}")
}

fn styled(bar: ProgressBar, message: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(message).with_finish(ProgressFinish::AndClear)
}
