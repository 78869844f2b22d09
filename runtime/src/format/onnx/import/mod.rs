//! Reads a model into a graph.
//!
//! Only the inputs' types are trusted. Exporters leave `value_info` and the outputs' shapes stale, so every
//! other type is inferred. Nothing recurses but on nesting, which is limited.

mod attributes;
mod functions;
mod graphs;
mod library;
mod nodes;
mod scope;
mod sort;

use std::path::Path;

use self::library::Library;
use self::scope::Scope;
use super::ModelFile;
use crate::format::DEFAULT_EXPANSION_LIMIT;
use crate::format::files::quoted;
use crate::ir::Graph;
use crate::{Context, Result};

/// Reads the model in a file. Large weights are mapped, not copied, so the files must not change while
/// the graph, or a session made from it, is alive.
pub fn load(path: impl AsRef<Path>) -> Result<Graph> {
    Limits::default().load(path)
}

/// Reads a model that is in memory. It cannot have external data.
pub fn from_bytes(bytes: Vec<u8>) -> Result<Graph> {
    Limits::default().read(bytes)
}

/// How far a small file may grow as it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How deep subgraphs and function calls may be nested, together. The default is 64.
    pub nesting: usize,
    /// How many nodes function calls may expand to; a KiB of a function's text counts as one more.
    /// The default is 1,000,000.
    pub inlined_nodes: usize,
    /// How many bytes a sparse tensor may take once it is dense. The default is 4 GiB.
    pub dense_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { nesting: 64, inlined_nodes: 1_000_000, dense_bytes: DEFAULT_EXPANSION_LIMIT }
    }
}

impl Limits {
    /// As [`load`], within these limits.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Graph> {
        let path = path.as_ref();
        self.import(ModelFile::open(path)?).at(|| quoted(path))
    }

    /// As [`from_bytes`], within these limits.
    pub fn read(self, bytes: Vec<u8>) -> Result<Graph> {
        self.import(ModelFile::from_bytes(bytes)?)
    }

    fn import(self, file: ModelFile) -> Result<Graph> {
        let file = file.with_expansion_limit(self.dense_bytes);
        let library = Library::of(file.model())?;
        let main = file.model().graph.as_ref().expect("a model file has a graph");
        library.check_supported(main)?;
        let (graphs, scopes) = (Vec::new(), Vec::new());
        Importer { file: &file, library: &library, limits: self, graphs, scopes, inlined: 0 }
            .graph(main, None)
    }
}

struct Importer<'m> {
    file: &'m ModelFile,
    library: &'m Library<'m>,
    limits: Limits,
    /// The graphs being built, outermost first. Nodes are added to the last.
    graphs: Vec<Graph>,
    /// The graphs and function bodies being read, outermost first. Names are looked up from the last.
    scopes: Vec<Scope<'m>>,
    /// How much of [`Limits::inlined_nodes`] is spent.
    inlined: usize,
}
