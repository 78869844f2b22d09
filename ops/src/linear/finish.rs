//! What a product or a convolution does to its sums while they are in cache.

use opweave::prelude::*;

/// Calls `run` with the steps that follow the sums, if there are any: the affine ones, then the fused ops.
///
/// `affine` has three rows, each with a number for each column of the output. The first is added, the second
/// multiplies and the third is added, each with its own rounding. Fused ops could do the same, but they would
/// first copy each row to the size of a tile.
pub(crate) fn with_epilogue(
    affine: Option<&[f32]>,
    epilogue: Epilogue<'_, f32>,
    run: impl FnOnce(Epilogue<'_, f32>),
) {
    let Some(affine) = affine else { return run(epilogue) };
    let columns = affine.len() / 3;
    run(Epilogue::new(&|first, stride, rows| {
        let steps = [0, 1, 2].map(|step| &affine[step * columns..][first % columns..columns]);
        if epilogue.is_empty() {
            for row in rows {
                apply(steps, row);
            }
        } else {
            epilogue.apply_rows(first, stride, rows.map(|row| apply(steps, row)));
        }
    }));
}

fn apply<'a>([before, factors, after]: [&[f32]; 3], row: &'a mut [f32]) -> &'a mut [f32] {
    vectorize(
        #[inline(always)]
        || {
            for row in row.chunks_mut(before.len()) {
                for (((y, before), factor), after) in row.iter_mut().zip(before).zip(factors).zip(after) {
                    *y = (*y + before) * factor + after;
                }
            }
        },
    );
    row
}

/// Only patterns add the affine steps, and they run after differentiation.
pub(crate) fn check_no_affine(backward: &Backward) -> Result<()> {
    ensure!(backward.optional_input("affine")?.is_none(), Unsupported: "the affine steps have no gradient");
    Ok(())
}
