//! Conversion between `f64` and any signed float format of at most 8 bits.

/// Which bit patterns of a format are not ordinary numbers.
#[derive(Clone, Copy)]
pub(super) enum Specials {
    /// The highest exponent holds the infinities and NaNs.
    Ieee,
    /// The highest magnitude is NaN.
    NanAtTop,
    /// The pattern of negative zero is NaN.
    NanAtNegativeZero,
    /// Every pattern is a number.
    None,
}

#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

/// 2 to a power within the range of normal `f64`s.
#[inline]
pub(super) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The exponent of a positive number, rounded down; -1023 for a subnormal one.
#[inline]
pub(super) const fn exponent_of(magnitude: f64) -> i32 {
    (magnitude.to_bits() >> 52) as i32 - 1023
}

impl Minifloat {
    const fn sign_bit(self) -> u8 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The bits that the format uses.
    pub const fn mask(self) -> u8 {
        self.sign_bit() | (self.sign_bit() - 1)
    }

    /// The pattern of the largest finite number.
    pub const fn largest(self) -> u8 {
        let top = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => top - (1 << self.mantissa_bits),
            Specials::NanAtTop => top - 1,
            Specials::NanAtNegativeZero | Specials::None => top,
        }
    }

    #[inline]
    pub fn decode(self, bits: u8) -> f64 {
        let negative = bits & self.sign_bit() != 0;
        let code = bits & (self.sign_bit() - 1);
        let magnitude = match self.specials {
            Specials::NanAtNegativeZero if negative && code == 0 => return f64::NAN,
            Specials::Ieee if code == self.largest() + 1 => f64::INFINITY,
            _ if code > self.largest() => f64::NAN,
            _ => {
                let exponent = (code >> self.mantissa_bits).max(1);
                let significand = code - ((exponent - 1) << self.mantissa_bits);
                f64::from(significand)
                    * power_of_two(i32::from(exponent) - self.bias - self.mantissa_bits as i32)
            }
        };
        if negative { -magnitude } else { magnitude }
    }

    /// Rounds to nearest, ties to even. Overflow is judged after rounding.
    #[inline]
    pub fn encode(self, value: f64, saturate: bool) -> u8 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let code = self.magnitude_code(value.abs());
        let overflows = code > u32::from(self.largest());
        match self.specials {
            Specials::NanAtNegativeZero if !value.is_finite() || overflows && !saturate => self.sign_bit(),
            Specials::NanAtNegativeZero if code == 0 => 0,
            // With no NaN to give, the zero of the opposite sign is the convention.
            Specials::None if value.is_nan() => sign ^ self.sign_bit(),
            Specials::Ieee if value.is_nan() => sign | (self.largest() + 1) | 1 << (self.mantissa_bits - 1),
            Specials::Ieee | Specials::NanAtTop if value.is_nan() || overflows && !saturate => {
                sign | (self.largest() + 1)
            }
            _ if overflows => sign | self.largest(),
            _ => sign | code as u8,
        }
    }

    /// The pattern that a magnitude would have if the exponent field had no upper limit.
    #[inline]
    fn magnitude_code(self, magnitude: f64) -> u32 {
        // The cap is far above every format's range, and keeps infinity and NaN out of the arithmetic.
        let magnitude = magnitude.min(power_of_two(64));
        let lowest = 1 - self.bias;
        let exponent = exponent_of(magnitude).max(lowest);
        let scaled = magnitude * power_of_two(self.mantissa_bits as i32 - exponent);
        // Adding 2^52 rounds to an integer in the low bits. A carry out of the mantissa lands in the exponent.
        let significand = (scaled + power_of_two(52)).to_bits() as u32;
        (((exponent - lowest) as u32) << self.mantissa_bits) + significand
    }
}
