//! Keeps more than one lane from spending on an attempt that waits in several.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Shared by the entries of one attempt.
pub(crate) struct Race {
    pub(super) lanes: usize,
    claimed: AtomicBool,
}

/// One lane's sole right to admit an attempt.
///
/// A plan can be discarded, as when another process writes to Redis first. Dropping its claims
/// opens those attempts to the other lanes, which find them the next time that they plan.
pub(super) struct Claim(Option<Arc<Race>>);

impl Race {
    pub(crate) fn new(lanes: usize) -> Arc<Self> {
        Arc::new(Self { lanes, claimed: AtomicBool::new(false) })
    }

    pub(super) fn is_claimed(&self) -> bool {
        self.claimed.load(Relaxed)
    }
}

impl Claim {
    /// Fails if another lane has a claim. An attempt that is in no race can always be claimed.
    pub(super) fn new(race: Option<&Arc<Race>>) -> Option<Self> {
        let is_taken = race.is_some_and(|race| race.claimed.swap(true, Relaxed));
        (!is_taken).then(|| Self(race.cloned()))
    }

    /// Makes the claim final, so that no other lane ever admits the attempt.
    pub(super) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.iter().for_each(|race| race.claimed.store(false, Relaxed));
    }
}

#[test]
fn a_race_has_one_claim_at_a_time_and_reopens_unless_it_is_kept() {
    let race = Race::new(2);
    let discarded = Claim::new(Some(&race)).unwrap();
    assert!(Claim::new(Some(&race)).is_none() && race.is_claimed());
    drop(discarded);
    assert!(!race.is_claimed());
    Claim::new(Some(&race)).unwrap().keep();
    assert!(Claim::new(Some(&race)).is_none());
}
