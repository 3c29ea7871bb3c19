//! A member's rejected records as they were, and as a person has mended them: in the rejects table or in the bad file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::matching::match_records;
use crate::config::TotalsPlace;
use crate::load::delivery::{Delivery, Part, Reading};
use crate::load::reject_spool::editable_text;
use crate::model::{Charset, Fault, Reject, Result};
use crate::read::unpack::{self, Bytes, Content, Unpacking};

/// Records by their numbers, and what must come before them to be read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Records {
    /// In the archive: when they were loaded, which gives them their place in a replay.
    pub loaded_at: jiff::Timestamp,
    #[serde(with = "as_base64")]
    pub preamble: Vec<u8>,
    pub by_number: BTreeMap<u64, RecordBytes>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordBytes(#[serde(with = "as_base64")] pub Vec<u8>);

mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(source)?).map_err(de::Error::custom)
    }
}

/// The records that a member's load rejected.
pub struct Rejected {
    pub records: Records,
    /// Those that the reader still refuses in their place in the file, such as a row of totals, which by itself would
    /// pass for data.
    pub refused_in_place: BTreeMap<u64, Reject>,
    /// How many lines before the first record were skipped.
    pub skipped: u64,
}

pub fn content_of(name: &str, bytes: Bytes) -> Result<Content> {
    let members = unpack::members(name, &bytes, &Unpacking::default())?;
    members.first().ok_or_else(|| Fault::delivery(format!("{name} holds no records")))?.examine(&|| Ok(()))
}

impl Records {
    /// Whether any of them is not among those that have loaded.
    pub fn lacks_any(&self, loaded: &BTreeMap<u64, String>) -> bool {
        self.by_number.keys().any(|number| !loaded.contains_key(number))
    }

    pub fn joined(&self) -> Bytes {
        let records = self.by_number.values().flat_map(|record| &record.0);
        Vec::from_iter(self.preamble.iter().chain(records).copied()).into()
    }

    /// The batches that have been kept in this file, if there is one.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let read = || Ok::<_, std::io::Error>(serde_json::from_slice(&std::fs::read(path)?)?);
        if path.exists() { read().map_err(|error| Fault::from(error).about(path.display())) } else { Ok(Vec::new()) }
    }

    /// The file is on disk, and whole, before it has its name.
    pub fn write_all(batches: &[Self], path: &Path) -> Result<()> {
        let draft = path.with_file_name(".resubmitted");
        let write = || -> std::io::Result<()> {
            let mut file = std::fs::File::create(&draft)?;
            file.write_all(&serde_json::to_vec(batches)?)?;
            file.sync_data()?;
            std::fs::rename(&draft, path)
        };
        write().map_err(|error| Fault::from(error).about(format_args!("cannot write {}", path.display())))
    }
}

impl Rejected {
    /// Finds them in the member itself, since its bad file may have been edited.
    pub fn find(delivery: &Delivery, part: &Part, content: &Content, numbers: &BTreeSet<u64>) -> Result<Self> {
        let (mut records, mut refused_in_place, mut size) = (Records::default(), BTreeMap::new(), 0);
        let summary = delivery.read(Reading::of(part, content), &mut |chunk| {
            records.preamble = chunk.preamble.to_vec();
            for (index, entry) in chunk.records.iter().enumerate().filter(|(_, it)| numbers.contains(&it.number)) {
                size += chunk.raw(index).len() as u64;
                records.by_number.insert(entry.number, RecordBytes(chunk.raw(index).to_vec()));
            }
            let rejects = chunk.rejects.iter().map(|(index, reject)| (chunk.records[*index].number, reject.clone()));
            refused_in_place.extend(rejects.filter(|(number, _)| numbers.contains(number)));
            check_size(delivery, size)
        })?;
        let has_control = delivery.plan.controls[part.rule].is_some();
        // A trailer is skipped too, but only after the last record.
        let trailer =
            delivery.plan.feed.rules[part.rule].totals.as_ref().is_some_and(|it| it.from == TotalsPlace::Trailer);
        let skipped = if has_control { summary.skipped.saturating_sub(trailer.into()) } else { 0 };
        Ok(Self { records, refused_in_place, skipped })
    }

