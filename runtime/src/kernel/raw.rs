//! Writes a typed slice as bytes.
#![allow(unsafe_code)]

use crate::tensor::{DataType, Element};

/// Lends `values` to `write` as bytes.
pub(crate) fn with_bytes_mut<T: Element, R>(values: &mut [T], write: impl FnOnce(&mut [u8]) -> R) -> R {
    struct Repair<'a>(&'a mut [u8], bool);
    impl Drop for Repair<'_> {
        fn drop(&mut self) {
            if self.1 {
                self.0.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
    }
    // SAFETY: `Repair` makes `bool`s valid again before `values` can be read, even on unwinding.
    let repair = Repair(unsafe { reinterpret(values) }, T::DATA_TYPE == DataType::Bool);
    write(repair.0)
}

/// `values` as bytes, unless they are `bool`s.
pub(crate) fn plain_bytes_mut<T: Element>(values: &mut [T]) -> Option<&mut [u8]> {
    // SAFETY: not `bool`, so any bytes may be written.
    (T::DATA_TYPE != DataType::Bool).then(|| unsafe { reinterpret(values) })
}

/// # Safety
/// If `T` is `bool`, every byte must be 0 or 1 when the borrow ends.
unsafe fn reinterpret<T: Element>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: the same memory and borrow. `Element` is sealed: its types have no padding, and all but
    // `bool` accept every bit pattern.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}
