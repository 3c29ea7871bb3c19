//! A `[feeds.NAME]` table.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::values::{one_or_more, seconds};
use super::{
    AuthenticatedBy, CompanionName, Expression, HoldIf, OnDuplicate, OnResend, Origin, Patterns, Rule, SameContent,
    SecretFile, duration, optional_duration, size,
};
use crate::model::{Charset, Result, TableName, Template};

const MAX_NAME_LENGTH: usize = 40;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Feed {
    #[serde(skip)]
    pub name: String,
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
    #[serde(rename = "load")]
    spanned_rules: Vec<Spanned<Rule>>,
    #[serde(skip)]
    pub rules: Vec<Rule>,
    #[serde(default, rename = "source")]
    source_entries: Vec<serde::de::IgnoredAny>,
    #[serde(skip)]
    pub sources: Vec<super::Source>,
    /// The file and line, for errors found later.
    #[serde(skip)]
    pub place: String,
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

    pub(super) fn finish(&mut self, name: &Spanned<String>, origin: &Origin) -> Result<()> {
        self.name.clone_from(name.get_ref());
        self.place = origin.place(&name.span());
        origin.resolve(&mut self.inbox);
        for (folder, default) in [(&mut self.archive, "archive"), (&mut self.error, "error")] {
            if folder.as_os_str().is_empty() {
                *folder = self.inbox.join(default);
            }
            origin.resolve(folder);
        }
        if let Some(file) = &mut self.zip_password_file {
            origin.resolve(&mut file.0);
        }
        self.pgp.finish(&self.pattern, origin).map_err(|message| origin.error(&name.span(), message))?;
        for rule in std::mem::take(&mut self.spanned_rules) {
            let span = rule.span();
            let mut rule = rule.into_inner();
            rule.place = origin.place(&span);
            rule.finish(self.name_pattern.as_ref(), origin).map_err(|message| origin.error(&span, message))?;
            self.rules.push(rule);
        }
        if let Some(cloud) = &mut self.cloud {
            cloud.finish(origin).map_err(|message| origin.error(&name.span(), format!("cloud: {message}")))?;
        }
        if !self.source_entries.is_empty() {
            self.sources = super::source::sources_of(self, origin)?;
        }
        if let Some((_, message)) = self.finish_grouping().into_iter().next() {
            return Err(origin.error(&name.span(), message));
        }
        self.check().map_err(|message| origin.error(&name.span(), message))
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if self.name.is_empty() || self.name.len() > MAX_NAME_LENGTH || !self.name.bytes().all(is_plain) {
            Err("a feed's name is up to 40 letters, digits, `_` and `-`")
        } else if self.rules.is_empty() {
            Err("the feed has no [[feeds.NAME.load]] entry")
        } else if self.allowed_senders.is_none() && self.pattern.matches("a.eml") && !self.pattern.matches("a.xyz") {
            Err("a feed that takes .eml files needs allowed_senders and authenticated_by")
        } else if !self
            .allowed_senders
            .iter()
            .flat_map(Patterns::texts)
            .all(|text| super::senders::can_match_an_address(text))
        {
            Err(
                "write allowed_senders as a list of bare addresses or patterns, such as [\"ann@partner.example\", \"*@other.example\"]",
            )
        } else if self.allowed_senders.is_some() && self.authenticated_by.is_none() {
            Err(AuthenticatedBy::IS_MISSING)
        } else if self.allowed_senders.is_none() && self.authenticated_by.is_some() {
            Err("authenticated_by goes with allowed_senders")
        } else if self.poll_interval.is_zero() {
            Err("poll_interval must be more than zero")
        } else if self.limits.record_length.max(self.limits.in_memory) > 1 << 30 {
            Err("limits.record_length and limits.in_memory go up to 1GB")
        } else if self.archive == self.inbox || self.error == self.inbox || self.archive == self.error {
            Err("inbox, archive and error must be three different folders")
        } else if (self.method == Method::Cloud) != self.cloud.is_some() {
            Err("method = \"cloud\" and a [feeds.NAME.cloud] table go together")
        } else if self.method == Method::Direct && !self.after_sql.is_empty() {
            Err("after_sql cannot follow method = \"direct\": Oracle lets no later statement use the table (ORA-12838)")
        } else {
            Ok(())
        }
    }
}
