//! Telling a user what a file is when it is not what they thought. This is guesswork from a few bytes, so it
//! is consulted only once a reader has failed, or where there is no format to check.

use crate::{Error, error};

/// The formats that a file may be, or be mistaken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileKind {
    OnnxModel,
    OnnxValue,
    Npy,
    Npz,
    Empty,
    Zeros,
    LfsPointer,
    Html,
    Json,
    Text,
    PyTorch,
    Pickle,
    Safetensors,
    Gguf,
    TfLite,
    OrtFormat,
    Hdf5,
    Zip,
    Compressed,
}

const DOWNLOAD_AGAIN: &str = "download or copy it again";

impl FileKind {
    fn of(bytes: &[u8]) -> Option<Self> {
        let head = &bytes[..bytes.len().min(512)];
        let starts = |magic: &[u8]| head.starts_with(magic);
        let holds = |word: &[u8]| head.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word));
        let is_text = head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        let first_mark = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start().first();
        Some(match head {
            [] => Self::Empty,
            _ if starts(b"\x93NUMPY") => Self::Npy,
            _ if starts(b"PK\x03\x04") && holds(b".pkl") => Self::PyTorch,
            _ if starts(b"PK\x03\x04") && holds(b".npy") => Self::Npz,
            _ if starts(b"PK\x03\x04") => Self::Zip,
            _ if starts(b"GGUF") => Self::Gguf,
            _ if starts(b"\x89HDF") => Self::Hdf5,
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Self::TfLite,
            [_, _, _, _, b'O', b'R', b'T', b'M', ..] => Self::OrtFormat,
            // The length of a JSON header, then that header.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Safetensors,
            // A pickle of PyTorch's magic number, which came before its zip format.
            [0x80, 2, 0x8A, 0x0A, 0x6C, 0xFC, ..] => Self::PyTorch,
            [0x80, 2..=5, ..] => Self::Pickle,
            [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [0xFD, b'7', b'z', b'X', b'Z', ..] => {
                Self::Compressed
            }
            _ if starts(b"version https://git-lfs") => Self::LfsPointer,
            _ if is_text && first_mark == Some(&b'<') && (holds(b"html") || holds(b"<head")) => Self::Html,
            _ if is_text && first_mark == Some(&b'{') => Self::Json,
            _ if is_text => Self::Text,
            _ if head.iter().all(|&byte| byte == 0) => Self::Zeros,
            _ => return None,
        })
    }

    fn description(self) -> &'static str {
        match self {
            Self::OnnxModel => "an ONNX model",
            Self::OnnxValue => "an ONNX tensor file",
            Self::Npy => "a NumPy array (.npy)",
            Self::Npz => "a NumPy archive (.npz)",
            Self::Empty => "an empty file",
            Self::Zeros => "a file that starts with nothing but zeros",
            Self::LfsPointer => "a Git LFS pointer",
            Self::Html => "an HTML page",
            Self::Json => "JSON text",
            Self::Text => "plain text",
            Self::PyTorch => "a PyTorch checkpoint",
            Self::Pickle => "a Python pickle",
            Self::Safetensors => "a safetensors file",
            Self::Gguf => "a GGUF model",
            Self::TfLite => "a TensorFlow Lite model",
            Self::OrtFormat => "a model in onnxruntime's own format",
            Self::Hdf5 => "an HDF5 file",
            Self::Zip => "a zip archive",
            Self::Compressed => "a compressed file",
        }
    }

    fn remedy(self, expected: Self) -> Option<&'static str> {
        Some(match (self, expected) {
            (Self::Empty | Self::Zeros, _) => DOWNLOAD_AGAIN,
            (Self::LfsPointer, _) => "fetch the file that it stands for with `git lfs pull`",
            (Self::Html, _) => "download the file from its raw link, not from the page that shows it",
            (Self::Zip | Self::Compressed, _) => "unpack it first",
            (Self::PyTorch, Self::OnnxModel) => "export the model with `torch.onnx.export`",
            (Self::Safetensors, Self::OnnxModel) => "it holds weights but no graph; export the model to ONNX",
            (Self::Pickle | Self::Gguf | Self::TfLite | Self::OrtFormat | Self::Hdf5, Self::OnnxModel) => {
                "use an ONNX export of the model"
            }
            (Self::PyTorch | Self::Pickle | Self::Safetensors | Self::Hdf5, _) => {
                "load it in Python, and save the arrays with `numpy.save` or `numpy.savez`"
            }
            _ => return None,
        })
    }

    /// The error for a file that was found to be of another kind than this.
    pub fn but_found(self, found: Self) -> Error {
        let error = error!(Format: "this is {}, not {}", found.description(), self.description());
        match found.remedy(self) {
            Some(remedy) => error.with_help(remedy),
            None => error,
        }
    }

    /// The error for bytes that are recognisably of another kind than this.
    pub fn mistaken(self, bytes: &[u8]) -> Option<Error> {
        FileKind::of(bytes).filter(|&found| found != self).map(|found| self.but_found(found))
    }

    /// The error for a file that is of this kind no more than of any other.
    pub fn damaged(self, detail: impl std::fmt::Display) -> Error {
        error!(Format: "this is not {}, or it is damaged: {detail}", self.description())
    }
}

/// The error for a file of raw bytes that is only a stand-in for them, as a failed download leaves.
pub(super) fn placeholder(bytes: &[u8]) -> Option<Error> {
    let found = FileKind::of(bytes).filter(|kind| matches!(kind, FileKind::LfsPointer | FileKind::Html))?;
    let remedy = found.remedy(FileKind::OnnxModel)?;
    Some(error!(Format: "this is {}, not the data itself", found.description()).with_help(remedy))
}

/// The error for a file that ends too soon.
pub(super) fn cut_short(detail: impl std::fmt::Display) -> Error {
    error!(Format: "the file is cut short: {detail}").with_help(DOWNLOAD_AGAIN)
}

/// As [`cut_short`], where the length that it should have is known.
pub(super) fn shorter_than(needed: u64, len: u64) -> Error {
    cut_short(format_args!("it has {len} bytes, and should have at least {needed}"))
}
