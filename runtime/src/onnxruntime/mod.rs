//! The exporter: an op crate as a library of custom ops for onnxruntime.
//!
//! `selection` decides which ops go, and `schema` gives each a kernel for every combination of types.
//! onnxruntime then asks `shapes` about a node while it loads a model, and `kernel` or `composite` to run it.
//! Only `ffi` sees a pointer.

#[cfg(feature = "onnxruntime")]
mod attributes;
#[cfg(feature = "onnxruntime")]
mod composite;
#[cfg(feature = "onnxruntime")]
mod ffi;
#[cfg(feature = "onnxruntime")]
mod kernel;
#[cfg(feature = "onnxruntime")]
mod plan;
#[cfg(feature = "onnxruntime")]
mod schema;
// The command line lists what cannot go, whether or not the exporter is built.
pub(crate) mod selection;
#[cfg(feature = "onnxruntime")]
mod shapes;

#[cfg(feature = "onnxruntime")]
pub use ffi::{Library, register};

/// Makes the crate a library of custom ops for onnxruntime 1.25 or later. It needs the feature `onnxruntime`.
///
/// With no arguments the library holds the ops that this crate declares. Given domains, as in
/// `onnxruntime_library!("com.example", "com.example.text")`, it holds the ops of those domains from every
/// linked crate. `opweave ops --onnxruntime` says which ops cannot go, and why.
///
/// ```
/// #![forbid(unsafe_code)]
/// use opweave::prelude::*;
///
/// #[op(domain = "com.example", elementwise)]
/// fn twice<T: Real>(x: T) -> T {
///     x + x
/// }
///
/// opweave::onnxruntime_library!();
/// # fn main() {}
/// ```
///
/// Build the crate as a `cdylib`, and give the file to `SessionOptions.register_custom_ops_library`.
#[cfg(feature = "onnxruntime")]
#[macro_export]
macro_rules! onnxruntime_library {
    ($($domain:expr),* $(,)?) => {
        const _: () = {
            #[unsafe(no_mangle)]
            unsafe extern "system" fn RegisterCustomOps(
                options: *mut ::std::ffi::c_void,
                api: *const ::std::ffi::c_void,
            ) -> *mut ::std::ffi::c_void {
                static __LIBRARY: $crate::onnxruntime::Library =
                    $crate::onnxruntime::Library::new(::std::module_path!(), &[$($domain),*]);
                // SAFETY: no Rust code can name this function, and onnxruntime passes what `register` needs.
                unsafe { $crate::onnxruntime::register(&__LIBRARY, options, api) }
            }
        };
    };
}
