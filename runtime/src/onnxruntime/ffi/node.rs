//! A node of a model that onnxruntime is loading. It shows one way when asked for shapes, and another when its
//! kernel is made.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr;

use ort_sys::{OrtKernelInfo, OrtOpAttr, OrtOpAttrType, OrtShapeInferContext, OrtValue};

use super::call::Foreign;
use super::{Api, c_string, data_type, element_type};
use crate::format::onnx::text;
use crate::ir::{AttrValue, Extent};
use crate::onnxruntime::attributes::Attributed;
use crate::onnxruntime::shapes::Outline;
use crate::{Result, bail};

/// Calls a function twice: with no buffer to learn the length, and then with one of that length.
fn filled<T: Clone + Default>(mut get: impl FnMut(*mut T, &mut usize) -> Result<()>) -> Result<Vec<T>> {
    let mut len = 0;
    let asked = get(ptr::null_mut(), &mut len);
    let mut items = vec![T::default(); len];
    if len == 0 { asked } else { get(items.as_mut_ptr(), &mut len) }.map(|()| items)
}

fn terminated(bytes: &[u8]) -> String {
    text(bytes.strip_suffix(&[0]).unwrap_or(bytes))
}

fn floats(values: Vec<f32>) -> AttrValue {
    AttrValue::Floats(values.into_iter().map(f64::from).collect())
}

/// # Safety
/// `value` is a tensor in host memory, and ours to release.
unsafe fn take_tensor(api: Api, value: *mut OrtValue) -> Result<AttrValue> {
    // SAFETY: it is released only once it has been copied.
    unsafe {
        let tensor = Foreign::new(api, value).and_then(|tensor| tensor.copy(api));
        ((*api.0).ReleaseValue)(value);
        tensor.map(AttrValue::Tensor)
    }
}

/// A node whose kernel is being made.
#[derive(Clone, Copy)]
pub(in crate::onnxruntime) struct Node<'a>(Api, *const OrtKernelInfo, PhantomData<&'a ()>);

impl Node<'_> {
    /// # Safety
    /// `info` outlives the result.
    pub(super) unsafe fn new(api: Api, info: *const OrtKernelInfo) -> Self {
        Self(api, info, PhantomData)
    }

    pub fn name(&self) -> Result<String> {
        // SAFETY: the info is alive, and `filled` gives a buffer with its length.
        let name =
            filled::<u8>(|to, len| unsafe { ort!(self.0, KernelInfo_GetNodeName(self.1, to.cast(), len)) });
        Ok(terminated(&name?))
    }

    /// How many inputs it has, with those that are left out.
    pub fn input_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the info is alive.
        unsafe { ort!(self.0, KernelInfo_GetInputCount(self.1, &mut count)) }?;
        Ok(count)
    }

    /// That of an absent output is empty.
    pub fn output_names(&self) -> Result<Vec<String>> {
        let (Self(api, info, _), mut count) = (*self, 0);
        // SAFETY: the info is alive, each index is below the count, and `filled` gives a buffer with its length.
        unsafe {
            ort!(api, KernelInfo_GetOutputCount(info, &mut count))?;
            let name = |index| {
                filled::<u8>(|to, len| ort!(api, KernelInfo_GetOutputName(info, index, to.cast(), len)))
            };
            (0..count).map(|index| Ok(terminated(&name(index)?))).collect()
        }
    }

    /// Whether an input is there, and is an initializer that no run can override.
    pub fn is_constant(&self, input: usize) -> bool {
        let (mut constant, mut value) = (0, ptr::null());
        // SAFETY: the info is alive, and checks the index.
        let asked = unsafe {
            ort!(self.0, KernelInfoGetConstantInput_tensor(self.1, input, &mut constant, &mut value))
        };
        asked.is_ok() && constant != 0
    }

    /// An entry of the session's configuration.
    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        let (Self(api, info, _), key, mut entries) = (*self, c_string(key), ptr::null_mut());
        // SAFETY: the entries are ours to release, and a value is null or a C string that they hold.
        unsafe {
            ort!(api, KernelInfo_GetConfigEntries(info, &mut entries))?;
            let value = ((*api.0).GetKeyValue)(entries, key.as_ptr());
            let value = (!value.is_null()).then(|| text(CStr::from_ptr(value).to_bytes()));
            ((*api.0).ReleaseKeyValuePairs)(entries);
            Ok(value)
        }
    }
}

