//! ONNX wants every value of a model to have a name of its own, whichever graph it is in.

use rustc_hash::FxHashMap;

/// The names given so far, each with the last number that was tried after it.
#[derive(Default)]
pub(super) struct Names(FxHashMap<String, usize>);

impl Names {
    /// `wanted` if it is free, and otherwise that with a number.
    pub fn unique(&mut self, wanted: &str) -> String {
        let (mut name, mut number) = (wanted.to_owned(), self.0.get(wanted).copied().unwrap_or(0));
        while name.is_empty() || self.0.contains_key(&name) {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        self.0.insert(name.clone(), 0);
        self.0.insert(wanted.to_owned(), number);
        name
    }
}
