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

use rustc_hash::FxHashMap;

use self::library::{Function, Library};
use self::scope::Scope;
use super::ModelFile;
use crate::format::files::quoted;
use crate::ir::{Graph, Metadata};
use crate::watch::Watch;
use crate::{Context, Result};

/// Reads the model in a file. [`Limits`](crate::Limits) bound how far a small file may grow.
///
/// Large weights stay in their files until they are needed. A [`Session`](crate::Session) with no memory size reads
/// them all when it is made, for the graph and its clones too. Until then the files stay open: they may be renamed
/// over or removed, but reading from one that has been written to is an error.
pub fn load(path: impl AsRef<Path>) -> Result<Graph> {
    let graph = open(path.as_ref())?;
    super::detach::detach_attributes(&graph)?;
    Ok(graph)
}

/// As [`load`], for a graph that goes straight to a session: its attributes stay in the files too.
pub(crate) fn open(path: &Path) -> Result<Graph> {
    import(&ModelFile::open(path)?).at(|| quoted(path))
}

/// Reads a model that is in memory. It cannot have external data.
pub fn from_bytes(bytes: Vec<u8>) -> Result<Graph> {
    import(&ModelFile::from_bytes(bytes)?)
}

/// Reads a model that is in memory, and whose external data is in a folder. Those files are used as [`load`] uses them.
pub fn from_bytes_in(bytes: Vec<u8>, folder: impl AsRef<Path>) -> Result<Graph> {
    let mut file = ModelFile::from_bytes(bytes)?;
    file.look_in(folder.as_ref());
    let graph = import(&file)?;
    super::detach::detach_attributes(&graph)?;
    Ok(graph)
}

fn import(file: &ModelFile) -> Result<Graph> {
    let library = Library::of(file.model())?;
    let main = file.model().graph.as_ref().expect("a model file has a graph");
    library.check_supported(main)?;
    let (graphs, scopes, expansions) = Default::default();
    let watch = Watch::current();
    let mut importer = Importer { file, library: &library, watch, graphs, scopes, inlined: 0, expansions };
    let mut graph = importer.graph(main, None)?;
    *graph.metadata_mut() = Metadata::read(file.model());
    // Inference that was stopped leaves shapes unknown, and need not have failed.
    importer.watch.check().map(|()| graph)
}

struct Importer<'m> {
    file: &'m ModelFile,
    library: &'m Library<'m>,
    watch: Watch,
    /// The graphs being built, outermost first. Nodes are added to the last.
    graphs: Vec<Graph>,
    /// The graphs and function bodies being read, outermost first. Names are looked up from the last.
    scopes: Vec<Scope<'m>>,
    /// How much of the limit `function_nodes` is spent.
    inlined: usize,
    /// The nodes that a call of each function expands to, by the function's address.
    expansions: FxHashMap<*const Function<'m>, usize>,
}
