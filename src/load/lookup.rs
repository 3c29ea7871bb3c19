//! Looks up what the ledger and the data dictionary say about a surveyed delivery.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Intent, Known, Survey};
use super::plan::{FeedPlan, Fitted};
use crate::config::{Feed, OnDuplicate, OnResend};
use crate::db::Session;
use crate::ledger::{Ledger, Load, LoadId, MemberKey, Search, content_key, name_key, named_content_key, recent_key};
use crate::model::{ForeignKey, Result, version_1_name};

/// Fetches the facts that the decision needs. For a new file that only adds rows, this is usually one query.
pub fn look_up(
    plan: &FeedPlan,
    fitted: &Fitted,
    ledger: &Ledger,
    survey: &Survey,
    intent: Intent,
    session: &mut Session,
) -> Result<Known> {
    let feed = &*plan.feed;
    let targets = || survey.members.iter().flat_map(|member| member.targets.iter());
    let mut loads = ledger.find_loads(session, search_for(feed, survey, intent))?;
    let mut known = Known::default();

    let replaces = survey.may_replace_by_name(feed, intent) && !loads.is_empty();
    if replaces {
        loads.extend(loads_sharing_lineage(ledger, &loads, session)?);
    }
    let emptied = targets().filter(|target| target.empties && target.slice.is_none());
    let mut emptied = BTreeSet::from_iter(emptied.map(|target| &target.place.table));
    let slices = BTreeSet::from_iter(targets().filter_map(|it| Some((&it.place.table, it.place.slice.as_ref()?))));
    for (table, slice) in &slices {
        loads.extend(ledger.loads_in_slice(session, table, slice)?);
    }
    let may_delete = replaces || !emptied.is_empty() || !slices.is_empty();
    if may_delete {
        let rules = BTreeSet::from_iter(survey.members.iter().map(|member| member.rule));
        for rule in rules {
            let keys = fitted[rule].foreign_keys(session)?;
            let unseen: Vec<ForeignKey> =
                keys.iter().filter(|key| !known.foreign_keys.contains(key)).cloned().collect();
            known.foreign_keys.extend(unseen);
        }
    }
    // When a parent table is emptied, the child tables that this delivery loads may have to be emptied with it.
    let tables = BTreeSet::from_iter(targets().map(|target| &target.place.table));
    let is_next = |key: &&ForeignKey, emptied: &BTreeSet<_>| {
        emptied.contains(&key.parent) && tables.contains(&key.child) && !emptied.contains(&key.child)
    };
    while let Some(key) = known.foreign_keys.iter().find(|key| is_next(key, &emptied)) {
        emptied.insert(&key.child);
    }
    for table in emptied {
        loads.extend(ledger.loads_in(session, table)?);
    }

    if feed.has_untracked_changes() && !loads.is_empty() {
        known.latest = ledger.latest_change(session, &feed.name)?;
    }
    if feed.has_untracked_changes() && intent.is_retried {
        known.later_change = ledger.later_change(session, &feed.name, &survey.delivery)?;
    }
    if may_delete && intent.is_retried {
        let mut names = BTreeMap::<&str, BTreeSet<&str>>::new();
        loads.iter().for_each(|load| _ = names.entry(&load.feed).or_default().insert(&load.name));
        for (feed, names) in names {
            let later =
                ledger.later_duplicates(session, feed, &survey.delivery, (MemberKey::Name, &Vec::from_iter(names)))?;
            known.later_duplicates.insert(feed.to_owned(), later);
        }
    }
    let watched =
        survey.members.iter().filter(|member| !member.watched_columns.is_empty() && !intent.forces && !intent.adopts);
    for key in BTreeSet::from_iter(watched.map(|member| member.shape_key(feed, survey.source.as_deref()))) {
        known.shapes.extend(ledger.last_shape(session, &key, &survey.delivery)?.map(|shape| (key, shape)));
    }
    if let Some(position) = feed.position_of(&survey.file) {
        known.furthest = ledger.furthest_loaded(session, &feed.name, position.sender.as_deref())?;
    }
    known.loads = merged(loads);
    for load in known.loads.iter_mut().filter(|load| load.sender.is_none() && load.feed == feed.name) {
        load.sender = feed.sender_of(&load.file);
    }
    known.loads.iter_mut().for_each(|load| add_partitions(plan, fitted, load));
    Ok(known)
}

fn search_for(feed: &Feed, survey: &Survey, intent: Intent) -> Search {
    let mut search = Search::default();
    let needs_every_version = intent.replaces || matches!(feed.on_resend, Some(OnResend::Replace | OnResend::Reject));
    // Loads that were made before `name_pattern` had a `sender` group were recorded with no sender, so those are
    // searched too.
    let unnamed = survey.members.iter().filter(|_| feed.names_senders()).map(|member| (member, None));
    for (member, sender) in survey.members.iter().map(|member| (member, member.sender.as_deref())).chain(unnamed) {
        let hash = member.hash.as_str();
        if feed.on_duplicate != Some(OnDuplicate::Load) || intent.adopts {
            search.data_keys.extend([
                content_key(sender, hash),
                named_content_key(sender, hash, &member.name),
                hash.into(),
            ]);
        }
        search
            .recent_keys
            .extend(member.targets.iter().map(|target| recent_key(&target.place.table, sender, &member.name)));
        if needs_every_version {
            let names = [&member.name, &version_1_name(&member.name)];
            search.name_keys.extend(names.map(|name| name_key(&feed.name, sender, name)));
        }
        search.deliveries.extend((member.growth.is_some() || intent.resubmits).then(|| survey.delivery.to_string()));
    }
    search
}

/// Returns these loads and all others whose rows could have the same `{delivery}` or `{file}` value. Those are the
/// loads of the same delivery, or of the same name.
pub fn loads_sharing_lineage(ledger: &Ledger, loads: &[Load], session: &mut Session) -> Result<Vec<Load>> {
    let mut search = Search::default();
    for (load, share) in loads.iter().flat_map(|load| load.shares.iter().map(move |share| (load, share))) {
        match (&share.lineage.delivery_column, &share.lineage.file_column) {
            (Some(_), None) => search.deliveries.push(load.id.delivery.to_string()),
            (None, Some(_)) => search.names.push(load.name.clone()),
            _ => {}
        }
    }
    Ok(merged([loads.to_vec(), ledger.find_loads(session, search)?].concat()))
}

/// Removes repeated loads and sorts the rest oldest first. Each load keeps all the shares that the different queries
/// found.
fn merged(found: Vec<Load>) -> Vec<Load> {
    let mut loads = BTreeMap::<LoadId, Load>::new();
    for mut load in found {
        if let Some(earlier) = loads.remove(&load.id) {
            load.shares.extend(earlier.shares);
            load.shares.sort_by_key(|share| share.number);
            load.shares.dedup_by_key(|share| share.number);
        }
        loads.insert(load.id.clone(), load);
    }
    loads.into_values().collect()
}

/// Fills in the partitions of a load that version 1 of the ledger recorded without them. They come from the control
/// file that made the load.
fn add_partitions(plan: &FeedPlan, fitted: &Fitted, load: &mut Load) {
    let is_its_control =
        |rule: &usize| plan.controls[*rule].as_ref().map(|control| &control.hash) == load.control_hash.as_ref();
    let Some(rule) = (0..fitted.len()).find(is_its_control).filter(|_| load.path.is_none()) else { return };
    for share in &mut load.shares {
        let target = fitted[rule].targets.get(share.number as usize - 1);
        share.partition = target.and_then(|target| target.place.partition.clone());
    }
}
