//! Everything that is known of one key's limits. It is a plain value on a clock of seconds, so the
//! same code serves one process and the record that processes share.
//!
//! The configured limits hold for all of the key's accounts together. What the server announces or
//! teaches holds for one account.

use super::account::{Account, Answer, Dispatch, MEMORY, RefusalCause, headroom};
use super::configured::{Configured, Quantity};
use super::demand::{Demand, Priority};
use super::{demand::Cost, pace::Learnt};
use std::collections::BTreeMap;

/// The most accounts that are kept for a key. Beyond that, the one that has been idle longest goes.
const MAX_ACCOUNTS: usize = 1024;

/// What a throttle's setters set.
#[derive(Clone, Debug, Default)]
pub(super) struct Config {
    pub(super) start: Learnt,
    pub(super) limits: Vec<Quantity>,
    pub(super) max_in_flight: Option<usize>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Allowance {
    pub(super) last_normal_at: f64,
    /// A request that is waiting in some process, and until when others leave room for it.
    largest: Cost,
    largest_until: f64,
    pub(super) configured: Vec<Configured>,
    pub(super) accounts: BTreeMap<u64, Account>,
}

/// When a request may be sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Earliest {
    /// By the limits of its account.
    pub(super) own: f64,
    /// By the configured limits.
    pub(super) shared: f64,
    /// Whether only the first slow start holds it. That soon passes, and is no sign of a limit.
    pub(super) is_in_slow_start: bool,
}

impl Allowance {
    pub(super) fn new(now: f64) -> Self {
        Self { last_normal_at: now - MEMORY, ..Self::default() }
    }

    /// Brings the configured limits up to date. Call it before asking anything about `now`.
    pub(super) fn advance(&mut self, config: &Config, now: f64) {
        // Another process may have been given other limits, which hold while it uses them.
        self.configured
            .retain(|limit| config.limits.contains(&limit.of) || limit.last_expiry() > now);
        for &of in &config.limits {
            if self.configured.iter().all(|limit| limit.of != of) {
                self.configured.push(Configured::new(of));
            }
        }
    }

    /// The account with this digest, as it stands at `now`.
    pub(super) fn account(&mut self, id: u64, config: &Config, now: f64) -> &mut Account {
        if !self.accounts.contains_key(&id) {
            self.accounts.retain(|_, account| !account.is_stale(now));
            if self.accounts.len() >= MAX_ACCOUNTS {
                let idle = self.accounts.iter().map(|(&id, account)| (account.idle_since(), id));
                let (_, idlest) = idle.min_by(|a, b| a.0.total_cmp(&b.0)).expect("it is full");
                self.accounts.remove(&idlest);
            }
        }
        let account = self.accounts.entry(id).or_insert_with(|| Account::new(config.start, now));
        account.advance(config.start, now);
        account
    }

    /// Has smaller requests wait for as much room as `cost` needs, since processes share no queue
    /// that would keep them from starving it. Says whether that is a change.
    #[cfg(feature = "redis")]
    pub(super) fn make_room_for(&mut self, cost: Cost, now: f64) -> bool {
        use super::demand::Unit::Tokens;
        let grows =
            cost.of(Tokens) > if now < self.largest_until { self.largest.of(Tokens) } else { 0.0 };
        if grows {
            (self.largest, self.largest_until) = (cost, now + MEMORY);
        }
        grows
    }

    /// When the last cooldown or configured limit has run its course.
    #[cfg(feature = "redis")]
    pub(super) fn last_expiry(&self) -> f64 {
        let cooldowns = self.accounts.values().map(|account| account.pace.cooldown_until[1]);
        self.configured.iter().map(Configured::last_expiry).chain(cooldowns).fold(0.0, f64::max)
    }

    pub(super) fn earliest(&mut self, demand: &Demand, config: &Config, now: f64) -> Earliest {
        let (mut cost, priority) = (demand.cost, demand.priority);
        if priority == Priority::Background && now < self.largest_until {
            cost = cost.zip(self.largest, f64::max);
        }
        let headroom = headroom(priority, self.last_normal_at, now);
        self.account(demand.account, config, now);
        let account = &self.accounts[&demand.account];
        let room = |it: &Configured| it.earliest(account.charge(cost, it.of.unit), headroom, now);
        let shared = self.configured.iter().map(room).fold(now, f64::max);
        let (turn, announced) =
            (account.next_turn(priority, now), account.announced_room(cost, priority, now));
        let is_in_slow_start =
            account.pace.is_in_slow_start(priority, now) && shared.max(announced) < turn;
        Earliest { own: turn.max(announced).max(now), shared, is_in_slow_start }
    }

    /// Counts a request that is sent `at` that time, after [`earliest`](Self::earliest) has allowed it.
    pub(super) fn send(&mut self, demand: &Demand, at: f64) -> Dispatch {
        let account = self.accounts.get_mut(&demand.account).expect("added by `earliest`");
        for limit in &mut self.configured {
            limit.spend(account.charge(demand.cost, limit.of.unit), at);
        }
        if demand.priority == Priority::Normal {
            self.last_normal_at = at;
        }
        account.send(demand.cost, demand.priority, at)
    }

    /// Learns from an answer, and says what caused it if it is a refusal.
    pub(super) fn answered(&mut self, answer: &Answer, config: &Config) -> Option<RefusalCause> {
        match self.accounts.get_mut(&answer.demand.account) {
            Some(account) => account.answered(answer),
            None => self.account(answer.demand.account, config, answer.at).answered(answer),
        }
    }
}

#[cfg(test)]
mod tests;
