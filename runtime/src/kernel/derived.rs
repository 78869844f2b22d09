//! What an op works out from its attributes alone, such as a table to search.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::{Result, error};

/// Kept beside a node's op, whose attributes never change.
#[derive(Default)]
pub(crate) struct Derived(OnceLock<Arc<dyn Any + Send + Sync>>);

impl Derived {
    /// What `derive` gave before. An op that is called outside a node has no place to keep it.
    pub(crate) fn get<S: Any + Send + Sync>(
        place: Option<&Self>,
        derive: impl FnOnce() -> Result<S>,
    ) -> Result<Arc<S>> {
        let Some(Self(cell)) = place else { return derive().map(Arc::new) };
        let state = match cell.get() {
            Some(state) => state,
            None => {
                let state = derive()?;
                cell.get_or_init(|| Arc::new(state))
            }
        };
        state.clone().downcast().map_err(|_| error!(Internal: "the op has derived state of another type"))
    }
}
