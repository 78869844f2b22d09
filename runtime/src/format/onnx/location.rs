//! Which files a model may name as its external data.
//!
//! A model's folder comes from a stranger, links and all. So a location must stay within the folder as it is
//! spelt, and a link may lead only to a place where the model's own files are kept.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use crate::format::files::folder_of;
use crate::{Error, Result, error};

/// The canonical path of the file that a model names, from its folder. A model in memory has no path of its own.
pub(super) fn resolve(folder: &Path, model: Option<&Path>, location: &Path) -> Result<PathBuf> {
    // Judged by its spelling first, so that the error does not tell what exists elsewhere.
    let Some(location) = without_dots(location) else { return Err(outside()) };
    let folder = fs::canonicalize(folder)?;
    let path = fs::canonicalize(folder.join(&location)).map_err(|fault| match fault.kind() {
        ErrorKind::NotFound => error!(Io: "the file is missing from `{}`", folder.display())
            .with_help("this model keeps its weights in separate files; copy or download them beside it"),
        _ => Error::from(fault),
    })?;
    let is_with_model = || model.is_some_and(|model| is_with_target(model, &location, &path));
    if path.starts_with(&folder) || is_cached_blob(&folder, &path) || is_with_model() {
        return Ok(path);
    }
    Err(outside())
}

fn outside() -> Error {
    error!(Format: "it is outside the model's folder")
        .with_help("copy the data into that folder, and name it by a relative path that is not a link")
}

/// A relative path without `.` and `..`; `None` if it leaves its folder.
fn without_dots(location: &Path) -> Option<PathBuf> {
    let mut plain = PathBuf::new();
    for component in location.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(plain)
}

/// Whether the model is itself a link, and `path` is beside its target or is what `location` names from there.
fn is_with_target(model: &Path, location: &Path, path: &Path) -> bool {
    let Ok(target) = fs::canonicalize(model) else { return false };
    path.parent() == target.parent() || path == folder_of(&target).join(location)
}

/// Whether `folder` is in a snapshot of huggingface_hub's cache, and `path` is one of the blobs that its links
/// lead to: `CACHE/REPOSITORY/blobs/HASH`, or `CACHE/blobs/XX/HASH` in the store that repositories share.
///
/// Both paths are canonical, so a `blobs` that is a link to somewhere else does not pass.
fn is_cached_blob(folder: &Path, path: &Path) -> bool {
    let Some(store) = path.parent() else { return false };
    for snapshots in folder.ancestors().skip(1).filter(|above| above.ends_with("snapshots")) {
        let Some(repository) = snapshots.parent() else { continue };
        if store == repository.join("blobs") {
            return true;
        }
        let shared = repository.with_file_name("blobs");
        if store.parent() == Some(&shared) && store.file_name().is_some_and(is_hex_pair) {
            return true;
        }
    }
    false
}

fn is_hex_pair(name: &OsStr) -> bool {
    name.len() == 2 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
}
