//! Turns a lane's state into a question for the script, and its reply back into state.

use super::super::HORIZON;
use super::super::account::{Dispatch, MEMORY, headroom};
use super::super::allowance::Allowance;
use super::super::configured::Configured;
use super::super::demand::{Cost, Priority, Unit};
use super::super::plan::{Plan, Scope, usable};
use super::super::state::State;
use super::super::ticket::Entry as Waiter;
use super::ledger::Count;
use super::message::{Entry, Known, Question, Record, Reply, Request};
use std::collections::BTreeMap;

/// The most accounts, and the most requests, in one exchange.
const MAX_ACCOUNTS: usize = 64;
const MAX_REQUESTS: usize = 512;
/// Seconds after which a silent process no longer counts, and neither do its calls in flight.
const LEASE: f64 = 10.0;
const MAX_PROCESSES: usize = 1024;

/// What a process keeps of a lane's own record.
#[derive(Default)]
pub(super) struct View {
    pub(super) record: Record,
    /// The accounts that have something to report, and whether that includes what they have learnt.
    pub(super) news: BTreeMap<u64, bool>,
    /// When the first waiter began to find no room.
    waiting_since: Option<f64>,
    /// Drawn anew after each exchange, from 0 to 1.
    pub(super) jitter: f64,
}

/// What must be kept until the reply comes.
pub(super) struct Asked {
    pub(super) accounts: Vec<u64>,
    counts: Vec<Count>,
    unreported: Vec<Configured>,
    pub(super) plan: Plan,
    /// Whether the lane had seen its records before.
    pub(super) was_known: bool,
}

/// Plans on a copy of the allowance, and writes each grant down as a request.
struct Asking<'a> {
    accounts: &'a [u64],
    /// The expected totals of the configured limits' counters.
    totals: Vec<f64>,
    horizon: f64,
    /// How much further ahead the first request may be. That grows as it waits, because processes share no
    /// queue that would keep small requests from starving a large one.
    lead: f64,
    requests: Vec<Request>,
}

impl Scope for Asking<'_> {
    fn horizon(&mut self, _: &mut Allowance, waiter: &Waiter, _: f64) -> Option<f64> {
        let has_size = waiter.demand.cost.of(Unit::Tokens) > 0.0;
        let lead = if self.requests.is_empty() && has_size { self.lead } else { 0.0 };
        let lead = lead.min(waiter.cutoff(f64::MAX) - self.horizon).max(0.0);
        (self.requests.len() < MAX_REQUESTS && self.accounts.contains(&waiter.demand.account))
            .then_some(self.horizon + lead)
    }

    fn granted(&mut self, allowance: &mut Allowance, waiter: &Waiter, dispatch: &Dispatch) {
        let (demand, at) = (&waiter.demand, dispatch.sent_at);
        let headroom = headroom(demand.priority, allowance.last_normal_at, at);
        let record = 1 + self.accounts.iter().position(|&it| it == demand.account).unwrap_or(0);
        let mut entries = Vec::from(allowance.accounts[&demand.account].entries(
            record,
            demand,
            at,
            self.horizon,
        ));
        for (limit, total) in allowance.configured.iter().zip(&mut self.totals) {
            let amount = dispatch.charge.of(limit.of.unit);
            let spare = (limit.usable(headroom) - limit.used(at)).max(0.0);
            entries.push(Entry {
                ceiling: Some(*total + spare + 0.01),
                ..entry(limit, amount, limit.expiry(at))
            });
            *total += amount;
        }
        let max_in_flight = allowance.max_in_flight.map(|cap| usable(cap as f64, headroom));
        self.requests.push(Request { max_in_flight, entries });
    }
}

/// Processes whose limits differ only in their amounts count together.
fn counter(limit: &Configured) -> String {
    format!("{}/{}", limit.of.unit.name(), limit.of.period)
}

fn entry(limit: &Configured, amount: f64, expiry: f64) -> Entry {
    Entry {
        record: 0,
        counter: counter(limit),
        amount,
        expiry: Some(format!("{expiry:.6}")),
        ceiling: None,
    }
}

/// Finds when the first request is due, and plans none.
struct Looking<'a>(Asking<'a>, bool);

impl Scope for Looking<'_> {
    fn horizon(&mut self, allowance: &mut Allowance, waiter: &Waiter, now: f64) -> Option<f64> {
        let is_asked = !self.1 && super::is_limited(allowance, &waiter.demand, now);
        self.0.horizon(allowance, waiter, now).filter(|_| is_asked)
    }

    fn granted(&mut self, _: &mut Allowance, _: &Waiter, _: &Dispatch) {
        self.1 = true;
    }
}

/// The accounts whose turns come first.
fn waiting(state: &State) -> Vec<u64> {
    let lines = Priority::ALL.into_iter().flat_map(|priority| state.calls.queue.lines(priority));
    lines.map(|(account, _)| account).take(MAX_ACCOUNTS / 2).collect()
}

impl View {
    fn lead(&self, now: f64) -> f64 {
        self.waiting_since.map_or(0.0, |since| ((now - since) / 4.0).clamp(0.0, MEMORY))
    }

    /// When there is next a request to ask for, as far as this process knows.
    pub(super) fn next_turn(&self, state: &mut State, then: f64) -> f64 {
        let accounts = waiting(state);
        if accounts.is_empty() {
            return f64::MAX;
        }
        let horizon = then + HORIZON * self.jitter;
        let asking = Asking {
            accounts: &accounts,
            totals: Vec::new(),
            horizon,
            lead: self.lead(then),
            requests: Vec::new(),
        };
        let mut allowance = state.allowance.with_accounts(&accounts, state.now());
        let plan = state.calls.plan(&mut allowance, &mut Looking(asking, false), then);
        if plan.grants.is_empty() { plan.next } else { f64::MIN }
    }

