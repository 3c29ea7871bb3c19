//! The messages for a held delivery. Each says what dropload found, and gives the command or setting for each way to
//! resolve it.

use crate::ledger::{Load, Share};
use crate::load::facts::{Case, Member};
use crate::model::{DeliveryId, Name, Position, TableName};

/// Why an earlier load that has a member's name may still be of a different file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    OtherFolder,
    UnknownSource,
    /// The load is from version 1 of the ledger, which recorded neither folders nor the exact bytes of a name that is
    /// not UTF-8.
    VagueRecord,
}

#[derive(Debug, Clone)]
pub struct Hold {
    /// The index in the survey of the member that caused the hold, if one member did.
    pub member: Option<usize>,
    pub reason: String,
    /// Whether the delivery is held because it would undo the work of a later delivery.
    pub is_older: bool,
}

/// Shortens a name. The ledger truncates a long reason, which would cut off the commands at its end.
fn short(name: &str) -> String {
    format!("{name:.120}")
}

fn retry(case: Case, options: &str) -> String {
    format!("`dropload retry {}{options}`", case.survey.delivery)
}

/// A retry does not keep the options of the previous retry, so the advice repeats `--replace` if it was given.
fn force(case: Case, purpose: &str) -> String {
    let command = retry(case, if case.intent.replaces { " --replace --force" } else { " --force" });
    // The reason is stored, and may be read after other deliveries have loaded. `--force` would override those too.
    let empties = case.survey.members.iter().any(|member| member.targets.iter().any(|target| target.empties));
    let overrides = case.intent.replaces || empties || case.feed.changes_earlier_rows();
    format!("To {purpose}, run {command}{}", if overrides { ", which overrides any later delivery too" } else { "" })
}

fn replace(case: Case) -> String {
    format!("To put it in the place of that load, run {}", retry(case, " --replace"))
}

fn undo_by_hand(case: Case, earlier: &DeliveryId) -> String {
    format!(
        "delete that delivery's rows by hand, then run `dropload undo {earlier} --already-deleted` and {}",
        retry(case, "")
    )
}

fn unseen_changes(case: Case) -> &'static str {
    if case.feed.has_own_sql() { "the feed's own SQL" } else { "the feed's merge" }
}

fn setting(purpose: &str, key: &str) -> String {
    format!("To {purpose}, give the feed {key}")
}

impl Hold {
    fn new(case: Case, member: Option<usize>, seen: &str, ways_out: &[String]) -> Self {
        let about = member.map_or(String::new(), |member| short(&case.survey.members[member].path) + ": ");
        let ways_out = String::from_iter(ways_out.iter().map(|way| format!(" {way}.")));
        let reason = format!("{about}{seen}.{ways_out} To keep the tables as they are, do nothing.");
        Self { member, reason, is_older: false }
    }

    pub(super) fn same_content(case: Case, member: usize, earlier: &Load) -> Self {
        let name = short(earlier.path.as_ref().unwrap_or(&earlier.name));
        let from = if earlier.source != case.survey.source { " from another source" } else { "" };
        let seen = format!("it has the same content as {name}, which delivery {} loaded{from}", earlier.id.delivery);
        Self::copy(case, member, &seen)
    }

    pub(super) fn same_content_within(case: Case, member: usize, sibling: &Member) -> Self {
        Self::copy(case, member, &format!("it has the same content as {}, in the same delivery", short(&sibling.path)))
    }

    fn copy(case: Case, member: usize, seen: &str) -> Self {
        let ways =
            [force(case, "add its rows all the same"), setting("always load such files", "same_content = \"load\"")];
        Self::new(case, Some(member), seen, &ways)
    }

    pub(super) fn loaded_by_other_feed(case: Case, member: usize, earlier: &Load) -> Self {
        let (feed, id) = (&earlier.feed, &earlier.id.delivery);
        let seen = format!("feed {feed} loaded the same name and content into the same table, as delivery {id}");
        Self::new(case, Some(member), &seen, &[force(case, "add its rows a second time")])
    }

    pub(super) fn rows_in_doubt(case: Case, member: usize, earlier: &Load) -> Self {
        let seen = format!(
            "delivery {} loaded the same name and content, but a later delete, by a cascade or of a partition, may have removed its rows",
            earlier.id.delivery
        );
        Self::new(case, Some(member), &seen, &[force(case, "load it again, if they are gone")])
    }

    pub(super) fn content_in_doubt(case: Case, member: usize, earlier: &Load) -> Self {
        let seen = format!(
            "delivery {} loaded the same name and bytes, and the ledger cannot tell whether its LOB files and the values from its name were the same too",
            earlier.id.delivery
        );
        Self::new(case, Some(member), &seen, &[replace(case), force(case, "add its rows")])
    }

