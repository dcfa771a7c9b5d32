//! An attempt's places in the throttle's queues, one for each endpoint that is ready for it.

use super::choice::Candidate;
use crate::limits::permit::Permit;
use crate::limits::throttle::{Admission, Race, Ticket};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Queues {
    /// Keeps more than one endpoint's limits from being spent on the attempt.
    race: Option<Arc<Race>>,
    /// The permits that have yet to be granted. Each counts in its endpoint's load already, so that
    /// a queue does not look idle to the calls that follow.
    places: Vec<Permit>,
}

pub(super) enum Turn {
    /// The attempt may go to this candidate.
    Granted(Candidate, Permit),
    /// It cannot wait for its turn at this endpoint, which is about this far off.
    TurnedAway(usize, Duration),
    /// Something has changed, so the choice must be made again.
    ChooseAgain,
}

impl Queues {
    /// The endpoint whose probe the attempt would be.
    pub(super) fn probing(&self) -> Option<usize> {
        self.places.iter().find(|place| place.is_probe()).map(|place| place.endpoint)
    }

    /// Waits for the first of `ready` to have room. `join` takes a place at one of them, unless another
    /// call has just taken its probe.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        ready: &[Candidate],
        is_race: bool,
        now: Instant,
        join: impl Fn(Candidate, Option<Arc<Race>>) -> Option<Permit>,
    ) -> Poll<Turn> {
        let candidate = |place: &Permit| {
            ready
                .iter()
                .copied()
                .find(|it| it.index == place.endpoint && it.is_probe == place.is_probe())
        };
        if self.places.iter().any(|place| candidate(place).is_none()) {
            // A lane that it leaves may have won the race. The call keeps its place in the others.
            *self = Self::default();
        }
        let mut polled = 0;
        loop {
            while let Some(place) = self.places.get(polled) {
                match place.poll_admit(cx, now) {
                    Poll::Pending => polled += 1,
                    Poll::Ready(Admission::TurnedAway(wait)) => {
                        return Poll::Ready(Turn::TurnedAway(
                            self.places.remove(polled).endpoint,
                            wait,
                        ));
                    }
                    Poll::Ready(admission) => {
                        let permit = std::mem::take(self).places.swap_remove(polled);
                        return Poll::Ready(match (admission, candidate(&permit)) {
                            (Admission::Granted, Some(it)) => Turn::Granted(it, permit),
                            _ => Turn::ChooseAgain,
                        });
                    }
                }
            }
            // The candidates are in order of preference, so each gets only the overflow of the others.
            let mut tickets = self.places.iter().flat_map(|place| &place.ticket);
            let overflows = tickets.all(Ticket::found_no_room);
            let is_new =
                |it: &&Candidate| self.places.iter().all(|place| place.endpoint != it.index);
            let Some(&next) = ready.iter().find(is_new).filter(|_| overflows) else {
                return Poll::Pending;
            };
            let race =
                is_race.then(|| self.race.get_or_insert_with(|| Race::new(ready.len())).clone());
            match join(next, race) {
                Some(place) => self.places.push(place),
                None => return Poll::Ready(Turn::ChooseAgain),
            }
        }
    }
}
