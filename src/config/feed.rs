//! A `[feeds.NAME]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeString, DeTable};

use super::mistakes::Mistakes;
use super::origin::{Files, straightened};
use super::values::{one_or_more, seconds};
use super::{
    AuthenticatedBy, CompanionName, Expression, HoldIf, OnDuplicate, OnResend, Patterns, Rule, SameContent, SecretFile,
    duration, optional_duration, size,
};
use crate::model::{Charset, Fault, TableName, Template};

pub(super) const MAX_NAME_LENGTH: usize = 40;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    #[serde(skip)]
    pub name: String,
    #[serde(default)]
    pub inbox: PathBuf,
    #[serde(default = "zip_files")]
    pub pattern: Patterns,
    #[serde(default)]
    pub archive: PathBuf,
    #[serde(default)]
    pub error: PathBuf,
    #[serde(default, deserialize_with = "optional_duration")]
    pub quiet_period: Option<Duration>,
    #[serde(default = "seconds::<1>", deserialize_with = "duration")]
    pub poll_interval: Duration,
    #[serde(default = "seconds::<3600>", deserialize_with = "duration")]
    pub give_up_after: Duration,
    #[serde(default, deserialize_with = "optional_duration")]
    pub keep_archive_for: Option<Duration>,
    /// Whether file-system events bring the next listing forward.
    #[serde(default = "yes")]
    pub watch: bool,
    pub done_marker: Option<CompanionName>,
    pub checksum_file: Option<CompanionName>,
    #[serde(default)]
    pub order: super::Order,
    /// With an order by groups: each number waits for the one before it.
    #[serde(default)]
    pub gapless: bool,
    /// One sender's files that agree on this are one delivery.
    pub group_by: Option<Template>,
    /// Whether files in the folders below the inbox are taken too.
    #[serde(default)]
    pub subfolders: bool,
    pub window: Option<super::Window>,
    /// The table that gets each rejected record.
    pub rejects_table: Option<TableName>,
    #[serde(default)]
    pub notify: Vec<Spanned<super::Notify>>,
    #[serde(skip)]
    pub estate: Arc<super::Estate>,
    /// The feed's settings as TOML, which the ledger keeps for auditors. It holds no secret.
    #[serde(skip)]
    pub settings_text: String,
    #[serde(default)]
    pub transaction: Transaction,
    #[serde(default)]
    pub method: Method,
    pub cloud: Option<super::Cloud>,
    /// Unset, a member with a loaded name is added, unless it looks like a correction.
    pub on_resend: Option<OnResend>,
    /// Unset, a duplicate is skipped, unless the feed's own SQL makes that unsafe.
    pub on_duplicate: Option<OnDuplicate>,
    #[serde(default)]
    pub same_content: SameContent,
    #[serde(default)]
    pub hold_if: HoldIf,
    /// Whether a member that comes in another folder is still the same file.
    #[serde(default)]
    pub ignore_folders: bool,
    /// Members that are neither loaded nor a fault.
    #[serde(default)]
    pub ignore: Patterns,
    /// Picks `set` values out of the dropped file's name.
    pub name_pattern: Option<Expression>,
    /// The addresses that mail may come from. Without it, no mail message is loaded.
    pub allowed_senders: Option<Patterns>,
    /// The mail servers whose word is taken for a message's From address.
    pub authenticated_by: Option<AuthenticatedBy>,
    pub expect: Option<super::Expect>,
    #[serde(skip)]
    pub alert_channels: Vec<super::Channel>,
    pub zip_password_file: Option<SecretFile>,
    pub zip_name_encoding: Option<Charset>,
    #[serde(default)]
    pub pgp: super::Pgp,
    #[serde(default, deserialize_with = "one_or_more")]
    pub before_sql: Vec<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    pub after_sql: Vec<String>,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default, rename = "load")]
    spanned_rules: Vec<Spanned<Rule>>,
    #[serde(skip)]
    pub rules: Vec<Rule>,
    #[serde(default, rename = "source")]
    _source_entries: Vec<serde::de::IgnoredAny>,
    #[serde(skip)]
    pub sources: Vec<super::Source>,
    /// The file and line, for errors found later.
    #[serde(skip)]
    pub place: String,
    /// The file that defines it.
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    key_places: Arc<BTreeMap<String, String>>,
}

fn zip_files() -> Patterns {
    Patterns::new(vec!["*.zip".into()]).expect("a valid pattern")
}

