//! Transposing a small square in vector registers. The compiler does not find these shuffles by itself.

#![allow(unsafe_code)]

/// The bytes of a vector that every target has.
pub(super) const VECTOR: usize = 16;

type Vector = [u8; VECTOR];

/// Transposes `L` rows of `L` elements each.
#[inline(always)]
pub(super) fn transposed<const L: usize>(mut rows: [Vector; L]) -> [Vector; L] {
    // Each round rotates the bits of an element's (row, column) by one place.
    for _ in 0..L.ilog2() {
        let old = rows;
        for row in 0..L / 2 {
            [rows[2 * row], rows[2 * row + 1]] = zip::<L>(old[row], old[row + L / 2]);
        }
    }
    rows
}

/// Alternates the elements of two vectors of `L` elements.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[inline(always)]
fn zip<const L: usize>(a: Vector, b: Vector) -> [Vector; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
    // SAFETY: these only need SSE2, without which this function is not compiled.
    bytemuck::cast(unsafe {
        match L {
            16 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            8 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

#[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
use portable_zip as zip;

#[cfg(any(test, not(all(target_arch = "x86_64", target_feature = "sse2"))))]
#[inline(always)]
fn portable_zip<const L: usize>(a: Vector, b: Vector) -> [Vector; 2] {
    let (size, mut zipped) = (VECTOR / L, [[0; VECTOR]; 2]);
    for (index, element) in zipped.as_flattened_mut().chunks_exact_mut(size).enumerate() {
        element.copy_from_slice(&[a, b][index % 2][index / 2 * size..][..size]);
    }
    zipped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_shuffle_agrees() {
        let [a, b] = [0, 100].map(|first| std::array::from_fn(|at| first + at as u8));
        assert_eq!(zip::<2>(a, b), portable_zip::<2>(a, b));
        assert_eq!(zip::<4>(a, b), portable_zip::<4>(a, b));
        assert_eq!(zip::<8>(a, b), portable_zip::<8>(a, b));
        assert_eq!(zip::<16>(a, b), portable_zip::<16>(a, b));
    }
}
