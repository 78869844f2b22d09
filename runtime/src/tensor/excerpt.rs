//! Reads part of a host tensor without mapping it in.
//!
//! Pages of a map that were touched count as the process's memory, and touching one beyond the end of a file
//! that was cut short raises a signal. Positioned reads have neither fault.

use std::fs::File;
use std::io::ErrorKind;

use super::mapped::cut_short;
use super::positioned::read_at;
use super::{Layout, Tensor, TensorInfo, copy_strided};
use crate::{Context, Result};

/// Runs that lie closer together than this are read through a window, since a system call costs about as much
/// as copying this many bytes.
const NEAR_BYTES: usize = 2048;
const WINDOW_BYTES: usize = 32 << 10;

/// The elements that a layout picks out of a tensor. No stride is negative.
#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    pub tensor: Tensor,
    pub layout: Layout,
}

impl Excerpt {
    pub fn whole(tensor: &Tensor) -> Self {
        Self { layout: Layout::contiguous(tensor.shape()), tensor: tensor.clone() }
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
        self.tensor.file_range().is_some()
    }

    /// A tensor that depends on no file.
    pub fn to_tensor(&self) -> Result<Tensor> {
        if !self.is_in_file() {
            return self.tensor.view(&self.layout);
        }
        let mut tensor = Tensor::zeros(self.info())?;
        self.read(0, tensor.bytes_mut()?)?;
        Ok(tensor)
    }

    /// Fills `into` with the elements' bytes in row-major order, from byte `first` on.
    pub fn read(&self, first: usize, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        let runs = Runs::of(&self.layout, self.element_size());
        let Some((mapped, range)) = self.tensor.file_range() else {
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
        let read = mapped.with_file(|file| {
            if runs.pitch() >= NEAR_BYTES {
                return runs.each(first, into, |at, part| read_part(file, range.start + at, part));
            }
            let (mut window, mut held) = ([0; WINDOW_BYTES], 0..0);
            runs.each(first, into, |at, part| {
                if at < held.start || at + part.len() > held.end {
                    held = at..range.len().min(at + WINDOW_BYTES);
                    read_part(file, range.start + at, &mut window[..held.len()])?;
                }
                part.copy_from_slice(&window[at - held.start..][..part.len()]);
                Ok(())
            })
        });
        read.at(|| mapped.place())
    }
}

fn read_part(file: &File, at: usize, into: &mut [u8]) -> Result<()> {
    read_at(file, at as u64, into).map_err(|fault| match fault.kind() {
        ErrorKind::UnexpectedEof => cut_short(),
        _ => fault.into(),
    })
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
    use crate::tensor::MappedFile;

    #[test]
    fn any_part_of_any_layout_reads_as_its_view() -> Result<()> {
        let tensor = Tensor::new([6, 20, 700], (0..84_000).collect::<Vec<u32>>())?;
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&[&[7], tensor.bytes()].concat())?;
        let stored = |mapped| Tensor::from_file(tensor.info().clone(), Arc::new(mapped), 1..336_001);
        let map = || MappedFile::new(file.reopen()?, file.path());
        let whole = Layout::contiguous(tensor.shape());
        let layouts = [
            whole.slice(2, 5, 600, 1)?,
            whole.slice(1, 3, 4, 2)?.slice(2, 1, 9, 3)?,
            whole.slice(0, 5, 1, 1)?.permute(&[2, 0, 1])?,
            whole.slice(2, 699, 1, 1)?,
            whole,
        ];
        for source in [stored(map()?)?, stored(map()?.closed())?, tensor.clone()] {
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