impl Attributed for Node<'_> {
    /// A getter of one value fails alike for a missing attribute and for one of another type. A getter of lists
    /// fails only for a missing one, and gives an empty list for any other type. So each is tried in turn.
    fn attribute(&self, name: &str) -> Result<Option<AttrValue>> {
        let (Self(api, info, _), owned) = (*self, c_string(name));
        let name = owned.as_ptr();
        let (mut int, mut float, mut tensor, mut allocator) = (0, 0.0, ptr::null_mut(), ptr::null_mut());
        let (mut strings, mut count) = (ptr::null_mut::<*mut c_char>(), 0);
        // SAFETY: the info is alive, and `filled` gives a buffer with its length. The tensor, the list of
        // `count` C strings and each of those strings are ours to free.
        unsafe {
            let Ok(ints) =
                filled(|to, len| ort!(api, KernelInfoGetAttributeArray_int64(info, name, to, len)))
            else {
                return Ok(None);
            };
            ort!(api, GetAllocatorWithDefaultOptions(&mut allocator))?;
            let string =
                filled::<u8>(|to, len| ort!(api, KernelInfoGetAttribute_string(info, name, to.cast(), len)));
            let reals = filled(|to, len| ort!(api, KernelInfoGetAttributeArray_float(info, name, to, len)))?;
            Ok(Some(if ort!(api, KernelInfoGetAttribute_int64(info, name, &mut int)).is_ok() {
                AttrValue::Int(int)
            } else if ort!(api, KernelInfoGetAttribute_float(info, name, &mut float)).is_ok() {
                AttrValue::Float(float.into())
            } else if let Ok(string) = string {
                AttrValue::String(terminated(&string))
            } else if ort!(api, KernelInfoGetAttribute_tensor(info, name, allocator, &mut tensor)).is_ok() {
                take_tensor(api, tensor)?
            } else if !reals.is_empty() {
                floats(reals)
            } else {
                ort!(
                    api,
                    KernelInfoGetAttributeArray_string(info, name, allocator, &mut strings, &mut count)
                )?;
                if count == 0 {
                    return Ok(Some(AttrValue::Ints(ints)));
                }
                let list = std::slice::from_raw_parts(strings, count);
                let texts = list.iter().map(|&string| text(CStr::from_ptr(string).to_bytes())).collect();
                list.iter().try_for_each(|&string| ort!(api, AllocatorFree(allocator, string.cast())))?;
                ort!(api, AllocatorFree(allocator, strings.cast()))?;
                AttrValue::Strings(texts)
            }))
        }
    }
}

/// A node whose output shapes are asked for.
#[derive(Clone, Copy)]
pub(super) struct Query<'a>(Api, *mut OrtShapeInferContext, PhantomData<&'a ()>);

