//! `prost` as the derived code sees it, with three changes. A name may hold any bytes, as ONNX's own tools allow.
//! Messages are counted, since two bytes of file can make hundreds in memory. A list that cannot grow is an error.

use std::cell::Cell;

pub use prost::*;

use crate::limits::Limit;
use crate::tensor::out_of_memory;

thread_local! {
    static MESSAGES_LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
    /// Why decoding was ended, which a `DecodeError` cannot say.
    static REFUSAL: Cell<Option<crate::Error>> = const { Cell::new(None) };
}

/// Decodes within the limits. The inner error is a fault in the bytes.
pub(super) fn decode<M: Message + Default>(bytes: impl bytes::Buf) -> crate::Result<Result<M, DecodeError>> {
    MESSAGES_LEFT.set(Limit::messages().most);
    REFUSAL.set(None);
    let decoded = M::decode(bytes);
    MESSAGES_LEFT.set(u64::MAX);
    REFUSAL.take().map_or(Ok(decoded), Err)
}

#[cold]
fn refuse(error: crate::Error) -> DecodeError {
    REFUSAL.set(Some(error));
    prost::encoding::decode_varint(&mut &[][..]).expect_err("no bytes are no number")
}

fn make_room<T>(items: &mut Vec<T>, more: usize) -> Result<(), DecodeError> {
    let bytes = items.len().saturating_add(more).saturating_mul(size_of::<T>());
    items.try_reserve(more).map_err(|_| refuse(out_of_memory(bytes)))
}

pub mod encoding {
    pub use prost::encoding::*;

    use super::bytes::Buf;
    use super::{DecodeError, Limit, MESSAGES_LEFT, Message, make_room, refuse};

    type Merged = Result<(), DecodeError>;

    pub mod message {
        pub use prost::encoding::message::{encode, encoded_len, encoded_len_repeated};

        use super::{Buf, DecodeContext, Limit, MESSAGES_LEFT, Merged, Message, WireType, make_room, refuse};

        pub fn merge(
            wire: WireType,
            into: &mut impl Message,
            buf: &mut impl Buf,
            cx: DecodeContext,
        ) -> Merged {
            let too_many = || refuse(Limit::messages().exceeded(&"it holds ever more protobuf messages"));
            MESSAGES_LEFT.set(MESSAGES_LEFT.get().checked_sub(1).ok_or_else(too_many)?);
            if MESSAGES_LEFT.get().is_multiple_of(4096) {
                crate::watch::Watch::current().check().map_err(refuse)?;
            }
            prost::encoding::message::merge(wire, into, buf, cx)
        }

        pub fn merge_repeated<M: Message + Default>(
            wire: WireType,
            messages: &mut Vec<M>,
            buf: &mut impl Buf,
            cx: DecodeContext,
        ) -> Merged {
            make_room(messages, 1)?;
            merge(wire, messages.push_mut(M::default()), buf, cx)
        }
    }

    pub mod string {
        pub use prost::encoding::string::*;

        use super::{Buf, DecodeContext, Merged, WireType, make_room};

        pub fn merge(wire: WireType, text: &mut String, buf: &mut impl Buf, cx: DecodeContext) -> Merged {
            let mut bytes = Vec::new();
            prost::encoding::bytes::merge(wire, &mut bytes, buf, cx)?;
            *text =
                String::from_utf8(bytes).unwrap_or_else(|fault| crate::format::onnx::text(fault.as_bytes()));
            Ok(())
        }

        pub fn merge_repeated(
            wire: WireType,
            texts: &mut Vec<String>,
            buf: &mut impl Buf,
            cx: DecodeContext,
        ) -> Merged {
            make_room(texts, 1)?;
            merge(wire, texts.push_mut(String::new()), buf, cx)
        }
    }

    pub mod bytes {
        pub use prost::encoding::bytes::*;

        use super::{Buf, DecodeContext, Merged, WireType, make_room};

        pub fn merge_repeated(
            wire: WireType,
            items: &mut Vec<::bytes::Bytes>,
            buf: &mut impl Buf,
            cx: DecodeContext,
        ) -> Merged {
            make_room(items, 1)?;
            merge(wire, items.push_mut(Default::default()), buf, cx)
        }
    }

    macro_rules! numbers {
        ($($name:ident: $number:ty,)*) => {$(
            pub mod $name {
                pub use prost::encoding::$name::*;

                use super::{Buf, DecodeContext, Merged, WireType, make_room, merge_loop};

                pub fn merge_repeated<B: Buf>(wire: WireType, numbers: &mut Vec<$number>, buf: &mut B, cx: DecodeContext) -> Merged {
                    let one = |numbers: &mut Vec<$number>, buf: &mut B, cx, wire| {
                        make_room(numbers, 1)?;
                        merge(wire, numbers.push_mut(Default::default()), buf, cx)
                    };
                    match wire {
                        WireType::LengthDelimited => {
                            merge_loop(numbers, buf, cx, |numbers, buf, cx| one(numbers, buf, cx, WireType::Varint))
                        }
                        _ => one(numbers, buf, cx, wire),
                    }
                }
            }
        )*};
    }

    // A float takes as much of the file as of memory, but one of these may take a single byte.
    numbers! { int32: i32, int64: i64, uint64: u64, }
}
