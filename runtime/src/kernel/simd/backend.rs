//! The one dispatcher: from the instructions that were detected to code that is compiled for them.

use std::sync::LazyLock;

use super::instructions::Instructions;
#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
use super::portable::{Portable, Wide};
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};
use crate::kernel::Isa;

/// Some [`Simd`](super::Simd), chosen at run time. It proves that the processor has those instructions.
/// [`dispatch!`](super::dispatch) opens it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    #[doc(hidden)]
    Portable(Portable),
    #[doc(hidden)]
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[doc(hidden)]
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[doc(hidden)]
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    #[doc(hidden)]
    Wide(Wide),
}

impl Backend {
    /// That of [`Isa::current`].
    #[inline]
    pub fn current() -> Self {
        static CURRENT: LazyLock<Backend> =
            LazyLock::new(|| Backend::new(Isa::current(), Isa::allows_vnni()));
        *CURRENT
    }

    /// Every one that this processor runs, whatever `OPWEAVE_ISA` says, for tests. In a debug build with the
    /// feature `testing`, there is also one that has the widths of AVX-512 on any processor.
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for &isa in Isa::available() {
            all.extend([Self::new(isa, false), Self::new(isa, true)]);
        }
        all.dedup();
        if cfg!(any(test, all(feature = "testing", debug_assertions))) {
            all.push(Self::Wide(Wide));
        }
        all
    }

    fn new(isa: Isa, allows_vnni: bool) -> Self {
        assert!(Isa::available().contains(&isa), "a backend needs its instructions");
        #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
        let has_vnni = allows_vnni && isa.detect_vnni();
        match isa {
            // SAFETY: the level and its VNNI were detected.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Self::Avx2(unsafe { Avx2::new(has_vnni) }),
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Self::Avx512(unsafe { Avx512::new(has_vnni) }),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Self::Neon(Neon),
            _ => Self::Portable(Portable),
        }
    }

    /// The columns in a tile of sums, and so in a panel of a packed matrix.
    #[inline]
    pub fn panel_width(self) -> usize {
        fn of<S: Instructions>(_: S) -> usize {
            S::WIDTH * S::TILE_VECTORS
        }
        crate::__select!(self, |simd| of(simd))
    }

    /// Whether products of bytes are quicker summed in 16 bits, for want of an instruction that sums four.
    #[inline]
    pub(in crate::kernel) fn sums_halves(self) -> bool {
        !matches!(self, Self::Portable(_)) && !crate::__select!(self, |simd| simd.has_dot())
    }
}

/// Runs `f` compiled for [`Isa::current`], so that its loops use the widest vectors there are.
///
/// Only code that is inlined gains: mark the closure, and what it calls, `#[inline(always)]`. The header key
/// `vectorize` needs no such care for closures.
///
/// ```
/// let mut values = [1.0f32; 100];
/// opweave::kernel::vectorize(
///     #[inline(always)]
///     || values.iter_mut().for_each(|value| *value *= 2.0),
/// );
/// assert_eq!(values, [2.0; 100]);
/// ```
#[inline(always)]
pub fn vectorize<R>(f: impl FnOnce() -> R) -> R {
    match Backend::current() {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2(simd) => simd.enable(f),
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512(simd) => simd.enable(f),
        #[cfg(target_arch = "aarch64")]
        Backend::Neon(simd) => simd.enable(f),
        _ => f(),
    }
}

/// Evaluates an expression with a name bound to the [`Simd`](crate::kernel::Simd) of a
/// [`Backend`](crate::kernel::Backend), compiled for its instructions.
///
/// It serves code outside an op's own function. The functions and closures that the expression calls must be
/// `#[inline(always)]`.
///
/// ```
/// use opweave::kernel::{Backend, Simd, dispatch};
///
/// let row = [1.0_f32, 2.0, 3.0];
/// assert_eq!(dispatch!(Backend::current(), |simd| simd.dot(&row, &row)), 14.0);
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __dispatch {
    ($backend:expr, |$simd:ident| $body:expr) => {
        $crate::__select!($backend, |$simd| $crate::kernel::enable(
            $simd,
            #[inline(always)]
            || $body
        ))
    };
}

#[doc(hidden)]
#[inline(always)]
pub fn enable<R>(simd: impl Instructions, f: impl FnOnce() -> R) -> R {
    simd.enable(f)
}

/// As `dispatch!`, for an expression that enables the instructions itself, or needs none.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    ($backend:expr, |$simd:ident| $body:expr) => {
        match $backend {
            $crate::kernel::Backend::Portable($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Backend::Avx2($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Backend::Avx512($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Backend::Neon($simd) => $body,
            $crate::kernel::Backend::Wide(wide) => $crate::__if_wide!(wide, |$simd| $body),
        }
    };
}

#[cfg(any(test, all(feature = "testing", debug_assertions)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_wide {
    ($wide:ident, |$simd:ident| $body:expr) => {{
        let $simd = $wide;
        $body
    }};
}

#[cfg(not(any(test, all(feature = "testing", debug_assertions))))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_wide {
    ($wide:ident, |$simd:ident| $body:expr) => {
        ::core::unreachable!("{:?} exists only in a debug build with the feature `testing`", $wide)
    };
}

/// Compiles a function for a level of instructions. These are the features that `Isa` detects.
#[doc(hidden)]
#[macro_export]
macro_rules! __compiled_for {
    (avx2 $function:item) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,f16c")]
        $function
    };
    (neon $function:item) => {
        #[cfg(target_arch = "aarch64")]
        #[target_feature(enable = "dotprod")]
        $function
    };
    (avx512 $function:item) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512cd,avx512dq,avx512vl")]
        $function
    };
}

/// The body of a vectorised op: a copy of its function for each level, and a call of the one that runs here.
///
/// A closure has the instructions of the function that it is written in, wherever it is called from. So copying
/// the text reaches the closures that inlining does not, such as a pool's tasks.
#[doc(hidden)]
#[macro_export]
macro_rules! __vectorized {
    ([$($signature:tt)*] $body:block, |$simd:ident| <$($type:ident),*> ($($argument:ident),*)) => {{
        fn __portable $($signature)* $body
        $crate::__compiled_for! { avx2 fn __avx2 $($signature)* $body }
        $crate::__compiled_for! { avx512 fn __avx512 $($signature)* $body }
        $crate::__compiled_for! { neon fn __neon $($signature)* $body }
        match $crate::kernel::Backend::current() {
            // SAFETY: the backend proves the instructions, which are all that the function asks for.
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Backend::Avx2($simd) => unsafe { __avx2::<$($type),*>($($argument),*) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            $crate::kernel::Backend::Avx512($simd) => unsafe { __avx512::<$($type),*>($($argument),*) },
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            $crate::kernel::Backend::Neon($simd) => unsafe { __neon::<$($type),*>($($argument),*) },
            _ => {
                let $simd = $crate::kernel::Portable;
                __portable::<$($type),*>($($argument),*)
            }
        }
    }};
}
