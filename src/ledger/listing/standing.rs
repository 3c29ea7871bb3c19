//! What people are told of a delivery. Its outcome alone would call some troubles "loaded".

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

use crate::model::{Outcome, Report};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Loading,
    Loaded,
    /// It was loaded, but for some records.
    Rejects,
    /// The file changed after its verdict, and the tables lack what changed.
    Incomplete,
    /// Later deliveries have deleted the rows of some of its members.
    PartlyReplaced,
    Replaced,
    Duplicate,
    Held,
    Failed,
    Undone,
    Adopted,
}

impl Standing {
    /// For each: its name in JSON and in addresses, and its words for people.
    const NAMES: [(Self, &str, &str); 11] = [
        (Self::Loading, "loading", "loading"),
        (Self::Loaded, "loaded", "loaded"),
        (Self::Rejects, "rejects", "loaded with rejects"),
        (Self::Incomplete, "incomplete", "incomplete"),
        (Self::PartlyReplaced, "partly_replaced", "partly replaced"),
        (Self::Replaced, "replaced", "replaced"),
        (Self::Duplicate, "duplicate", "duplicate"),
        (Self::Held, "held", "held"),
        (Self::Failed, "failed", "failed"),
        (Self::Undone, "undone", "undone"),
        (Self::Adopted, "adopted", "adopted"),
    ];

    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, name, _)| *name == text).map(|(standing, ..)| *standing)
    }

    /// `members` are the outcomes that the delivery's members have now.
    pub fn of(report: &Report, members: &[Outcome]) -> Self {
        let is_replaced = report.outcome.is_in_table() && members.contains(&Outcome::Replaced);
        match report.outcome {
            Outcome::Loaded | Outcome::Duplicate if report.grew => Self::Incomplete,
            _ if is_replaced && members.iter().any(|member| member.is_in_table()) => Self::PartlyReplaced,
            _ if is_replaced => Self::Replaced,
            outcome => Self::of_member(outcome, report.counts.rejected),
        }
    }

    pub fn of_member(outcome: Outcome, rejected: u64) -> Self {
        match outcome {
            Outcome::Loading => Self::Loading,
            Outcome::Loaded if rejected > 0 => Self::Rejects,
            Outcome::Loaded => Self::Loaded,
            Outcome::Duplicate => Self::Duplicate,
            Outcome::Held => Self::Held,
            Outcome::Failed => Self::Failed,
            Outcome::Adopted => Self::Adopted,
            Outcome::Replaced => Self::Replaced,
            Outcome::Undone => Self::Undone,
        }
    }

    /// What the word leaves unsaid, where the delivery's reason does not say it.
    pub fn meaning(self) -> Option<&'static str> {
        match self {
            Self::Incomplete => Some("the file changed after its verdict, and what changed was not loaded"),
            Self::PartlyReplaced => Some("a later delivery has taken the place of some of its rows"),
            Self::Replaced => Some("a later delivery has taken the place of its rows"),
            Self::Undone => Some("a person has taken its rows out again"),
            _ => None,
        }
    }
}

impl Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].2)
    }
}

impl Serialize for Standing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
