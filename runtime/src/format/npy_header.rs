//! The header of a `.npy` file: a Python dictionary that gives the type, order and shape.
//!
//! Only the flat dictionary that NumPy writes for a plain array is understood. A parser of all Python literals
//! would bring recursion, and a C compiler to the build, for arrays that a tensor cannot hold anyway.

use std::io::{Read, Write};

use super::identify::{FileKind, shorter_than};
use crate::limits::check_rank;
use crate::tensor::{DataType, Shape, TensorInfo};
use crate::{Error, Result, ensure, error};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's letter for each type that it has. The size in bytes follows the letter.
const LETTERS: &[(char, &[DataType])] = &[
    ('b', &[DataType::Bool]),
    ('i', &[DataType::I8, DataType::I16, DataType::I32, DataType::I64]),
    ('u', &[DataType::U8, DataType::U16, DataType::U32, DataType::U64]),
    ('f', &[DataType::F16, DataType::F32, DataType::F64]),
    ('c', &[DataType::Complex64, DataType::Complex128]),
];

/// How an element is stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Number,
    /// Code points of four bytes, padded with zeros.
    Utf32,
    /// Bytes, padded with zeros.
    Utf8,
}

pub(super) struct Header {
    pub info: TensorInfo,
    pub encoding: Encoding,
    /// The bytes of one element; never 0.
    pub item_size: usize,
    pub big_endian: bool,
    pub fortran_order: bool,
}

fn damaged(detail: &str) -> Error {
    FileKind::Npy.damaged(detail)
}

impl Header {
    /// Reads the header of a file of `len` bytes, and checks that the elements fit in the rest.
    pub fn read(reader: &mut dyn Read, len: u64) -> Result<Self> {
        let mut position = 0;
        let mut next = |count: usize| -> Result<Vec<u8>> {
            position += count as u64;
            if position > len {
                return Err(shorter_than(position, len));
            }
            let mut bytes = vec![0; count];
            reader.read_exact(&mut bytes)?;
            Ok(bytes)
        };
        let length_size = match next(MAGIC.len() + 2)?.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some(_) => return Err(damaged("its version is not 1, 2 or 3")),
            None => return Err(damaged("it does not start as one does")),
        };
        let length = next(length_size)?.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        ensure!(length <= u16::MAX.into(), Limit: "its header has {length} bytes; the limit is {}", u16::MAX);
        let header = Self::parse(&String::from_utf8_lossy(&next(length)?))?;
        let needed = position + header.data_size()? as u64;
        if needed > len { Err(shorter_than(needed, len)) } else { Ok(header) }
    }

    /// The bytes that follow the header.
    pub fn data_size(&self) -> Result<usize> {
        let dims = self.info.shape().iter().copied().chain([self.item_size]);
        let bytes = TensorInfo::new(DataType::U8, dims.collect::<Shape>()).bytes();
        bytes.map_err(|_| error!(Limit: "{:?} is too large to address", self.info))
    }

    fn parse(text: &str) -> Result<Self> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let value = |key: &str| text.split_once(&format!("'{key}':")).map_or("", |(_, rest)| rest);
        let enclosed = |key, open, close| Some(value(key).strip_prefix(open)?.split_once(close)?.0);
        if value("descr").starts_with('[') {
            return Err(error!(Unsupported: "a structured array is not a tensor")
                .with_help("save each field as an array of its own"));
        }
        let descr = enclosed("descr", '\'', '\'').ok_or_else(|| damaged("its header gives no type"))?;
        let (dtype, encoding, item_size) = parse_type(descr.trim_start_matches(['<', '>', '|', '=']))
            .ok_or_else(|| unsupported_type(descr))?;
        // Python 2 wrote long integers with a suffix.
        let dims = |dims: &str| {
            dims.split_terminator(',').map(|dim| dim.trim_end_matches('L').parse().ok()).collect()
        };
        let shape: Shape =
            enclosed("shape", '(', ')').and_then(dims).ok_or_else(|| damaged("its header gives no shape"))?;
        check_rank(shape.len())?;
        let fortran_order = match value("fortran_order").split([',', '}']).next() {
            Some("True") => true,
            Some("False") => false,
            _ => return Err(damaged("its header gives no order")),
        };
        let big_endian = descr.starts_with('>');
        Ok(Self { info: TensorInfo::new(dtype, shape), encoding, item_size, big_endian, fortran_order })
    }
}

fn parse_type(descr: &str) -> Option<(DataType, Encoding, usize)> {
    let mut chars = descr.chars();
    let letter = chars.next()?;
    let count = chars.as_str().parse::<usize>().ok().filter(|&count| count > 0)?;
    match letter {
        'U' => Some((DataType::String, Encoding::Utf32, count.checked_mul(4)?)),
        'S' => Some((DataType::String, Encoding::Utf8, count)),
        _ => {
            let (_, family) = LETTERS.iter().find(|&&(known, _)| known == letter)?;
            Some((*family.iter().find(|dtype| dtype.size() == Some(count))?, Encoding::Number, count))
        }
    }
}

fn unsupported_type(descr: &str) -> Error {
    let (what, remedy) = match descr.chars().find(char::is_ascii_alphabetic) {
        Some('O') => ("pickled Python objects", "convert it before saving, as with `array.astype(str)`"),
        Some('V') => ("a type that NumPy does not name, such as bfloat16", "save it as an ONNX tensor (.pb)"),
        _ => {
            ("a type that tensors do not have", "convert it before saving, as with `array.astype('float32')`")
        }
    };
    error!(Unsupported: "the array holds {what} (`{}`)", descr.escape_debug()).with_help(remedy)
}

/// Writes the header of a little-endian, row-major array. `width` is the length of its strings, if it has any.
pub(super) fn write_header(writer: &mut dyn Write, info: &TensorInfo, width: usize) -> Result<()> {
    let letter = LETTERS.iter().find(|(_, family)| family.contains(&info.dtype()));
    let descr = match (letter, info.dtype().size()) {
        (Some((letter, _)), Some(1)) => format!("|{letter}1"),
        (Some((letter, _)), Some(size)) => format!("<{letter}{size}"),
        _ if info.dtype() == DataType::String => format!("<U{width}"),
        _ => {
            return Err(error!(Unsupported: "NumPy's files cannot hold {} values", info.dtype())
                .with_help("write it as an ONNX tensor (.pb)"));
        }
    };
    let dims: String = info.shape().iter().map(|dim| format!("{dim},")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({dims}), }}");
    // Padding puts the elements on a cache line, for readers that map the file.
    let prefix = MAGIC.len() + 4;
    let padded = (prefix + text.len() + 1).next_multiple_of(64) - prefix;
    let length =
        u16::try_from(padded).map_err(|_| error!(Limit: "rank {} is too high for NumPy", info.rank()))?;
    writer.write_all(&[MAGIC, &[1, 0], &length.to_le_bytes()].concat())?;
    Ok(writeln!(writer, "{text:0$}", padded - 1)?)
}
