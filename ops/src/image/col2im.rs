//! Folding sliding blocks back into an image.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::{known_ints, listed, product, sizes};
use crate::compose::shape::{reshape, slice, sum_into};
use crate::compose::table::table;

/// Adds each column to the block of an image that it stands for, as a window slides over that image.
#[op(domain = ONNX, name = "Col2Im", since = 18, composite, samples = samples::col2_im)]
pub fn col2_im(
    g: &mut Graph,
    /// A row for each channel and position in the block, and a column for each place of the window.
    #[shape(n, rows, columns)]
    x: Value,
    #[known] image_shape: Value<i64>,
    #[known] block_shape: Value<i64>,
    #[attr] dilations: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
    #[dim] n: usize,
    #[dim] rows: usize,
    #[dim] columns: usize,
) -> Result<Value> {
    let image = sizes("image_shape", &known_ints(g, image_shape)?)?;
    let block = sizes("block_shape", &known_ints(g, block_shape)?)?;
    let (rank, area) = (image.len(), product(&block));
    let (ones, zeros) = (vec![1; rank], vec![0; 2 * rank]);
    let dilations = listed(dilations).unwrap_or(&ones);
    let strides = listed(strides).unwrap_or(&ones);
    let pads = listed(pads).unwrap_or(&zeros);
    for (name, list) in [("block_shape", &*block), ("dilations", dilations), ("strides", strides)] {
        ensure!(
            list.len() == rank && !list.contains(&0),
            "`{name}` is {list:?}, but it must hold {rank} positive numbers"
        );
    }
    ensure!(pads.len() == 2 * rank, Attribute: "`pads` is {pads:?}, but it must hold two amounts for each of {rank} axes");

    let padded: Shape =
        (0..rank).map(|i| image[i].saturating_add(pads[i]).saturating_add(pads[rank + i])).collect();
    let room = |i: usize| padded[i].checked_sub(1)?.checked_sub(dilations[i].checked_mul(block[i] - 1)?);
    let places: Shape = (0..rank).map(|i| room(i).map_or(0, |room| room / strides[i] + 1)).collect();
    let fits = rows.is_multiple_of(area) && columns == product(&places);
    ensure!(fits, Shape: "blocks of {block} at {places} places do not give {rows} rows and {columns} columns");
    let whole = [&[n, rows / area], &*padded].concat();
    TensorInfo::new(DataType::U8, &whole).bytes()?;

    let targets = table(g, &[area, columns], |at| {
        let (mut within, mut place, mut target, mut step) = (at / columns, at % columns, 0, 1);
        for i in (0..rank).rev() {
            target += (within % block[i] * dilations[i] + place % places[i] * strides[i]) * step;
            (within, place, step) = (within / block[i], place / places[i], step * padded[i]);
        }
        target as i64
    })?;
    let sums = sum_into(g, x, 2, targets.erase(), &[n, rows / area, product(&padded)])?;
    let sums = reshape(g, sums, &whole)?;
    (0..rank).try_fold(sums, |y, i| slice(g, y, i + 2, pads[i]..pads[i] + image[i]))
}
