//! Which rejected record each record of a mended bad file stands for.

use std::collections::{BTreeMap, HashMap, VecDeque};

/// A record's hash leaves its line end out, since an editor may change that.
pub fn hash_of(record: &[u8]) -> String {
    let end = record.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    blake3::hash(&record[..end]).to_string()
}

#[derive(Debug, PartialEq, Eq)]
pub struct Matches {
    /// For each record of the file, the number of the reject that it stands for. `None` if that has loaded already.
    pub numbers: Vec<Option<u64>>,
    /// `false` if lines have been deleted, so that a changed record could stand for more than one.
    pub is_certain: bool,
}

/// All three hold hashes: `rejected` those of the rejects as they were, and `loaded` those of what has loaded in their
/// place. The error is how many more records the file has than are waiting.
pub fn match_records(
    file: &[String],
    rejected: &BTreeMap<u64, String>,
    loaded: &BTreeMap<u64, String>,
) -> Result<Matches, usize> {
    let mut places = HashMap::<&String, VecDeque<usize>>::new();
    file.iter().enumerate().for_each(|(place, hash)| places.entry(hash).or_default().push_back(place));
    let mut take = |hash: &String| places.get_mut(hash).and_then(VecDeque::pop_front);
    let mut found = vec![None; file.len()];

    let mut loaded_elsewhere = Vec::new();
    for (number, hash) in loaded {
        match take(hash) {
            Some(place) => found[place] = Some(None),
            None => loaded_elsewhere.extend(rejected.get(number)),
        }
    }
    let mut changed = VecDeque::new();
    for (number, hash) in rejected.iter().filter(|(number, _)| !loaded.contains_key(number)) {
        match take(hash) {
            Some(place) => found[place] = Some(Some(*number)),
            None => changed.push_back(*number),
        }
    }
    // A record that was mended in the rejects table is still in the bad file as it was.
    loaded_elsewhere.into_iter().filter_map(&mut take).for_each(|place| found[place] = Some(None));

    let unmatched = found.iter().filter(|found| found.is_none()).count();
    if unmatched > changed.len() {
        return Err(unmatched - changed.len());
    }
    let is_certain = unmatched == 0 || unmatched == changed.len();
    Ok(Matches {
        numbers: found.into_iter().map(|found| found.unwrap_or_else(|| changed.pop_front())).collect(),
        is_certain,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A person mends some records, of which some are equal, and resubmits the whole file, again and again.
    #[test]
    fn however_often_the_file_is_resubmitted_each_mended_record_loads_once() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..1000 {
            let mut file = Vec::from_iter((0..random.usize(1..7)).map(|_| format!("bad {}", random.u8(..3))));
            let (rejected, mut loaded) = (BTreeMap::from_iter((1..).zip(file.clone())), BTreeMap::new());
            for _ in 0..4 {
                file.iter_mut().filter(|_| random.bool()).for_each(|record| *record = record.replace("bad", "good"));
                let matches = match_records(&file, &rejected, &loaded).unwrap();
                for (number, record) in matches.numbers.into_iter().zip(&file).filter(|(_, it)| it.starts_with("good"))
                {
                    number.into_iter().for_each(|number| assert!(loaded.insert(number, record.clone()).is_none()));
                }
                let mut good = Vec::from_iter(file.iter().filter(|record| record.starts_with("good")));
                let mut in_table = Vec::from_iter(loaded.values());
                [&mut good, &mut in_table].into_iter().for_each(|records| records.sort());
                assert_eq!(in_table, good);
            }
        }
    }
}
