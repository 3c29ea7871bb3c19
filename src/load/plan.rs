//! A feed's settings together with its parsed control files and the descriptions of its tables.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::attempt_count::AttemptCount;
pub use super::fitted::Fitted;
pub(super) use super::fitted::Reader;
use super::fitted::{continues_numbering, fit_control, fit_header};
use super::hooks;
use crate::config::{
    Database, ErrorLimit, Feed, Method, NamedGroupRegex, OnResend, Order, RecordFormat, Rule, SameContent, Transaction,
};
use crate::control::{ControlFile, Options};
use crate::db::Session;
use crate::ledger::{Ledger, RejectsTable};
use crate::model::layout::{FieldSource, Framing, Layout, Mode};
use crate::model::{Charset, Fault, Locale, Name, Result, TableName, Template};
use crate::plumbing::locked;

/// The tables' descriptions are fetched again after this long, so that a DBA's change takes effect soon.
const FITTED_CACHE_LIFETIME: Duration = Duration::from_secs(2);

pub struct FeedPlan {
    pub feed: Arc<Feed>,
    pub ledger: Ledger,
    /// Each load entry's control file.
    pub controls: Vec<Option<ControlFile>>,
    /// Whether deliveries load one at a time and in order, across all replicas.
    pub is_serial: bool,
    locale: Locale,
    fitted: Mutex<Option<(Instant, Arc<Fitted>)>>,
    pub attempts: AttemptCount,
    /// Whether the database has refused a row of this feed since the process started.
    pub(super) has_had_refusals: AtomicBool,
    has_recorded_settings: AtomicBool,
    /// For each load entry, the placeholders whose values count as part of a member's content.
    pub(super) content_placeholders: Vec<Arc<[String]>>,
}

impl FeedPlan {
    /// Reads the feed's control files and checks its settings. It does not connect to the database.
    pub fn new(feed: &Feed, database: &Database) -> Result<Self> {
        let locale = database.locale().map_err(Fault::setup)?;
        let read = |rule: &Rule| {
            rule.control
                .as_ref()
                .map(|path| read_control(path, rule, &locale))
                .transpose()
                .map_err(|fault| fault.about(&rule.place))
        };
        let mut plan = Self {
            feed: Arc::new(feed.clone()),
            ledger: Ledger::new(database),
            controls: feed.rules.iter().map(read).collect::<Result<_>>()?,
            is_serial: false,
            locale,
            fitted: Mutex::default(),
            has_had_refusals: false.into(),
            has_recorded_settings: false.into(),
            attempts: AttemptCount::new(Ledger::new(database)),
            content_placeholders: feed.rules.iter().map(|rule| content_placeholders(feed, rule)).collect(),
        };
        let replaces = plan.empties_tables();
        plan.is_serial = replaces
            || feed.order != Order::Mtime
            || matches!(feed.on_resend, Some(OnResend::Replace | OnResend::Reject))
            || feed.merges()
            || plan.continues_sequence();

        if plan.continues_sequence() && feed.method != Method::Array {
            return Err(Fault::setup("SEQUENCE(MAX) and SEQUENCE(COUNT) need method = \"array\"").about(&feed.place));
        }

        if replaces && feed.transaction == Transaction::Member {
            return Err(Fault::setup("a feed that replaces a table's rows cannot have transaction = \"member\"")
                .about(&feed.place));
        }
        let has_lineage =
            |rule: &&Rule| rule.set.values().any(|value| value.is_just("delivery") || value.is_just("file"));
        if let Some(rule) =
            feed.rules.iter().find(|rule| feed.on_resend == Some(OnResend::Replace) && !has_lineage(rule))
        {
            return Err(Fault::setup("on_resend = \"replace\" needs `set` to put {delivery} or {file} in a column")
                .about(&rule.place));
        }
        for (rule, control) in feed.rules.iter().zip(&plan.controls).filter(|(rule, _)| rule.merges()) {
            check_merge(feed, control.as_ref()).map_err(|why| Fault::setup(why).about(&rule.place))?;
        }
        hooks::check(feed).map_err(|fault| fault.about(&feed.place))?;
        Ok(plan)
    }

