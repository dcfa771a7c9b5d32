//! Everything that is known of one key's limits. It is a plain value on a clock of seconds, so the
//! same code serves one process and a fleet.
//!
//! The configured limits hold for all of the key's accounts together. What the server announces or
//! teaches holds for one account.

use super::MAX_KEYS;
use super::account::{Account, Dispatch, MEMORY, headroom};
use super::configured::{Configured, Quantity};
use super::demand::{Cost, Demand, Priority};
use super::pace::Learnt;
use std::collections::BTreeMap;

/// What a throttle's setters set.
#[derive(Clone, Debug, Default)]
pub(super) struct Config {
    pub(super) start: Learnt,
    pub(super) limits: Vec<Quantity>,
    pub(super) max_in_flight: Option<usize>,
}

impl Config {
    pub(super) fn has_limits(&self) -> bool {
        !self.limits.is_empty() || self.max_in_flight.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Allowance {
    start: Learnt,
    pub(super) max_in_flight: Option<usize>,
    pub(super) configured: Vec<Configured>,
    /// What other processes have yet to be told of each of those. Empty unless they are shared.
    pub(super) unreported: Vec<Configured>,
    /// How many processes have an equal share of them, because they cannot reach each other.
    pub(super) shares: f64,
    pub(super) last_normal_at: f64,
    pub(super) accounts: BTreeMap<u64, Account>,
    /// The number of accounts at which the stale ones are next forgotten.
    sweep_at: usize,
}

/// When a request may be sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Earliest {
    /// By the limits of its account.
    pub(super) own: f64,
    /// By the configured limits.
    pub(super) shared: f64,
    /// Whether it would then test what the server claims.
    pub(super) is_test: bool,
    /// Whether only the first slow start holds it. That soon passes, and is no sign of a limit.
    pub(super) is_in_slow_start: bool,
}

impl Earliest {
    pub(super) fn at(&self) -> f64 {
        self.own.max(self.shared)
    }
}

impl Allowance {
    pub(super) fn new(config: &Config, now: f64) -> Self {
        Self {
            start: config.start,
            max_in_flight: config.max_in_flight,
            configured: config.limits.iter().copied().map(Configured::new).collect(),
            shares: 1.0,
            last_normal_at: now - MEMORY,
            ..Self::default()
        }
    }

    /// Takes on new limits. Each counts what the old one with its period has, or else the longest in its unit.
    pub(super) fn reconfigure(&mut self, config: &Config, is_shared: bool) {
        let carry = |old: &[Configured], of: Quantity| {
            let same_unit = || old.iter().filter(|it| it.of.unit == of.unit);
            let longest = || same_unit().max_by(|a, b| a.of.period.total_cmp(&b.of.period));
            let mut limit = Configured::new(of);
            if let Some(old) = same_unit().find(|it| it.of.period == of.period).or_else(longest) {
                for &(expiry, amount) in &old.log {
                    limit.add(amount, expiry + of.period - old.of.period);
                }
            }
            limit
        };
        self.configured = config.limits.iter().map(|&of| carry(&self.configured, of)).collect();
        if is_shared {
            self.unreported = config.limits.iter().map(|&of| carry(&self.unreported, of)).collect();
        }
        (self.start, self.max_in_flight) = (config.start, config.max_in_flight);
    }

    /// A copy that has only these accounts.
    #[cfg(feature = "redis")]
    pub(super) fn with_accounts(&mut self, ids: &[u64], now: f64) -> Self {
        let accounts = ids.iter().map(|&id| (id, self.account(id, now).clone())).collect();
        Self {
            configured: self.configured.clone(),
            unreported: Vec::new(),
            accounts,
            sweep_at: usize::MAX,
            ..*self
        }
    }

    /// The account with this digest, as it stands at `now`.
    pub(super) fn account(&mut self, id: u64, now: f64) -> &mut Account {
        if self.accounts.len() >= self.sweep_at && !self.accounts.contains_key(&id) {
            self.sweep(now);
        }
        let account = self.accounts.entry(id).or_insert_with(|| Account::new(self.start, now));
        account.advance(self.start, now);
        account
    }

