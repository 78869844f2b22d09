//! Knows the arrays that runs have returned when they are fed back, so that a cache can grow in place.
//!
//! A cache that has grown shares its memory with the one before, so its array is read-only. It is returned so only to a
//! caller who feeds it back; any other gets an array of its own. Arrays are known by their addresses, since they often
//! come back through another library.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::dtypes::from_numpy;
use super::memory::data;
use crate::tensor::{Tensor, TensorInfo};

/// By address, and then by age. A cache that has grown has its tensor.
type Returned = BTreeMap<(usize, u64), Option<Tensor>>;

fn returned() -> MutexGuard<'static, Returned> {
    static RETURNED: Mutex<Returned> = Mutex::new(BTreeMap::new());
    RETURNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An array is known for as long as this lives.
pub(super) struct Entry((usize, u64));

impl Entry {
    pub(super) fn new(address: usize, grown: Option<Tensor>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let key = (address, COUNT.fetch_add(1, Ordering::Relaxed));
        returned().insert(key, grown);
        Self(key)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        returned().remove(&self.0);
    }
}

/// `None` unless an object starts where an array that a run returned does. Then its tensor, if it is a cache that has grown.
pub(in crate::python) fn find(object: &Bound<'_, PyAny>) -> Option<Option<Tensor>> {
    let array = object.cast::<PyUntypedArray>().ok()?;
    let address = data(array).addr();
    let there: Vec<_> =
        returned().range((address, 0)..=(address, u64::MAX)).map(|(_, grown)| grown.clone()).collect();
    let is_same = |tensor: &Tensor| {
        let (descr, Some((_, _, layout))) = (array.dtype(), tensor.as_grown()) else { return false };
        let mut axes = array.strides().iter().zip(layout.strides()).zip(tensor.shape());
        descr.is_native_byteorder() != Some(false)
            && from_numpy(&descr).is_ok_and(|dtype| dtype == tensor.dtype())
            && array.shape() == tensor.shape()
            && axes
                .all(|((&bytes, &elements), &len)| len == 1 || bytes == elements * descr.itemsize() as isize)
    };
    (!there.is_empty()).then(|| there.into_iter().flatten().find(is_same))
}

/// Whether a tensor is a cache that has grown from one of these.
pub(in crate::python) fn follows_one_of(tensor: &Tensor, fed_back: &[TensorInfo]) -> bool {
    let Some((axis, ..)) = tensor.as_grown() else { return false };
    let is_before = |past: &TensorInfo| {
        let mut axes = past.shape().iter().zip(tensor.shape()).enumerate();
        past.rank() == tensor.shape().len()
            && axes.all(|(other, (past, present))| other == axis || past == present)
    };
    fed_back.iter().any(is_before)
}
