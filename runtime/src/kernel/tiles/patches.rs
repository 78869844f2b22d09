//! Tiles of channels-last images, for methods that compute a square patch of pixels at a time.

#![allow(unsafe_code)]

use std::ops::Range;

use super::tile::Output;
use super::{Parts, Tile};
use crate::kernel::Pool;

/// Cuts a range of flat pixel numbers, in images of `[height, width]`, at the ends of rows: `(image, row, columns)`.
#[inline]
pub fn image_rows(
    [height, width]: [usize; 2],
    pixels: Range<usize>,
) -> impl Iterator<Item = (usize, usize, Range<usize>)> {
    (pixels.start / width..pixels.end.div_ceil(width)).map(move |line| {
        let cols = pixels.start.saturating_sub(line * width)..width.min(pixels.end - line * width);
        (line / height, line % height, cols)
    })
}

/// How an output of `[image, row, column, channel]` is cut into tasks, each a run of patches and a band of channels.
#[derive(Clone, Copy)]
pub struct PatchTiling {
    /// How many images there are.
    pub images: usize,
    /// The height and the width of each.
    pub size: [usize; 2],
    /// The pixels along a patch. Those at the bottom and the right of an image may be cut short.
    pub side: usize,
    /// How all the patches, in row-major order, are cut into runs.
    pub patches: Parts,
    /// How the channels are cut into bands. Neighbouring tasks have the same run.
    pub channels: Parts,
}

/// One task's part of the output.
pub struct PatchTask<'a, T> {
    tiling: &'a PatchTiling,
    output: &'a Output<'a, T>,
    run: usize,
    band: usize,
}

/// The patches of a task that lie side by side in one image.
pub struct PatchRow<'a, T, const N: usize> {
    /// The number of the image.
    pub image: usize,
    /// The row of the image at which they start.
    pub row: usize,
    /// Their columns of the image.
    pub cols: Range<usize>,
    /// For each of their rows that is inside the image, a tile of `[column, channel]`.
    pub lines: [Option<Tile<'a, T>>; N],
}

impl PatchTiling {
    fn grid(&self) -> [usize; 2] {
        self.size.map(|len| len.div_ceil(self.side))
    }

    /// Calls `f` for each task, giving each thread one of `states`.
    ///
    /// # Panics
    /// Before any task starts, unless `data` is the output, and `patches` has as many as there are.
    pub fn for_each<T: Send, S>(
        &self,
        pool: &Pool,
        data: &mut [T],
        states: impl Iterator<Item = S> + Send,
        f: impl Fn(&mut S, PatchTask<'_, T>) + Sync,
    ) {
        let len = [self.size[0], self.size[1], self.channels.total()]
            .into_iter()
            .try_fold(self.images, usize::checked_mul);
        assert_eq!(len, Some(data.len()), "the output must hold every pixel");
        if data.is_empty() {
            return;
        }
        let [down, across] = self.grid();
        assert_eq!(self.patches.total(), self.images * down * across, "the runs must cover the patches");
        let (output, bands) = (Output::new(data), self.channels.count());
        pool.for_each_index_with(states, self.patches.count() * bands, |state, task| {
            f(state, PatchTask { tiling: self, output: &output, run: task / bands, band: task % bands });
        });
    }
}

impl<'a, T> PatchTask<'a, T> {
    /// The number of its run of patches.
    pub fn run(&self) -> usize {
        self.run
    }

    /// The number of its band of channels.
    pub fn band(&self) -> usize {
        self.band
    }

    /// Its patches, a row of them at a time.
    ///
    /// # Panics
    /// If a patch has more than `N` rows.
    #[inline]
    pub fn into_rows<const N: usize>(self) -> impl Iterator<Item = PatchRow<'a, T, N>> {
        let PatchTiling { size: [height, width], side, patches, channels, .. } = *self.tiling;
        assert!(side <= N, "there must be room for each row of a patch");
        let (band, channels) = (channels.part(self.band), channels.total());
        image_rows(self.tiling.grid(), patches.part(self.run)).map(move |(image, patch_row, patch_cols)| {
            let (row, cols) =
                (patch_row * side, patch_cols.start * side..width.min(patch_cols.end.saturating_mul(side)));
            let lines = std::array::from_fn(|line| {
                (line < side && row + line < height).then(|| {
                    let first = ((image * height + row + line) * width + cols.start) * channels + band.start;
                    // SAFETY: these pixels belong to this task's patches, and these channels to its band. The pool
                    // gives each task once, and this consumes it. Every pixel is inside the output, as was checked,
                    // so `first` has not wrapped onto another.
                    unsafe { self.output.tile(first, [cols.len(), band.len()], channels) }
                })
            });
            PatchRow { image, row, cols, lines }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_cover_each_element_once_and_know_its_place() {
        let (patches, channels) = (Parts::new(2 * 2 * 3, 1, 5), Parts::new(5, 2, 2));
        let tiling = PatchTiling { images: 2, size: [5, 7], side: 3, patches, channels };
        let mut data = vec![0; 2 * 5 * 7 * 5];
        tiling.for_each(&Pool::new(3).unwrap(), &mut data, std::iter::repeat(()), |(), task| {
            let band = channels.part(task.band());
            for PatchRow { image, row, cols, lines } in task.into_rows::<3>() {
                for (row, mut line) in (row..).zip(lines.into_iter().flatten()) {
                    for (col, pixel) in cols.clone().zip(line.rows()) {
                        for (channel, element) in band.clone().zip(pixel) {
                            *element += 1 + ((image * 5 + row) * 7 + col) * 5 + channel;
                        }
                    }
                }
            }
        });
        assert!(data.iter().copied().eq(1..=data.len()));
    }
}
