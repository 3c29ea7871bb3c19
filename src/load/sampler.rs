//! Hashes a member's rows into a sketch, as they are read.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::facts::RowSample;
use crate::model::{Insert, Result, Rows, Span};
use crate::read::Chunk;

/// For each length of a value that fits in one word, the bits of that word which belong to the value.
const WORD_MASKS: [u64; 9] = [
    0,
    u64::MAX >> 56,
    u64::MAX >> 48,
    u64::MAX >> 40,
    u64::MAX >> 32,
    u64::MAX >> 24,
    u64::MAX >> 16,
    u64::MAX >> 8,
    u64::MAX,
];

/// The key of a bind whose value does not come from the file. Such a value adds nothing to its row's hash.
const LEFT_OUT: u64 = 0;

/// Builds the sketch of a member, which is a sample of its rows' hashes.
///
/// A row's hash is made from the sum of its values' hashes, each keyed by its column's name. So it does not depend on
/// the file's quoting or encoding, on the order of the columns, or on empty columns. Sketches are stored in the ledger,
/// so the way in which rows are hashed must never change.
#[derive(Default)]
pub struct Sampler {
    pub sample: RowSample,
    /// For each table, the key of each of its binds.
    keys: Vec<Vec<u64>>,
}

fn bind_keys(insert: &Insert) -> Result<Vec<u64>> {
    let mut keys = vec![LEFT_OUT; insert.binds.len()];
    for column in &insert.columns {
        let from_file = column.binds()?.into_iter().filter(|bind| !insert.generated_binds.contains(bind));
        for (bind, place_in_column) in from_file.zip(0..) {
            keys[bind] = xxh3_64_with_seed(column.column.name.as_str().as_bytes(), place_in_column);
        }
    }
    Ok(keys)
}

impl Sampler {
    pub fn add(&mut self, chunk: &Chunk) -> Result<()> {
        if self.keys.is_empty() {
            self.keys = chunk.inserts.iter().map(bind_keys).collect::<Result<_>>()?;
        }
        for table in 0..self.keys.len() {
            self.add_rows(table, chunk.rows(table, 0..chunk.records.len()).0);
        }
        Ok(())
    }

    fn add_rows(&mut self, table: usize, rows: Rows) {
        self.sample.count += rows.count as u64;
        for cells in rows.cells.chunks(rows.width.max(1)) {
            let sum = sum_of_hashes(&self.keys[table], cells, rows.text.as_bytes());
            // A row with no value from the file says nothing about which file it came from.
            if sum != 0 {
                self.sample.sketch.add((xxh3_64(&sum.to_le_bytes()) >> 32) as u32);
            }
        }
    }
}

fn sum_of_hashes(keys: &[u64], cells: &[Span], text: &[u8]) -> u64 {
    keys.iter().zip(cells).map(|(key, cell)| hash_value(*key, *cell, text)).fold(0, u64::wrapping_add)
}

/// Hashes one value. An empty value, and one that is left out, hash to zero.
///
/// Most values fit in one word. They are hashed by one multiplication, as in wyhash, which is several times as fast as
/// a call of XXH3.
#[inline]
fn hash_value(key: u64, cell: Span, text: &[u8]) -> u64 {
    let Some(mask) = WORD_MASKS.get(cell.len()) else {
        return if key == LEFT_OUT { 0 } else { xxh3_64_with_seed(&text[cell.range()], key) };
    };
    let start = cell.range().start;
    let word = text.get(start..start + 8).and_then(<[u8]>::first_chunk).copied();
    let word = word.unwrap_or_else(|| padded(&text[cell.range()]));
    let product = u128::from(u64::from_le_bytes(word) & mask) * u128::from(key);
    product as u64 ^ (product >> 64) as u64
}

/// Makes a word of a value that is too near the end of the text for a whole word to be read.
#[cold]
fn padded(value: &[u8]) -> [u8; 8] {
    let mut word = [0; 8];
    word[..value.len()].copy_from_slice(value);
    word
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn key(column: &str) -> u64 {
        xxh3_64(column.as_bytes())
    }

    #[test]
    fn a_hash_depends_on_every_byte_of_the_value_and_on_nothing_around_it() {
        let mut hashes = HashSet::from([0]);
        for length in 1..40 {
            for changed in 0..=length {
                let value = Vec::from_iter((0..length).map(|place| if place == changed { b'y' } else { b'x' }));
                let alone = hash_value(key("A"), Span::new(0, length), &value);
                let within = [&b"ab"[..], &value, b"0123456789"].concat();
                assert_eq!(hash_value(key("A"), Span::new(2, 2 + length), &within), alone);
                assert_eq!(hash_value(LEFT_OUT, Span::new(0, length), &value), 0);
                assert!(hashes.insert(alone) && hashes.insert(hash_value(key("B"), Span::new(0, length), &value)));
            }
        }
        assert_eq!([&b""[..], b"0123456789"].map(|text| hash_value(key("A"), Span::NULL, text)), [0, 0]);
    }

    /// A sum could cancel a change in one column against a change in another. Small numbers are the likeliest to show
    /// that.
    #[test]
    fn rows_of_small_numbers_all_have_different_sums() {
        let (keys, mut sums) = (["A", "B", "C"].map(key), HashSet::new());
        let cells = [Span::new(0, 2), Span::new(2, 4), Span::new(4, 5)];
        for number in 0..100_000 {
            assert!(sums.insert(sum_of_hashes(&keys, &cells, format!("{number:05}").as_bytes())), "{number}");
        }
    }
}
