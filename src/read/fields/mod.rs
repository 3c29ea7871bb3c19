//! Reads a data file according to a control file's layout.

mod binary;
mod condition;
mod cut;
mod fit;
mod fixed;
mod lob;
mod logical;
mod plan;
#[cfg(test)]
mod tests;
mod view;

use std::io::Read;

pub use plan::ControlPlan;

use super::Request;
use super::chunk::{Fate, Output};
use super::convert::append;
use super::generated::Generator;
use super::records::{Form, Record, Records};
use crate::model::charset::undecoded_byte;
use crate::model::layout::{Binary, Framing};
use crate::model::{Fault, Name, Reject, Result, Span};
use condition::all_hold;
use cut::{CutBuffers, FieldCutter, FieldError};
use lob::LobReadState;
use logical::LogicalRecords;
use plan::{BindSource, TablePlan};
use view::{RecordDecoder, RecordView};

const BYTES_LOST: &str = "the field's bytes cannot be kept exactly in this character set: declare the field as RAW";

/// The state of one load, which may read several files in turn.
pub struct ControlReader<'a> {
    plan: &'a ControlPlan,
    generators: Vec<Generator>,
    /// For each generator whose value never changes, the span of that value in the current chunk.
    constants: Vec<Option<Span>>,
    /// For each table, the indexes of its fields in the order that the `FIELD NAMES` header gave.
    orders: Option<Vec<Vec<usize>>>,
    has_read_header: bool,
    /// The number of records loaded or rejected so far. `SEQUENCE` values advance with it.
    taken: u64,
    /// The current table's field values. `NULLIF` and `DEFAULTIF` are applied to them in place.
    cut_buffers: CutBuffers,
    overrides: Vec<(usize, Span)>,
    /// For each table and each of its LOB fields, the state of the LOB files that hold several values.
    open_lobs: Vec<Vec<LobReadState>>,
    /// The current table's LOB values for the current record.
    lob_values: Vec<Result<Span, Box<Reject>>>,
}

/// The record that is being taken into each table in turn.
struct RecordProgress {
    /// Where the record's text starts in the chunk's buffer.
    base: usize,
    blank: bool,
    cut_short: bool,
    /// Where the next field starts, unless it has a position of its own.
    cursor: usize,
    /// The first reason that a table has had to reject the record.
    reject: Option<Reject>,
}

impl<'a> ControlReader<'a> {
    pub fn new(plan: &'a ControlPlan, request: &Request) -> Self {
        let generators = plan.generated.iter().map(|generated| generated.generator(request)).collect();
        Self {
            plan,
            generators,
            orders: None,
            has_read_header: false,
            taken: 0,
            constants: Vec::new(),
            cut_buffers: CutBuffers::default(),
            overrides: Vec::new(),
            open_lobs: plan
                .tables
                .iter()
                .map(|table| table.lobs.iter().map(|_| LobReadState::default()).collect())
                .collect(),
            lob_values: Vec::new(),
        }
    }

    pub fn read(&mut self, input: &mut dyn Read, framing: &Framing, output: &mut Output) -> Result<()> {
        let plan = self.plan;
        let max_length = output.request.limits.record_length;
        let form = Form {
            framing,
            charset: &plan.charset,
            keeps_mark: plan.keeps_mark,
            is_binary: plan.is_binary,
            max_length,
        };
        let mut physical = Records::new(input, &form)?;
        physical.looks_ahead = output.wants_trailer();
        if let Some([open, close, separator]) = &plan.embedding {
            physical.set_quoting(open, close, &[separator]);
        }
        let mut decoder = RecordDecoder::new(plan, &physical.charset);
        let mut preamble = physical.mark.clone();
        let mut records = LogicalRecords::new(physical, plan.continuation.as_ref(), max_length);

        if let Some(names) = plan.field_names.filter(|names| names.in_all_files || !self.has_read_header)
            && let Some(header) = records.next()?
        {
            if !names.ignored {
                let view = decoder.view(header.body);
                self.orders = Some(plan.tables.iter().map(|table| field_order(table, &view)).collect::<Result<_>>()?);
            }
            preamble.extend_from_slice(header.raw);
            self.has_read_header = true;
            output.summary.skipped += 1;
        }
        output.start(plan.inserts.clone(), preamble.into());
        while !output.is_satisfied()
            && let Some(record) = records.next()?
        {
            let view = decoder.view(record.body);
            if output.takes_totals(view.text, record.is_last) || output.summary.skipped < output.request.skip {
                output.summary.skipped += 1;
            } else {
                self.take(&record, &view, output)?;
            }
        }
        output.flush()
    }

    fn take(&mut self, record: &Record, view: &RecordView, output: &mut Output) -> Result<()> {
        let blank = view.text.is_empty() || (!self.plan.blanks_are_data && view.text.trim_ascii_start().is_empty());
        let base = output.start_record(view.text, record.raw);
        if base == 0 {
            self.write_constants(output.buffers(0).0);
        }
        let mut progress = RecordProgress { base, blank, cut_short: record.cut_short, cursor: 0, reject: None };
        let mut selected = false;
        for table in 0..self.plan.tables.len() {
            let fate = self.take_into(table, view, &mut progress, output)?;
            selected |= fate == Fate::Selected;
            output.end_row(table, fate);
        }
        self.taken += u64::from(selected);
        output.end_record(record.raw, record.line, blank, progress.reject)
    }

