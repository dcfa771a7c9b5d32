//! Keeps the number of a metric's label values bounded.

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

const MAX_VALUES: usize = 100;
const MAX_LEN: usize = 256;

static SEEN: RwLock<BTreeSet<&str>> = RwLock::new(BTreeSet::new());

/// `value` if it is one of the first that this process has used, and otherwise `"other"`.
pub(crate) fn bounded(value: &str) -> &'static str {
    if let Some(seen) = SEEN.read().unwrap_or_else(PoisonError::into_inner).get(value) {
        return seen;
    }
    let mut seen = SEEN.write().unwrap_or_else(PoisonError::into_inner);
    if seen.len() < MAX_VALUES && value.len() <= MAX_LEN && !seen.contains(value) {
        seen.insert(String::from(value).leak());
    }
    seen.get(value).unwrap_or(&"other")
}

#[test]
fn values_beyond_the_limits_are_other_and_earlier_ones_are_kept() {
    assert_eq!([bounded("first"), bounded(&"x".repeat(257))], ["first", "other"]);
    let later = Vec::from_iter((0..200).map(|n| bounded(&n.to_string())));
    assert_eq!((SEEN.read().unwrap().len(), later[199], bounded("first")), (100, "other", "first"));
}
