//! The choice of vector instructions, made once at run time.

#![allow(unsafe_code)]

use std::fmt::{self, Display};
use std::sync::LazyLock;

/// A level of vector instructions. Each includes those before it that its architecture has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// What the compilation target guarantees: SSE2 on x86-64, NEON on AArch64.
    Portable,
    /// NEON with the dot products of Armv8.2.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, CD, DQ and VL.
    Avx512,
}

const LEVELS: &[Isa] = if cfg!(target_arch = "aarch64") {
    &[Isa::Portable, Isa::Neon]
} else {
    &[Isa::Portable, Isa::Avx2, Isa::Avx512]
};

/// The most that `OPWEAVE_ISA` allows.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cap {
    level: Isa,
    vnni: bool,
}

static CAP: LazyLock<Cap> = LazyLock::new(|| Cap::named(&std::env::var("OPWEAVE_ISA").unwrap_or_default()));

impl Cap {
    const NONE: Self = Self { level: Isa::Avx512, vnni: true };

    fn named(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "portable" => Self { level: Isa::Portable, vnni: false },
            "neon" => Self { level: Isa::Neon, vnni: false },
            "avx2" => Self { level: Isa::Avx2, vnni: false },
            "avx2-vnni" => Self { level: Isa::Avx2, vnni: true },
            "avx512" => Self { level: Isa::Avx512, vnni: false },
            "avx512-vnni" => Self { level: Isa::Avx512, vnni: true },
            _ => Self::NONE,
        }
    }
}

impl Isa {
    /// The level that kernels use. It is always one that this processor runs.
    ///
    /// The environment variable `OPWEAVE_ISA` caps it: `portable`, `neon`, `avx2`, `avx2-vnni`, `avx512` or
    /// `avx512-vnni`. Any other value is ignored.
    #[inline]
    pub fn current() -> Self {
        static CURRENT: LazyLock<Isa> = LazyLock::new(|| {
            Isa::available().iter().copied().rfind(|&level| level <= CAP.level).unwrap_or(Isa::Portable)
        });
        *CURRENT
    }

    /// Whether kernels may use the byte products of VNNI, at the current level's width, where the processor has
    /// them. A cap allows that only if its name ends in `-vnni`.
    #[inline]
    pub fn allows_vnni() -> bool {
        CAP.vnni
    }

    /// Every level that this processor runs, lowest first, whatever the cap.
    pub fn available() -> &'static [Self] {
        static BEST: LazyLock<Isa> = LazyLock::new(Isa::detect);
        &LEVELS[..LEVELS.partition_point(|level| *level <= *BEST)]
    }

    /// The level's name, as `OPWEAVE_ISA` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }

    fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),+) => { $(is_x86_feature_detected!($feature))&&+ };
            }
            if has!("avx2", "fma", "f16c") {
                let wide = has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
                return if wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            return Self::Neon;
        }
        Self::Portable
    }

    /// Whether the processor has VNNI at this level's width.
    pub(super) fn detect_vnni(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => is_x86_feature_detected!("avx512vnni"),
            _ => false,
        }
    }
}

impl Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Asks for the cache line at an address, which need not be valid. Where there is no such hint, it does nothing.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch neither reads its address nor faults on it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it is part of AArch64, and neither reads its address nor faults on it.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_allows_vnni_only_by_name() {
        for &level in LEVELS {
            assert_eq!(Cap::named(level.name()), Cap { level, vnni: false });
        }
        assert_eq!(Cap::named("AVX2-VNNI"), Cap { level: Isa::Avx2, vnni: true });
        assert_eq!(Cap::named("avx512-vnni"), Cap { level: Isa::Avx512, vnni: true });
        assert_eq!([Cap::named(""), Cap::named("mmx")], [Cap::NONE; 2]);
    }

    #[test]
    fn the_current_level_is_available() {
        assert_eq!(Isa::available()[0], Isa::Portable);
        assert!(Isa::available().contains(&Isa::current()));
    }
}