    pub(super) fn resend_rejected(case: Case, member: usize, earlier: &Load) -> Self {
        let seen = format!(
            "delivery {} loaded other content under this name, and on_resend is \"reject\"",
            earlier.id.delivery
        );
        Self::new(case, Some(member), &seen, &[replace(case), force(case, "add its rows")])
    }

    pub(super) fn correction(case: Case, member: usize, seen: &str, earlier: &DeliveryId, is_traceable: bool) -> Self {
        let seen = format!("it looks like a correction: {seen} that delivery {earlier} loaded under this name");
        let swap = if case.intent.replaces {
            // The member resembles two loads, and `--replace` has already chosen the closer one.
            format!(
                "To put it in the place of that load too, run `dropload undo {earlier}` and {}",
                retry(case, " --replace")
            )
        } else if case.feed.has_own_sql() {
            replace(case) + ", which works only if the feed's own SQL has left those rows as they were"
        } else if is_traceable {
            replace(case)
        } else {
            let why = "No column is set to {delivery} or {file}, so --replace cannot find that load's rows";
            format!("{why}. To put it in their place, {}", undo_by_hand(case, earlier))
        };
        let mut ways = [
            swap,
            force(case, if case.intent.replaces { "keep that load's rows" } else { "load it with nothing deleted" }),
            setting("always add such files", "on_resend = \"load\""),
        ];
        // If the feed's own SQL moves the rows elsewhere, that SQL must handle corrections, so `--replace` is suggested
        // last.
        ways.rotate_left(usize::from(case.feed.has_own_sql()));
        Self::new(case, Some(member), &seen, &ways)
    }

    pub(super) fn may_be_another_file(case: Case, member: usize, earlier: &Load, doubt: Doubt) -> Self {
        let how = match doubt {
            Doubt::OtherFolder => {
                format!("in another folder, as {}", short(earlier.path.as_ref().unwrap_or(&earlier.name)))
            }
            Doubt::UnknownSource => "and the ledger cannot tell whether both came from one source".into(),
            Doubt::VagueRecord => "and version 0.1.0 recorded too little to tell which file that was".into(),
        };
        let seen = format!(
            "delivery {} loaded this name, {how}, so it may be a new version or another file",
            earlier.id.delivery
        );
        let mut ways = vec![replace(case), force(case, "add it as another file")];
        ways.extend(
            (doubt == Doubt::OtherFolder).then(|| setting("always replace such files", "ignore_folders = true")),
        );
        Self::new(case, Some(member), &seen, &ways)
    }

    pub(super) fn untraceable(case: Case, member: Option<usize>, earlier: &Load, share: &Share) -> Self {
        let id = &earlier.id.delivery;
        let seen = format!(
            "it must replace the rows of delivery {id} in {}, which were loaded with no column set to {{delivery}} or {{file}}",
            share.name
        );
        Self::new(case, member, &seen, &[format!("To load it, {}", undo_by_hand(case, id))])
    }

    pub(super) fn rows_indistinguishable(
        case: Case,
        member: Option<usize>,
        going: &Load,
        other: &Load,
        share: &Share,
    ) -> Self {
        let [going_name, other_name] = [going, other].map(|load| short(load.path.as_ref().unwrap_or(&load.name)));
        let seen = format!(
            "no column of {} tells the rows of {going_name} (delivery {}) from those of {other_name} (delivery {}), which this \
             delivery does not contain, so replacing the first would also delete the second",
            share.name, going.id.delivery, other.id.delivery
        );
        let ids =
            if going.id.delivery == other.id.delivery { String::new() } else { format!(" {}", other.id.delivery) };
        let undo = format!("To lose both, run `dropload undo {}{ids}` and {}", going.id.delivery, retry(case, ""));
        Self::new(case, member, &seen, &["If they are different files, have both sent in one delivery".into(), undo])
    }

    pub(super) fn older(case: Case, later: &DeliveryId) -> Self {
        Self::older_than(case, &format!("it would replace the rows of the later delivery {later}"))
    }

    pub(super) fn older_under_own_sql(case: Case, later: &DeliveryId) -> Self {
        Self::older_than(
            case,
            &format!("{} might replace the rows of the later delivery {later}", unseen_changes(case)),
        )
    }

    pub(super) fn late(case: Case, own: &Position, furthest: &Position, later: &DeliveryId) -> Self {
        let (own_value, furthest) = (&own.value, &furthest.value);
        let seen = format!(
            "it came late: it is {own_value} in the order, and delivery {later} has loaded {furthest}, which is newer"
        );
        let sender = if own.sender.is_some() { " --sender SENDER" } else { "" };
        let restart = format!(
            "If its sender has restarted its numbering, run `dropload restart-order {}{sender} --reason TEXT` and {}",
            case.feed.name,
            retry(case, "")
        );
        Self { is_older: true, ..Self::new(case, None, &seen, &[force(case, "load it all the same"), restart]) }
    }

