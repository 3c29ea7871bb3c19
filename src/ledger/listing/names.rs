//! Finds a part of a name, whatever its letter case, and whether its accents are composed or not.

use std::collections::BTreeSet;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};

use crate::db::Param;
use crate::ledger::Ledger;

/// The text in a form that is the same for all its spellings.
pub fn folded(text: &str) -> String {
    ComposingNormalizerBorrowed::new_nfc().normalize(&text.to_lowercase()).into_owned()
}

/// macOS writes names decomposed, and other systems composed.
fn spellings(text: &str) -> [String; 2] {
    [
        ComposingNormalizerBorrowed::new_nfc().normalize(text).into_owned(),
        DecomposingNormalizerBorrowed::new_nfd().normalize(text).into_owned(),
    ]
}

fn like_pattern(part: &str) -> String {
    format!("%{}%", part.replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

fn glob_pattern(part: &str) -> String {
    let class = |next: char| match next {
        '*' | '?' | '[' => format!("[{next}]"),
        _ if next.is_alphabetic() => {
            let cases = [next.to_lowercase().to_string(), next.to_uppercase().to_string()];
            format!("[{next}{}]", String::from_iter(cases.into_iter().filter(|case| case.chars().count() == 1)))
        }
        _ => next.into(),
    };
    format!("*{}*", String::from_iter(part.chars().map(class)))
}

impl Ledger {
    /// A condition that holds if the column has `part` in it, and its binds.
    pub(super) fn containing(&self, column: &str, part: &str) -> (String, Vec<Param>) {
        let (test, patterns) = match (self.is_sqlite, part.is_ascii()) {
            // SQLite's LIKE and UPPER know the cases of ASCII letters only.
            (true, true) => (format!("{column} LIKE ? ESCAPE '!'"), BTreeSet::from([like_pattern(part)])),
            (true, false) => (format!("{column} GLOB ?"), spellings(part).map(|it| glob_pattern(&it)).into()),
            // A letter that the database lacks is stored as an escape, which UPPER does not change.
            (false, _) => {
                let cases = [part.to_lowercase(), part.to_uppercase()].into_iter().filter(|_| !part.is_ascii());
                let all = cases.chain([part.to_owned()]).flat_map(|case| spellings(&case));
                (format!("UPPER({column}) LIKE UPPER(?) ESCAPE '!'"), all.map(|it| like_pattern(&it)).collect())
            }
        };
        let condition = format!("({})", vec![test; patterns.len()].join(" OR "));
        (condition, patterns.iter().map(|pattern| pattern.as_str().into()).collect())
    }
}
