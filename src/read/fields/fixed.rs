//! A fast path that cuts all the fields of a record at once. It applies when every field is a plain `POSITION` range
//! and every character is one byte.
//!
//! One pass builds a bitmap with a 1 for each byte that is not blank. Trimming a field is then a count of trailing
//! zeros. No branch depends on the data, so the CPU mispredicts none.

use std::ops::Range;

use super::cut::trimmed_end;
use crate::model::Span;

/// The bitmap has this many zero bytes at each end, so that a 64-bit read near an end stays in bounds.
const PADDING: usize = 8;
/// One 64-bit read of the bitmap covers at least this many bytes of the record before any position.
const MAX_WINDOW: usize = 56;

#[derive(Debug)]
pub struct FixedFields {
    pub ranges: Vec<Range<usize>>,
    windows: Vec<FieldWindow>,
    /// The indexes of the fields that are longer than `MAX_WINDOW`. They are trimmed separately.
    wide: Vec<usize>,
    /// The largest end position of any field.
    end: usize,
}

/// Locates a field's bits in the bitmap.
#[derive(Debug)]
struct FieldWindow {
    field: Span,
    /// The offset of a 64-bit word in the bitmap. After a right shift by `shift`, its lowest bit belongs to the field's
    /// last byte.
    word: u32,
    shift: u32,
    /// A sentinel bit just before the field's first byte, which stops the count of trailing zeros.
    stop: u64,
}

impl FixedFields {
    pub fn new(ranges: Vec<Range<usize>>) -> Self {
        let window = |range: &Range<usize>| {
            let [start, end] = [range.start, range.end].map(|place| u32::try_from(place).unwrap_or(u32::MAX));
            let stop = 1 << ((end - start) as usize).min(MAX_WINDOW);
            FieldWindow { field: Span { start, end }, word: end / 8 + 1, shift: 8 - end % 8, stop }
        };
        Self {
            windows: ranges.iter().map(window).collect(),
            wide: (0..ranges.len()).filter(|field| ranges[*field].len() > MAX_WINDOW).collect(),
            end: ranges.iter().map(|range| range.end).max().unwrap_or(0),
            ranges,
        }
    }

    /// Fills `values` with the trimmed fields, as spans of a buffer in which the record starts at `base`. `bitmap` is
    /// scratch space.
    pub fn cut(&self, record: &[u8], base: usize, bitmap: &mut Bitmap, values: &mut Vec<Span>) {
        let (bitmap, offset) = (bitmap.build(&record[..record.len().min(self.end)]), base as u32);
        values.clear();
        values.extend(self.windows.iter().map(move |FieldWindow { field, word, shift, stop }| {
            let word = bitmap.get(*word as usize..*word as usize + 8).and_then(<[u8]>::first_chunk);
            let blanks = (word.map_or(0, |word| u64::from_be_bytes(*word)) >> shift | stop).trailing_zeros();
            Span { start: offset.wrapping_add(field.start), end: offset.wrapping_add(field.end - blanks) }
        }));
        if record.len() < self.end {
            let missing = values.iter_mut().zip(&self.ranges).filter(|(_, range)| range.start > record.len());
            missing.for_each(|(value, _)| *value = Span::new(base + record.len(), base + record.len()));
        }
        for &field in &self.wide {
            let [start, end] = [self.ranges[field].start, self.ranges[field].end].map(|at| at.min(record.len()));
            values[field] = Span::new(base + start, base + trimmed_end(record, start..end));
        }
    }
}

/// The buffers in which a record's bitmap is built.
#[derive(Default)]
pub struct Bitmap {
    /// One byte for each byte of the record, which is 1 if that is not blank.
    flags: Vec<u8>,
    bits: Vec<u8>,
}

impl Bitmap {
    /// Returns the record's bitmap, in which earlier bytes get the more significant bits.
    fn build(&mut self, record: &[u8]) -> &[u8] {
        /// Multiplying eight flags by this shifts each to its own bit of the product's top byte.
        const GATHER: u64 = 0x8040_2010_0804_0201;
        let is_non_blank = |byte: u8| (byte != b' ') & (byte != b'\t') & (byte != b'\n') & (byte | 1 != b'\r');
        self.flags.clear();
        self.flags.extend(record.iter().map(|byte| u8::from(is_non_blank(*byte))));
        self.flags.extend([0; 7]);
        let gathered = |flags: &[u8; 8]| (u64::from_le_bytes(*flags).wrapping_mul(GATHER) >> 56) as u8;
        self.bits.clear();
        self.bits.extend([0; PADDING]);
        self.bits.extend(self.flags.as_chunks().0.iter().map(gathered));
        self.bits.extend([0; PADDING]);
        &self.bits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_is_trimmed_as_the_standard_library_does_it() {
        let (mut random, mut bitmap, mut values) = (fastrand::Rng::with_seed(1), Bitmap::default(), Vec::new());
        let fields = FixedFields::new((0..=100).flat_map(|end| (0..=end).map(move |start| start..end)).collect());
        let mut records = Vec::from_iter(Vec::from_iter(0..=u8::MAX).chunks(100).map(<[u8]>::to_vec));
        for round in 0..60 {
            let byte = |_| if random.usize(..=round) == 0 { random.u8(..) } else { b" \t\r\n\x0c"[random.usize(..5)] };
            records.push((0..round * 37 % 120).map(byte).collect());
        }
        for record in records {
            fields.cut(&record, 7, &mut bitmap, &mut values);
            for (range, value) in fields.ranges.iter().zip(&values) {
                let [start, end] = [range.start, range.end].map(|place| place.min(record.len()));
                let length = record[start..end].trim_ascii_end().len();
                assert_eq!(*value, Span::new(7 + start, 7 + start + length), "{range:?} of {record:?}");
            }
        }
    }
}
