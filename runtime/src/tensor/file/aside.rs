//! Frees a few tensors from their files, without reading them into memory or copying the rest of the file.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::{Reader, SourceFile};
use crate::tensor::positioned::write_at;
use crate::tensor::weight::{Form, Weight};
use crate::watch::Watch;
use crate::{Context, Result};

const STEP_BYTES: usize = 256 << 10;

/// Copies each unread part to a nameless file, which nothing else can change. It keeps its place there, so the rest of
/// that file is a hole.
pub(in crate::tensor) fn copy_parts<'a>(parts: impl Iterator<Item = &'a Weight>) -> Result<()> {
    let mut by_file = BTreeMap::new();
    for part in parts {
        if let Some((file, range)) = part.unread() {
            let (_, members) = by_file.entry(file.address).or_insert((file, Vec::new()));
            members.push((part, range));
        }
    }
    for (file, members) in by_file.into_values() {
        let copy = tempfile::tempfile()?;
        for (_, range) in &members {
            file.reading(|reader| copy_range(reader, &copy, range.clone())).at(|| file.place())?;
        }
        let copy = Arc::new(SourceFile::new(copy, &file.name)?);
        for (part, range) in members {
            part.leave_file(Form::InFile(copy.clone(), range.start));
        }
    }
    Ok(())
}

fn copy_range(from: &mut Reader<'_>, to: &File, range: Range<usize>) -> Result<()> {
    for at in range.clone().step_by(STEP_BYTES) {
        Watch::current().check()?;
        write_at(to, at as u64, &from.bytes(at..range.end.min(at + STEP_BYTES))?)?;
    }
    Ok(())
}
