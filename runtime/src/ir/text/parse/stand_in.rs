//! Makes up the elements that a text leaves out, if the caller asked for that.
//!
//! They follow from the text alone. They differ from those of earlier tensors, so that no pass merges two weights,
//! and they are harmless to most ops: floats from 0.25 to 1, and integers 0 and 1.

use rustc_hash::FxHashSet;

use crate::kernel::Rng;
use crate::tensor::{DataType, Tensor, TensorInfo};
use crate::{Result, error};

/// The elements beyond these are zero, and so take no memory: the text of a huge model costs little to read.
const FILLED: usize = 1 << 16;
/// The elements that are compared with those of earlier tensors.
const COMPARED: usize = 64;
/// A tiny tensor has few possible values, and all may be taken.
const ATTEMPTS: usize = 4096;

#[derive(Default)]
pub(super) struct StandIns {
    are_allowed: bool,
    made: u64,
    /// The info and first bytes of each tensor so far.
    taken: FxHashSet<(TensorInfo, Vec<u8>)>,
}

impl StandIns {
    pub(super) fn allowed() -> Self {
        Self { are_allowed: true, ..Self::default() }
    }

    /// Keeps later stand-ins from being equal to a tensor.
    pub(super) fn avoid(&mut self, tensor: &Tensor) {
        let compared = tensor.len().min(COMPARED) * tensor.dtype().size().unwrap_or(0);
        self.taken.insert((tensor.info().clone(), tensor.bytes()[..compared].to_vec()));
    }

    pub(super) fn make(&mut self, info: &TensorInfo) -> Result<Tensor> {
        if !self.are_allowed && !info.is_empty() {
            let help = "store a model as ONNX; to make the elements up, use `Graph::parse_with_stand_ins`, or \
                        `stand_ins=True` in Python";
            return Err(error!(Format: "the text leaves out the elements of this {info:?}").with_help(help));
        }
        self.made += 1;
        let mut rng = Rng::new(self.made, 0);
        let mut tensor = Tensor::zeros(info.clone())?;
        if info.dtype() == DataType::String {
            let mut strings = tensor.strings()?.to_vec();
            for string in strings.iter_mut().take(FILLED) {
                *string = rng.next_u64().to_string();
            }
            return Tensor::from_strings(info.shape(), strings);
        }
        if info.dtype().size().is_none() || info.is_empty() {
            return Ok(tensor);
        }
        let compared = info.len().min(COMPARED);
        let mut start = Vec::new();
        for _ in 0..ATTEMPTS {
            start = random_bytes(info.dtype(), compared, &mut rng)?;
            if self.taken.insert((info.clone(), start.clone())) {
                break;
            }
        }
        start.extend(random_bytes(info.dtype(), info.len().min(FILLED) - compared, &mut rng)?);
        tensor.bytes_mut()?[..start.len()].copy_from_slice(&start);
        Ok(tensor)
    }
}

fn random_bytes(dtype: DataType, len: usize, rng: &mut Rng) -> Result<Vec<u8>> {
    let draw = |_| if dtype.is_fixed_point() { rng.below(2) as f64 } else { 0.25 + 0.75 * rng.uniform() };
    let numbers: Vec<_> = (0..len).map(draw).collect();
    Ok(Tensor::from_f64s(TensorInfo::new(dtype, [len]), &numbers)?.bytes().to_vec())
}
