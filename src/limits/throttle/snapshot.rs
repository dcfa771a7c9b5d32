//! What a throttle shows of itself: snapshots and events.

use super::account::Account;
use super::demand::Priority;
use super::lane::Lane;
use super::pace::Learnt;
use super::state::State;
use crate::core::time::seconds;
use std::fmt;
use std::time::Duration;

/// The state of one key of a [`Throttle`](crate::Throttle) at one moment.
///
/// If the throttle has configured limits, it covers all of the accounts that share them. Otherwise each
/// account has its own.
#[derive(Clone)]
#[non_exhaustive]
pub struct ThrottleSnapshot {
    /// The origin and model, or the key from [`key_by`](crate::RetryPolicy::key_by), cut to 256
    /// characters. `Debug` leaves it out, because a key of your own may be a secret.
    pub key: String,
    /// The limits that are in force.
    pub limits: Vec<Limit>,
    /// The number of normal calls that are in the queue, or are waiting out an outage.
    pub waiting: usize,
    /// The same for background calls.
    pub waiting_in_background: usize,
    /// The number of calls that this process has in flight.
    pub in_flight: usize,
    /// The time left in the cooldown that follows a rate limited call, if there is one.
    pub cooldown: Option<Duration>,
}

/// One limit in a [`ThrottleSnapshot`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limit {
    /// Where the limit came from.
    pub source: LimitSource,
    /// What it counts: `"requests"`, `"tokens"`, `"input_tokens"`, `"output_tokens"` or
    /// `"in_flight"`.
    pub unit: &'static str,
    /// How many are allowed.
    pub amount: f64,
    /// The period that the amount applies to, if there is one and it is known.
    pub period: Option<Duration>,
    /// An estimate of how many are left, for a configured or announced limit on requests or tokens.
    pub remaining: Option<f64>,
}

/// Where a [`Limit`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitSource {
    /// It was set on the throttle.
    Configured,
    /// The server states it in response headers.
    Announced,
    /// It was learnt from rate limited calls, or is a starting point that you set.
    Learnt,
}

/// Takes a snapshot, with the limits of just one account if that is given.
pub(super) fn take(lane: &Lane, state: &State, account: Option<u64>) -> ThrottleSnapshot {
    use LimitSource::*;
    let (now, allowance) = (state.now(), &state.allowance);
    let accounts = allowance.accounts.range(account.map_or(0..=u64::MAX, |id| id..=id));
    let accounts =
        Vec::from_iter(accounts.filter(|(_, it)| !it.is_stale(now)).map(|(_, account)| {
            let mut account = account.clone();
            account.advance(Default::default(), now);
            account
        }));
    let limit = |source, unit, amount, period: f64, remaining| Limit {
        source,
        unit,
        amount,
        period: (period > 0.0).then(|| seconds(period)),
        remaining,
    };
    let configured = allowance.configured.iter().map(|it| {
        limit(
            Configured,
            it.of.unit.name(),
            it.of.limit,
            it.of.period,
            Some(it.of.limit - it.used(now)),
        )
    });
    let of_accounts = accounts.iter().flat_map(|account| {
        let announced = account.trusted(now).map(|it| {
            let remaining = it.remaining(account.spent, now).max(0.0);
            limit(Announced, it.unit.name(), it.limit, it.period, Some(remaining))
        });
        let learnt = account.pace.limit(now, 0.0);
        announced
            .chain(learnt.rate.map(|rate| limit(Learnt, "requests", rate, 1.0, None)))
            .chain(learnt.in_flight.map(|calls| limit(Learnt, "in_flight", calls, 0.0, None)))
    });
    let in_flight = allowance.max_in_flight;
    let limits = configured
        .chain(in_flight.map(|calls| limit(Configured, "in_flight", calls as f64, 0.0, None)))
        .chain(of_accounts);
    let cooldowns = accounts.iter().map(|it| seconds(it.pace.cooldown_until[1] - now));
    ThrottleSnapshot {
        key: lane.key.clone(),
        limits: limits.collect(),
        waiting: state.calls.queue.len(Priority::Normal) + state.parked[0],
        waiting_in_background: state.calls.queue.len(Priority::Background) + state.parked[1],
        in_flight: state.calls.in_flight.len(),
        cooldown: cooldowns.max().filter(|cooldown| !cooldown.is_zero()),
    }
}

/// What has to differ for a change to be worth an event.
#[derive(PartialEq)]
pub(super) struct Outline(Learnt, [f64; 5]);

impl Outline {
    pub(super) fn of(Account { pace, announced, claims, .. }: &Account, now: f64) -> Self {
        let announced = announced.iter().map(|it| it.limit).sum();
        let [normal, background] = pace.cooldown_until.map(|until| until.max(now));
        Self(pace.limit, [normal, background, pace.cut_at(), announced, claims.confirmed_until])
    }
}

pub(super) fn log_change(upstream: &str, snapshot: &ThrottleSnapshot) {
    let ThrottleSnapshot { limits, cooldown, .. } = snapshot;
    tracing::info!(upstream, ?limits, ?cooldown, "throttle changed");
}

impl fmt::Debug for ThrottleSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThrottleSnapshot")
            .field("limits", &self.limits)
            .field("waiting", &self.waiting)
            .field("waiting_in_background", &self.waiting_in_background)
            .field("in_flight", &self.in_flight)
            .field("cooldown", &self.cooldown)
            .finish_non_exhaustive()
    }
}