    /// Forgets the accounts that are stale and, if too many are left, the idlest.
    fn sweep(&mut self, now: f64) {
        self.accounts.retain(|_, account| !account.is_stale(now));
        let kept = MAX_KEYS - MAX_KEYS / 8;
        if self.accounts.len() > kept {
            let mut idle =
                Vec::from_iter(self.accounts.iter().map(|(&id, it)| (it.pace.last_sent_at, id)));
            idle.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (_, id) in &idle[kept..] {
                self.accounts.remove(id);
            }
        }
        self.sweep_at = (2 * self.accounts.len()).clamp(8, MAX_KEYS);
    }

    /// Whether all that is known has expired.
    pub(super) fn is_stale(&self, now: f64) -> bool {
        self.configured.iter().all(|limit| limit.used(now) == 0.0)
            && self.accounts.values().all(|account| account.is_stale(now))
    }

    /// When a call may go that cannot wait beyond `latest`.
    pub(super) fn earliest(&mut self, demand: &Demand, latest: f64, now: f64) -> Earliest {
        let (priority, account) = (demand.priority, self.account(demand.account, now));
        let (turn, claimed) =
            (account.next_turn(priority, now), account.claimed(demand, Cost::default(), now));
        let own = account.claims.earliest(claimed, latest, now).max(turn).max(now);
        let (charge, is_in_slow_start) =
            (account.charge(demand.cost), account.pace.is_in_slow_start(priority, now));
        let headroom = headroom(priority, self.last_normal_at, now);
        let shared = self.configured.iter_mut().fold(now, |shared, limit| {
            limit.advance(now);
            shared.max(limit.earliest(self.shares * charge.of(limit.of.unit), headroom, now))
        });
        Earliest {
            own,
            shared,
            is_test: claimed > own.max(shared),
            is_in_slow_start: is_in_slow_start && shared.max(claimed) < turn,
        }
    }

    /// The time before which a call surely cannot go, with `ahead` before it, as far as can be told by `end`.
    pub(super) fn not_before(&self, demand: &Demand, ahead: Cost, end: f64, now: f64) -> f64 {
        let account = self.accounts.get(&demand.account);
        let own = account.map_or(now, |account| account.not_before(demand, ahead, end, now));
        let times = self.configured.iter().map(|limit| {
            let [ahead, cost] = [ahead, demand.cost].map(|it| self.shares * it.of(limit.of.unit));
            limit.earliest_after(ahead, cost, now)
        });
        times.fold(own, f64::max)
    }

    /// Counts a request that is sent when [`earliest`](Self::earliest) has allowed it.
    pub(super) fn send(&mut self, demand: &Demand, earliest: Earliest) -> Dispatch {
        let dispatch = self.send_for_account(demand, earliest);
        self.charge(dispatch.charge, dispatch.charged_at);
        dispatch
    }

    /// The same, for a request that the configured limits have counted already.
    pub(super) fn send_for_account(&mut self, demand: &Demand, earliest: Earliest) -> Dispatch {
        if demand.priority == Priority::Normal {
            self.last_normal_at = earliest.at();
        }
        let account = self.accounts.get_mut(&demand.account).expect("added by `earliest`");
        account.send(demand, earliest.is_test, earliest.at())
    }

    fn charge(&mut self, charge: Cost, at: f64) {
        for limit in &mut self.configured {
            limit.spend(self.shares * charge.of(limit.of.unit), at);
        }
        for limit in &mut self.unreported {
            limit.advance(at - limit.of.period);
            limit.spend(charge.of(limit.of.unit), at);
        }
    }

    /// Has the configured limits count a request from `now`, because it is sent late. That fails once one
    /// of them has stopped counting it, since another may have taken its room.
    pub(super) fn postpone(&mut self, dispatch: &Dispatch, now: f64) -> bool {
        let is_counted = self.configured.iter().all(|it| now < it.expiry(dispatch.charged_at));
        self.take_back(dispatch, now);
        if is_counted {
            self.charge(dispatch.charge, now);
        }
        is_counted
    }

    /// Gives the configured limits back what they have counted for a request that was not sent.
    pub(super) fn take_back(&mut self, dispatch: &Dispatch, now: f64) {
        self.charge(dispatch.charge.times(-1.0), dispatch.charged_at);
        for limit in &mut self.configured {
            limit.advance(now);
        }
    }
}

#[cfg(test)]
mod tests;
