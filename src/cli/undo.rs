//! `dropload undo`.

use clap::Args;

use super::text::{counted, printable};
use super::{Confirmation, OutputOptions, Reason, Status, print_json};
use crate::model::Result;
use crate::operate::UndoPlan;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    reporting: OutputOptions,
    /// A delivery's id, the path of its folder, or the name of its file. Several deliveries are undone in one
    /// transaction
    #[arg(value_name = "DELIVERY", required = true)]
    deliveries: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
    /// Use this if you have already deleted the rows by hand. Only the ledger changes, so that the file can load again
    #[arg(long)]
    already_deleted: bool,
    #[command(flatten)]
    reason: Reason,
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let (config, json) = (arguments.reporting.config.load()?, arguments.reporting.json);
    let plan = super::with_operations(&config, |operations| {
        let mut preview = operations.preview_undo(&arguments.deliveries, arguments.already_deleted)?;
        preview.reason.clone_from(&arguments.reason.text);
        if !json {
            print_preview(&preview);
        }
        if arguments.confirmation.is_given(&arguments.reporting)? { operations.undo(&preview) } else { Ok(preview) }
    })?;
    if json {
        print_json(&plan);
    } else if plan.done {
        let rows = counted(plan.rows.iter().map(|rows| rows.expected).sum(), "row");
        say!("Deleted {rows}. What was undone no longer counts as sent, and loads if it is dropped again.");
    } else {
        say!("Nothing was deleted. To go ahead, add --yes.");
    }
    Ok(Status::Success)
}

fn print_preview(preview: &UndoPlan) {
    let named = Vec::from_iter(preview.deliveries.iter().map(|(id, file)| format!("{file} (delivery {id})")));
    say!("Undoing {} deletes{}", printable(&named.join(", ")), if preview.already_deleted { " nothing." } else { ":" });
    for rows in preview.rows.iter().filter(|rows| rows.expected > 0) {
        say!("  {} of {}", counted(rows.expected, "row"), printable(&rows.to_string()));
    }
    preview.notes.iter().for_each(|note| say!("note: {}", printable(note)));
}
