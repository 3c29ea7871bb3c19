//! `dropload retry`.

use clap::Args;
use serde_json::json;

use super::text::printable;
use super::{Reason, Reporting, Status, print_json};
use crate::model::Result;
use crate::operate::RetryOptions;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    reporting: Reporting,
    /// A delivery's id, its folder, or its file's name
    #[arg(value_name = "DELIVERY", required_unless_present = "all", conflicts_with = "all")]
    deliveries: Vec<String>,
    /// Every delivery in the error folder of the feed that --feed names, oldest first
    #[arg(long, requires = "feed")]
    all: bool,
    /// The feed, for --all
    #[arg(long, value_name = "NAME", requires = "all")]
    feed: Option<String>,
    /// Load it though it would be held, or would replace later rows
    #[arg(long)]
    force: bool,
    /// Put it in the place of the earlier load that it corrects
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    reason: Reason,
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let config = arguments.reporting.config.load()?;
    let (mut retried, mut errors) = (Vec::new(), Vec::new());
    let options =
        RetryOptions { forces: arguments.force, replaces: arguments.replace, reason: arguments.reason.text.as_deref() };
    super::with_books(&config, |books| {
        let mut texts = arguments.deliveries.clone();
        if let Some(feed) = &arguments.feed {
            texts.extend(books.in_error_folder(config.feed(feed)?)?.iter().map(ToString::to_string));
        }
        for text in &texts {
            match books.retry(text, options) {
                Ok(report) => retried.push(report),
                Err(fault) => errors.push(fault.message),
            }
        }
        Ok(())
    })?;
    if arguments.reporting.json {
        let retried = retried.iter().map(|was| json!({ "delivery": was.delivery, "feed": was.feed, "file": was.file }));
        print_json(&json!({ "retried": Vec::from_iter(retried), "errors": errors }));
    } else if retried.is_empty() && errors.is_empty() {
        say!("The feed has no delivery in its error folder.");
    } else if !retried.is_empty() {
        retried.iter().for_each(|was| say!("queued    {} (delivery {})", printable(&was.file), was.delivery));
        say!("A running agent takes it up at its next poll. If none is running: dropload run --once");
    }
    errors.iter().for_each(|message| eprintln!("error: {}", printable(message)));
    Ok(if errors.is_empty() { Status::Success } else { Status::Failure })
}
