//! A list of deliveries, with its filters and the way to its other pages.

use jiff::Timestamp;
use maud::{Html, html};

use super::address::Address;
use super::inboxes::Search;
use super::parts::{self, Page, link, time};
use crate::ledger::{Listed, Mark, Selection, Standing};
use crate::model::Result;
use crate::operate::Books;

const LISTED: usize = 50;
/// A search that no index can serve goes through this many of the latest loaded deliveries, unless it is given a time.
const SCANNED: usize = 20_000;
const OUTCOMES: [(Standing, &str); 10] = [
    (Standing::Loaded, "loaded"),
    (Standing::Rejects, "with rejects"),
    (Standing::Failed, "failed"),
    (Standing::Held, "held"),
    (Standing::Incomplete, "incomplete"),
    (Standing::Loading, "loading"),
    (Standing::Duplicate, "duplicate"),
    (Standing::Replaced, "replaced"),
    (Standing::Undone, "undone"),
    (Standing::Adopted, "adopted"),
];

pub struct List {
    found: Vec<Listed>,
    has_newer: bool,
    has_older: bool,
    /// The deliveries before this were not all searched.
    scan_from: Option<Timestamp>,
}

impl List {
    pub fn read(books: &mut Books, address: &Address) -> Result<Self> {
        let (start, mark) = (address.selection()?, address.mark()?);
        let is_bounded = start.needs_a_scan() && start.since.is_none();
        let scan_from = if is_bounded { books.time_of_latest(&start, SCANNED)? } else { None };
        let goes_forward = address.get("after").is_some();
        // One more than is shown tells whether there is another page.
        let selection = Selection { mark: mark.as_ref(), goes_forward, ..start.clone() };
        let mut found = books.timeline(&selection, scan_from, LISTED + 1)?;
        let mut has_newer = mark.is_some();
        if goes_forward && found.len() > LISTED {
            found.remove(0);
            return Ok(Self { found, has_newer, has_older: true, scan_from });
        }
        // Going forward has reached the newest, or what followed the mark has changed its place.
        if goes_forward || has_newer && found.is_empty() {
            (found, has_newer) = (books.timeline(&start, scan_from, LISTED + 1)?, false);
        }
        let has_older = found.len() > LISTED;
        found.truncate(LISTED);
        Ok(Self { found, has_newer, has_older, scan_from })
    }

    fn section(&self, address: &Address) -> Html {
        let from = |key, listed: Option<&Listed>| address.page(listed.map(|it| (key, Mark::of(&it.entry.report))));
        html! {
            @if self.found.is_empty() { p { "The ledger has none that match." } } @else { (parts::deliveries(&self.found)) }
            @if self.has_newer || self.has_older {
                nav .pages aria-label="Pages" {
                    @if self.has_newer { a rel="prev" href=(from("after", self.found.first()).href()) { "Newer" } }
                    @if self.has_older { a rel="next" href=(from("before", self.found.last()).href()) { "Older" } }
                }
            }
            @if let Some(scan_from) = self.scan_from {
                p .problem {
                    "This search goes back to " (time(scan_from))
                    @if address.get("q").is_some() { ", and further only for a name that is given whole and exactly" } ". "
                    (link(&address.page(None).with("since", "1970-01-01"), "Search all deliveries")) ", which takes longer."
                }
            }
        }
    }
}

fn filters(address: &Address, feeds: &[&str]) -> Html {
    let field = |key: &str, label: &str, hint: &str| {
        html! { label { (label) input name=(key) value=[address.get(key)] placeholder=(hint); } }
    };
    html! {
        form .filters aria-label="Filters" {
            input type="hidden" name="q" value=[address.get("q")];
            label { "Feed" select name="feed" {
                option value="" { "any" }
                @for feed in feeds { option selected[address.get("feed") == Some(*feed)] { (feed) } }
            } }
            label { "Outcome" select name="outcome" {
                option value="" { "any" }
                @for (standing, words) in OUTCOMES {
                    option value=(standing.as_str()) selected[address.get("outcome") == Some(standing.as_str())] { (words) }
                }
            } }
            (field("sender", "Sender", ""))
            (field("since", "Since", "7d or 2027-03-01"))
            (field("until", "Until", "2027-03-01 06:00"))
            button { "Filter" }
        }
    }
}

/// `list` is what the ledger gave, or the message in its place.
pub fn page(address: &Address, feeds: &[&str], inboxes: &Search, list: Result<List, Html>) -> Page {
    let title = match (address.get("q"), address.get("feed")) {
        (Some(text), _) => format!("Search for {text}"),
        (None, Some(feed)) => format!("Deliveries of {feed}"),
        (None, None) => "Deliveries".into(),
    };
    let body = html! {
        h1 { (title) }
        (filters(address, feeds))
        @if !inboxes.is_blank() { section #inbox { h2 { "Not loaded yet" } (inboxes.table()) } }
        section #deliveries {
            @if !inboxes.is_blank() { h2 { "Deliveries" } }
            (list.map_or_else(|message| message, |list| list.section(address)))
        }
    };
    Page::new(title, body)
}
