//! A feed with its control files read, and fitted to its tables.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::attempt_count::AttemptCount;
use super::facts::Target;
use super::hooks;
use crate::config::{
    Database, ErrorLimit, Expression, Feed, Method, OnResend, Order, Positions, RecordFormat, Rule, SameContent,
    Transaction,
};
use crate::control::{ControlFile, Options, describe};
use crate::db::Session;
use crate::ledger::{Ledger, Placement};
use crate::model::layout::{Field, Framing, Layout, Mode, Role, SequenceStart, Source, TableLayout};
use crate::model::{Fault, ForeignKey, Lineage, Locale, Name, Result, Table, TableName, Template};
use crate::read::{ControlPlan, HeaderPlan};

/// A table's description is asked for again after this long, so that a DBA's change is soon seen.
const FITTED_FOR: Duration = Duration::from_secs(2);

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
    /// For each load entry, the placeholders whose values count as part of a member's content.
    pub(super) content_placeholders: Vec<Arc<[String]>>,
}

pub type Fitted = Vec<FittedRule>;

pub struct FittedRule {
    pub(super) reader: Reader,
    /// One for each `INTO TABLE`.
    pub tables: Vec<(TableName, Lineage)>,
    pub(super) targets: Arc<[Target]>,
    /// The columns that a file may not stop having. Empty with a control file.
    pub(super) watched_columns: Arc<[Name]>,
    /// The layout in words, for logs.
    pub description: String,
    foreign_keys: OnceLock<Vec<ForeignKey>>,
}

impl FittedRule {
    /// The keys that refer to its tables. Only a delivery that may delete rows asks.
    pub(super) fn foreign_keys(&self, session: &mut Session) -> Result<&[ForeignKey]> {
        if let Some(keys) = self.foreign_keys.get() {
            return Ok(keys);
        }
        let tables = BTreeSet::from_iter(self.targets.iter().map(|target| &target.place.table));
        let keys = tables.into_iter().map(|table| session.foreign_keys_to(table)).collect::<Result<Vec<_>>>()?;
        Ok(self.foreign_keys.get_or_init(|| keys.concat()))
    }
}

pub(super) enum Reader {
    Control(Box<ControlPlan>),
    Header(Box<HeaderPlan>),
}

impl FeedPlan {
    /// Needs no database.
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
            attempts: AttemptCount::new(Ledger::new(database)),
            content_placeholders: feed.rules.iter().map(|rule| content_placeholders(feed, rule)).collect(),
        };
        let replaces = plan.empties_tables();
        plan.is_serial = replaces
            || feed.order != Order::Mtime
            || matches!(feed.on_resend, Some(OnResend::Replace | OnResend::Reject))
            || plan.numbers_on();

        if plan.numbers_on() && feed.method != Method::Array {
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
        hooks::check(feed).map_err(|fault| fault.about(&feed.place))?;
        Ok(plan)
    }

    pub fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.controls.iter().flatten().map(|control| &control.layout)
    }

    /// Whether a `SEQUENCE` goes on from the rows in its table.
    pub fn numbers_on(&self) -> bool {
        self.layouts().flat_map(Layout::fields).any(continues_numbering)
    }

    pub fn reads_lob_files(&self, rule: usize) -> bool {
        let mut fields = self.controls[rule].iter().flat_map(|control| control.layout.fields());
        fields.any(|field| matches!(field.source, Source::LobFile(_)))
    }

    /// The tables that a load entry fills.
    pub fn tables_of(&self, rule: usize) -> impl Iterator<Item = &TableName> {
        let by_control = self.controls[rule].iter().flat_map(|control| &control.layout.tables);
        by_control.map(|table| &table.name).chain(&self.feed.rules[rule].table)
    }

    pub fn tables(&self) -> Vec<&TableName> {
        (0..self.feed.rules.len()).flat_map(|rule| self.tables_of(rule)).collect()
    }

    pub fn empties_tables(&self) -> bool {
        (0..self.feed.rules.len()).any(|rule| !self.emptied_tables(rule).is_empty())
    }

    /// Whether a delivery can take the place of earlier rows. `on_request` is `retry --replace`.
    pub fn may_replace_rows(&self, on_request: bool) -> bool {
        on_request || self.empties_tables() || self.feed.on_resend == Some(OnResend::Replace) || self.feed.has_own_sql()
    }

    /// The tables, or their partitions, that a delivery with a member for this load entry empties first.
    pub fn emptied_tables(&self, rule: usize) -> Vec<(&TableName, Option<&Name>)> {
        match &self.controls[rule] {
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
                .filter(|_| self.feed.rules[rule].replace)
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
            self.fit_rule(session, rule, control.as_ref()).map_err(|fault| fault.about(&rule.place))
        };
        let fitted: Fitted = self.feed.rules.iter().zip(&self.controls).map(fit).collect::<Result<_>>()?;
        for target in fitted.iter().flat_map(|rule| rule.targets.iter()) {
            self.ledger.note_resolved(&target.name, &target.place.table);
        }
        Ok(fitted)
    }

    /// Fits them, and has the database parse each insert and the feed's own SQL.
    pub fn prove(&self, session: &mut Session) -> Result<Fitted> {
        let fitted = self.fit(session)?;
        for (rule, fitted) in self.feed.rules.iter().zip(&fitted) {
            let proved = match &fitted.reader {
                Reader::Control(plan) => plan.inserts.iter().try_for_each(|insert| session.prove(insert)),
                Reader::Header(plan) => session.prove(&plan.minimal_insert()),
            };
            proved.map_err(|fault| fault.about(&rule.place))?;
        }
        hooks::prove(&self.feed, session).map_err(|fault| fault.about(&self.feed.place))?;
        Ok(fitted)
    }

    /// Makes all ready for loading, the folders and the ledger included. It commits.
    pub fn prepare(&self, session: &mut Session) -> Result<Arc<Fitted>> {
        let cached = self.fitted.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match cached {
            Some((at, fitted)) if at.elapsed() < FITTED_FOR => return Ok(fitted),
            Some(_) => {}
            None => {
                crate::inbox::prepare(&self.feed)?;
                self.ledger.bring_up_to_date(session)?;
            }
        }
        let fitted = self.fit(session).map(Arc::new);
        *self.fitted.lock().unwrap_or_else(PoisonError::into_inner) =
            fitted.clone().ok().map(|fitted| (Instant::now(), fitted));
        fitted
    }

    /// After a fault or a reject, someone is likely to change something.
    pub fn forget_preparation(&self) {
        self.fitted.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    fn fit_rule(&self, session: &mut Session, rule: &Rule, control: Option<&ControlFile>) -> Result<FittedRule> {
        let Some(control) = control else { return fit_header(session, rule) };
        let mut layout = control.layout.clone();
        let tables: Vec<Table> =
            layout.tables.iter().map(|table| session.describe(&table.name)).collect::<Result<_>>()?;
        for (name, template) in &rule.set {
            set_column(&mut layout, &tables, &Name::typed(name), template)?;
        }
        let lineage_of = |fields: &[Field]| {
            lineage(fields.iter().filter_map(|field| {
                if let Source::Template(template) = &field.source { Some((&field.name, template)) } else { None }
            }))
        };
        let target = |(layout, table): (&TableLayout, &Table)| Target {
            place: Placement { table: table.resolved.clone(), partition: layout.partition.clone() },
            name: layout.name.clone(),
            empties: layout.mode.empties_table(),
            is_numbered: layout.fields.iter().any(continues_numbering),
        };
        let in_chars = rule.positions == Some(Positions::Characters);
        Ok(FittedRule {
            reader: Reader::Control(Box::new(ControlPlan::new(
                &layout,
                &tables,
                &self.locale,
                in_chars,
                &rule.date_format,
            )?)),
            tables: layout.tables.iter().map(|table| (table.name.clone(), lineage_of(&table.fields))).collect(),
            targets: layout.tables.iter().zip(&tables).map(target).collect(),
            watched_columns: Arc::default(),
            description: describe(&layout),
            foreign_keys: OnceLock::new(),
        })
    }
}

