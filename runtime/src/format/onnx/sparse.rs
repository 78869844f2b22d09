//! Sparse tensors, which are made dense as they are read.

use super::proto::SparseTensorProto;
use super::tensors::{TensorReader, in_tensor, shape_of};
use crate::limits::Limit;
use crate::tensor::{DataType, Tensor, TensorInfo, try_with_capacity};
use crate::{Context, Result, bail, ensure};

impl TensorReader {
    pub fn read_sparse(&self, proto: &SparseTensorProto) -> Result<Tensor> {
        let name = proto.values.as_ref().map_or("", |values| &values.name);
        self.densify(proto).map_err(|error| in_tensor(error, name))
    }

    fn densify(&self, proto: &SparseTensorProto) -> Result<Tensor> {
        let Some(values) = &proto.values else { bail!(Format: "a sparse tensor has no values") };
        let values = self.read_unnamed(values)?;
        let info = values.info().with_shape(shape_of(&proto.dims)?);
        let size = info.dtype().size().unwrap_or(size_of::<String>());
        let bytes = self.densified.get().saturating_add(info.len().saturating_mul(size));
        let fact = || format!("with this {info:?}, the sparse tensors take {bytes} bytes when dense");
        Limit::decompressed_bytes().check(bytes, fact)?;
        self.densified.set(bytes);
        let indices = match &proto.indices {
            Some(indices) => self.read_unnamed(indices).at(|| "its indices")?,
            None => Tensor::vector::<i64>([]),
        };
        let positions = positions(&indices, values.len(), &info)?;
        if info.dtype() == DataType::String {
            let mut strings = try_with_capacity(info.len())?;
            strings.resize(info.len(), String::new());
            positions
                .iter()
                .zip(values.strings()?)
                .for_each(|(&position, text)| strings[position].clone_from(text));
            return Tensor::from_strings(info.shape(), strings);
        }
        let mut dense = Tensor::zeros(info)?;
        let elements = dense.bytes_mut()?;
        for (position, value) in positions.iter().zip(values.try_bytes()?.chunks_exact(size)) {
            elements[position * size..][..size].copy_from_slice(value);
        }
        Ok(dense)
    }
}

/// The row-major position of each of `count` values, whose indices are either those or rows of coordinates.
fn positions(indices: &Tensor, count: usize, dense: &TensorInfo) -> Result<Vec<usize>> {
    let flat = [dense.len()];
    let dims = match *indices.shape() {
        [rows] if rows == count => &flat,
        [rows, columns] if rows == count && columns == dense.rank() => dense.shape(),
        _ => bail!(Format: "indices {:?} do not place {count} values in {dense:?}", indices.info()),
    };
    let coordinates = indices.to_i64s()?;
    let position = |row: usize| {
        let index = &coordinates[row * dims.len()..][..dims.len()];
        let inside = |(&at, &dim): (&i64, &usize)| usize::try_from(at).is_ok_and(|at| at < dim);
        ensure!(index.iter().zip(dims).all(inside), Format: "index {index:?} is outside {dense:?}");
        Ok(index.iter().zip(dims).fold(0, |position, (&at, &dim)| position * dim + at as usize))
    };
    (0..count).map(position).collect()
}
