//! Hashes a member's rows into a sketch, as they are read.

use xxhash_rust::xxh3::xxh3_64;

use super::facts::RowSample;
use crate::model::{Insert, Result, Rows, Span};
use crate::read::Chunk;

/// Most values are no longer than this many bytes. Copying a fixed number of bytes needs no function call and no branch
/// on the length.
const SHORT_VALUE_BYTES: usize = 32;

/// A short hash of a column's name, which is written in front of the column's value.
type Tag = [u8; TAG_BYTES];
const TAG_BYTES: usize = 4;

/// Builds the sketch of a member, which is a sample of its rows' hashes.
///
/// A row is hashed by its values, so its hash does not depend on the file's quoting or encoding, on the order of the
/// columns, or on empty columns. Sketches are stored in the ledger, so the way in which rows are hashed must never
/// change.
#[derive(Default)]
pub struct Sampler {
    pub sample: RowSample,
    /// For each table, the binds that come from the file, in the order of their tags.
    binds: Vec<Vec<(Tag, usize)>>,
    /// A buffer for one row's tags and values. Hashing them together takes half as long as hashing each separately.
    packed: Vec<u8>,
}

fn tagged_binds(insert: &Insert) -> Result<Vec<(Tag, usize)>> {
    let mut binds = Vec::new();
    for column in &insert.columns {
        let tag = (xxh3_64(column.column.name.as_str().as_bytes()) as u32).to_le_bytes();
        binds.extend(
            column.binds()?.into_iter().filter(|bind| !insert.generated_binds.contains(bind)).map(|bind| (tag, bind)),
        );
    }
    binds.sort();
    Ok(binds)
}

impl Sampler {
    pub fn add(&mut self, chunk: &Chunk) -> Result<()> {
        if self.binds.is_empty() {
            self.binds = chunk.inserts.iter().map(tagged_binds).collect::<Result<_>>()?;
        }
        for table in 0..self.binds.len() {
            self.add_rows(table, chunk.rows(table, 0..chunk.records.len()).0);
        }
        Ok(())
    }

    fn add_rows(&mut self, table: usize, rows: Rows) {
        self.sample.count += rows.count as u64;
        for cells in rows.cells.chunks(rows.width.max(1)) {
            let length = loop {
                match pack_row(&self.binds[table], cells, rows.text.as_bytes(), &mut self.packed) {
                    Some(length) => break length,
                    None => self.packed.resize(2 * (self.packed.len() + SHORT_VALUE_BYTES), 0),
                }
            };
            if length > 0 {
                self.sample.sketch.add((xxh3_64(&self.packed[..length]) >> 32) as u32);
            }
        }
    }
}

/// Writes each non-empty value of a row into `packed`, after its tag. Returns the total length, or `None` if `packed`
/// is too short. It is not inlined, because its loop would then run out of registers.
#[inline(never)]
fn pack_row(binds: &[(Tag, usize)], cells: &[Span], text: &[u8], packed: &mut [u8]) -> Option<usize> {
    let capacity = packed.len();
    let mut free = packed;
    for (tag, bind) in binds {
        let cell = cells[*bind];
        let (room_for_tag, room) = free.get_mut(..TAG_BYTES + SHORT_VALUE_BYTES)?.split_at_mut(TAG_BYTES);
        room_for_tag.copy_from_slice(tag);
        free = match text.get(cell.range().start..cell.range().start + SHORT_VALUE_BYTES) {
            Some(bytes) if cell.len() <= SHORT_VALUE_BYTES => {
                // What is copied past the value's end is overwritten, or left out of the hash.
                room.copy_from_slice(bytes);
                &mut free[std::hint::select_unpredictable(cell.is_empty(), 0, TAG_BYTES + cell.len())..]
            }
            _ if cell.is_empty() => free,
            _ => append_exactly(&text[cell.range()], &mut free[TAG_BYTES..])?,
        };
    }
    Some(capacity - free.len())
}

/// Copies a value to the start of `free`, and returns the room that is left.
#[cold]
fn append_exactly<'a>(value: &[u8], free: &'a mut [u8]) -> Option<&'a mut [u8]> {
    let (room, rest) = free.split_at_mut_checked(value.len())?;
    room.copy_from_slice(value);
    Some(rest)
}
