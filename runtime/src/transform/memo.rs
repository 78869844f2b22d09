//! Shares between plans what is computed from weights: folded tensors and prepared state.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Result;
use crate::ir::Operator;
use crate::tensor::{Layout, Tensor};

/// A tensor up to this size is known by its contents, since composites make theirs afresh for each plan.
/// A larger one is known by its address.
pub(super) const SMALL_BYTES: usize = 1024;

/// An input of a computation: a tensor, or a view of one.
type Operand = Option<(Tensor, Option<Layout>)>;

/// A result, with what it was computed from. It is remembered for as long as a plan holds it.
pub(crate) struct Remembered<V> {
    op: Operator,
    /// Holding these keeps their addresses from being reused.
    operands: Vec<Operand>,
    pub value: V,
}

pub(crate) struct Memo<V>(Mutex<FxHashMap<u64, Vec<Weak<Remembered<V>>>>>);

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V> Memo<V> {
    /// The result of `op` on `operands`, from `compute` unless it is still remembered.
    pub(crate) fn get(
        &self,
        op: &Operator,
        operands: Vec<Operand>,
        compute: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<Remembered<V>>> {
        let mut hasher = FxBuildHasher.build_hasher();
        op.definition().name.hash(&mut hasher);
        for (tensor, layout) in operands.iter().flatten() {
            layout.hash(&mut hasher);
            if is_small(tensor) {
                tensor.bytes().hash(&mut hasher)
            } else {
                tensor.identity().hash(&mut hasher)
            }
        }
        // Holding the lock while computing makes a second thread wait for the result and not repeat the work.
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
            return Ok(found);
        }
        let remembered = Arc::new(Remembered { op: op.clone(), operands, value: compute()? });
        if table.len() == table.capacity() {
            table.retain(|_, held| held.iter().any(|entry| entry.strong_count() > 0));
            let live = table.len();
            table.reserve(live);
        }
        let held = table.entry(hasher.finish()).or_default();
        held.retain(|entry| entry.strong_count() > 0);
        held.push(Arc::downgrade(&remembered));
        Ok(remembered)
    }
}

fn is_small(tensor: &Tensor) -> bool {
    tensor.byte_len() <= SMALL_BYTES
}

fn same(one: &Operand, other: &Operand) -> bool {
    let (Some((one, one_layout)), Some((other, other_layout))) = (one, other) else {
        return one.is_none() && other.is_none();
    };
    let same_data = if is_small(one) && is_small(other) {
        one == other
    } else {
        one.identity() == other.identity() && one.info() == other.info()
    };
    same_data && one_layout == other_layout
}
