//! Pairs the rows that only the files have with those that only the table has, so that a changed value can be named.

use std::collections::HashMap;

use super::fingerprints;
use super::report::Record;

const MAX_KEPT_ROWS: usize = 10_000;
const MAX_KEPT_BYTES: usize = 8 << 20;
/// A row's partner is looked for among this many rows for each of its few rarest values.
const CANDIDATES_A_VALUE: usize = 8;
const RAREST_VALUES: usize = 3;

#[derive(Debug, Clone)]
pub struct Row {
    /// `None` for a row of the table.
    pub record: Option<Record>,
    /// One for each of the table's columns, and `None` for those that are not compared.
    pub values: Vec<Option<String>>,
}

impl Row {
    fn fingerprints(&self) -> impl Iterator<Item = u64> {
        let values = self.values.iter().enumerate();
        values.filter_map(|(column, value)| Some(fingerprints::of_value(column, value.as_ref()?)))
    }

    /// Each column that both have, with the two values.
    pub fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (usize, &'a str, &'a str)> {
        let pairs = self.values.iter().zip(&other.values).enumerate();
        pairs.filter_map(|(column, (one, other))| Some((column, one.as_deref()?, other.as_deref()?)))
    }
}

/// The first rows of one side, as many as may be held.
#[derive(Default)]
pub struct Kept {
    pub rows: Vec<Row>,
    bytes: usize,
}

impl Kept {
    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_KEPT_ROWS || self.bytes >= MAX_KEPT_BYTES
    }

    pub fn add(&mut self, row: impl FnOnce() -> Row) {
        if !self.is_full() {
            let row = row();
            self.bytes += size_of_val(&*row.values) + row.values.iter().flatten().map(String::len).sum::<usize>();
            self.rows.push(row);
        }
    }
}

struct Partner {
    row: Row,
    /// Its place among the rows that were offered.
    number: usize,
    differing_columns: usize,
}

/// One side's rows are held, and all of the other side's are offered to them in turn.
pub struct Pairing {
    held: Vec<(Row, Option<Partner>)>,
    /// By a value's fingerprint, the held rows that have it. The first is at the end.
    having: HashMap<u64, Vec<usize>>,
    /// For each column, whether the files have more than one value in it.
    varies: Vec<bool>,
    first_offered: Kept,
    offered: usize,
}

impl Pairing {
    pub fn new(held: Vec<Row>, varies: Vec<bool>) -> Self {
        let mut having = HashMap::<u64, Vec<usize>>::new();
        for (index, row) in held.iter().enumerate().rev() {
            row.fingerprints().for_each(|value| having.entry(value).or_default().push(index));
        }
        let held = held.into_iter().map(|row| (row, None)).collect();
        Self { held, having, varies, first_offered: Kept::default(), offered: 0 }
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    /// Whether more offers would change nothing.
    pub fn has_enough(&self) -> bool {
        self.held.is_empty() && self.first_offered.is_full()
    }

    /// In how many columns two rows differ, if they are alike enough to be one row: they differ in one column only, or
    /// agree in at least half of the columns that vary.
    fn distance(&self, one: &Row, other: &Row) -> Option<usize> {
        let (mut differing, mut varying, mut agreeing) = (0, 0, 0);
        for (column, one, other) in one.beside(other) {
            differing += usize::from(one != other);
            varying += usize::from(self.varies[column]);
            agreeing += usize::from(self.varies[column] && one == other);
        }
        (differing == 1 || differing > 1 && agreeing > 0 && 2 * agreeing >= varying).then_some(differing)
    }

    pub fn offer(&mut self, row: Row) {
        let best_so_far = |index: usize| self.held[index].1.as_ref().map_or(usize::MAX, |best| best.differing_columns);
        let values = Vec::from_iter(row.fingerprints());
        // A row whose partner differs in one column can do no better, and would only hide the rows behind it.
        for value in &values {
            if let Some(rows) = self.having.get_mut(value) {
                while rows.pop_if(|index| best_so_far(*index) == 1).is_some() {}
            }
        }
        let mut lists = Vec::from_iter(values.iter().filter_map(|value| self.having.get(value)));
        lists.retain(|rows| !rows.is_empty());
        lists.sort_by_key(|rows| rows.len());
        let candidates = lists.iter().take(RAREST_VALUES).flat_map(|rows| rows.iter().rev().take(CANDIDATES_A_VALUE));
        let distances = candidates.filter_map(|index| Some((self.distance(&self.held[*index].0, &row)?, *index)));
        let best = distances.filter(|(distance, index)| *distance < best_so_far(*index)).min();

        self.first_offered.add(|| row.clone());
        if let Some((differing_columns, index)) = best {
            self.held[index].1 = Some(Partner { row, number: self.offered, differing_columns });
        }
        self.offered += 1;
    }

    /// The pairs, and then the rows at hand that have no partner.
    pub fn finish(self) -> (Vec<[Row; 2]>, Vec<Row>) {
        let (mut pairs, mut single) = (Vec::new(), Vec::new());
        let mut offered = Vec::from_iter(self.first_offered.rows.into_iter().map(Some));
        for (row, partner) in self.held {
            match partner {
                Some(partner) => {
                    offered.get_mut(partner.number).map(Option::take);
                    pairs.push([row, partner.row]);
                }
                None => single.push(row),
            }
        }
        single.extend(offered.into_iter().flatten());
        (pairs, single)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(values: &str) -> Row {
        Row { record: None, values: values.split(',').map(|value| Some(value.to_owned())).collect() }
    }

    /// The pairs and the single rows, where the last column is the same in all of the files' rows.
    fn paired(held: &[&str], offered: &[&str]) -> (Vec<String>, Vec<String>) {
        let mut pairing = Pairing::new(held.iter().copied().map(row).collect(), vec![true, true, true, true, false]);
        offered.iter().for_each(|values| pairing.offer(row(values)));
        let (pairs, single) = pairing.finish();
        let text = |row: &Row| String::from_iter(row.values.iter().flatten().cloned());
        (pairs.iter().map(|[one, other]| text(one) + "/" + &text(other)).collect(), single.iter().map(text).collect())
    }

    #[test]
    fn a_row_takes_the_most_alike_and_a_stranger_stays_single() {
        let (pairs, single) = paired(&["1,a,b,c,E", "2,d,e,f,E"], &["9,a,b,x,E", "1,a,b,x,E", "3,g,h,f,E"]);
        assert_eq!(pairs, ["1abcE/1abxE"]);
        assert_eq!(single, ["2defE", "9abxE", "3ghfE"]);
    }

    #[test]
    fn many_equal_rows_with_one_change_all_pair() {
        let (pairs, single) = paired(&["1,a,b,c,E"; 100], &["1,a,b,c,F"; 100]);
        assert_eq!((pairs.len(), single.len()), (100, 0));
    }
}
