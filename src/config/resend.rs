//! A feed's settings for files that come again, and for snapshots that look wrong.

use serde::Deserialize;

use super::{Feed, Rule};

/// For a member with a loaded name and new content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnResend {
    Load,
    Replace,
    Reject,
}

/// For a member with a loaded name and the same content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnDuplicate {
    Skip,
    Load,
}

/// For a member with a new name and loaded content.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SameContent {
    #[default]
    Hold,
    Load,
}

/// When a delivery has too few rows to be loaded without a person's word.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct HoldIf {
    pub shrinks_by: Percentage,
    pub rows_below: u64,
}

impl Default for HoldIf {
    fn default() -> Self {
        Self { shrinks_by: Percentage(50.0), rows_below: 0 }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Percentage(pub f64);

impl TryFrom<String> for Percentage {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
        number
            .filter(|number| (0.0..=100.0).contains(number))
            .map(Self)
            .ok_or("write a percentage from \"0%\" to \"100%\"")
    }
}

impl Feed {
    pub fn merges(&self) -> bool {
        self.rules.iter().any(Rule::merges)
    }

    /// Whether its own SQL or its merges change rows in ways that the ledger cannot follow.
    pub fn changes_rows_unseen(&self) -> bool {
        self.has_own_sql() || self.merges()
    }
}
