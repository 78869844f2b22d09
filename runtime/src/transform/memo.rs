//! Shares between plans and sessions what is computed from weights: folded tensors and prepared state.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::ir::Operator;
use crate::tensor::{Layout, Tensor, TensorInfo};

/// A tensor up to this size is no weight: it is folded as soon as it is met, and so is made afresh for each plan.
/// It is known by its contents, and a larger one by its address.
pub(super) const SMALL_BYTES: usize = 16 << 10;

/// An input of a computation.
pub(crate) enum Operand {
    Absent,
    /// One of which only the type and the shape are read.
    Info(Option<TensorInfo>),
    /// A tensor, or a view of one.
    Tensor(Tensor, Option<Layout>),
    /// An output of the computation with this id.
    Result(u64, u32),
}

/// A result, with what it was computed from. It is remembered for as long as a plan holds it.
pub(crate) struct Remembered<V> {
    op: Operator,
    /// Holding these keeps their addresses from being reused.
    operands: Vec<Operand>,
    /// No other has it, even once this one is forgotten.
    pub id: u64,
    pub value: V,
}

pub(crate) struct Memo<V>(Mutex<FxHashMap<u64, Vec<Weak<Remembered<V>>>>>);

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Default> Memo<V> {
    /// The place for the result of `op` on `operands`, which is empty unless that is still remembered.
    pub(crate) fn get(&self, op: &Operator, operands: Vec<Operand>) -> Arc<Remembered<V>> {
        let mut hasher = FxBuildHasher.build_hasher();
        op.definition().name.hash(&mut hasher);
        for operand in &operands {
            match operand {
                Operand::Tensor(tensor, layout) if is_small(tensor) => {
                    (tensor.bytes(), layout).hash(&mut hasher)
                }
                Operand::Tensor(tensor, layout) => (tensor.identity(), layout).hash(&mut hasher),
                Operand::Result(id, output) => (id, output).hash(&mut hasher),
                Operand::Absent | Operand::Info(_) => {}
            }
        }
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let matches = |held: &Arc<Remembered<V>>| {
            std::ptr::eq(held.op.definition(), op.definition())
                && held.operands.len() == operands.len()
                && held.operands.iter().zip(&operands).all(|(held, given)| same(held, given))
                && held.op.attributes() == op.attributes()
        };
        if let Some(found) =
            table.get(&hasher.finish()).and_then(|held| held.iter().filter_map(Weak::upgrade).find(matches))
        {
            return found;
        }
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let remembered = Arc::new(Remembered { op: op.clone(), operands, id, value: V::default() });
        if table.len() == table.capacity() {
            table.retain(|_, held| held.iter().any(|entry| entry.strong_count() > 0));
            let live = table.len();
            table.reserve(live);
        }
        let held = table.entry(hasher.finish()).or_default();
        held.retain(|entry| entry.strong_count() > 0);
        held.push(Arc::downgrade(&remembered));
        remembered
    }
}

fn is_small(tensor: &Tensor) -> bool {
    tensor.byte_len() <= SMALL_BYTES && tensor.dtype().size().is_some() && !tensor.is_in_file()
}

fn same(one: &Operand, other: &Operand) -> bool {
    match (one, other) {
        (Operand::Absent, Operand::Absent) => true,
        (Operand::Info(one), Operand::Info(other)) => one == other,
        (Operand::Result(one, output), Operand::Result(other, other_output)) => {
            (one, output) == (other, other_output)
        }
        (Operand::Tensor(one, layout), Operand::Tensor(other, other_layout)) => {
            let is_same_data = if is_small(one) && is_small(other) {
                one == other
            } else {
                one.identity() == other.identity() && one.info() == other.info()
            };
            is_same_data && layout == other_layout
        }
        _ => false,
    }
}