    /// Cuts one table's fields from the record, and binds them if the table takes it. If this were inlined, the compiler
    /// would prepare every rare case before each record's loop over the tables.
    #[inline(never)]
    fn take_into(
        &mut self,
        index: usize,
        view: &RecordView,
        record: &mut RecordProgress,
        output: &mut Output,
    ) -> Result<Fate> {
        let (table, buffer) = (&self.plan.tables[index], output.buffers(index).0);
        let order = self.orders.as_ref().map(|orders| &orders[index][..]);
        let flaw =
            cut::fields(table, order, view, &mut record.cursor, record.base, buffer, &mut self.cut_buffers).err();
        let flaw = record.cut_short.then_some((0, FieldError::CutShort)).or(flaw).filter(|_| !record.blank);
        // If a field that WHEN depends on could not be read, the record must be rejected. It must not be discarded as if
        // it had failed the WHEN clause.
        let is_undecided = flaw.is_some_and(|(field, flaw)| flaw.hides_value() && table.when_fields.contains(&field));
        if !is_undecided && !all_hold(&table.when, view, &self.cut_buffers.values, buffer) {
            return Ok(Fate::FailedWhen);
        }
        if record.blank || (flaw.is_none() && self.apply_null_rules(table, view, buffer)) {
            return Ok(Fate::AllNull);
        }
        if !table.lobs.is_empty() {
            self.read_lobs(index, view, output)?;
        }
        let row = match flaw {
            Some((field, flaw)) => Err(flaw.reject(view, table.cutters.get(field).map(|cut| &cut.name)).into()),
            None => self.bind_row(index, view, record.base, output),
        };
        if let Err(reject) = row {
            record.reject.get_or_insert(Reject { table: index, ..*reject });
        }
        Ok(Fate::Selected)
    }

    /// Writes the constant values into the buffer once, so that all the rows of a chunk can share them.
    fn write_constants(&mut self, buffer: &mut String) {
        self.constants.clear();
        self.constants.extend(self.generators.iter().map(|generator| match generator {
            Generator::Pieces(pieces) if let [text] = &pieces[..] => Some(append(buffer, |out| out.push_str(text))),
            _ => None,
        }));
    }

    /// Applies `NULLIF` and `DEFAULTIF`, and says whether that leaves every field null.
    fn apply_null_rules(&mut self, table: &TablePlan, view: &RecordView, buffer: &mut String) -> bool {
        let blanks = table
            .tested_blanks
            .iter()
            .filter(|field| buffer[self.cut_buffers.values[**field].range()].trim_ascii().is_empty());
        self.overrides.extend(blanks.map(|field| (*field, Span::NULL)));
        for &field in &table.conditional {
            let cut = &table.cutters[field];
            let holds = |tests: &[condition::Comparison]| {
                !tests.is_empty() && all_hold(tests, view, &self.cut_buffers.values, buffer)
            };
            if holds(&cut.null_if) {
                self.overrides.push((field, Span::NULL));
            } else if !self.cut_buffers.values[field].is_empty() && holds(&cut.default_if) {
                self.overrides
                    .push((field, if cut.is_numeric { append(buffer, |out| out.push('0')) } else { Span::NULL }));
            }
        }
        for (field, value) in self.overrides.drain(..) {
            self.cut_buffers.values[field] = value;
        }
        !table.significant.is_empty()
            && table.significant.iter().all(|field| self.cut_buffers.values[*field].is_empty())
    }

    /// Reads the record's LOB values. This runs for a rejected record too. Otherwise every later record would get the
    /// wrong value from a file that holds several.
    #[cold]
    fn read_lobs(&mut self, table: usize, view: &RecordView, output: &mut Output) -> Result<()> {
        let request = output.request;
        let buffer = output.buffers(table).0;
        self.lob_values.clear();
        for (lob, open) in self.plan.tables[table].lobs.iter().zip(&mut self.open_lobs[table]) {
            let value =
                lob.file_name(view, &self.cut_buffers.values, buffer).map(|name| lob.value(name, open, request));
            self.lob_values.push(match value {
                None => Ok(Span::NULL),
                Some(Ok(text)) => Ok(append(buffer, |out| out.push_str(&text))),
                Some(Err(fault)) if fault.is_about_a_row() => Err(Reject::new(fault.message).into()),
                Some(Err(fault)) => return Err(fault),
            });
        }
        Ok(())
    }