fn yes() -> bool {
    true
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transaction {
    #[default]
    Delivery,
    Member,
}

/// How rows reach their table.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    #[default]
    Array,
    Direct,
    Cloud,
}

/// What a control file's positions and lengths count.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Positions {
    #[default]
    Bytes,
    Characters,
}

/// Past any of these, a delivery is refused.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    #[serde(deserialize_with = "size")]
    pub expanded_size: u64,
    pub ratio: u64,
    pub members: u64,
    #[serde(deserialize_with = "size")]
    pub record_length: u64,
    pub nesting: usize,
    /// One budget for all of a delivery that cannot be streamed: a mail message, an archive or workbook inside another, a LOB.
    #[serde(deserialize_with = "size")]
    pub in_memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            expanded_size: 200 << 30,
            ratio: 1000,
            members: 100_000,
            record_length: 16 << 20,
            nesting: 3,
            in_memory: 256 << 20,
        }
    }
}

impl Feed {
    /// The files that belong to a delivery, if they come beside it.
    pub fn companions(&self) -> impl Iterator<Item = &CompanionName> {
        self.required_companions().chain(&self.pgp.usual_signature_files)
    }

    /// Those that a delivery waits for.
    pub fn required_companions(&self) -> impl Iterator<Item = &CompanionName> {
        self.done_marker.iter().chain(&self.checksum_file).chain(&self.pgp.signature_file)
    }

    /// Whether `before_sql` or `after_sql` may change the tables, so that dropload cannot know what they hold.
    pub fn has_own_sql(&self) -> bool {
        !(self.before_sql.is_empty() && self.after_sql.is_empty())
    }

    /// Whether it keeps a sample of each load's rows, and compares members with earlier loads of their names.
    pub fn looks_for_corrections(&self) -> bool {
        self.on_resend != Some(OnResend::Load) && self.on_duplicate != Some(OnDuplicate::Load)
    }

    /// The feed's own SQL runs once for a delivery, in the one transaction of all its rows.
    pub fn commits_by_member(&self) -> bool {
        self.transaction == Transaction::Member && !self.has_own_sql()
    }

    /// The ids of the sources that fetch files. Mail needs none, since each message names its sender.
    pub fn file_sources(&self) -> impl Iterator<Item = String> {
        self.sources.iter().filter(|source| !source.server.is_mail()).map(|source| source.server.id(&self.name))
    }

    /// The file and line of one of its keys, or its own if that key is not given.
    pub fn place_of(&self, key: &str) -> &str {
        self.key_places.get(key).unwrap_or(&self.place)
    }

    /// `keys` are those that it was read from. Each one's paths start at the folder of the file that it is written in.
    pub(super) fn finish(&mut self, name: &Spanned<DeString>, keys: &DeTable, files: &Files, mistakes: &mut Mistakes) {
        let span_of = |key: &str| keys.get_key_value(key).map_or(name.span(), |(key, _)| key.span());
        let origin_of = |key: &str| files.origin(&span_of(key));
        let origin = files.origin(&name.span());
        self.name = name.get_ref().to_string();
        self.place = origin.place(&name.span());
        self.file = origin.path().to_owned();
        self.key_places = Arc::new(keys.keys().map(|key| (key.to_string(), origin.place(&key.span()))).collect());

        if keys.contains_key("inbox") {
            origin_of("inbox").resolve(&mut self.inbox);
            self.inbox = straightened(&self.inbox);
        }
        for (folder, key) in [(&mut self.archive, "archive"), (&mut self.error, "error")] {
            if folder.as_os_str().is_empty() {
                *folder = self.inbox.join(key);
            } else {
                origin_of(key).resolve(folder);
                *folder = straightened(folder);
            }
        }
        if let Some(file) = &mut self.zip_password_file {
            origin_of("zip_password_file").resolve(&mut file.0);
        }
        if let Err(message) = self.pgp.finish(&self.pattern, &origin_of("pgp")) {
            mistakes.add_conflict(&span_of("pgp"), message);
        }
        if let Some(Err(message)) = self.cloud.as_mut().map(|cloud| cloud.finish(&origin_of("cloud"))) {
            mistakes.add_conflict(&span_of("cloud"), format!("cloud: {message}"));
        }
        if let Some(Err(message)) = self.expect.as_mut().map(|expect| expect.finish(&origin_of("expect"))) {
            mistakes.add_conflict(&span_of("expect"), message);
        }
        let entries = keys.get("source").and_then(|entries| entries.get_ref().as_array()).into_iter().flatten();
        self.sources =
            entries.filter_map(|entry| super::Source::read(entry, self, &origin_of("source"), mistakes)).collect();
        let is_rule_sound = self.finish_rules(files, mistakes);
        for (key, message) in self.finish_grouping() {
            mistakes.add_conflict(&span_of(key), message);
        }
        self.conflicts().for_each(|(key, message)| mistakes.add_conflict(&span_of(key), message));
        // What is left of a broken feed's load entries can still have its control files checked.
        let rules = std::mem::take(&mut self.rules).into_iter().zip(is_rule_sound);
        self.rules = rules.filter_map(|(rule, is_sound)| is_sound.then_some(rule)).collect();
    }

