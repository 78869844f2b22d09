//! NumPy's file of one array.

use std::io::{self, Read, Write};
use std::path::Path;

use super::files::{head, read_file};
use super::identify::FileKind;
use super::npy_header::{Encoding, Header, write_header};
use super::write_atomically;
use crate::tensor::{DataType, Layout, Shape, Tensor, TensorInfo, try_with_capacity};
use crate::{Result, error};

/// Reads a `.npy` file of numbers or strings, in either order and either byte order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    read_file(path.as_ref(), |reader| {
        let head = head(reader)?;
        let len = reader.len() as u64;
        read_array(reader, len).map_err(|error| FileKind::Npy.mistaken(&head).unwrap_or(error))
    })
}

/// Writes a `.npy` file. Types that NumPy lacks, such as `bf16`, are refused.
pub fn write_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    write_atomically(path.as_ref(), |writer| write_array(writer, tensor))
}

/// Reads an array from a stream of `len` bytes.
pub(super) fn read_array(reader: &mut dyn Read, len: u64) -> Result<Tensor> {
    let header = Header::read(reader, len)?;
    let stored = match header.encoding {
        Encoding::Number => read_numbers(reader, header.info.clone(), header.big_endian)?,
        Encoding::Utf32 | Encoding::Utf8 => read_strings(reader, &header)?,
    };
    if !header.fortran_order {
        return Ok(stored);
    }
    let reversed: Shape = stored.shape().iter().rev().copied().collect();
    let perm: Vec<_> = (0..reversed.len()).rev().collect();
    stored.view(&Layout::contiguous(&reversed).permute(&perm)?)
}

fn read_numbers(reader: &mut dyn Read, info: TensorInfo, big_endian: bool) -> Result<Tensor> {
    let dtype = info.dtype();
    let mut tensor = Tensor::zeros(info)?;
    let bytes = tensor.bytes_mut()?;
    reader.read_exact(bytes)?;
    if dtype == DataType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if big_endian {
        bytes.chunks_exact_mut(dtype.alignment()).for_each(<[u8]>::reverse);
    }
    Ok(tensor)
}

fn read_strings(reader: &mut dyn Read, header: &Header) -> Result<Tensor> {
    let unit = if header.encoding == Encoding::Utf32 { DataType::U32 } else { DataType::U8 };
    let info = TensorInfo::new(unit, [header.data_size()? / unit.alignment()]);
    let units = read_numbers(reader, info, header.big_endian)?;
    let mut strings = try_with_capacity(header.info.len())?;
    for item in units.bytes().chunks_exact(header.item_size) {
        let text: Option<String> = match header.encoding {
            Encoding::Utf32 => {
                item.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code))).collect()
            }
            _ => String::from_utf8(item.to_vec()).ok(),
        };
        let text = text.ok_or_else(|| error!(Format: "string {} is not valid Unicode", strings.len()))?;
        strings.push(text.trim_end_matches('\0').to_owned());
    }
    Tensor::from_strings(header.info.shape(), strings)
}

/// The code points that each string is padded to.
fn string_width(strings: &[String]) -> usize {
    strings.iter().map(|text| text.chars().count()).fold(1, usize::max)
}

/// The bytes that [`write_array`] writes after the header.
pub(super) fn data_size(tensor: &Tensor) -> usize {
    tensor
        .strings()
        .map_or(tensor.byte_len(), |strings| strings.len().saturating_mul(4 * string_width(strings)))
}

pub(super) fn write_array(writer: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let strings = tensor.strings().unwrap_or_default();
    let width = string_width(strings);
    write_header(writer, tensor.info(), width)?;
    writer.write_all(tensor.in_memory()?.bytes())?;
    for text in strings {
        let codes: Vec<u8> = text.chars().flat_map(|code| u32::from(code).to_le_bytes()).collect();
        io::copy(&mut codes.chain(io::repeat(0)).take(4 * width as u64), writer)?;
    }
    Ok(())
}