    pub fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.controls.iter().flatten().map(|control| &control.layout)
    }

    /// Whether a `SEQUENCE` continues from the rows in its table, as `SEQUENCE(MAX)` and `SEQUENCE(COUNT)` do.
    pub fn continues_sequence(&self) -> bool {
        self.layouts().flat_map(Layout::fields).any(continues_numbering)
    }

    pub fn reads_lob_files(&self, rule: usize) -> bool {
        let mut fields = self.controls[rule].iter().flat_map(|control| control.layout.fields());
        fields.any(|field| matches!(field.source, FieldSource::LobFile(_)))
    }

    /// The tables that a load entry fills.
    pub fn tables_of(&self, rule: usize) -> impl Iterator<Item = &TableName> {
        let by_control = self.controls[rule].iter().flat_map(|control| &control.layout.tables);
        by_control.map(|table| &table.name).chain(&self.feed.rules[rule].table)
    }

    pub fn tables(&self) -> Vec<&TableName> {
        (0..self.feed.rules.len()).flat_map(|rule| self.tables_of(rule)).collect()
    }

    /// Whether the feed empties tables, partitions or slices.
    pub fn empties_tables(&self) -> bool {
        (0..self.feed.rules.len()).any(|rule| !self.replaced_tables(rule).is_empty())
    }

    /// Returns the tables that a load entry empties, or in which it empties a partition or a slice.
    pub fn replaced_tables(&self, rule: usize) -> Vec<&TableName> {
        match self.feed.rules[rule].slice_columns().next() {
            Some(_) => self.tables_of(rule).collect(),
            None => self.emptied_tables(rule).into_iter().map(|(table, _)| table).collect(),
        }
    }

    /// Whether a delivery can replace earlier rows. `on_request` is true for `retry --replace`.
    pub fn may_replace_rows(&self, on_request: bool) -> bool {
        on_request || self.empties_tables() || self.feed.changes_earlier_rows()
    }

    /// The tables, or their partitions, that a delivery with a member for this load entry empties first.
    pub fn emptied_tables(&self, rule: usize) -> Vec<(&TableName, Option<&Name>)> {
        match &self.controls[rule] {
            _ if self.feed.rules[rule].slice_columns().next().is_some() => Vec::new(),
            Some(control) => control
                .layout
                .tables
                .iter()
                .filter(|table| table.mode.empties_table())
                .map(|table| (&table.name, table.partition.as_ref()))
                .collect(),
            None => self.feed.rules[rule]
                .table
                .iter()
                .filter(|_| self.feed.rules[rule].replaces_table())
                .map(|table| (table, None))
                .collect(),
        }
    }

    pub fn error_limit(&self, rule: usize) -> u64 {
        let by_control =
            self.controls[rule].as_ref().map(|control| control.options.errors.unwrap_or(Options::DEFAULT_ERRORS));
        self.feed.rules[rule].errors.map(ErrorLimit::records).or(by_control).unwrap_or(0)
    }

    /// Fits each load entry to its tables as they are now, and changes nothing.
    pub fn fit(&self, session: &mut Session) -> Result<Fitted> {
        let fit = |(rule, control): (&Rule, &Option<ControlFile>)| {
            match control {
                Some(control) => fit_control(session, rule, control, &self.locale),
                None => fit_header(session, rule),
            }
            .map_err(|fault| fault.about(&rule.place))
        };
        let fitted: Fitted = self.feed.rules.iter().zip(&self.controls).map(fit).collect::<Result<_>>()?;
        if let Some(table) = &self.feed.rejects_table {
            RejectsTable(table).insert(session).map_err(|fault| fault.about(&self.feed.place))?;
        }
        for target in fitted.iter().flat_map(|rule| rule.targets.iter()) {
            self.ledger.note_resolved(&target.name, &target.place.table);
        }
        Ok(fitted)
    }

    /// Fits the load entries, and asks the database to parse each insert and the feed's own SQL.
    pub fn prove(&self, session: &mut Session) -> Result<Fitted> {
        let fitted = self.fit(session)?;
        for (rule, fitted) in self.feed.rules.iter().zip(&fitted) {
            fitted.prove(session).map_err(|fault| fault.about(&rule.place))?;
        }
        hooks::prove(&self.feed, session).map_err(|fault| fault.about(&self.feed.place))?;
        Ok(fitted)
    }

    /// Prepares the folders, the ledger and the load entries for loading. It may commit.
    pub fn prepare(&self, session: &mut Session) -> Result<Arc<Fitted>> {
        let cached = locked(&self.fitted).clone();
        match cached {
            Some((at, fitted)) if at.elapsed() < FITTED_CACHE_LIFETIME => return Ok(fitted),
            Some(_) => {}
            None => {
                crate::inbox::prepare(&self.feed)?;
                self.ledger.bring_up_to_date(session)?;
            }
        }
        let fitted = self.fit(session).map(Arc::new);
        *locked(&self.fitted) = fitted.clone().ok().map(|fitted| (Instant::now(), fitted));
        fitted
    }

    /// Stores the feed's settings and control files in the ledger, so that its loads can refer to them. It may commit.
    pub fn record_settings(&self, session: &mut Session) -> Result<()> {
        if !self.has_recorded_settings.load(Relaxed) {
            self.ledger.record_settings(session, &self.feed, self.controls.iter().flatten())?;
            self.has_recorded_settings.store(true, Relaxed);
        }
        Ok(())
    }

    /// Returns the character set of a member's records. `preamble` is the start of its bad file, which may have a byte
    /// order mark.
    pub(super) fn charset_of(&self, rule: usize, preamble: &[u8]) -> Charset {
        match (Charset::from_mark(preamble), &self.controls[rule]) {
            (Some((marked, _)), _) => marked,
            (None, None) => self.feed.rules[rule].encoding.clone().unwrap_or_default(),
            (None, Some(ControlFile { layout, .. })) => {
                let declared = layout.charset.clone().unwrap_or_else(|| self.locale.charset.clone());
                layout.big_endian.into_iter().fold(declared, Charset::with_byte_order)
            }
        }
    }

    /// Makes the next load prepare everything again. After a fault or a reject, someone is likely to change a table or
    /// a folder.
    pub fn forget_preparation(&self) {
        locked(&self.fitted).take();
    }
}