    /// Gives for each load entry whether it is sound.
    fn finish_rules(&mut self, files: &Files, mistakes: &mut Mistakes) -> Vec<bool> {
        if mistakes.has_left_out("name_pattern") {
            // Its groups are not known, so `set` cannot be judged.
            mistakes.leave_out("set");
        }
        let finish = |rule: Spanned<Rule>| {
            let (span, mut rule) = (rule.span(), rule.into_inner());
            let origin = files.origin(&span);
            rule.place = origin.place(&span);
            let result = rule.finish(self.name_pattern.as_ref(), &origin);
            self.rules.push(rule);
            result.map_err(|message| mistakes.add_conflict(&span, message)).is_ok()
        };
        std::mem::take(&mut self.spanned_rules).into_iter().map(finish).collect()
    }

    /// This comes last, since the `[alerts]` table needs every feed's inbox.
    pub(super) fn finish_notify(&mut self, alerts: &super::Alerts, files: &Files) -> Vec<Fault> {
        self.alert_channels = alerts.channels();
        let mut faults = Vec::new();
        for mut entry in std::mem::take(&mut self.notify) {
            let (span, origin) = (entry.span(), files.origin(&entry.span()));
            faults.extend(entry.get_mut().finish(self, alerts, &origin).err().map(|why| origin.error(&span, why)));
            self.notify.push(entry);
        }
        faults
    }

    /// Each key that cannot stand as it is, with the reason.
    fn conflicts(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let mut senders = self.allowed_senders.iter().flat_map(Patterns::texts);
        let takes_mail = self.allowed_senders.is_some();
        let conflicts = [
            (
                self.name.is_empty() || self.name.len() > MAX_NAME_LENGTH || !self.name.bytes().all(is_plain),
                "",
                "a feed's name is up to 40 letters, digits, `_` and `-`",
            ),
            (self.inbox.as_os_str().is_empty(), "inbox", "the feed has no inbox"),
            (self.rules.is_empty(), "load", "the feed has no [[feeds.NAME.load]] entry"),
            (
                !takes_mail && self.pattern.matches("a.eml") && !self.pattern.matches("a.xyz"),
                "pattern",
                "a feed that takes .eml files needs allowed_senders and authenticated_by",
            ),
            (
                !senders.all(|text| super::senders::can_match_an_address(text)),
                "allowed_senders",
                "write allowed_senders as a list of bare addresses or patterns, such as [\"ann@partner.example\", \"*@other.example\"]",
            ),
            (takes_mail && self.authenticated_by.is_none(), "allowed_senders", AuthenticatedBy::IS_MISSING),
            (
                !takes_mail && self.authenticated_by.is_some(),
                "authenticated_by",
                "authenticated_by goes with allowed_senders",
            ),
            (self.poll_interval.is_zero(), "poll_interval", "poll_interval must be more than zero"),
            (
                self.limits.record_length.max(self.limits.in_memory) > 1 << 30,
                "limits",
                "limits.record_length and limits.in_memory go up to 1GB",
            ),
            (
                self.archive == self.inbox || self.error == self.inbox || self.archive == self.error,
                if self.archive == self.inbox { "archive" } else { "error" },
                "inbox, archive and error must be three different folders",
            ),
            (
                (self.method == Method::Cloud) != self.cloud.is_some(),
                if self.cloud.is_some() { "cloud" } else { "method" },
                "method = \"cloud\" and a [feeds.NAME.cloud] table go together",
            ),
            (
                self.method == Method::Direct && !self.after_sql.is_empty(),
                "after_sql",
                "after_sql cannot follow method = \"direct\": Oracle lets no later statement use the table (ORA-12838)",
            ),
        ];
        conflicts.into_iter().filter_map(|(applies, key, why)| applies.then_some((key, why)))
    }
}
