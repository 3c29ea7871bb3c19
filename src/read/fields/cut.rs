//! Finds each field in a record, and trims it as SQL*Loader does.

use std::ops::Range;

use super::condition::Comparison;
use super::fixed::Bitmap;
use super::plan::TablePlan;
use super::view::RecordView;
use crate::model::layout::Start;
use crate::model::{Name, Reject, Span};
use crate::read::convert::append;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldError {
    Missing,
    TooLong,
    NoOpeningQuote,
    NoClosingQuote,
    NoTerminator,
    SplitCharacter,
    CutShort,
}

impl FieldError {
    /// Whether the field has a value that could not be read, as opposed to being absent from the record.
    pub fn hides_value(self) -> bool {
        self != Self::Missing
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Missing => "Column not found before end of logical record (use TRAILING NULLCOLS)",
            Self::TooLong => "Field in data file exceeds maximum length",
            Self::NoOpeningQuote => "Initial enclosure character not found",
            Self::NoClosingQuote => "second enclosure string not present",
            Self::NoTerminator => "no terminator found after TERMINATED and ENCLOSED field",
            Self::SplitCharacter => {
                "the field's edge splits a character: if the sender counts characters, set positions = \"characters\""
            }
            Self::CutShort => "the file ends part of the way through this record",
        }
    }

    pub fn reject(self, view: &RecordView, field: Option<&Name>) -> Reject {
        if self == Self::CutShort {
            return Reject::new(self.cause());
        }
        Reject { column: field.cloned(), value: Some(view.text.to_owned()), ..Reject::new(self.cause()) }
    }
}

/// A field's length, and whether it came from `POSITION` or from the data type. One of those may count bytes while the
/// other counts characters.
#[derive(Debug, Clone, Copy)]
pub struct Length {
    pub count: usize,
    pub from_position: bool,
}

