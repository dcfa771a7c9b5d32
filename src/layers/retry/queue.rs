//! An attempt's wait for a permit of the throttle.

use super::call::Call;
use crate::core::attempts::StopReason;
use crate::limits::throttle::{Permit, Race};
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
            let Some(route) = &mut self.route else {
                let Some(permit) = &mut self.permit else {
                    self.permit = Some(self.join(0, None));
                    continue;
                };
                let admitted = ready!(permit.poll_admit(cx));
                return Poll::Ready(admitted.then_some(0).ok_or(StopReason::Deadline));
            };
            let queues = &mut route.queues;
            for (endpoint, mut permit) in std::mem::take(&mut queues.waiting) {
                match permit.poll_admit(cx) {
                    Poll::Ready(true) => {
                        (*queues, self.permit) = (Queues::default(), Some(permit));
                        return Poll::Ready(Ok(endpoint));
                    }
                    Poll::Ready(false) => {}
                    Poll::Pending => queues.waiting.push((endpoint, permit)),
                }
            }
            // The candidates are in order of preference, so each gets only what the others cannot take.
            let overflows = queues.waiting.iter().all(|(_, permit)| permit.found_no_room());
            let Some(&next) = route.candidates.get(queues.joined).filter(|_| overflows) else {
                let is_too_late = queues.waiting.is_empty();
                return if is_too_late {
                    Poll::Ready(Err(StopReason::Deadline))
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
        throttle.enter(&key, label, demand, self.head_deadline(), race)
    }
}
