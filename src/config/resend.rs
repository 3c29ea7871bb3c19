//! A feed's settings for files that come again, and for snapshots that look wrong.

use serde::Deserialize;

use super::{Feed, Rule};

/// What to do with a member whose name was loaded before, but whose content is new.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnResend {
    Load,
    Replace,
    Reject,
}

/// What to do with a member whose name and content were both loaded before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnDuplicate {
    Skip,
    Load,
}

/// What to do with a member whose name is new, but whose content was loaded before.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SameContent {
    #[default]
    Hold,
    Load,
}

/// The thresholds below which a delivery has suspiciously few rows, and is held for a person to decide.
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

    /// Whether `before_sql`, `after_sql` or a merge can change rows in ways that the ledger does not record.
    pub fn has_untracked_changes(&self) -> bool {
        self.has_own_sql() || self.merges()
    }

    /// Whether the feed's settings let a delivery change earlier rows, even if it empties no table.
    pub fn changes_earlier_rows(&self) -> bool {
        self.on_resend == Some(OnResend::Replace) || self.has_untracked_changes()
    }
}
