//! One call's passage through the gate: each attempt is admitted, sent and reported.

use super::charge::Charge;
use super::choice::{self, Candidate, Choice, Situation};
use super::outage::{self, OnOutage};
use super::progress::Progress;
use super::queues::{Queues, Turn};
use super::stay::Stay;
use super::{
    Caller, HedgeGate, Report, evidence,
    targets::{Targets, Wait},
};
use crate::core::attempts::{Cause, StopReason};
use crate::core::failure::Failure;
use crate::core::{alarm, schedule::Schedule, schedule::Terms};
use crate::layers::request::Original;
use crate::limits::health::{Fault, Status};
use crate::limits::{permit::Permit, throttle::RefusalCause};
use crate::protocol::{body::ReplayBody, observe, transport::Withheld};
use http::{Request, Uri};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::sync::futures::OwnedNotified;
use tokio::time::Instant;

pub(super) struct Passage {
    pub(super) targets: Arc<Targets>,
    pub(super) progress: Progress,
    pub(super) outage_cause: Option<Cause>,
    /// How long the throttle would have held the call, if it has turned it away.
    pub(super) retry_after: Option<Duration>,
    charge: Charge,
    /// What the next attempt waits on.
    queues: Queues,
    stay: Option<Stay>,
    changed: Option<Pin<Box<OwnedNotified>>>,
    /// What it holds once it is admitted.
    pub(super) permit: Option<Permit>,
    hedge: Option<Arc<HedgeGate>>,
}

impl Passage {
    pub(super) fn new(targets: Targets, schedule: Schedule) -> Box<Self> {
        Box::new(Self {
            progress: Progress::new(targets.len(), schedule),
            targets: Arc::new(targets),
            outage_cause: None,
            retry_after: None,
            charge: Charge::None,
            queues: Queues::default(),
            stay: None,
            changed: None,
            permit: None,
            hedge: None,
        })
    }

    /// Chooses afresh at each poll, so a waiting call always goes by the latest health.
    pub(super) fn poll_admit(
        &mut self,
        cx: &mut Context<'_>,
        caller: &Caller<'_>,
    ) -> Poll<Result<(), StopReason>> {
        loop {
            self.renew(caller);
            let statuses = self.targets.statuses(caller);
            let (ready, next) = self.choose(caller, &statuses)?;
            // Probes are paced already. A failover to a healthy endpoint pays if it can, and is never denied.
            if let Some(first) = ready.first().filter(|first| !first.is_probe)
                && !self.charge.pay(caller)
                && (first.is_last_resort || self.progress.has_tried(first.index))
            {
                observe::skipped(self.upstream(caller));
                let delay = self.progress.skip_retry(caller)?;
                observe::delayed(self.upstream(caller), delay);
                continue;
            }
            let join = |it: Candidate, race| {
                let probe = statuses[it.index].ejection().filter(|_| it.is_probe);
                let wait =
                    Wait { deadline: caller.deadline, refusals: self.progress.rate_limited, race };
                self.targets.join(it.index, probe, &caller.request.head, wait, caller.now)
            };
            let is_race = self.targets.len() > 1 && self.targets.demand.is_some();
            match self.queues.poll(cx, &ready, is_race, caller.now, join) {
                Poll::Ready(Turn::Granted(candidate, permit)) => {
                    if let (None, Some(in_flight)) = (self.progress.latest, &permit.in_flight) {
                        in_flight.pass_others(self.targets.ids(), &|index| {
                            self.targets.account(index, &caller.request.head)
                        });
                    }
                    // An endpoint can also be ejected when a body ends, which no call sees.
                    #[cfg(feature = "metrics")]
                    for index in (0..statuses.len()).filter(|&it| statuses[it].ejection().is_some())
                    {
                        self.targets.gauge(index, caller.now);
                    }
                    self.progress.admit(&caller.settings.values.rules, candidate);
                    (self.permit, self.changed, self.stay) = (Some(permit), None, None);
                    return Poll::Ready(Ok(()));
                }
                Poll::Ready(Turn::TurnedAway(index, wait)) => {
                    self.retry_after = Some(self.retry_after.map_or(wait, |other| other.min(wait)));
                    self.progress.close(index, StopReason::RateLimited);
                }
                Poll::Ready(Turn::ChooseAgain) => {}
                Poll::Pending => {
                    let cause = self.outage_cause.filter(|_| ready.is_empty());
                    Stay::update(&mut self.stay, &self.targets, caller, cause);
                    ready!(self.poll_change(cx, next));
                }
            }
        }
    }

