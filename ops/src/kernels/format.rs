//! The types in which a kernel's operands can be stored. All arithmetic is in `f32`.

use half::{bf16, f16};

/// How the elements of a [`Matrix`](super::Matrix) are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    F32,
    F16,
    Bf16,
}

impl Format {
    /// Bytes per element.
    #[inline(always)]
    pub(crate) const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// Evaluates `$body` with `$format` rebound to a constant, so that no loop in it tests the format.
macro_rules! specialize {
    ($format:ident, $body:expr) => {
        match $format {
            Format::F32 => {
                let $format = Format::F32;
                $body
            }
            Format::F16 => {
                let $format = Format::F16;
                $body
            }
            Format::Bf16 => {
                let $format = Format::Bf16;
                $body
            }
        }
    };
}

pub(super) use specialize;

/// An element type that has a [`Format`].
pub(crate) trait Stored: bytemuck::Pod {
    const FORMAT: Format;
}

impl Stored for f32 {
    const FORMAT: Format = Format::F32;
}

impl Stored for f16 {
    const FORMAT: Format = Format::F16;
}

impl Stored for bf16 {
    const FORMAT: Format = Format::Bf16;
}
