//! A tensor in equal pieces, and the changes of view between the pieces and the whole.

use std::ops::Range;

use crate::tensor::{Tensor, TensorInfo};
use crate::{Result, ensure};

/// How a tensor is cut over some replicas: flattened, padded with zeros at the end, and divided evenly.
///
/// ```
/// use opweave::{replica::Shards, tensor::{DataType, TensorInfo}};
/// let shards = Shards::new(&TensorInfo::new(DataType::F32, [2, 5]), 4)?;
/// assert_eq!(shards.info().shape(), [3]);
/// assert_eq!(shards.range(3), 9..10);
/// # opweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Shards {
    whole: TensorInfo,
    count: usize,
}

impl Shards {
    /// `count` shards of a tensor.
    pub fn new(whole: &TensorInfo, count: usize) -> Result<Self> {
        whole.bytes()?;
        ensure!(count > 0, "a tensor cannot be cut into no shards");
        ensure!(whole.meta_shape().is_none(), Shape: "{whole:?} is a shard already");
        ensure!(whole.rank() > 0, Shape: "a scalar cannot be sharded");
        Ok(Self { whole: whole.clone(), count })
    }

    /// The type and shape of each shard, whose meta shape is that of the whole.
    pub fn info(&self) -> TensorInfo {
        self.whole.with_shape([self.whole.len().div_ceil(self.count)]).with_meta_shape(self.whole.shape())
    }

    /// The elements of the whole that a shard holds. The rest of it is padding.
    pub fn range(&self, index: usize) -> Range<usize> {
        piece(self.whole.len(), self.count, index)
    }

    /// One shard of a tensor, with its padding.
    pub fn split(&self, whole: &Tensor, index: usize) -> Result<Tensor> {
        ensure!(*whole.info() == self.whole, Shape: "expected {:?}, but was given {:?}", self.whole, whole.info());
        ensure!(index < self.count, "there is no shard {index}: there are {}", self.count);
        let whole = whole.in_memory()?;
        let bytes = &whole.bytes()[self.byte_range(index)];
        let mut shard = Tensor::zeros(self.info())?;
        shard.bytes_mut()?[..bytes.len()].copy_from_slice(bytes);
        Ok(shard)
    }

    /// The whole again, from all its shards in order.
    pub fn join(&self, shards: &[Tensor]) -> Result<Tensor> {
        let (info, count) = (self.info(), self.count);
        let fits = |shard: &Tensor| (shard.dtype(), shard.shape()) == (info.dtype(), info.shape());
        ensure!(shards.len() == count && shards.iter().all(fits), Shape: "expected {count} shards of {info:?}");
        let mut whole = Tensor::zeros(self.whole.clone())?;
        for (index, shard) in shards.iter().enumerate() {
            let range = self.byte_range(index);
            whole.bytes_mut()?[range.clone()].copy_from_slice(&shard.try_bytes()?[..range.len()]);
        }
        Ok(whole)
    }

    fn byte_range(&self, index: usize) -> Range<usize> {
        let (Range { start, end }, size) = (self.range(index), self.whole.dtype().size().unwrap_or(0));
        start * size..end * size
    }
}

/// The elements, of `len`, that piece `index` of `count` holds.
pub(crate) fn piece(len: usize, count: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index.saturating_mul(len.div_ceil(count)).min(len);
    start(index)..start(index.saturating_add(1))
}