impl Length {
    #[inline]
    fn in_chars(self, view: &RecordView) -> bool {
        if self.from_position { view.positions_in_chars } else { view.lengths_in_chars }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FieldEnd {
    Whitespace,
    Text(String),
    Record,
    /// The field has no terminator, so only its closing quote ends it.
    Enclosure,
}

#[derive(Debug, Clone)]
pub struct Quotes {
    pub open: String,
    pub close: String,
    pub optional: bool,
}

#[derive(Debug, Clone)]
pub struct DelimitedField {
    pub end: FieldEnd,
    pub quotes: Option<Quotes>,
    /// The field has a `POSITION` range, and the next field does not start where this one ends. The end of the range
    /// then ends the field, as a terminator would.
    pub ends_at_length: bool,
}

/// How the end of a field is found.
#[derive(Debug, Clone)]
pub enum Boundary {
    Sized,
    /// The field ends at this position, wherever it starts.
    EndsAt(usize),
    DelimitedField(Box<DelimitedField>),
    /// The field starts with its length in two bytes.
    Counted {
        big_endian: bool,
    },
}

/// Everything needed to find one field in a record and trim it.
#[derive(Debug, Clone)]
pub struct FieldCutter {
    pub name: Name,
    pub start: Start,
    /// The width of a fixed-size field, or the maximum length of any other.
    pub length: Length,
    pub shape: Boundary,
    pub keeps_blanks: bool,
    /// The field is a date or a number, which is null when it is all blanks, even with `PRESERVE BLANKS`.
    pub blank_is_null: bool,
    pub is_numeric: bool,
    pub null_if: Vec<Comparison>,
    pub default_if: Vec<Comparison>,
}

#[inline]
fn is_blank(byte: u8) -> bool {
    byte <= b' ' && byte.is_ascii_whitespace()
}

/// The buffers that cutting a record fills. They are reused for the next record.
#[derive(Default)]
pub struct CutBuffers {
    pub values: Vec<Span>,
    bitmap: Bitmap,
}

/// Cuts all of a table's fields into `values`, as spans of `buffer`. The record's text starts at `base` in `buffer`. A
/// field that cannot be read is left null, and the first such field is returned with its error.
pub fn fields(
    table: &TablePlan,
    order: Option<&[usize]>,
    view: &RecordView,
    cursor: &mut usize,
    base: usize,
    buffer: &mut String,
    CutBuffers { values, bitmap }: &mut CutBuffers,
) -> Result<(), (usize, FieldError)> {
    values.clear();
    if let Some(fixed) = table.fixed.as_ref().filter(|_| order.is_none()) {
        let (bytes, last_end) = (view.text.as_bytes(), fixed.ranges.last().map_or(0, |range| range.end));
        if view.is_plain {
            fixed.cut(bytes, base, bitmap, values);
            *cursor = last_end.min(bytes.len());
            return Ok(());
        } else if let Some(places) = view.byte_offsets() {
            let place = |position: usize| places[position.min(places.len() - 1)] as usize;
            values.extend(fixed.ranges.iter().map(|range| {
                let start = place(range.start);
                Span::new(base + start, base + trimmed_end(bytes, start..place(range.end)))
            }));
            *cursor = place(last_end);
            return Ok(());
        }
    }
    fields_in_turn(table, order, view, cursor, base, buffer, values)
}

/// The general case of [`fields`], in which each field may start where the one before it ended.
#[inline(never)]
fn fields_in_turn(
    table: &TablePlan,
    order: Option<&[usize]>,
    view: &RecordView,
    cursor: &mut usize,
    base: usize,
    buffer: &mut String,
    values: &mut Vec<Span>,
) -> Result<(), (usize, FieldError)> {
    values.resize(table.cutters.len(), Span::NULL);
    // With `FIELD NAMES`, the header describes the whole record, so each table starts again at its beginning.
    if order.is_some() {
        *cursor = 0;
    }
    let mut result = Ok(());
    for step in 0..order.map_or(table.cutters.len(), <[_]>::len) {
        let field = order.map_or(step, |order| order[step]);
        match table.cutters[field].take(view, cursor, base, buffer) {
            Ok(value) => values[field] = value,
            Err(FieldError::Missing) if table.trailing_nullcols => {}
            Err(flaw) => result = result.and(Err((field, flaw))),
        }
    }
    result
}

/// Returns the end of the range without its trailing blanks. It tests eight bytes at a time and never stops early,
/// because the CPU would mispredict a branch that depends on the value's length.
#[inline]
pub fn trimmed_end(bytes: &[u8], Range { start, end }: Range<usize>) -> usize {
    let last_non_blank_end = |word_end: usize, otherwise: usize| {
        let spaces = u64::from_be_bytes([b' '; 8]);
        let non_blank_bits = bytes[..word_end].last_chunk().map_or(1, |word| u64::from_be_bytes(*word) ^ spaces);
        std::hint::select_unpredictable(
            non_blank_bits == 0,
            otherwise,
            word_end - non_blank_bits.trailing_zeros() as usize / 8,
        )
    };
    let (mut last, mut word_end) = (start, start + 8);
    while word_end < end {
        (last, word_end) = (last_non_blank_end(word_end, last), word_end + 8);
    }
    last = last_non_blank_end(end, last).max(start);
    while bytes.get(last.wrapping_sub(1)).is_some_and(|byte| (*byte <= b' ') & (last > start) && is_blank(*byte)) {
        last -= 1;
    }
    last
}

impl FieldCutter {
    /// Creates the cutter for the names in a header record, which use the delimiters of the `first` field.
    pub fn for_names(first: &Self) -> Self {
        Self { start: Start::default(), length: Length { count: 1 << 16, from_position: false }, ..first.clone() }
    }

    #[inline]
    pub fn take(
        &self,
        view: &RecordView,
        cursor: &mut usize,
        base: usize,
        buffer: &mut String,
    ) -> Result<Span, FieldError> {
        let start = match self.start {
            Start::At(position) => view.advance(0, position, view.positions_in_chars)?,
            Start::After(gap) => view.advance(*cursor, gap, view.positions_in_chars)?,
        };
        *cursor = start;
        if start == view.text.len() {
            return if matches!(self.start, Start::At(_)) { Ok(Span::NULL) } else { Err(FieldError::Missing) };
        }
        let (range, close) = match &self.shape {
            Boundary::Sized => {
                *cursor = view.advance(start, self.length.count, self.length.in_chars(view))?;
                (self.trimmed(view, start..*cursor), None)
            }
            Boundary::EndsAt(end) => {
                *cursor = view.advance(0, *end, view.positions_in_chars)?.max(start);
                (self.trimmed(view, start..*cursor), None)
            }
            Boundary::DelimitedField(delimited) => self.delimited(delimited, view, cursor)?,
            Boundary::Counted { big_endian } => (self.counted(*big_endian, view, cursor)?, None),
        };
        if self.blank_is_null && view.text.as_bytes()[range.clone()].iter().all(|byte| is_blank(*byte)) {
            return Ok(Span::NULL);
        }
        let value = match close {
            Some(close) => append(buffer, |out| out.push_str(&view.text[range].replace(&close.repeat(2), close))),
            None => Span::new(base + range.start, base + range.end),
        };
        let may_be_too_long =
            matches!(self.shape, Boundary::DelimitedField(_)) && (value.len() > self.length.count || !view.is_plain);
        if may_be_too_long && view.width(&buffer[value.range()], self.length.in_chars(view)) > self.length.count {
            return Err(FieldError::TooLong);
        }
        Ok(value)
    }

    /// Takes the next value from a LOB file. Unlike `take`, this needs no copy of the whole text, which may be large.
    pub fn take_from_file(&self, view: &RecordView, cursor: &mut usize) -> Result<String, FieldError> {
        let Boundary::DelimitedField(delimited) = &self.shape else {
            let (start, mut left) = (*cursor, self.length.count);
            for character in view.text[start..].chars() {
                if left == 0 {
                    break;
                }
                *cursor += character.len_utf8();
                let width = view.width(character.encode_utf8(&mut [0; 4]), view.lengths_in_chars);
                left = left.checked_sub(width).ok_or(FieldError::SplitCharacter)?;
            }
            return Ok(view.text[self.trimmed(view, start..*cursor)].to_owned());
        };
        let (range, close) = self.delimited(delimited, view, cursor)?;
        let text = &view.text[range];
        let value = close.map_or_else(|| text.to_owned(), |close| text.replace(&close.repeat(2), close));
        if view.width(&value, view.lengths_in_chars) > self.length.count { Err(FieldError::TooLong) } else { Ok(value) }
    }

    #[inline]
    fn trimmed(&self, view: &RecordView, range: Range<usize>) -> Range<usize> {
        if self.keeps_blanks { range } else { range.start..trimmed_end(view.text.as_bytes(), range) }
    }

    fn counted(&self, big_endian: bool, view: &RecordView, cursor: &mut usize) -> Result<Range<usize>, FieldError> {
        let start = view.advance(*cursor, 2, false)?;
        let prefix = view.raw_of(*cursor..start).try_into().map_err(|_| FieldError::CutShort)?;
        let count = usize::from(if big_endian { u16::from_be_bytes(prefix) } else { u16::from_le_bytes(prefix) });
        *cursor = view.advance(start, count, false)?;
        match view.raw_of(start..*cursor).len() {
            _ if count > self.length.count => Err(FieldError::TooLong),
            found if found < count => Err(FieldError::CutShort),
            _ => Ok(start..*cursor),
        }
    }

    /// Returns the range of the value. If the value contains doubled closing quotes, it also returns that quote, so
    /// that the caller can undouble them.
    #[inline]
    fn delimited<'a>(
        &self,
        field: &'a DelimitedField,
        view: &RecordView,
        cursor: &mut usize,
    ) -> Result<(Range<usize>, Option<&'a str>), FieldError> {
        let mut start = *cursor;
        let limit = if field.ends_at_length {
            view.advance(start, self.length.count, self.length.in_chars(view))?
        } else {
            view.text.len()
        };
        let bytes = &view.text.as_bytes()[..limit];
        if let Some(quotes) = &field.quotes {
            let first = field.past_blanks(bytes, start, b'\t');
            if begins(&bytes[first..], &quotes.open) {
                return field.enclosed(quotes, view.text.as_bytes(), first + quotes.open.len(), cursor);
            }
            if !quotes.optional && field.past_terminator(bytes, first).is_none() {
                return Err(FieldError::NoOpeningQuote);
            }
            if !self.keeps_blanks {
                start = first;
            }
        }
        let found = match &field.end {
            FieldEnd::Text(terminator) => find(&bytes[start..], terminator),
            FieldEnd::Whitespace => {
                start = limit - bytes[start..].trim_ascii_start().len();
                bytes[start..].iter().position(|byte| is_blank(*byte))
            }
            FieldEnd::Record | FieldEnd::Enclosure => None,
        };
        let end = found.map_or(limit, |length| start + length);
        *cursor = field.past_terminator(view.text.as_bytes(), end).unwrap_or(end);
        Ok((if found.is_none() && field.ends_at_length { self.trimmed(view, start..end) } else { start..end }, None))
    }
}

#[inline]
fn begins(bytes: &[u8], text: &str) -> bool {
    match text.as_bytes() {
        [byte] => bytes.first() == Some(byte),
        longer => bytes.starts_with(longer),
    }
}

#[inline]
fn find(bytes: &[u8], text: &str) -> Option<usize> {
    match text.as_bytes() {
        [byte] => memchr::memchr(*byte, bytes),
        longer => memchr::memmem::find(bytes, longer),
    }
}

impl DelimitedField {
    /// Skips white space, but stops at a terminator whose first byte is at most `kept`. Passing a tab protects a tab
    /// terminator, and passing a space protects a space too. SQL*Loader skips tabs before an opening quote, and so
    /// loses the empty fields of a tab-separated file.
    #[inline]
    fn past_blanks(&self, bytes: &[u8], mut at: usize, kept: u8) -> usize {
        let stops = |at: usize| {
            bytes[at] <= kept && matches!(&self.end, FieldEnd::Text(terminator) if begins(&bytes[at..], terminator))
        };
        while at < bytes.len() && is_blank(bytes[at]) && !stops(at) {
            at += 1;
        }
        at
    }