    fn bind_row(&self, table: usize, view: &RecordView, base: usize, output: &mut Output) -> Result<(), Box<Reject>> {
        let record = output.record_number();
        let (buffer, cells) = output.buffers(table);
        let table = &self.plan.tables[table];
        let (first, values, mut are_copies) = (cells.len(), &self.cut_buffers.values[..], !view.is_lossy);
        let (in_place, others) = table.copies.split_at(table.copies_in_place);
        cells.extend_from_slice(&values[..in_place.len()]);
        // This does not stop at the first failure, so that the compiler can vectorize the test.
        are_copies &=
            values.iter().zip(in_place).fold(true, |all, (value, (_, max))| all & (value.end - value.start <= *max));
        cells.extend(others.iter().map(|&(field, max_length)| {
            let value = values.get(field as usize).copied().unwrap_or_default();
            are_copies &= value.end - value.start <= max_length;
            value
        }));
        for step in 0..if are_copies { table.computed_binds.len() } else { table.binds.len() } {
            let index = if are_copies { table.computed_binds[step] } else { step };
            let bind = &table.binds[index];
            let value = match &bind.origin {
                BindSource::Field(field) if !view.is_lossy => Ok(self.cut_buffers.values[*field]),
                BindSource::Field(field) => decoded(self.cut_buffers.values[*field], view, buffer),
                BindSource::FileBytes(field) => match view.bytes_of(&buffer[self.cut_buffers.values[*field].range()]) {
                    Some(bytes) => Ok(append(buffer, |out| out.push_str(&hex::encode(bytes)))),
                    None => Err(Reject::new(BYTES_LOST).into()),
                },
                BindSource::Generated(index) if let Some(constant) = self.constants[*index] => Ok(constant),
                BindSource::Generated(index) => Ok(self.generators[*index].write(record, self.taken, buffer)),
                BindSource::Binary(field, binary) => {
                    let length = table.cutters[*field].length.count;
                    self.binary_value(self.cut_buffers.values[*field], (*binary, length), view, base, buffer)
                }
                BindSource::Lob(index) => self.lob_values[*index].clone(),
            };
            match value.and_then(|value| bind.conversion.apply(value, buffer)) {
                Ok(value) => cells[first + index] = value,
                Err(reject) => return Err(reject.in_column(&bind.column).into()),
            }
        }
        Ok(())
    }

    fn binary_value(
        &self,
        value: Span,
        (binary, length): (Binary, usize),
        view: &RecordView,
        base: usize,
        buffer: &mut String,
    ) -> Result<Span, Box<Reject>> {
        let is_default = value.start as usize >= base + view.text.len();
        if value.is_empty() || is_default {
            return Ok(value);
        }
        let bytes = view.raw_of(value.start as usize - base..value.end as usize - base);
        let start = buffer.len();
        binary::write(binary, bytes, length, self.plan.big_endian, view.charset, buffer).map_err(Reject::new)?;
        Ok(Span::new(start, buffer.len()))
    }
}

/// Handles a text value from a record that has undecodable bytes. The record is rejected only if this value contains
/// some of them.
fn decoded(value: Span, view: &RecordView, buffer: &mut String) -> Result<Span, Box<Reject>> {
    let text = &buffer[value.range()];
    let Some(byte) = text.chars().find_map(undecoded_byte) else { return Ok(value) };
    if let Some(bytes) = view.scanned_as.encode(text).filter(|_| view.scanned_as != view.charset) {
        let mut lossy = false;
        let value = append(buffer, |out| lossy = view.charset.decode(&bytes, out));
        if !lossy {
            return Ok(value);
        }
    }
    let cause = format!(
        "the field is not valid {}: name the file's character set, with CHARACTERSET or `encoding`",
        view.charset.name()
    );
    let offset =
        view.text.find(|next| undecoded_byte(next) == Some(byte)).map_or(0, |at| view.width(&view.text[..at], false));
    Err(Reject {
        detail: Some(format!("{cause} (byte 0x{byte:02X} at position {})", offset + 1)),
        ..Reject::new(cause)
    }
    .into())
}

/// Returns the indexes of the table's fields in the order that a `FIELD NAMES` header lists them.
fn field_order(table: &TablePlan, header: &RecordView) -> Result<Vec<usize>> {
    let Some(first) = table.cutters.first() else { return Ok(Vec::new()) };
    let (mut order, mut cursor, mut buffer) = (Vec::new(), 0, header.text.to_owned());
    let name_cut = FieldCutter::for_names(first);
    while cursor < header.text.len() {
        let name = name_cut
            .take(header, &mut cursor, 0, &mut buffer)
            .map_err(|flaw| Fault::delivery(flaw.cause()).about("the header"))?;
        let name = buffer[name.range()].trim();
        let find = |wanted: Name| table.cutters.iter().position(|cut| cut.name == wanted);
        match find(Name::exact(name)).or_else(|| find(Name::folded(name))) {
            Some(field) if !order.contains(&field) => order.push(field),
            Some(_) => {
                return Err(Fault::delivery(format!(
                    "the header names {name} twice: ask the sender to remove or rename one of them"
                )));
            }
            None => {
                return Err(Fault::delivery(format!(
                    "name {} in the header is not a field of the control file: \
                     add it there, as a FILLER if it should not be loaded",
                    order.len() + 1
                )));
            }
        }
    }
    Ok(order)
}
