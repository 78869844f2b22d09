//! Settles a program's remote buffers before it is compiled: assigns those that were left open, and moves the
//! tensors that are to be off the chip.

mod assign;
mod locate;

use crate::Result;
use crate::ir::Ir;

pub(crate) fn settle_remote_buffers(ir: &mut Ir) -> Result<()> {
    let mut ids = assign::assign(ir)?;
    locate::locate(ir, &mut ids)
}

/// The ids that the program mentions or registers.
struct Ids {
    taken: std::collections::BTreeSet<i64>,
    next: i64,
}

impl Ids {
    fn fresh(&mut self) -> i64 {
        while !self.taken.insert(self.next) {
            self.next += 1;
        }
        self.next
    }
}
