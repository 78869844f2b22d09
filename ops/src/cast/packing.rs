//! Small codes packed into bytes or 32-bit words.

use opweave::prelude::*;
use opweave::tensor::normalize_axis;

use crate::ONNX;
use crate::compose::arguments::{single, size, with_dim};
use crate::reduce::Lanes;

/// Packs codes along an axis, lowest bits first; each lane starts a new word.
///
/// Each code takes `bits`, or else `group_size` codes are the digits of one number in base `radix`.
#[op(domain = ONNX, since = 29, grad = none, types(W = [u8, u32]), infer = pack_infer, samples = pack_samples)]
pub fn pack<W: Int>(
    x: In<u8>,
    #[attr(default = -1)] axis: i64,
    #[attr] bits: Option<u32>,
    #[attr] radix: Option<u32>,
    #[attr] group_size: Option<u32>,
    #[attr(default = DataType::U8)] output_type: TypeOf<W>,
    mut y: Out<W>,
) -> Result<()> {
    let code = Code::new(bits, radix, group_size)?;
    if let Some(digit) = x.iter().find(|&&digit| u64::from(digit) >= code.radix) {
        bail!("{digit} cannot be packed: codes must be below {}", code.radix);
    }
    for (mut digits, words) in
        Lanes::along(x.shape(), axis)?.iter().zip(Lanes::along(y.shape(), axis)?.iter())
    {
        let (mut pending, mut held) = (0_u128, 0);
        for word in words {
            while held < W::BITS {
                let places = (0..code.group).map(|place| code.radix.pow(place));
                let number: u64 = places.zip(&mut digits).map(|(place, at)| place * u64::from(x[at])).sum();
                pending |= u128::from(number) << held;
                held += code.width;
            }
            y[word] = W::of(pending as u64);
            (pending, held) = (pending >> W::BITS, held - W::BITS);
        }
    }
    Ok(())
}

fn pack_infer(op: &Pack, infer: &mut Infer) -> Result<()> {
    let shape = infer.shape("x")?;
    let axis = normalize_axis(op.axis, shape.len())?;
    let words = Code::new(op.bits, op.radix, op.group_size)?.words(shape[axis], op.output_type);
    infer.set_shape("y", with_dim(shape, axis, words))
}

/// Undoes `Pack`, giving `count` codes along the axis.
#[op(domain = ONNX, since = 29, grad = none, types(W = [u8, u32]), infer = unpack_infer, samples = unpack_samples)]
pub fn unpack<W: Int>(
    x: In<W>,
    count: Known<i64>,
    #[attr(default = -1)] axis: i64,
    #[attr] bits: Option<u32>,
    #[attr] radix: Option<u32>,
    #[attr] group_size: Option<u32>,
    mut y: Out<u8>,
) -> Result<()> {
    let code = Code::new(bits, radix, group_size)?;
    for (mut words, digits) in
        Lanes::along(x.shape(), axis)?.iter().zip(Lanes::along(y.shape(), axis)?.iter())
    {
        let (mut pending, mut held, mut number) = (0_u128, 0, 0);
        for (at, place) in digits.zip((0..code.group).cycle()) {
            if place == 0 {
                while held < code.width {
                    pending |= u128::from(words.next().map_or(0, |word| x[word].cast::<u64>())) << held;
                    held += W::BITS;
                }
                number = pending as u64 & ((1 << code.width) - 1);
                (pending, held) = (pending >> code.width, held - code.width);
            }
            (y[at], number) = ((number % code.radix) as u8, number / code.radix);
        }
    }
    Ok(())
}

fn unpack_infer(op: &Unpack, infer: &mut Infer) -> Result<()> {
    let (x, count) = (infer.info("x")?, size("count", single("count", infer.known("count")?)?)?);
    let axis = normalize_axis(op.axis, x.rank())?;
    let (needed, found) =
        (Code::new(op.bits, op.radix, op.group_size)?.words(count, x.dtype()), x.shape()[axis]);
    ensure!(needed == found, Shape: "{count} codes take {needed} words, but axis {axis} has {found}");
    infer.set_shape("y", with_dim(x.shape(), axis, count))
}

/// Groups of `group` digits in base `radix`, each group held in `width` bits.
struct Code {
    radix: u64,
    group: u32,
    width: u32,
}

impl Code {
    fn new(bits: Option<u32>, radix: Option<u32>, group: Option<u32>) -> Result<Self> {
        let (radix, group) = match (bits, radix, group) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..)) => (radix, group),
            _ => {
                bail!(Attribute: "give either `bits` from 1 to 8, or `radix` from 2 to 256 and a positive `group_size`")
            }
        };
        let Some(numbers) = i64::from(radix).checked_pow(group) else {
            bail!(Attribute: "{group} digits in base {radix} do not fit 63 bits")
        };
        Ok(Self { radix: radix.into(), group, width: (numbers - 1).ilog2() + 1 })
    }

    /// The words of this type that `count` digits take.
    fn words(&self, count: usize, word: DataType) -> usize {
        let bits = count.div_ceil(self.group as usize) as u128 * u128::from(self.width);
        usize::try_from(bits.div_ceil(word.bits().unwrap_or(8) as u128)).unwrap_or(usize::MAX)
    }
}

fn pack_samples() -> Result<Vec<Sample>> {
    let op = Pack { radix: Some(3), group_size: Some(5), ..Pack::default() };
    Ok(vec![Sample::new(op).input([[0_u8, 1, 2, 0, 1, 2], [2, 2, 1, 0, 0, 1]])])
}

fn unpack_samples() -> Result<Vec<Sample>> {
    let op = Unpack { bits: Some(3), ..Unpack::default() };
    Ok(vec![Sample::new(op).input([136_u8, 198, 250]).input(Tensor::scalar(7_i64))])
}
