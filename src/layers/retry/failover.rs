//! Which endpoints a call may go to after a failure, and how soon.

use super::call::Call;
use crate::core::attempts::StopReason;
use crate::core::failure::{Failure, Reach};
use crate::limits::health::Standing;
use crate::protocol::repeat::{self, Repeat};
use std::time::Duration;

impl Call {
    /// The delay before the next attempt at any endpoint. A hint binds only the one that gave it.
    pub(super) fn fail_over(
        &mut self,
        failure: &Failure,
        reach: Reach,
    ) -> Result<Duration, StopReason> {
        let (now, rules, before) = (self.now(), self.settings.values.rules, self.schedule);
        let backoff = now + self.schedule.backoff(&rules, fastrand::f64());
        let own = self.next_delay(failure);
        let Some(latest) = self.route.as_ref().and_then(|route| route.latest) else { return own };
        let moves_on = self.list().is_some()
            && match own {
                Err(StopReason::AttemptsUsedUp) => false,
                Err(StopReason::NotTransient) => {
                    failure.rejected
                        && self.may_repeat(reach)
                        && self.request.body.can_replay()
                        && self.schedule.try_spend(&rules)
                }
                _ => true,
            };
        // Only the server that has seen an idempotency key can honour it.
        let declared = || self.request.declared(&self.settings.values.routes);
        let is_pinned = self.may_have_run
            && repeat::has_idempotency_key(&self.request.head)
            && declared() != Some(Repeat::Read);
        let deadline = self.head_deadline();
        let route = self.route.as_mut().expect("checked above");
        if !route.needs_body.is_empty() && self.request.body.bytes().is_some() {
            route.needs_body.drain(..).for_each(|index| route.standings[index] = Standing::Untried);
        }
        if is_pinned {
            route.standings.fill(Standing::Closed);
        }
        route.standings[latest] = own.map_or(Standing::Closed, |delay| Standing::From(now + delay));
        let has_untried = route.standings.contains(&Standing::Untried);
        if route.list.is_some() && !is_pinned && !has_untried {
            route.health.cancel_cooldowns();
        }
        let next =
            moves_on.then(|| route.health.next_attempt(&route.standings, now, backoff, deadline));
        let delay = match next.flatten() {
            None => own?,
            Some(at) if at == now && has_untried && self.schedule.try_fail_over(before, &rules) => {
                Duration::ZERO
            }
            // The endpoints may share the failure, so the call backs off as it would from one server.
            Some(at) => {
                let backoff = own.map_or(backoff, |delay| backoff.min(now + delay));
                let has_time = deadline.is_none_or(|deadline| backoff < deadline);
                (if has_time { at.max(backoff) } else { at }) - now
            }
        };
        if self.settings.values.fail_fast && route.health.outage().is_some() {
            return Err(StopReason::CircuitOpen);
        }
        Ok(delay)
    }
}