    /// Plans for the time `then`, by which the reply should have come.
    pub(super) fn ask(
        &mut self,
        state: &mut State,
        process: &str,
        now: f64,
        then: f64,
    ) -> (Question, Asked) {
        let mut accounts = waiting(state);
        accounts.extend(self.news.keys().take(MAX_ACCOUNTS - accounts.len()));
        accounts.sort_unstable();
        accounts.dedup();

        let allowance = &mut state.allowance;
        let empty = allowance.configured.iter().map(|limit| Configured::new(limit.of)).collect();
        let unreported = std::mem::replace(&mut allowance.unreported, empty);
        let longest = allowance.configured.iter().map(|limit| limit.of.period).fold(0.0, f64::max);
        let (created, keep) = (self.record.created.clone(), 2.0 * MEMORY + 1.01 * longest);
        let mut records = vec![Known { created, keep, ..Known::default() }];
        let mut sent = Vec::new();
        for limit in &unreported {
            let entries =
                limit.log.iter().filter(|&&(expiry, amount)| expiry > now && amount != 0.0);
            sent.extend(entries.map(|&(expiry, amount)| entry(limit, amount, expiry)));
        }
        let totals = allowance.configured.iter().map(counter).map(|name| {
            self.record.total(&name)
                + sent.iter().filter(|it| it.counter == name).map(|it| it.amount).sum::<f64>()
        });
        let totals = totals.collect();
        let mut counts = Vec::new();
        for (index, id) in accounts.iter().enumerate() {
            let account = allowance.account(*id, now);
            records.push(account.known(self.news.remove(id).unwrap_or(false), now));
            sent.extend(account.unreported(index + 1));
            counts.push(account.count());
        }

        let mut asking = Asking {
            accounts: &accounts,
            totals,
            horizon: then + HORIZON,
            lead: self.lead(now),
            requests: Vec::new(),
        };
        let plan =
            state.calls.plan(&mut allowance.with_accounts(&accounts, now), &mut asking, then);
        let was_known = records.iter().all(|record| !record.created.is_empty());
        let question = Question {
            process: process.into(),
            in_flight: state.calls.in_flight.len(),
            lease: LEASE,
            max_processes: MAX_PROCESSES,
            replace: false,
            records,
            sent,
            requests: asking.requests,
        };
        (question, Asked { accounts, counts, unreported, plan, was_known })
    }

    /// Keeps what a question that got no reply would have reported.
    pub(super) fn keep_unreported(&mut self, state: &mut State, asked: Asked) {
        for limit in &mut state.allowance.unreported {
            let earlier = asked.unreported.iter().find(|it| counter(it) == counter(limit));
            for &(expiry, amount) in earlier.into_iter().flat_map(|it| &it.log) {
                limit.add(amount, expiry);
            }
        }
        for id in asked.accounts {
            self.news.entry(id).or_insert(false);
        }
    }

    /// Takes on what the other processes have done, and admits the calls that were granted.
    pub(super) fn settle(&mut self, state: &mut State, asked: Asked, mut reply: Reply, now: f64) {
        let mut grants = asked.plan.grants;
        grants.truncate(reply.granted);
        let record = reply.records.remove(0);
        let allowance = &mut state.allowance;
        for (limit, unreported) in allowance.configured.iter_mut().zip(&mut allowance.unreported) {
            // If the server has lost its records, the first process to notice restores what it knows.
            let lost = self.record.logs.get(&counter(limit)).filter(|_| record.is_new);
            for (expiry, amount) in entries(lost) {
                unreported.add(amount, expiry);
            }
            limit.log.clone_from(&unreported.log);
            let latest = limit.expiry(now + 2.0 * MEMORY);
            for (expiry, amount) in entries(record.logs.get(&counter(limit))) {
                limit.add(amount, expiry.min(latest));
            }
        }
        (self.record, self.jitter) = (record, fastrand::f64());

        for ((&id, count), record) in asked.accounts.iter().zip(asked.counts).zip(&reply.records) {
            let own = grants.iter().map(|(waiter, ..)| waiter.demand).filter(|it| it.account == id);
            let granted = own.fold(Cost::default(), |sum, demand| sum.plus(demand.cost));
            state.allowance.account(id, now).take_on(record, count, granted, now);
        }
        self.waiting_since = (grants.is_empty() && !state.calls.queue.is_empty())
            .then(|| self.waiting_since.unwrap_or(now));
        for (waiter, planned, win) in grants {
            // Its turn comes after those that the others have taken meanwhile.
            let mut earliest = state.allowance.earliest(
                &waiter.demand,
                waiter.latest(state.calls.latency, now),
                now,
            );
            earliest.own = earliest.own.min(planned.sent_at + HORIZON);
            earliest.shared = planned.sent_at.max(now);
            let dispatch = state.allowance.send_for_account(&waiter.demand, earliest);
            let dispatch = dispatch.charged_as(&planned);
            match state.calls.queue.remove(&waiter) {
                true => state.grant(&waiter, dispatch, win),
                false => state.allowance.take_back(&dispatch, now),
            }
        }
        for &id in &asked.accounts {
            state.turn_away_hopeless(id, now);
        }
    }
}

fn entries(log: Option<&BTreeMap<String, f64>>) -> impl Iterator<Item = (f64, f64)> {
    log.into_iter().flatten().filter_map(|(expiry, &amount)| Some((expiry.parse().ok()?, amount)))
}
