//! Tells whether a file still has the contents that it had.

use std::fs::{File, Metadata};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use crate::{Error, Result, error};

/// Is the same for every name of one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId(#[cfg(unix)] (u64, u64), #[cfg(not(unix))] std::path::PathBuf);

impl FileId {
    /// That of the regular file to which a path leads, if it leads to one.
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok().filter(Metadata::is_file)?;
        #[cfg(unix)]
        let id = Status::of(&metadata).inode;
        #[cfg(not(unix))]
        let id = path.canonicalize().ok().filter(|_| metadata.is_file())?;
        Some(Self(id))
    }
}

/// What the system says about a file. Only Unix has the last three.
#[derive(Clone, Copy, Default, PartialEq)]
struct Status {
    len: u64,
    modified: Option<SystemTime>,
    /// The device, and the file's number on it.
    inode: (u64, u64),
    /// The time of the last change of any kind. Unlike `modified`, it cannot be set back, as `cp -p` does.
    changed: Option<SystemTime>,
    links: u64,
}

impl Status {
    fn of(metadata: &Metadata) -> Self {
        let status = Self { len: metadata.len(), modified: metadata.modified().ok(), ..Self::default() };
        #[cfg(unix)]
        let status = {
            use std::os::unix::fs::MetadataExt;
            let since_epoch = Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
            let changed = SystemTime::UNIX_EPOCH.checked_add(since_epoch);
            Self { inode: (metadata.dev(), metadata.ino()), changed, links: metadata.nlink(), ..status }
        };
        status
    }
}

/// What a file was like when it was last found unchanged.
pub(super) struct Stamp {
    status: Status,
    /// Whether its path still led to it.
    has_its_name: bool,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { status: Status::of(metadata), has_its_name: true }
    }

    /// Whether nothing at all has happened to the file.
    pub fn matches(&self, metadata: &Metadata) -> bool {
        self.status == Status::of(metadata)
    }

    /// Checks that `file`, which was opened at `path`, has not been written to.
    pub fn check(&mut self, file: &File, path: &Path) -> Result<()> {
        self.compare(file, path).or_else(|_| {
            // Renaming takes the system several steps, and the first look may have come between two.
            sleep(Duration::from_millis(2));
            self.compare(file, path)
        })
    }

    fn compare(&mut self, file: &File, path: &Path) -> Result<()> {
        let (then, now) = (self.status, Status::of(&file.metadata()?));
        if now.inode != then.inode {
            return Err(changed("replaced"));
        }
        if now.len < then.len {
            return Err(changed("cut short"));
        }
        if now.len != then.len || now.modified != then.modified {
            return Err(changed("changed"));
        }
        if now.changed == then.changed {
            return Ok(());
        }
        // Gaining or losing a name counts as a change too, but leaves the contents alone.
        let has_its_name = path.metadata().is_ok_and(|named| Status::of(&named).inode == now.inode);
        if now.links == then.links && has_its_name == self.has_its_name {
            return Err(changed("changed"));
        }
        *self = Self { status: now, has_its_name };
        Ok(())
    }

    /// A file's times come from a coarse clock, so a write in the same tick as the last would leave them as they
    /// are. For a file that is so new, this waits for the tick to end.
    pub fn wait_until_changes_show(&self) {
        let Some(last) = self.status.changed.or(self.status.modified) else { return };
        let keeps_fractions =
            last.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() > 0);
        let tick = Duration::from_millis(if keeps_fractions { 16 } else { 2000 });
        if let Ok(age) = last.elapsed() {
            sleep(tick.saturating_sub(age));
        }
    }
}

/// Opens a file that was closed to save its descriptor.
pub(super) fn reopen(path: &Path) -> Result<File> {
    // Checked first, because opening a pipe would wait for ever.
    if !path.is_file() {
        return Err(changed("removed"));
    }
    Ok(File::open(path)?)
}

fn changed(how: &str) -> Error {
    error!(Io: "the file was {how} after it was opened")
        .with_help("load it again; to update a file that is in use, rename the new one over it")
}
