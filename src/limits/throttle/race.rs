//! Keeps more than one lane from spending on an attempt that waits in several.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Shared by the entries of one attempt.
pub(crate) struct Race {
    pub(super) lanes: usize,
    won: AtomicBool,
}

/// One lane's sole right to admit an attempt.
///
/// A plan can be discarded, as when other processes take the allowance first. Dropping its wins
/// opens those attempts to the other lanes, which find them the next time that they plan.
pub(super) struct Win(Option<Arc<Race>>);

impl Race {
    pub(crate) fn new(lanes: usize) -> Arc<Self> {
        Arc::new(Self { lanes, won: AtomicBool::new(false) })
    }

    pub(super) fn is_won(&self) -> bool {
        self.won.load(Relaxed)
    }
}

impl Win {
    /// Fails if another lane has won it. An attempt that is in no race can always be won.
    pub(super) fn new(race: Option<&Arc<Race>>) -> Option<Self> {
        let is_taken = race.is_some_and(|race| race.won.swap(true, Relaxed));
        (!is_taken).then(|| Self(race.cloned()))
    }

    /// Makes the win final, so that no other lane ever admits the attempt.
    pub(super) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Win {
    fn drop(&mut self) {
        if let Some(race) = &self.0 {
            race.won.store(false, Relaxed);
        }
    }
}

#[test]
fn a_race_has_one_winner_at_a_time_and_reopens_unless_it_is_kept() {
    let race = Race::new(2);
    let discarded = Win::new(Some(&race)).unwrap();
    assert!(Win::new(Some(&race)).is_none() && race.is_won());
    drop(discarded);
    assert!(!race.is_won());
    Win::new(Some(&race)).unwrap().keep();
    assert!(Win::new(Some(&race)).is_none());
}