    fn older_than(case: Case, seen: &str) -> Self {
        Self { is_older: true, ..Self::new(case, None, seen, &[force(case, "load it all the same")]) }
    }

    pub(super) fn known_under_own_sql(case: Case, member: usize, twin: &Load) -> Self {
        let seen = format!(
            "delivery {} loaded the same name and content, and since the feed {}, dropload cannot know \
             whether those rows are still there",
            twin.id.delivery,
            if case.feed.has_own_sql() { "has before_sql or after_sql" } else { "merges" }
        );
        let skip =
            format!("To load only new members, give the feed on_duplicate = \"skip\" and run {}", retry(case, ""));
        let ways =
            [force(case, "load every member"), setting("always load every member", "on_duplicate = \"load\""), skip];
        Self::new(case, Some(member), &seen, &ways)
    }

    pub(super) fn grown_under_own_sql(case: Case, member: usize) -> Self {
        Self::grown(case, member, &format!("{} has run on its first part", unseen_changes(case)))
    }

    pub(super) fn grown_after_its_rows_went(case: Case, member: usize) -> Self {
        Self::grown(case, member, "the rows of its first part have been replaced since")
    }

    fn grown(case: Case, member: usize, why: &str) -> Self {
        let seen = format!("its file grew after it was loaded, and {why}");
        Self::new(
            case,
            Some(member),
            &seen,
            &[format!(
                "To load the whole file, take out any rows that it left, with `dropload undo {}` or by hand, and drop it again",
                case.survey.delivery
            )],
        )
    }

    pub(super) fn resubmitted_after_its_rows_went(case: Case, member: usize) -> Self {
        let seen = "its other rows have been replaced since, or its load entry now fills other tables";
        Self::new(case, Some(member), seen, &["To load the mended records, have a whole corrected file sent".into()])
    }

    pub(super) fn resubmitted_in_doubt(case: Case, member: usize, seen: &str) -> Self {
        let force = format!("To load them all the same, run `dropload resubmit {} --force`", case.survey.delivery);
        Self::new(case, Some(member), seen, &[force])
    }

    pub(super) fn empty(case: Case, member: Option<usize>, effect: &str) -> Self {
        Self::new(case, member, &format!("it has no data records, and would {effect}"), &[force(case, "do that")])
    }

    pub(super) fn shrinks(case: Case, member: Option<usize>, before: u64, what: &str, after: u64) -> Self {
        let limit = case.feed.hold_if.shrinks_by.0;
        let seen =
            format!("it would replace the {before} rows {what} with {after}, which shrinks them by more than {limit}%");
        Self::new(case, member, &seen, &[force(case, "load it all the same"), setting("change that limit", "hold_if")])
    }

    pub(super) fn lacks_columns(case: Case, member: usize, columns: &[&Name], earlier: &DeliveryId) -> Self {
        let shown =
            Vec::from_iter(columns.iter().take(5).map(|column| format!("\"{:.40}\"", column.as_str()))).join(", ");
        let more = if columns.len() > 5 { format!(" and {} more", columns.len() - 5) } else { String::new() };
        let had = match *earlier == case.survey.delivery {
            true => "an earlier member of this delivery has".into(),
            false => format!("its sender's last file had, in delivery {earlier}"),
        };
        let ways = [
            force(case, "load it, and later files like it, without what is missing"),
            format!("To always allow it, give the load entry optional = [{shown}]"),
        ];
        Self::new(case, Some(member), &format!("it lacks the column {shown}{more}, which {had}"), &ways)
    }

    pub(super) fn too_few(case: Case, records: u64) -> Self {
        let seen = format!("it has {records} rows, and hold_if.rows_below is {}", case.feed.hold_if.rows_below);
        Self::new(case, None, &seen, &[force(case, "load it all the same")])
    }

    pub fn cascade(case: Case, parent: &TableName, child: &TableName, rows: u64) -> Self {
        let seen = format!(
            "deleting the rows that it replaces in {parent} would cascade to {rows} rows of {child}, and it has no new rows to take their place"
        );
        let ways = ["To keep those, have them sent in the same delivery".into(), force(case, "let them go")];
        Self::new(case, None, &seen, &ways)
    }

    pub fn children_remain(case: Case, parent: &TableName) -> Self {
        let seen = format!("other rows refer to those that it replaces in {parent} (ORA-02292: child record found)");
        let by_name = format!("If this delivery has new versions of those, run {}", retry(case, " --replace"));
        let others = format!("To load it, have them sent with it, or undo their delivery and run {}", retry(case, ""));
        let ways = Vec::from_iter([others].into_iter().chain((!case.intent.replaces).then_some(by_name)));
        Self::new(case, None, &seen, &ways)
    }
}
