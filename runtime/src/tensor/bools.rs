//! Sees bytes as `bool`s. A check that stops at the first bad byte does not vectorise, and took longer than most ops.

#![allow(unsafe_code)]

#[inline]
fn are_valid(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |all, byte| all | byte) <= 1
}

#[inline]
pub(super) fn from_bytes(bytes: &[u8]) -> Option<&[bool]> {
    // SAFETY: a `bool` is one byte that is 0 or 1, as each of these is.
    are_valid(bytes).then(|| unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
}

#[inline]
pub(super) fn from_bytes_mut(bytes: &mut [u8]) -> Option<&mut [bool]> {
    // SAFETY: as above. Whatever `bool` is written is a valid byte.
    are_valid(bytes)
        .then(|| unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) })
}
