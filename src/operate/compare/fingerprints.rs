//! A multiset of rows, in eight bytes for each. No value is kept.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{ColumnType, Decimal};

/// One spelling for each value that the database tells apart. NULL is empty.
pub fn comparable(value: Cow<str>, column: ColumnType) -> Cow<str> {
    match column {
        // A blank is not NULL.
        ColumnType::Text { padded: true, .. } if value.ends_with(' ') => {
            value[..value.trim_end_matches(' ').len().max(1)].to_owned().into()
        }
        ColumnType::Number { .. } if Decimal::written_length(&value, true, None, None) != Some(value.len()) => {
            Decimal::parse(&value, b'.').map_or(value, |number| number.to_string().into())
        }
        ColumnType::Bytes { .. } => value.to_ascii_lowercase().into(),
        _ => value,
    }
}

/// A value's share of its row's fingerprint, which is the sum of these. `column` is its place in the table.
pub fn of_value(column: usize, value: &str) -> u64 {
    xxh3_64_with_seed(value.as_bytes(), xxh3_64_with_seed(&column.to_le_bytes(), 0))
}

/// They are sorted, and equal rows have one each.
pub struct Fingerprints(Vec<u64>);

/// Which of the fingerprints one pass over some rows has claimed.
pub struct Claims(Vec<bool>);

impl Claims {
    pub fn has(&self, index: usize) -> bool {
        self.0[index]
    }
}

impl Fingerprints {
    pub fn new(mut all: Vec<u64>) -> Self {
        all.sort_unstable();
        all.shrink_to_fit();
        Self(all)
    }

    pub fn no_claims(&self) -> Claims {
        Claims(vec![false; self.0.len()])
    }

    /// Claims the first such fingerprint that is still free, and gives its index.
    pub fn claim(&self, fingerprint: u64, claims: &mut Claims) -> Option<usize> {
        let mut index = self.0.partition_point(|other| *other < fingerprint);
        if claims.0.get(index) == Some(&true) {
            let end = self.0.partition_point(|other| *other <= fingerprint);
            index += claims.0[index..end].partition_point(|is_claimed| *is_claimed);
        }
        (self.0.get(index) == Some(&fingerprint)).then(|| {
            claims.0[index] = true;
            index
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_copy_is_claimed_once() {
        let all = Fingerprints::new(vec![7, 3, 7, 9]);
        let mut claims = all.no_claims();
        let found = [7, 9, 8, 7, 7, 10, 3, 3].map(|fingerprint| all.claim(fingerprint, &mut claims));
        assert_eq!(found, [Some(1), Some(3), None, Some(2), None, None, Some(0), None]);
    }
}
