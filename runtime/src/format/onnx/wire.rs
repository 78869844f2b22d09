//! Protobuf decoding that says why it failed.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use crate::format::identify::{FileKind, shorter_than};
use crate::{Result, error};

/// Bytes as text. Those that are not UTF-8 become `\xNN`, so that names which differ only there still differ.
pub(crate) fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Decodes a file that should be of this kind. Byte fields share `bytes`.
pub(super) fn decode<M: Message + Default>(bytes: &Bytes, kind: FileKind) -> Result<M> {
    super::lenient::decode(bytes.clone())?.map_err(|fault| {
        // The text lists every enclosing message before the cause.
        let fault = fault.to_string();
        let cause = fault.rsplit_once("Proto.").and_then(|(_, last)| last.split_once(": "));
        let cause = cause.map_or(fault.as_str(), |(_, cause)| cause);
        let cause = cause.trim_start_matches("failed to decode Protobuf message: ");
        let (needed, len) = (fields(bytes).last().map_or(0, |field| field.end), bytes.len() as u64);
        // Every writer starts with one of the first few fields, which random bytes seldom do.
        let starts_well = fields(bytes).next().is_some_and(|field| field.number <= 2);
        match kind.mistaken(bytes) {
            Some(mistake) => mistake,
            None if starts_well && needed > len => shorter_than(needed, len),
            None if cause.contains("recursion limit") => {
                error!(Limit: "its messages are nested more than 100 deep, which is about 30 levels of subgraphs")
            }
            None => kind.damaged(cause),
        }
    })
}

/// A field of the outermost message.
pub(super) struct Field {
    pub number: u32,
    /// The position after it, which may be beyond the file.
    pub end: u64,
}

/// The outermost fields, as far as they are well formed.
pub(super) fn fields(bytes: &[u8]) -> impl Iterator<Item = Field> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let mut rest = bytes.get(usize::try_from(position).ok()?..)?;
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let payload = match wire_type {
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return None,
            // The file ends within a number.
            _ if rest.len() < 10 && rest.iter().all(|&byte| byte >= 0x80) => rest.len() as u64 + 1,
            WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
            WireType::LengthDelimited => decode_varint(&mut rest).ok()?,
        };
        position = payload.checked_add((bytes.len() - rest.len()) as u64)?;
        Some(Field { number, end: position })
    })
}
