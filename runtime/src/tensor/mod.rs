//! Data types, shapes, layouts, regions and host tensors: the vocabulary of everything else.

mod bits;
mod bools;
mod convert;
mod data_type;
mod element;
mod excerpt;
mod file;
mod forms;
mod growing;
mod heap;
mod host;
mod info;
mod layout;
mod minifloat;
mod narrow;
mod overlap;
mod pages;
mod positioned;
mod region;
mod region_map;
mod shape;
mod shuffle;
mod stack;
mod storage;
mod strided;
#[cfg(test)]
pub(crate) mod tests;
mod weight;

pub(crate) use bits::unpack_bits;
pub use data_type::DataType;
pub use element::{Complex64, Complex128, Element};
pub(crate) use excerpt::{Excerpt, ExcerptId};
pub(crate) use file::{FileId, Reader, SourceFile};
pub(crate) use growing::Window;
pub use half::{bf16, f16};
pub(crate) use heap::release_free_heap;
pub use host::Tensor;
pub use info::TensorInfo;
pub use layout::{Layout, Offsets};
pub use narrow::{
    F4E2M1, F6E2M3, F6E3M2, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, I2, I4, Rounding, U2, U4,
    check_log2_scale,
};
pub(crate) use pages::Pages;
pub(crate) use positioned::{read_at, write_at};
pub use region::{Access, Region};
pub use shape::{Shape, broadcast_shapes, broadcastable, normalize_axis, reduction_axes};
pub(crate) use storage::out_of_memory;
pub use storage::{room_for_strings, try_with_capacity};
pub use strided::{copy_strided, scatter_strided};
pub(crate) use weight::PackedForm;