impl Query<'_> {
    /// # Safety
    /// `context` outlives the result.
    pub(super) unsafe fn new(api: Api, context: *mut OrtShapeInferContext) -> Self {
        Self(api, context, PhantomData)
    }

    pub(super) fn inputs(&self) -> Result<Vec<Option<Outline>>> {
        let mut count = 0;
        // SAFETY: the context is alive.
        unsafe { ort!(self.0, ShapeInferContext_GetInputCount(self.1, &mut count)) }?;
        (0..count).map(|index| self.input(index)).collect()
    }

    fn input(&self, index: usize) -> Result<Option<Outline>> {
        let (Self(api, context, _), mut info, mut code, mut rank) = (*self, ptr::null_mut(), 0_i32, 0);
        // SAFETY: the index is below the count. The context owns the info and its names, which are C strings,
        // and each buffer is passed with its length.
        unsafe {
            ort!(api, ShapeInferContext_GetInputTypeShape(context, index, &mut info))?;
            ort!(api, GetTensorElementType(info, (&raw mut code).cast()))?;
            if code == 0 {
                return Ok(None);
            }
            ort!(api, GetDimensionsCount(info, &mut rank))?;
            let (mut sizes, mut names) = (vec![-1; rank], vec![c"".as_ptr(); rank]);
            ort!(api, GetDimensions(info, sizes.as_mut_ptr(), rank))?;
            ort!(api, GetSymbolicDimensions(info, names.as_mut_ptr(), rank))?;
            let axis = |(size, name)| match (usize::try_from(size), CStr::from_ptr(name).to_str()) {
                (Ok(size), _) => Extent::Fixed(size),
                (_, Ok(name)) if !name.is_empty() => Extent::Named(name.to_owned()),
                _ => Extent::Unknown,
            };
            Ok(Some(Outline {
                dtype: data_type(code)?,
                axes: sizes.into_iter().zip(names).map(axis).collect(),
            }))
        }
    }

    /// # Safety
    /// The node has this output, or onnxruntime is recent enough to check that it has.
    pub(super) unsafe fn set_output(&self, index: usize, outline: &Outline) -> Result<()> {
        let axis = |axis: &Extent| match axis {
            Extent::Fixed(size) => (*size as i64, CString::default()),
            Extent::Named(name) => (-1, c_string(name)),
            Extent::Unknown => (-1, CString::default()),
        };
        let (sizes, owned): (Vec<_>, Vec<_>) = outline.axes.iter().map(axis).unzip();
        let mut names: Vec<_> = owned.iter().map(|name| name.as_ptr()).collect();
        let (Self(api, context, _), mut info) = (*self, ptr::null_mut());
        // SAFETY: the info is ours until released, and copies the buffers, which are passed with their lengths.
        unsafe {
            ort!(api, CreateTensorTypeAndShapeInfo(&mut info))?;
            let set = ort!(api, SetTensorElementType(info, element_type(outline.dtype)))
                .and_then(|()| ort!(api, SetDimensions(info, sizes.as_ptr(), sizes.len())))
                .and_then(|()| ort!(api, SetSymbolicDimensions(info, names.as_mut_ptr(), names.len())))
                .and_then(|()| ort!(api, ShapeInferContext_SetOutputTypeShape(context, index, info)));
            ((*api.0).ReleaseTensorTypeAndShapeInfo)(info);
            set
        }
    }

    /// The values of an attribute whose type is `kind`.
    fn values<T: bytemuck::Pod>(&self, attribute: *const OrtOpAttr, kind: OrtOpAttrType) -> Result<Vec<T>> {
        let mut bytes = 0;
        // SAFETY: the context owns the attribute, and `filled` gives a buffer with its length. Words align it.
        let words = filled::<u64>(|to, len| unsafe {
            let read = ort!(self.0, ReadOpAttr(attribute, kind, to.cast(), *len * 8, &mut bytes));
            *len = bytes.div_ceil(8);
            read
        })?;
        Ok(bytemuck::cast_slice(&bytemuck::cast_slice::<_, u8>(&words)[..bytes]).to_vec())
    }
}

impl Attributed for Query<'_> {
    fn attribute(&self, name: &str) -> Result<Option<AttrValue>> {
        use OrtOpAttrType::*;
        let (Self(api, context, _), name) = (*self, c_string(name));
        let (mut attribute, mut kind, mut tensor) = (ptr::null(), 0_i32, ptr::null_mut());
        // SAFETY: the context is alive, and owns the attribute. The tensor is ours to release.
        unsafe {
            if ort!(api, ShapeInferContext_GetAttribute(context, name.as_ptr(), &mut attribute)).is_err() {
                return Ok(None);
            }
            ort!(api, OpAttr_GetType(attribute, (&raw mut kind).cast()))?;
            if kind == ORT_OP_ATTR_TENSOR as i32 {
                ort!(api, OpAttr_GetTensorAttributeAsOrtValue(attribute, &mut tensor))?;
                return take_tensor(api, tensor).map(Some);
            }
        }
        let is = |known: OrtOpAttrType| kind == known as i32;
        Ok(Some(match () {
            () if is(ORT_OP_ATTR_INT) => AttrValue::Int(self.values(attribute, ORT_OP_ATTR_INT)?[0]),
            () if is(ORT_OP_ATTR_INTS) => AttrValue::Ints(self.values(attribute, ORT_OP_ATTR_INTS)?),
            () if is(ORT_OP_ATTR_FLOAT) => {
                AttrValue::Float(self.values::<f32>(attribute, ORT_OP_ATTR_FLOAT)?[0].into())
            }
            () if is(ORT_OP_ATTR_FLOATS) => floats(self.values(attribute, ORT_OP_ATTR_FLOATS)?),
            () if is(ORT_OP_ATTR_STRING) => {
                AttrValue::String(text(&self.values(attribute, ORT_OP_ATTR_STRING)?))
            }
            () if is(ORT_OP_ATTR_STRINGS) => {
                let bytes = self.values::<u8>(attribute, ORT_OP_ATTR_STRINGS)?;
                AttrValue::Strings(bytes.split_inclusive(|&byte| byte == 0).map(terminated).collect())
            }
            () => bail!(Attribute: "it is of a type that a custom op cannot read"),
        }))
    }
}
