//! NumPy's zip archive of named arrays.

use std::io::{self, BufReader};
use std::path::Path;

use rustc_hash::FxHashSet;
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::files::{head, read_file};
use super::identify::{FileKind, cut_short};
use super::npy::{data_size, read_array, write_array};
use super::write_atomically;
use crate::limits::Limit;
use crate::tensor::{Reader, Tensor};
use crate::watch::Watch;
use crate::{Context, Error, ErrorKind, Result, ensure};

const SUFFIX: &str = ".npy";

/// Reads the named arrays of a `.npz` file, in their stored order.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    read_file(path.as_ref(), |reader| {
        let head = head(reader)?;
        read_archive(reader).map_err(|error| match error.kind() {
            ErrorKind::Format => FileKind::Npz.mistaken(&head).unwrap_or(error),
            _ => error,
        })
    })
}

fn read_archive(reader: &mut Reader<'_>) -> Result<Vec<(String, Tensor)>> {
    let damaged = |fault: ZipError| FileKind::Npz.damaged(fault);
    let len = reader.len();
    let head = head(reader)?;
    // The list of contents comes last, and ends with a record of at most this size.
    let tail = reader.bytes(len.saturating_sub(22 + usize::from(u16::MAX))..len)?;
    let mut archive = ZipArchive::new(BufReader::new(reader)).map_err(|fault| {
        let ends = tail.windows(22).any(|record| record.starts_with(b"PK\x05\x06"));
        if head.starts_with(b"PK") && !ends {
            cut_short("its list of contents is missing")
        } else {
            damaged(fault)
        }
    })?;
    let (count, mut total) = (archive.len(), 0u64);
    for index in 0..count {
        total = total.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
    }
    if total > len as u64 {
        Limit::decompressed_bytes()
            .check(total as usize, || format!("it would decompress to {total} bytes"))?;
    }
    let read_entry = |index| {
        Watch::current().check()?;
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let (name, size) =
            (entry.name().strip_suffix(SUFFIX).unwrap_or(entry.name()).to_owned(), entry.size());
        let tensor = read_array(&mut entry, size).and_then(|tensor| {
            // The checksum is verified on reaching the end.
            let surplus = io::Read::read(&mut entry, &mut [0])?;
            ensure!(surplus == 0, Format: "it has more bytes than its shape accounts for");
            Ok(tensor)
        });
        // A wrong checksum and a broken stream come as failures to read.
        let tensor = tensor.map_err(|error| match error.kind() {
            ErrorKind::Io => FileKind::Npy.damaged(error.message()),
            _ => error,
        });
        Ok((name.clone(), tensor.at(|| format!("array `{name}`"))?))
    };
    (0..count).map(read_entry).collect()
}

/// Writes named tensors as an uncompressed `.npz` file. Types that NumPy lacks, such as `bf16`, are refused.
pub fn write_npz(path: impl AsRef<Path>, tensors: &[(&str, &Tensor)]) -> Result<()> {
    write_atomically(path.as_ref(), |writer| {
        let failed = |fault: ZipError| Error::from(io::Error::from(fault));
        let mut archive = ZipWriter::new_stream(writer);
        let mut names = FxHashSet::default();
        for &(name, tensor) in tensors {
            let entry = format!("{name}{SUFFIX}");
            ensure!(names.insert(name), "two arrays are named `{name}`");
            ensure!(entry.len() <= u16::MAX.into(), Limit: "a name of {} bytes is too long for an archive", name.len());
            ensure!(!name.contains('\0'), "NumPy cannot read the name {name:?}, which holds a NUL character");
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(i32::try_from(data_size(tensor)).is_err());
            archive.start_file(entry, options).map_err(failed)?;
            write_array(&mut archive, tensor).at(|| format!("array `{name}`"))?;
        }
        archive.finish().map(drop).map_err(failed)
    })
}
