//! Keeps a transaction's rejected records on disk until its verdict, when they go into the feed's `rejects_table`.
//! They cannot go there at once, since a failure rolls the transaction back.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};

use super::account::Journal;
use super::delivery::Part;
use super::plan::FeedPlan;
use crate::db::Session;
use crate::inbox::{PendingReports, WorkFolder};
use crate::ledger::{RejectRow, RejectsTable};
use crate::model::charset::undecoded_byte;
use crate::model::{Charset, DeliveryId, Fault, MemberReport, Reject, Result};
use crate::read::Chunk;

const SPOOL: &str = "rejects";
const BYTES_PER_BATCH: usize = 1 << 20;

pub struct RejectSpool {
    /// These pending reports are never kept, so the spool file is always deleted.
    pending: PendingReports,
    writer: Option<BufWriter<File>>,
    /// For each member whose file grew, the number of records that were read before it grew.
    resumed: HashMap<u32, u64>,
}

/// Returns a record as text that a person can edit, and the line ending that it had. Bytes that are not valid text
/// become U+FFFD.
pub fn editable_text(raw: &[u8], charset: &Charset) -> (String, &'static str) {
    let shown =
        |next: char| if next == '\0' || undecoded_byte(next).is_some() { char::REPLACEMENT_CHARACTER } else { next };
    let mut text = String::from_iter(charset.decoded(raw).chars().map(shown));
    let line_end = ["\r\n", "\n"].into_iter().find(|end| text.ends_with(end)).unwrap_or_default();
    text.truncate(text.len() - line_end.len());
    (text, line_end)
}

fn cannot_spool(error: io::Error) -> Fault {
    Fault::from(error).about("cannot keep the rejected records for rejects_table")
}

impl RejectSpool {
    pub fn new(folder: &WorkFolder) -> Self {
        Self { pending: PendingReports::new(&folder.path), writer: None, resumed: HashMap::new() }
    }

    /// Returns a journal that passes everything on to `inner`. If the feed has a `rejects_table`, it also spools the
    /// member's rejects.
    pub fn beside<'a>(
        &'a mut self,
        inner: &'a mut dyn Journal,
        (plan, part): (&'a FeedPlan, &'a Part),
        resumes_after: Option<u64>,
    ) -> impl Journal + 'a {
        self.resumed.extend(resumes_after.map(|records| (part.number, records)));
        Spooling { spool: self, inner, plan, part }
    }

    fn push(&mut self, row: &RejectRow) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(BufWriter::new(File::create(self.pending.path_for(SPOOL))?)),
        };
        Ok(serde_json::to_writer(writer, row)?)
    }

    /// Inserts these members' rejects in the open transaction. After a retry, they replace the rejects of the earlier
    /// load.
    pub fn store(
        &mut self,
        plan: &FeedPlan,
        (id, is_retried): (&DeliveryId, bool),
        members: &[MemberReport],
        session: &mut Session,
    ) -> Result<()> {
        let Some(table) = plan.feed.rejects_table.as_ref().map(RejectsTable) else { return Ok(()) };
        let read_before =
            |member: &MemberReport| (member.number, self.resumed.get(&member.number).copied().unwrap_or(0));
        table.forget(session, id, members.iter().map(read_before).filter(|_| is_retried))?;
        let Some(writer) = &mut self.writer else { return Ok(()) };
        // The spool may have records of a member whose reading was taken back.
        let with_rejects = members.iter().filter(|member| member.counts.rejected > 0);
        let with_rejects = HashSet::<u32>::from_iter(with_rejects.map(|member| member.number));
        let spool = writer.flush().and_then(|()| File::open(self.pending.path_for(SPOOL))).map_err(cannot_spool)?;
        let (insert, mut batch, mut bytes) = (table.insert(session)?, Vec::new(), 0);
        let mut add = |rows| RejectsTable::add(session, &insert, (id, &plan.feed.name), rows);
        let mut all = || {
            for row in serde_json::Deserializer::from_reader(BufReader::new(&spool)).into_iter::<RejectRow>() {
                let row = row.map_err(|error| cannot_spool(error.into()))?;
                bytes += row.text.len() + row.reason.len() + row.file.len();
                batch.extend(with_rejects.contains(&row.member).then_some(row));
                if bytes > BYTES_PER_BATCH {
                    bytes = 0;
                    add(std::mem::take(&mut batch))?;
                }
            }
            add(std::mem::take(&mut batch))
        };
        all().map_err(|fault: Fault| fault.about(format_args!("rejects_table {}", table.0)))
    }
}

struct Spooling<'a> {
    spool: &'a mut RejectSpool,
    inner: &'a mut dyn Journal,
    plan: &'a FeedPlan,
    part: &'a Part,
}

impl Journal for Spooling<'_> {
    fn rejected(&mut self, chunk: &Chunk, record: usize, reject: &Reject) -> Result<()> {
        if self.plan.feed.rejects_table.is_some() {
            let row = RejectRow {
                member: self.part.number,
                file: self.part.member.full_path(),
                record: chunk.records[record].number,
                column: reject.column.as_ref().map_or_default(|column| column.as_str().to_owned()),
                reason: reject.explanation().replace('\0', "\u{fffd}"),
                text: editable_text(chunk.raw(record), &self.plan.charset_of(self.part.rule, &chunk.preamble)).0,
            };
            self.spool.push(&row).map_err(cannot_spool)?;
        }
        self.inner.rejected(chunk, record, reject)
    }

    fn discarded(&mut self, chunk: &Chunk, record: usize, failed_when: bool) -> Result<()> {
        self.inner.discarded(chunk, record, failed_when)
    }
}