fn continues_numbering(field: &Field) -> bool {
    matches!(field.source, Source::Sequence { start: SequenceStart::AfterMax | SequenceStart::AfterCount, .. })
}

/// The named groups that `set` or the feed's SQL use. Where equal files are normal, the dropped file's name counts too.
fn content_placeholders(feed: &Feed, rule: &Rule) -> Arc<[String]> {
    let is_set = |name: &str| rule.set.values().flat_map(Template::placeholders).any(|used| used == name);
    let groups = feed.name_pattern.iter().chain(&rule.name_pattern).flat_map(Expression::group_names);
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
    match control.layout.tables.iter().find(|table| table.mode == Mode::Insert) {
        Some(table) => Err(Fault::setup(format!(
            "{} loads {} with INSERT, which is also the default and fails once the table has rows: write APPEND before INTO TABLE",
            path.display(),
            table.name
        ))),
        None => Ok(control),
    }
}

fn fit_header(session: &mut Session, rule: &Rule) -> Result<FittedRule> {
    let table = rule.table.as_ref().expect("a load entry has a control file or a table");
    let plan = HeaderPlan::new(rule, session.describe(table)?)?;
    let place = Placement { table: plan.table().resolved.clone(), partition: None };
    let set = rule.set.iter().filter_map(|(name, template)| Some((&plan.column_named(name)?.name, template)));
    Ok(FittedRule {
        tables: vec![(table.clone(), lineage(set))],
        description: format!("Table {table}, loaded by the names in the file's header.\n\n"),
        targets: [Target { place, name: table.clone(), empties: rule.replace, is_numbered: false }].into(),
        watched_columns: plan.watched_columns().into(),
        foreign_keys: OnceLock::new(),
        reader: Reader::Header(Box::new(plan)),
    })
}

fn lineage<'a>(set: impl Iterator<Item = (&'a Name, &'a Template)> + Clone) -> Lineage {
    let holding =
        |placeholder| set.clone().find(|(_, template)| template.is_just(placeholder)).map(|(name, _)| name.clone());
    Lineage { delivery_column: holding("delivery"), file_column: holding("file") }
}

/// Gives the column this value in every table that has it.
fn set_column(layout: &mut Layout, tables: &[Table], name: &Name, template: &Template) -> Result<()> {
    if tables.iter().all(|table| table.column(name).is_none()) {
        return Err(Fault::setup(format!("`set` names {name}, which is not a column of {}", tables[0].name)));
    }
    for (layout, _) in layout.tables.iter_mut().zip(tables).filter(|(_, table)| table.column(name).is_some()) {
        layout.fields.retain(|field| field.name != *name || field.data().is_some());
        // It must go on taking its part of the record, or the fields after it would shift.
        for field in layout.fields.iter_mut().filter(|field| field.name == *name) {
            (field.role, field.sql) = (Role::Filler, None);
        }
        layout.fields.push(Field {
            name: name.clone(),
            role: Role::Column,
            source: Source::Template(template.clone()),
            sql: None,
        });
    }
    Ok(())
}
