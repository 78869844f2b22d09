//! Replacing files atomically: a failure leaves what was there before.
//!
//! On Linux a new file has no name until it is complete, so even a process that is killed leaves nothing behind.
//! Elsewhere it has a hidden name beside its target.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashSet;

use super::files::{folder_of, quoted};
use super::inputs;
use crate::{Context, Result, ensure, error};

/// More files than this take their hidden names early, since one without a name must stay open.
const KEPT_OPEN: usize = 64;

/// The hidden names in use. It is held while files take their final names, so that [`exit`] comes before or after.
static HIDDEN: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn hidden() -> MutexGuard<'static, Vec<PathBuf>> {
    HIDDEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the process, from any thread, and leaves no unfinished file.
#[cfg(feature = "cli")]
pub(crate) fn exit(status: i32) -> ! {
    let names = hidden();
    names.iter().for_each(|name| _ = fs::remove_file(name));
    std::process::exit(status)
}

/// Replaces one file. Errors name it.
pub(crate) fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut files = Replacements::default();
    files.add(path, write)?;
    files.commit()
}

/// Files that replace their targets only once all are complete. Errors name the file.
#[derive(Default)]
pub(crate) struct Replacements {
    files: Vec<NewFile>,
    targets: FxHashSet<PathBuf>,
}

impl Replacements {
    pub fn add(&mut self, path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        inputs::check_output(path)?;
        let mut file = NewFile::write(path, write).at(|| quoted(path))?;
        if let Some(new) = &file
            && !self.targets.insert(new.target.clone())
        {
            return Err(error!("two outputs would be this one file").at(quoted(path)));
        }
        if let Some(file) = file.as_mut().filter(|_| self.files.len() >= KEPT_OPEN) {
            file.close().at(|| quoted(path))?;
        }
        self.files.extend(file);
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        self.files.iter_mut().try_for_each(|file| file.close().at(|| quoted(&file.target)))?;
        let names = hidden();
        let renamed = self.files.iter().try_for_each(|NewFile { name, target, .. }| {
            name.iter().try_for_each(|name| fs::rename(name, target)).at(|| quoted(target))
        });
        drop(names);
        // A new name outlasts a power cut once its folder is synced too, which not every system can do.
        let mut folders: Vec<_> = self.files.iter().map(|file| folder_of(&file.target)).collect();
        folders.dedup();
        folders.into_iter().for_each(|folder| _ = File::open(folder).and_then(|folder| folder.sync_all()));
        renamed
    }
}

struct NewFile {
    target: PathBuf,
    open: Option<File>,
    /// Its hidden name, once it has one.
    name: Option<PathBuf>,
}

impl NewFile {
    /// `None` if the target is a pipe or a device, which has no contents to lose and is written at once.
    fn write(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Option<Self>> {
        let fill = |file: &File| -> Result<()> {
            let mut writer = BufWriter::new(file);
            write(&mut writer)?;
            Ok(writer.flush()?)
        };
        let existing = fs::metadata(path).ok();
        ensure!(!existing.as_ref().is_some_and(Metadata::is_dir), Io: "this is a folder, not a file");
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return fill(&File::options().write(true).open(path)?).map(|()| None);
        }
        // Through a symbolic link, it is the target that is replaced.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let folder = folder_of(&target);
        ensure!(folder.is_dir(), Io: "there is no folder {}", quoted(folder));
        let nameless = nameless::create(folder);
        // One spelling for each target, even for one that does not exist yet.
        let target = fs::canonicalize(folder)?.join(target.file_name().unwrap_or_default());
        let mut new = Self { target, open: None, name: None };
        let file = nameless.or_else(|_| new.hide(|name| File::create_new(name)))?;
        if let Some(metadata) = existing {
            ensure!(!metadata.permissions().readonly(), Io: "the file is read-only");
            file.set_permissions(metadata.permissions())?;
        }
        fill(&file)?;
        file.sync_all()?;
        new.open = Some(file);
        Ok(Some(new))
    }

    /// Finds a hidden name that is free, which `make` takes.
    fn hide<T>(&mut self, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<T> {
        let mut names = hidden();
        let made = tempfile::Builder::new().prefix(".opweave-").make_in(folder_of(&self.target), make)?;
        let (made, name) = made.keep()?;
        names.push(self.name.insert(name).clone());
        Ok(made)
    }

    fn close(&mut self) -> io::Result<()> {
        match self.open.take().filter(|_| self.name.is_none()) {
            Some(file) => self.hide(|name| nameless::link(&file, name)),
            None => Ok(()),
        }
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // It is gone already if it was renamed.
            let _ = fs::remove_file(name);
            hidden().retain(|other| other != name);
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::{File, Path, io};

    const DESCRIPTORS: &str = "/proc/self/fd";

    pub fn create(folder: &Path) -> io::Result<File> {
        // Without that folder, the file could never be given a name.
        Path::new(DESCRIPTORS).metadata()?;
        Ok(open(folder, OFlags::WRONLY | OFlags::TMPFILE | OFlags::CLOEXEC, Mode::from_raw_mode(0o666))?
            .into())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, format!("{DESCRIPTORS}/{}", file.as_raw_fd()), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
