//! Reads part of a host tensor, and leaves the rest where it is, which may be in a file.

use super::{DataType, Layout, Reader, Tensor, TensorInfo, copy_strided};
use crate::{Context, Result};

/// Runs that lie closer together than this are read through a window, since a system call costs about as much
/// as copying this many bytes.
const NEAR_BYTES: usize = 2048;
const WINDOW_BYTES: usize = 32 << 10;
/// Of a larger tensor, reading a few rows is no sign that those around them will ever be read.
const MOST_FETCHED_BYTES: usize = 256 << 20;

/// The elements that a layout picks out of a tensor. No stride is negative.
#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    pub tensor: Tensor,
    pub layout: Layout,
}

/// Is the same for excerpts that pick the same elements, in the same order. Once its tensor is freed, another may get it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExcerptId {
    tensor: (u64, usize),
    dtype: DataType,
    layout: Layout,
    pub bytes: usize,
}

impl Excerpt {
    pub fn whole(tensor: &Tensor) -> Self {
        Self { layout: Layout::contiguous(tensor.shape()), tensor: tensor.clone() }
    }

    pub fn id(&self) -> ExcerptId {
        ExcerptId {
            tensor: self.tensor.identity(),
            dtype: self.tensor.dtype(),
            layout: self.layout.coalesced(),
            bytes: self.bytes(),
        }
    }

    pub fn info(&self) -> TensorInfo {
        self.tensor.info().with_shape(self.layout.shape())
    }

    pub fn element_size(&self) -> usize {
        self.tensor.dtype().size().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        self.layout.len() * self.element_size()
    }

    pub fn is_in_file(&self) -> bool {
        self.tensor.is_in_file()
    }

    /// A tensor that depends on no file.
    pub fn to_tensor(&self) -> Result<Tensor> {
        if !self.is_in_file() {
            return self.tensor.view(&self.layout);
        }
        Tensor::in_own_pages(self.info(), |bytes| self.read(0, bytes))
    }

    /// Fills `into` with the elements' bytes in row-major order, from byte `first` on.
    pub fn read(&self, first: usize, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        let runs = Runs::of(&self.layout, self.element_size());
        let Some((file, range)) = self.tensor.file_range() else {
            let bytes = self.tensor.bytes();
            if into.len() == self.bytes() {
                copy_strided(into, bytes, &self.layout, self.element_size());
                return Ok(());
            }
            return runs.each(first, into, |at, part| {
                part.copy_from_slice(&bytes[at..][..part.len()]);
                Ok(())
            });
        };
        let is_sparse = range.len() > MOST_FETCHED_BYTES && into.len() <= WINDOW_BYTES;
        let read = |reader: &mut Reader<'_>| {
            if runs.pitch() >= NEAR_BYTES {
                return runs.each(first, into, |at, part| Ok(reader.read_at(range.start + at, part)?));
            }
            let (mut window, mut held) = ([0; WINDOW_BYTES], 0..0);
            runs.each(first, into, |at, part| {
                if at < held.start || at + part.len() > held.end {
                    held = at..range.len().min(at + WINDOW_BYTES);
                    reader.read_at(range.start + at, &mut window[..held.len()])?;
                }
                part.copy_from_slice(&window[at - held.start..][..part.len()]);
                Ok(())
            })
        };
        let outcome = if is_sparse { file.reading_sparsely(read) } else { file.reading(read) };
        outcome.at(|| file.place())
    }
}

/// A layout as equally long runs of adjacent bytes.
struct Runs {
    layout: Layout,
    /// The axes that count runs.
    outer: usize,
    element_size: usize,
    bytes: usize,
}

impl Runs {
    fn of(layout: &Layout, element_size: usize) -> Self {
        let layout = layout.coalesced();
        let outer = layout.rank() - usize::from(layout.strides().last() == Some(&1));
        let bytes = layout.shape()[outer..].iter().product::<usize>() * element_size;
        Self { layout, outer, element_size, bytes }
    }

    /// The usual distance from the start of one run to that of the next, and at least the length of one.
    fn pitch(&self) -> usize {
        let stride = self.layout.strides()[..self.outer].last();
        stride.map_or(usize::MAX, |stride| self.bytes.max(stride.unsigned_abs() * self.element_size))
    }

    /// Calls `read` with each part of `into` that lies in one run, and its place in the tensor.
    fn each(
        &self,
        mut first: usize,
        mut into: &mut [u8],
        mut read: impl FnMut(usize, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        while !into.is_empty() {
            let (mut run, within, mut offset) =
                (first / self.bytes, first % self.bytes, self.layout.offset());
            for (dim, stride) in self.layout.shape().iter().zip(self.layout.strides()).take(self.outer).rev()
            {
                offset += run % dim * stride.unsigned_abs();
                run /= dim;
            }
            let (part, rest) = into.split_at_mut(into.len().min(self.bytes - within));
            read(offset * self.element_size + within, part)?;
            (first, into) = (first + part.len(), rest);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use super::*;
    use crate::tensor::SourceFile;

    #[test]
    fn any_part_of_any_layout_reads_as_its_view() -> Result<()> {
        let tensor = Tensor::new([6, 20, 700], (0..84_000).collect::<Vec<u32>>())?;
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&[&[7], tensor.bytes()].concat())?;
        let stored = |file| Tensor::from_file(tensor.info().clone(), &Arc::new(file), 1..336_001);
        let open = || SourceFile::new(file.reopen()?, file.path());
        let copied = open()?;
        copied.keep_private_copy()?;
        let whole = Layout::contiguous(tensor.shape());
        let layouts = [
            whole.slice(2, 5, 600, 1)?,
            whole.slice(1, 3, 4, 2)?.slice(2, 1, 9, 3)?,
            whole.slice(0, 5, 1, 1)?.permute(&[2, 0, 1])?,
            whole.slice(2, 699, 1, 1)?,
            whole,
        ];
        for source in [stored(open()?)?, stored(open()?.closed())?, stored(copied)?, tensor.clone()] {
            for layout in &layouts {
                let (wanted, excerpt) =
                    (tensor.view(layout)?, Excerpt { tensor: source.clone(), layout: layout.clone() });
                assert_eq!(excerpt.to_tensor()?, wanted);
                let mut middle = vec![0; excerpt.bytes() / 2];
                excerpt.read(9, &mut middle)?;
                assert_eq!(middle, wanted.bytes()[9..][..middle.len()], "{layout:?}");
            }
        }
        Ok(())
    }
}