fn check_merge(feed: &Feed, control: Option<&ControlFile>) -> Result<(), &'static str> {
    let tables = control.map_or(&[][..], |control| &control.layout.tables);
    let mut fields = tables.iter().flat_map(|table| &table.fields);
    if feed.method != Method::Array || feed.transaction == Transaction::Member {
        Err("`merge` needs the default method and transaction: remove `method` and `transaction` from the feed")
    } else if feed.on_resend == Some(OnResend::Replace) {
        Err("`merge` does not go with on_resend = \"replace\": a file that comes again is merged like any other")
    } else if tables.len() > 1 || tables.iter().any(|table| table.mode.empties_table()) {
        Err("`merge` needs a control file with one INTO TABLE, and neither REPLACE nor TRUNCATE")
    } else if fields.any(|field| matches!(field.source, FieldSource::Sequence { .. })) {
        Err("`merge` does not go with SEQUENCE, which would number the updated rows anew: use a sequence's NEXTVAL")
    } else {
        Ok(())
    }
}

/// Returns the `name_pattern` groups that `set` or the feed's SQL use. With `same_content = "load"`, the dropped file's
/// name is included too, if `set` stores it.
fn content_placeholders(feed: &Feed, rule: &Rule) -> Arc<[String]> {
    let is_set = |name: &str| rule.set.values().flat_map(Template::placeholders).any(|used| used == name);
    let groups = feed.name_pattern.iter().chain(&rule.name_pattern).flat_map(NamedGroupRegex::group_names);
    let archive = (feed.same_content == SameContent::Load && is_set("archive")).then_some("archive");
    let used = groups.filter(|group| is_set(group) || hooks::binds(feed, group)).chain(archive);
    BTreeSet::from_iter(used).into_iter().map(String::from).collect()
}

fn read_control(path: &std::path::Path, rule: &Rule, locale: &Locale) -> Result<ControlFile> {
    let mut control = ControlFile::read(path, &locale.charset)?;
    control.layout.charset = rule.encoding.clone().or(control.layout.charset);
    if rule.record_format == Some(RecordFormat::Rdw) {
        control.inputs[0].framing = Framing::Described;
    }
    let only_adds = !rule.merges() && rule.slice_columns().next().is_none();
    match control.layout.tables.iter().find(|table| table.mode == Mode::Insert && only_adds) {
        Some(table) => Err(Fault::setup(format!(
            "{} loads {} with INSERT, which is also the default and fails once the table has rows: write APPEND before INTO TABLE",
            path.display(),
            table.name
        ))),
        None => Ok(control),
    }
}