    /// Returns the offset after the terminator at `at`. Returns `None` if neither a terminator nor the end of the
    /// record is there.
    #[inline]
    fn past_terminator(&self, bytes: &[u8], at: usize) -> Option<usize> {
        match &self.end {
            _ if at == bytes.len() => Some(at),
            FieldEnd::Text(terminator) => begins(&bytes[at..], terminator).then(|| at + terminator.len()),
            FieldEnd::Whitespace => is_blank(bytes[at]).then(|| bytes.len() - bytes[at..].trim_ascii_start().len()),
            FieldEnd::Record | FieldEnd::Enclosure => None,
        }
    }

    fn enclosed<'a>(
        &self,
        quotes: &'a Quotes,
        bytes: &[u8],
        start: usize,
        cursor: &mut usize,
    ) -> Result<(Range<usize>, Option<&'a str>), FieldError> {
        let (mut at, mut doubled) = (start, None);
        *cursor = bytes.len();
        loop {
            at += find(&bytes[at..], &quotes.close).ok_or(FieldError::NoClosingQuote)? + quotes.close.len();
            if !begins(&bytes[at..], &quotes.close) {
                break;
            }
            (at, doubled) = (at + quotes.close.len(), Some(quotes.close.as_str()));
        }
        *cursor = match self.end {
            FieldEnd::Enclosure => at,
            FieldEnd::Whitespace => self.past_terminator(bytes, at).ok_or(FieldError::NoTerminator)?,
            _ => self.past_terminator(bytes, self.past_blanks(bytes, at, b' ')).ok_or(FieldError::NoTerminator)?,
        };
        Ok((start..at - quotes.close.len(), doubled))
    }
}
