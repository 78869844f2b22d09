//! The innermost product of bytes, for each instruction set.
//!
//! A 32-bit lane sums a group of neighbouring products at each step. The sums are exact until they
//! wrap, except with [`Dot::saturating`], whose weights must be prepared for it.

#![allow(unsafe_code)]

use std::sync::atomic::{Ordering, compiler_fence};

use crate::kernels::Cpu;
use crate::kernels::gemm::micro::TILE_ROWS;
use crate::kernels::gemm::pack::WIDEST_PANEL;
use crate::kernels::simd::Backend;

/// A tile of sums, of which a panel's width is used.
pub(super) type Sums = [[i32; WIDEST_PANEL]; TILE_ROWS];

/// A way to multiply bytes. One exists only if the processor has its instructions.
#[derive(Clone, Copy)]
pub(super) struct Dot {
    /// Steps of the inner axis in a lane. The left operand has a word for each such group: four
    /// unsigned bytes, or two of them widened. The right one has as many signed bytes.
    pub(super) group: usize,
    pub(super) width: usize,
    tile: unsafe fn(usize, &[u32], &[u8], &mut Sums),
}

impl Dot {
    pub(super) fn new(cpu: Cpu<'_>) -> Self {
        match cpu.backend {
            Backend::Portable(_) => Self { group: 2, width: 8, tile: portable::<2, 8> },
            #[cfg(test)]
            Backend::Wide(_) => Self { group: 4, width: 64, tile: portable::<4, 64> },
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512(_) if cpu.vnni && is_x86_feature_detected!("avx512vnni") => {
                Self { group: 4, width: 64, tile: x86::avx512_vnni }
            }
            #[cfg(target_arch = "x86_64")]
            _ if cpu.vnni && is_x86_feature_detected!("avxvnni") => {
                Self { group: 4, width: 16, tile: x86::avx_vnni }
            }
            #[cfg(target_arch = "x86_64")]
            _ => Self { group: 2, width: 16, tile: x86::avx2 },
        }
    }

    /// A quicker way, if there is one, that holds the sum of each pair of products in 16 bits.
    pub(super) fn saturating(cpu: Cpu<'_>) -> Option<Self> {
        match cpu.backend {
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2(_) | Backend::Avx512(_) if Self::new(cpu).group == 2 => {
                Some(Self { group: 4, width: 16, tile: x86::avx2_saturating })
            }
            _ => None,
        }
    }

    /// Multiplies `rows` rows of words by a panel that is `[step, column, group]`.
    pub(super) fn multiply(&self, rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
        // SAFETY: each constructor chose a function whose instructions the backend or its own test proves.
        unsafe { (self.tile)(rows, a, panel, sums) }
    }
}

/// The tile loop, given how to `load` a vector's bytes of the panel and `add` a word's products.
#[inline(always)]
fn tile<V: Copy, const VECTORS: usize, const BYTES: usize>(
    (rows, a, panel): (usize, &[u32], &[u8]),
    zero: V,
    load: impl Fn(&[u8; BYTES]) -> V,
    add: impl Fn(V, u32, V) -> V,
) -> [[V; VECTORS]; TILE_ROWS] {
    let steps = panel.as_chunks::<BYTES>().0.as_chunks::<VECTORS>().0;
    let mut sums = [[zero; VECTORS]; TILE_ROWS];
    macro_rules! by_height {
        ($($rows:literal)+) => {
            match rows {
                $($rows => {
                    let a: [&[u32]; $rows] = std::array::from_fn(|row| &a[row * steps.len()..][..steps.len()]);
                    let mut held = [[zero; VECTORS]; $rows];
                    for step in 0..steps.len() {
                        let mut b = [zero; VECTORS];
                        for j in 0..VECTORS {
                            b[j] = load(&steps[step][j]);
                        }
                        for i in 0..$rows {
                            // SAFETY: every row was cut to as many words as there are steps.
                            let word = unsafe { *a[i].get_unchecked(step) };
                            for j in 0..VECTORS {
                                held[i][j] = add(held[i][j], word, b[j]);
                            }
                            // Keeps the compiler from loading more words than it has registers for.
                            compiler_fence(Ordering::SeqCst);
                        }
                    }
                    sums[..$rows].copy_from_slice(&held);
                })+
                _ => unreachable!("a tile has at most {TILE_ROWS} rows"),
            }
        };
    }
    by_height!(1 2 3 4 5 6);
    sums
}

fn portable<const GROUP: usize, const WIDTH: usize>(rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
    let steps = panel.as_chunks::<GROUP>().0.as_chunks::<WIDTH>().0;
    for (row, sums) in sums[..rows].iter_mut().enumerate() {
        // Each product fits 16 bits, and a group's are added up last: compilers vectorise this form.
        let mut held = [[0i32; GROUP]; WIDTH];
        for (word, step) in a[row * steps.len()..].iter().zip(steps) {
            let a: [i16; GROUP] = std::array::from_fn(|i| match GROUP {
                2 => bytemuck::cast::<u32, [i16; 2]>(*word)[i],
                _ => word.to_ne_bytes()[i].into(),
            });
            let repeated = [a; WIDTH];
            for ((sum, a), b) in
                held.as_flattened_mut().iter_mut().zip(repeated.as_flattened()).zip(step.as_flattened())
            {
                *sum = sum.wrapping_add((a * i16::from(b.cast_signed())).into());
            }
        }
        for (sum, group) in sums.iter_mut().zip(held) {
            *sum = group.into_iter().fold(0, i32::wrapping_add);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Sums, TILE_ROWS, tile};

    fn store(held: [[__m256i; 2]; TILE_ROWS], sums: &mut Sums) {
        for (sums, held) in sums.iter_mut().zip(&held) {
            sums[..16].copy_from_slice(bytemuck::cast_slice(held));
        }
    }

    #[target_feature(enable = "avx2")]
    pub(super) fn avx2(rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
        let load = |b: &[u8; 16]| _mm256_cvtepi8_epi16(bytemuck::cast(*b));
        let add =
            |sum, a: u32, b| _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_set1_epi32(a.cast_signed()), b));
        store(tile((rows, a, panel), _mm256_setzero_si256(), load, add), sums);
    }

    #[target_feature(enable = "avx2")]
    pub(super) fn avx2_saturating(rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
        let add = |sum, a: u32, b| {
            let pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(a.cast_signed()), b);
            _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        };
        store(tile((rows, a, panel), _mm256_setzero_si256(), |b: &[u8; 32]| bytemuck::cast(*b), add), sums);
    }

    #[target_feature(enable = "avx2,avxvnni")]
    pub(super) fn avx_vnni(rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
        let add = |sum, a: u32, b| _mm256_dpbusd_avx_epi32(sum, _mm256_set1_epi32(a.cast_signed()), b);
        store(tile((rows, a, panel), _mm256_setzero_si256(), |b: &[u8; 32]| bytemuck::cast(*b), add), sums);
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    pub(super) fn avx512_vnni(rows: usize, a: &[u32], panel: &[u8], sums: &mut Sums) {
        // SAFETY: the sizes are equal, and any bits are valid integers.
        let load = |b: &[u8; 64]| unsafe { transmute::<[u8; 64], __m512i>(*b) };
        let add = |sum, a: u32, b| _mm512_dpbusd_epi32(sum, _mm512_set1_epi32(a.cast_signed()), b);
        let held = tile((rows, a, panel), _mm512_setzero_si512(), load, add);
        // SAFETY: as above.
        *sums = unsafe { transmute::<[[__m512i; 4]; TILE_ROWS], Sums>(held) };
    }
}