    /// Moves the call to the current version of its list.
    fn renew(&mut self, caller: &Caller<'_>) {
        if let Some(targets) = self.targets.renewed(caller.request) {
            self.progress.renew(&self.targets, &targets);
            (self.targets, self.queues) = (Arc::new(targets), Queues::default());
        }
    }

    /// Ready when the health has changed. The task is also woken at `next`.
    fn poll_change(&mut self, cx: &mut Context<'_>, next: Option<Instant>) -> Poll<()> {
        if let Some(health) = &self.targets.health {
            let Some(changed) = &mut self.changed else {
                // The choice is made once more, in case the health changed just before this.
                self.changed = Some(Box::pin(health.changed()));
                return Poll::Ready(());
            };
            if changed.as_mut().poll(cx).is_ready() {
                self.changed = None;
                return Poll::Ready(());
            }
        }
        // The caller's clock is read again when it is polled next.
        if next.is_some_and(|next| alarm::poll_until(next).is_ready()) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// The endpoints that are ready and the time to choose again, or the reason to stop.
    fn choose(
        &mut self,
        caller: &Caller<'_>,
        statuses: &[Status],
    ) -> Result<(Vec<Candidate>, Option<Instant>), StopReason> {
        let Caller { settings, request, deadline, now, .. } = *caller;
        let (values, standings) =
            (&settings.values, self.progress.standings(&self.targets, request, statuses));
        let outage = outage::find(&standings, statuses);
        let survives = |fault: &Fault| {
            values.rules.max_attempts > 1
                && !(fault.is_in_body || (fault.breaks_body() && request.asks_for_stream()))
                && request.may_repeat(values, fault.failure.reach)
        };
        let choice = choice::choose(&Situation {
            standings: &standings,
            statuses,
            home: self.targets.home,
            is_balanced: self.targets.is_balanced(),
            is_prompt: self.targets.spreads_prompts,
            affinity: self.targets.affinity(&standings, statuses),
            now,
            deadline,
            has_retry: self.progress.schedule.has_retry(&values.rules),
            has_failover: self.progress.has_failover(&values.rules),
            probing: self.queues.probing(),
            survives: &survives,
            outage: outage
                .map(|it| outage::answer(caller, &it, &self.targets, self.progress.fails_alone())),
        });
        self.outage_cause = outage.map(|outage| outage.latest.failure.cause);
        match choice {
            Choice::Go { ready, next } => Ok((ready, next)),
            Choice::Stop => Err(self.progress.stop),
            Choice::CircuitOpen => Err(StopReason::CircuitOpen),
        }
    }

    /// Says whether the admitted attempt may still be sent. If not, it must be admitted again.
    pub(super) fn confirm(&mut self, request: &Original, now: Instant) -> bool {
        let is_outdated = self.targets.renewed(request).is_some();
        let has_lapsed =
            self.permit.take_if(|permit| is_outdated || !permit.confirm(now)).is_some();
        if has_lapsed {
            self.progress.undo_admission();
        }
        !has_lapsed
    }

    pub(super) fn send(
        &mut self,
        caller: &Caller<'_>,
        request: Request<ReplayBody>,
        number: u32,
    ) -> Result<Request<ReplayBody>, Withheld> {
        let permit = self.permit.as_mut().expect("it has been admitted");
        let endpoint = permit.endpoint;
        (permit.sent, self.progress.latest) = (caller.now, Some(endpoint));
        self.charge.spend(caller.now);
        if !permit.is_probe() {
            self.targets.sent(endpoint);
        }
        let (mut head, mut body) = request.into_parts();
        let bytes = caller.request.bytes();
        let elsewhere = self.progress.has_untried().then(|| {
            let standings = self.progress.standings(
                &self.targets,
                caller.request,
                &self.targets.statuses(caller),
            );
            (standings, head.uri.clone(), head.headers.clone(), bytes.cloned())
        });
        if elsewhere.is_some() || self.targets.demand.is_some() {
            let gate = HedgeGate::new(self.targets.clone(), endpoint, number, elsewhere);
            head.extensions.insert(self.hedge.insert(gate).clone());
        }
        if let Some(list) = &self.targets.list
            && let Some(edited) = list.readdress(
                self.targets.home,
                endpoint,
                self.targets.mobility,
                &caller.settings.values,
                &mut head,
                bytes,
            )?
        {
            body = edited.into();
        }
        Ok(Request::from_parts(head, body))
    }

    /// Tells the health, the quota and the throttle how the attempt ended, and plans the next.
    pub(super) fn report(
        &mut self,
        caller: &Caller<'_>,
        report: Report<'_>,
    ) -> Result<Duration, StopReason> {
        if let Some(hedge) = self.hedge.take() {
            hedge.settle(&mut self.permit, report.is_from_hedge, caller.now);
        }
        let mut refusal = None;
        if let Some(permit) = &self.permit {
            let lesson = evidence::tell_health(
                &self.targets,
                permit,
                caller,
                &report,
                self.progress.history(permit.endpoint),
            );
            self.progress.learn(permit.endpoint, lesson, report.failure);
            let name = permit.name.as_deref();
            observe::health(self.upstream(caller), name, lesson, report.failure.map(|it| it.cause));
            #[cfg(feature = "metrics")]
            self.targets.gauge(permit.endpoint, caller.now);
            refusal = evidence::tell_throttle(permit, caller, &report);
        }
        self.charge.settle(caller, &self.targets, report.failure);
        report.may_retry?;
        let failure = report.failure.ok_or(StopReason::Success)?;
        if report.is_pinned {
            self.progress.pin();
        }
        self.plan(caller, failure, refusal)
    }

    /// Sets the terms on which a failure is retried, and gives the delay before the next attempt.
    fn plan(
        &mut self,
        caller: &Caller<'_>,
        failure: Failure,
        refusal: Option<RefusalCause>,
    ) -> Result<Duration, StopReason> {
        let (values, statuses) = (&caller.settings.values, self.targets.statuses(caller));
        let is_probe = self.permit.take().is_some_and(|permit| permit.is_probe());
        let waits = outage::find(
            &self.progress.standings(&self.targets, caller.request, &statuses),
            &statuses,
        )
        .is_some_and(|it| {
            let (answer, _) =
                outage::answer(caller, &it, &self.targets, self.progress.fails_alone());
            matches!(answer, OnOutage::Wait(end) if end > caller.now)
        });
        // A backoff takes the place of a hint that was meant for this call, if it is longer whatever the jitter.
        let least_backoff = self.progress.schedule.backoff(&values.rules, 1.0);
        // A call that waits out a limit does not pay for the throttle's test of it.
        let is_free_test =
            refusal == Some(RefusalCause::Test) && !values.rules.outage_wait.is_zero();
        let terms = Terms {
            hint: failure.hint.filter(|&hint| match refusal {
                Some(RefusalCause::Call) => hint > least_backoff,
                _ => !is_free_test || hint <= values.rules.max_hint,
            }),
            // A probe that its own request may have failed does count, so that a bad request still ends.
            is_free: is_free_test
                || outage::waits_for_startup(caller, &failure)
                || (waits && (!is_probe || failure.is_unavailable())),
            is_queued: matches!(refusal, Some(RefusalCause::Limit | RefusalCause::Test)),
        };
        // A throttle paces the retries of rate limited calls, and a call that waits is no part of a storm.
        let is_paced = waits || (failure.rate_limited && self.targets.demand.is_some());
        // A request that can never fit an endpoint's limit is as good as rejected there.
        if !failure.transient || refusal == Some(RefusalCause::NeverFits) {
            self.progress.pass_over(caller, self.progress.latest == Some(self.targets.home));
        } else {
            self.progress.fail(caller, failure, terms, &statuses);
        }
        if let Some(failure) = self.progress.failure.filter(|_| values.use_quota && !is_paced) {
            self.charge = Charge::owed(caller, &self.targets, &failure);
        }

        self.renew(caller);
        let (ready, next) = self.choose(caller, &self.targets.statuses(caller))?;
        Ok(next.filter(|_| ready.is_empty()).map_or(Duration::ZERO, |next| next - caller.now))
    }

    /// A URL of the server that the latest attempt went to.
    fn upstream<'a>(&'a self, caller: &Caller<'a>) -> &'a Uri {
        let endpoint = self.progress.latest.and_then(|latest| self.targets.base(latest));
        endpoint.unwrap_or_else(|| caller.settings.values.upstream(&caller.request.head.uri))
    }
}