    /// `texts` are the rejects table's. `None` if nobody has changed one, and `is_wanted` is not set.
    pub fn mended_in_table(
        &self,
        (delivery, part): (&Delivery, &Part),
        texts: &BTreeMap<u64, String>,
        is_wanted: bool,
    ) -> Result<Option<Records>> {
        let charset = delivery.plan.charset_of(part.rule, &self.records.preamble);
        let mut mended = Records { preamble: self.records.preamble.clone(), ..Records::default() };
        let mut is_changed = false;
        for (number, text, raw) in texts.iter().filter_map(|(n, text)| Some((n, text, self.records.by_number.get(n)?)))
        {
            let (before, line_end) = editable_text(&raw.0, &charset);
            let unusable = |why: String| Fault::delivery(format!("record {number} in the rejects table {why}"));
            let bytes = if *text == before {
                raw.clone()
            } else if text.contains(char::REPLACEMENT_CHARACTER) {
                return Err(unusable("still has U+FFFD for bytes that are not text: write what was meant".into()));
            } else {
                let bytes = charset.encode(&format!("{}{line_end}", text.trim_end_matches(['\r', '\n'])));
                RecordBytes(bytes.ok_or_else(|| unusable(format!("has a character that {} lacks", charset.name())))?)
            };
            is_changed |= *text != before;
            mended.by_number.insert(*number, bytes);
        }
        Ok((is_changed || is_wanted).then_some(mended))
    }

    /// Many editors save UTF-8 unasked. That would read as other letters, and move the fields after them.
    fn check_encoding(&self, (delivery, part): (&Delivery, &Part), file: &[u8]) -> Result<()> {
        let charset = delivery.plan.charset_of(part.rule, &self.records.preamble);
        let is_utf8 = |bytes: &[u8]| !bytes.is_ascii() && str::from_utf8(bytes).is_ok();
        // A byte-order mark says what it is, which is enough where no field has a position.
        let is_declared = Charset::from_mark(file).is_some() && delivery.plan.controls[part.rule].is_none();
        if charset.is_utf8()
            || is_declared
            || !is_utf8(file)
            || self.records.by_number.values().any(|raw| is_utf8(&raw.0))
        {
            return Ok(());
        }
        Err(Fault::delivery(format!(
            "it has been saved as UTF-8, and its records are {}: save it in that",
            charset.name()
        )))
    }

    /// Whether the bad file is as the load wrote it.
    pub fn is_untouched(&self, bad_file: &Path) -> bool {
        let written = self.records.joined();
        std::fs::read(bad_file).ok() == written.slice(0, written.len()).ok()
    }

    /// The bad file's records that have not loaded, and the numbers of those that were changed after they had.
    /// With `needs_numbers`, it must be sure which reject each one is.
    pub fn mended_in_file(
        &self,
        (delivery, part): (&Delivery, &Part),
        path: &Path,
        loaded: &BTreeMap<u64, String>,
        needs_numbers: bool,
    ) -> Result<(Records, Vec<u64>)> {
        let bytes = Bytes::open(path).map_err(|error| Fault::setup(format!("cannot read it: {error}")))?;
        check_size(delivery, bytes.len())?;
        self.check_encoding((delivery, part), &bytes.slice(0, bytes.len())?)?;
        let (mut mended, mut records) = (Records::default(), Vec::new());
        if !bytes.is_empty() {
            let content = content_of("mended.bad", bytes)?;
            delivery.read(Reading { mended: Some(&[]), ..Reading::of(part, &content) }, &mut |chunk| {
                mended.preamble = chunk.preamble.to_vec();
                let filled = (0..chunk.records.len()).filter(|index| !chunk.records[*index].blank);
                records.extend(filled.map(|index| chunk.raw(index).to_vec()));
                Ok(())
            })?;
        }
        let rejected = self.records.by_number.iter().map(|(number, raw)| (*number, &raw.0[..])).collect();
        let unclear = |why: String| {
            Fault::delivery(format!("{why}: keep all the rejected records in it, in their order, and add none"))
        };
        let matches = match_records(&records, &rejected, loaded).map_err(unclear)?;
        if needs_numbers && !matches.is_certain {
            return Err(unclear(
                "records have been deleted, so it is not clear which one each changed record is".into(),
            ));
        }
        // Only the last record can lack its line end, and it need not stay the last.
        let ends_in_a_line_feed = records.first().is_some_and(|first| first.ends_with(b"\n"));
        if let Some(last) = records.last_mut().filter(|last| ends_in_a_line_feed && !last.ends_with(b"\n")) {
            last.push(b'\n');
        }
        let numbered = matches.numbers.into_iter().zip(records);
        mended.by_number = numbered.filter_map(|(number, record)| Some((number?, RecordBytes(record)))).collect();
        Ok((mended, matches.changed_too_late))
    }
}

fn check_size(delivery: &Delivery, size: u64) -> Result<()> {
    match delivery.plan.feed.limits.in_memory {
        limit if size > limit => {
            Err(Fault::delivery(format!("the rejected records are larger than limits.in_memory, {limit} bytes")))
        }
        _ => Ok(()),
    }
}
