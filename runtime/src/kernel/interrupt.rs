//! Lets a deadline or a cancellation end a kernel part of the way through.

use std::time::{Duration, Instant};

use crate::error::abandon;
use crate::watch::Watch;

/// About how often the watch is asked. Reading the clock then costs under a thousandth of the time.
const PERIOD: Duration = Duration::from_micros(50);
/// Bounds the delay when quick items are followed by slow ones.
const LONGEST_STRIDE: usize = 1024;

/// The same items; but if the run is cancelled or its deadline passes, the kernel ends between two of them.
///
/// Put it around the outer loop of a kernel whose time can far exceed that of reading its operands. The loops of
/// a [`Pool`](super::Pool) have it already. The kernel ends by unwinding, and the run reports why.
pub fn interruptible<I: IntoIterator>(items: I) -> impl Iterator<Item = I::Item> {
    let (mut items, mut pace) = (items.into_iter(), Pace { left: 1, stride: 1, last: None });
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let item = items.next()?;
            if pace.left == 0 {
                pace.ask();
            }
            pace.left -= 1;
            Some(item)
        },
    )
}

/// When to ask next. Quick items are counted, so that they are not slowed by the clock.
struct Pace {
    left: usize,
    stride: usize,
    last: Option<Instant>,
}

impl Pace {
    #[cold]
    fn ask(&mut self) {
        self.left = usize::MAX;
        let Some(watch) = Watch::stoppable() else { return };
        let now = Instant::now();
        watch.check_at(now).unwrap_or_else(abandon);
        let was_quick = self.last.replace(now).is_some_and(|last| now - last < PERIOD);
        self.stride = if was_quick { LONGEST_STRIDE.min(2 * self.stride) } else { self.stride.div_ceil(2) };
        self.left = self.stride;
    }
}
