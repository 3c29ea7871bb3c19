//! Text formatting that several commands share.

use crate::ledger::Standing;
use crate::model::{Counts, Outcome, Report};

/// Escapes control characters, so that text from a file or a file name cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|next| if next.is_control() { next.escape_default().to_string() } else { next.into() }).collect()
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Describes a delivery's outcome on one line.
pub fn outcome_line(report: &Report) -> String {
    line_about(report, report.outcome)
}

/// Like [`outcome_line`], but shows the delivery's current state. A delivery with rejects is shown as loaded, because
/// the line's counts already show the rejects.
pub fn standing_line(report: &Report, standing: Standing) -> String {
    line_about(report, if standing == Standing::Rejects { Standing::Loaded } else { standing })
}

fn line_about(report: &Report, word: impl std::fmt::Display) -> String {
    let Counts { loaded, rejected, discarded, .. } = report.counts;
    let what = match (&report.reason, report.outcome) {
        (_, Outcome::Loaded) | (None, _) => {
            format!("{} loaded, {rejected} rejected, {discarded} discarded", counted(loaded, "record"))
        }
        // A reason starts with the member's name, which for a plain file is the name that the line has already.
        (Some(reason), _) => reason.strip_prefix(&format!("{}: ", report.file)).unwrap_or(reason).to_owned(),
    };
    printable(&format!("{word:9} {}: {what}", report.file))
}

/// Formats rows of cells as lines with aligned columns.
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
