//! Passes from graph to graph. All but `specialize` take a graph whose shapes are all known.

mod fold;
mod fuse;
mod memo;
mod prune;
mod specialize;

pub(crate) use fold::{Folder, Folding, Folds};
pub(crate) use fuse::fuse;
pub(crate) use memo::{Memo, Remembered};
pub(crate) use prune::prune;
pub(crate) use specialize::{Cursor, Cut, Environment, Guard, Held, Knowledge, Segment, Source, specialize};
