//! Fetches the records of the next few launches together.
//!
//! A decoder's weights push all else out of the caches for each token. A launch then follows a dozen pointers, and would
//! wait for memory at each in turn. Here the waits of several launches overlap.

use std::hint::black_box;

use super::Executable;
use super::lower::{Code, Launch};
use crate::kernel::prefetch;
use crate::kernel::tiles::LINE_BYTES;
use crate::tensor::Tensor;

/// With more launches, the last would be cold again by their turn.
const LAUNCHES: usize = 8;
/// Fewer bytes of weights than this leave a last-level cache warm.
const COLD_BYTES: usize = 32 << 20;

pub(super) fn runs_cold(constants: &[Tensor]) -> bool {
    constants.iter().map(Tensor::byte_len).fold(0, usize::saturating_add) >= COLD_BYTES
}

impl Executable {
    /// Is called before each launch.
    #[inline]
    pub(super) fn warm(&self, launch: usize) {
        if self.runs_cold && launch.is_multiple_of(LAUNCHES) {
            self.fetch_records(&self.launches[launch..self.launches.len().min(launch + LAUNCHES)]);
        }
    }

    /// Each loop goes one pointer further.
    fn fetch_records(&self, launches: &[Launch]) {
        let calls = || {
            launches.iter().filter_map(|launch| {
                if let Code::Kernel(call) = &*launch.code { Some(&**call) } else { None }
            })
        };
        let constants = || {
            launches.iter().flat_map(|launch| launch.operands.constants()).map(|index| &self.constants[index])
        };
        launches.iter().for_each(|launch| fetch(&*launch.code));
        constants().for_each(fetch);
        calls().for_each(fetch);
        for call in calls() {
            fetch(&call.inputs[..]);
            fetch(&call.sinks[..]);
            fetch(&call.signature.types[..]);
            fetch(&call.signature.dims[..]);
        }
        // If a weight cannot be read, its launch says so.
        constants().for_each(|constant| _ = black_box(constant.try_bytes()));
    }
}

fn fetch<T: ?Sized>(record: &T) {
    let start = std::ptr::from_ref(record).cast::<u8>();
    (0..size_of_val(record)).step_by(LINE_BYTES).for_each(|at| prefetch(start.wrapping_add(at)));
}
