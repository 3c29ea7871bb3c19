//! A member that has been read once to find its size, hash and format, and that can be read again.

use std::io::Read;

use super::{Bytes, Format, KEPT_SIZE, Member, MemberSource, WorkbookKind, zip};
use crate::config::Limits;
use crate::model::Result;

#[derive(Clone)]
pub struct Content {
    member: Member,
    kept: Option<Bytes>,
    pub size: u64,
    /// The BLAKE3 hash of the unpacked content.
    pub hash: String,
    pub format: Format,
}

impl Content {
    pub(super) fn of(member: &Member, is_wanted: &dyn Fn() -> Result<()>) -> Result<Self> {
        let mut hasher = blake3::Hasher::new();
        let kept = match &member.origin {
            MemberSource::Zipped(entry) if let Some(whole) = entry.inflate_whole(KEPT_SIZE)? => {
                hasher.update(whole.in_memory().expect("it was inflated into memory"));
                whole
            }
            _ => {
                let mut kept = Vec::new();
                member.unpack(|piece| {
                    hasher.update(piece);
                    if hasher.count() <= KEPT_SIZE || kept.is_empty() {
                        kept.extend_from_slice(piece);
                    }
                    is_wanted()
                })?;
                kept.into()
            }
        };
        let format = Format::of(&member.path, kept.in_memory().expect("it was unpacked into memory"));
        let size = hasher.count();
        let kept = (size == kept.len()).then_some(kept);
        Ok(Self { member: member.clone(), kept, size, hash: hasher.finalize().to_string(), format })
    }

    pub fn read<T>(&self, mut read: impl FnMut(&mut dyn Read) -> Result<T>) -> Result<T> {
        // A slice is read straight into the caller's buffer. For any other reader, that buffer is first filled with zeros.
        match self.kept.as_ref().and_then(Bytes::in_memory) {
            Some(bytes) => read(&mut bytes.take(self.size)),
            None => self.member.stream(&mut |input| read(&mut input.take(self.size))),
        }
    }

    /// Frees the unpacked bytes. They are unpacked again when they are read.
    pub fn release(&mut self) {
        self.kept = None;
    }

    /// Returns a copy that holds the unpacked bytes in memory, if the member is small. Unpacking in one piece is faster
    /// than streaming.
    pub fn unpacked(&self) -> Result<Self> {
        let kept = match (&self.kept, &self.member.origin) {
            (None, MemberSource::Zipped(entry)) => entry.inflate_whole(KEPT_SIZE)?,
            (None, MemberSource::Solid(_)) if self.size <= KEPT_SIZE => Some(self.member.whole()?.into()),
            (kept, _) => kept.clone(),
        };
        Ok(Self { kept, ..self.clone() })
    }

    /// Returns the content that the member would have if it ended after `size` bytes.
    pub fn beginning(&self, size: u64) -> Result<Self> {
        let size = size.min(self.size);
        Ok(Self { size, hash: self.hashes_up_to(&[size])?.concat(), ..self.clone() })
    }

    /// Returns the hash of the first `size` bytes for each of `sizes`, in one pass. The sizes must be in ascending
    /// order.
    pub fn hashes_up_to(&self, sizes: &[u64]) -> Result<Vec<String>> {
        if sizes.is_empty() {
            return Ok(Vec::new());
        }
        self.read(|input| {
            let mut hasher = blake3::Hasher::new();
            let hash = |size: &u64| {
                let more = size - hasher.count();
                Ok(hasher.update_reader(input.take(more))?.finalize().to_string())
            };
            sizes.iter().map(hash).collect()
        })
    }

    /// Whether the offset `size` is in the middle of a line.
    pub fn is_within_a_line(&self, size: u64) -> Result<bool> {
        let mut around = [0; 2];
        self.read(|input| {
            std::io::copy(&mut input.take(size.saturating_sub(1)), &mut std::io::sink())?;
            Ok(input.read_exact(&mut around)?)
        })?;
        Ok(!around.iter().any(|byte| b"\r\n".contains(byte)))
    }

    /// Returns the limits with `in_memory` reduced by what the rest of the delivery already holds.
    pub fn limits_left(&self, limits: Limits) -> Limits {
        Limits { in_memory: self.member.budget.memory_left(), ..limits }
    }

    /// Reads up to `length` bytes from the start of the content.
    pub(in crate::read) fn start(&self, length: u64) -> Result<Vec<u8>> {
        let mut start = Vec::with_capacity(length.min(self.size) as usize);
        self.read(|input| Ok(input.take(length).read_to_end(&mut start)?))?;
        Ok(start)
    }

    /// Gives random access, for formats that cannot be streamed. Unless the member is the dropped file itself, this
    /// reads it into memory.
    pub(in crate::read) fn seekable(&self) -> Result<Bytes> {
        match (&self.kept, &self.member.origin) {
            (Some(bytes), _) | (None, MemberSource::Stored(bytes)) => Ok(bytes.clone()),
            _ => Ok(self.member.whole()?.into()),
        }
    }

    pub(in crate::read) fn workbook(&self, limits: Limits) -> Result<(Bytes, WorkbookKind)> {
        let bytes = self.seekable()?;
        let kind = zip::workbook_kind(&bytes, limits)?;
        Ok((bytes, kind))
    }
}
