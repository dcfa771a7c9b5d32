//! An attempt's wait for a permit of the throttle.

use super::call::Call;
use crate::core::attempts::StopReason;
use crate::limits::throttle::{Admission, Permit, Race};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// An attempt's places in the queues of its candidate endpoints.
#[derive(Default)]
pub(super) struct Queues {
    race: Option<Arc<Race>>,
    /// How many of the candidates' queues it has joined.
    joined: usize,
    waiting: Vec<(usize, Permit)>,
}

impl Call {
    /// Ready with the endpoint whose permit the call now holds.
    pub(super) fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize, StopReason>> {
        loop {
            let (endpoint, admission) = match self.route {
                Some(_) => ready!(self.poll_queues(cx)),
                None => {
                    let permit = self.permit.take().unwrap_or_else(|| self.join(0, None));
                    (0, ready!(self.permit.insert(permit).poll_admit(cx)))
                }
            };
            match admission {
                Admission::Granted => return Poll::Ready(Ok(endpoint)),
                Admission::TooLate => return Poll::Ready(Err(StopReason::Deadline)),
                Admission::Missed => self.permit = None,
            }
        }
    }

    /// Ready when one candidate's lane has granted a turn, or it is too late for all of them.
    fn poll_queues(&mut self, cx: &mut Context<'_>) -> Poll<(usize, Admission)> {
        loop {
            let route = self.route.as_mut().expect("the call has a route");
            let queues = &mut route.queues;
            for (endpoint, permit) in std::mem::take(&mut queues.waiting) {
                match permit.poll_admit(cx) {
                    Poll::Pending => queues.waiting.push((endpoint, permit)),
                    Poll::Ready(Admission::TooLate) => {}
                    Poll::Ready(admission) => {
                        (*queues, self.permit) = (Queues::default(), Some(permit));
                        return Poll::Ready((endpoint, admission));
                    }
                }
            }
            // The candidates are in order of preference, so each gets only the overflow of the others.
            let overflows = queues.waiting.iter().all(|(_, permit)| permit.found_no_room());
            let Some(&next) = route.candidates.get(queues.joined).filter(|_| overflows) else {
                let is_too_late = queues.waiting.is_empty();
                return if is_too_late {
                    Poll::Ready((0, Admission::TooLate))
                } else {
                    Poll::Pending
                };
            };
            let lanes = route.candidates.len();
            let race =
                (lanes > 1).then(|| queues.race.get_or_insert_with(|| Race::new(lanes)).clone());
            queues.joined += 1;
            let permit = self.join(next, race);
            self.route.as_mut().expect("checked above").queues.waiting.push((next, permit));
        }
    }

    /// Joins the queue of one of the call's endpoints.
    fn join(&mut self, endpoint: usize, race: Option<Arc<Race>>) -> Permit {
        let throttle = self.settings.shared.throttle.as_ref().expect("the call is queued");
        let demand = **self
            .demand
            .get_or_insert_with(|| Box::new(self.request.demand(self.settings.values.priority)));
        let model = self.list().and_then(|list| list.all[endpoint].model.as_deref());
        let with_model = |mut name: String| {
            name.extend(
                model.or_else(|| self.request.model()).iter().flat_map(|&model| [" ", model]),
            );
            name
        };
        let key = if self.settings.hooks.key.is_some() {
            self.key(endpoint)
        } else {
            with_model(self.key(endpoint))
        };
        let label = || {
            with_model(self.list().map_or_else(
                || self.settings.values.origin(&self.request.head),
                |list| list.label(endpoint),
            ))
        };
        let account = match self.settings.hooks.key {
            Some(_) => 0,
            None if self.list().is_some_and(|list| list.all[endpoint].has_headers()) => 0,
            None => crate::protocol::account::account(&self.request.head),
        };
        throttle.enter(&key, label, demand.of_account(account), self.head_deadline(), race)
    }
}
