//! Reads and writes at a position in a file, so that threads can share it.

use std::fs::File;
use std::io;

#[cfg(unix)]
pub(crate) fn read_at(file: &File, at: u64, into: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, at)
}

#[cfg(unix)]
pub(crate) fn write_at(file: &File, at: u64, from: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, from, at)
}

#[cfg(not(unix))]
pub(crate) fn read_at(file: &File, at: u64, into: &mut [u8]) -> io::Result<()> {
    after_seek(file, at, |mut file| io::Read::read_exact(&mut file, into))
}

#[cfg(not(unix))]
pub(crate) fn write_at(file: &File, at: u64, from: &[u8]) -> io::Result<()> {
    after_seek(file, at, |mut file| io::Write::write_all(&mut file, from))
}

/// A file has one position, so threads take turns.
#[cfg(not(unix))]
fn after_seek(mut file: &File, at: u64, transfer: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _turn = TURN.lock();
    io::Seek::seek(&mut file, io::SeekFrom::Start(at))?;
    transfer(file)
}
