//! The boundary with onnxruntime's C API: `entry` is called by it, and `node` and `call` call it.
//!
//! Everything that leaves this module is safe to use. No panic unwinds into onnxruntime.
#![allow(unsafe_code)]

/// Calls a function of the API that returns a status. The arguments must be as that function requires.
macro_rules! ort {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $api.check(((*$api.0).$function)($($argument),*))
    };
}

mod call;
mod entry;
mod node;

use std::ffi::{CStr, CString};

pub(super) use call::{Call, Memory, share_among_threads};
pub use entry::{Library, register};
pub(super) use node::Node;
use ort_sys::{ONNXTensorElementDataType, OrtApi, OrtErrorCode, OrtStatusPtr};

use super::selection::is_shared;
use crate::error::guard;
use crate::tensor::DataType;
use crate::{ErrorKind, Result, ensure, error};

/// The version of the API, which is the minor version of onnxruntime: the first to show lists of strings.
const VERSION: u32 = 25;

/// onnxruntime's table of functions. It stays a pointer because the table may be shorter than `OrtApi`, whose
/// length depends on the features that other crates ask of `ort-sys`.
#[derive(Clone, Copy)]
struct Api(*const OrtApi);

// SAFETY: the table is a constant of onnxruntime, which outlives the libraries that it loads.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

impl Api {
    /// # Safety
    /// `status` is null, or ours to release.
    #[inline]
    unsafe fn check(self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: the message is a C string that lasts until the status is released.
        unsafe {
            let message =
                CStr::from_ptr(((*self.0).GetErrorMessage)(status.0)).to_string_lossy().into_owned();
            ((*self.0).ReleaseStatus)(status.0);
            Err(error!("onnxruntime: {message}"))
        }
    }

    /// Runs code on onnxruntime's behalf, and turns its error or panic into a status.
    #[inline]
    fn answer(self, code: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
        let Err(error) = guard(code) else { return OrtStatusPtr::default() };
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::Type | ErrorKind::Shape | ErrorKind::Attribute => {
                OrtErrorCode::ORT_INVALID_ARGUMENT
            }
            _ => OrtErrorCode::ORT_FAIL,
        };
        let message = c_string(&error.to_string());
        // SAFETY: every version has this function, which copies the message.
        unsafe { ((*self.0).CreateStatus)(code, message.as_ptr()) }
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Types are read as integers, since a later onnxruntime may have one that the enum lacks.
#[inline]
fn data_type(code: i32) -> Result<DataType> {
    let dtype = DataType::from_onnx_code(code.into())?;
    ensure!(is_shared(dtype), Type: "tensors of {dtype} cannot pass between onnxruntime and an op");
    Ok(dtype)
}

fn element_type(dtype: DataType) -> ONNXTensorElementDataType {
    let code = if is_shared(dtype) { dtype.onnx_code() } else { 0 };
    // SAFETY: the enum is an `i32` with ONNX's numbers for 0 and for every shared type.
    unsafe { std::mem::transmute::<i32, ONNXTensorElementDataType>(code) }
}
