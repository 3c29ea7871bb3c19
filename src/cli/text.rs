//! Wording and layout that the commands share.

use crate::ledger::Standing;
use crate::model::{Counts, Outcome, Report};

/// Text from a file or its name, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.chars().map(|next| if next.is_control() { next.escape_default().to_string() } else { next.into() }).collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// What became of a delivery, on one line.
pub fn outcome_line(report: &Report) -> String {
    line_about(report, report.outcome)
}

/// As [`outcome_line`], but with what has happened to it since. The line's counts tell of any rejects.
pub fn standing_line(report: &Report, standing: Standing) -> String {
    line_about(report, if standing == Standing::Rejects { Standing::Loaded } else { standing })
}

fn line_about(report: &Report, word: impl std::fmt::Display) -> String {
    let Counts { loaded, rejected, discarded, .. } = report.counts;
    let what = match (&report.reason, report.outcome) {
        (_, Outcome::Loaded) | (None, _) => {
            format!("{} loaded, {rejected} rejected, {discarded} discarded", counted(loaded, "record"))
        }
        (Some(reason), _) => reason.clone(),
    };
    printable(&format!("{word:9} {}: {what}", report.file))
}

/// Lines with their cells in columns.
pub fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns)
        .map(|column| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect()
}
