//! Keeps one process's view of an account in step with the other processes'.
//!
//! Each process runs the account by itself. It counts the others' requests as if they were its own, and
//! takes on the pace of whichever was last refused, and the newest readings.

use super::super::account::{Account, MAX_ANNOUNCED, MEMORY, headroom};
use super::super::announced::Announced;
use super::super::claims::Claims;
use super::super::demand::{Cost, Demand, Unit};
use super::super::pace::Pace;
use super::message::{Entry, Known, Record};
use serde::{Deserialize, Serialize};

const UNITS: [Unit; 4] = [Unit::Requests, Unit::Tokens, Unit::InputTokens, Unit::OutputTokens];
const REFUSALS: &str = "refusals";
/// Seconds after which a process no longer knows when the others sent what they did.
const IN_STEP_FOR: f64 = 2.0;
/// The furthest ahead, in seconds, that a sound note can hold calls.
const MAX_AHEAD: f64 = 400.0 * 86_400.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// The record as of the latest exchange, which is empty before the first.
    created: String,
    version: u64,
    total: Count,
    read_at: f64,
    seen_at: f64,
    /// The account's own counts, as of when the record last included all of them.
    reported: Count,
    refusals: f64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(super) struct Count {
    #[serde(skip)]
    cost: Cost,
    requests: f64,
    refusals: f64,
}

/// What an account has learnt, and when.
#[derive(Deserialize, Serialize)]
struct Note {
    pace: Pace,
    claims: Claims,
    at: f64,
    total: Count,
}

impl Count {
    fn new(cost: Cost, refusals: f64) -> Self {
        Self { cost, requests: cost.requests, refusals }
    }

    fn plus(self, other: Self, sign: f64) -> Self {
        Self::new(self.cost.plus(other.cost.times(sign)), self.refusals + sign * other.refusals)
    }
}

impl Ledger {
    pub(crate) fn count_refusal(&mut self) {
        self.refusals += 1.0;
    }
}

impl Account {
    pub(super) fn count(&self) -> Count {
        Count::new(self.spent, self.ledger.refusals)
    }

    /// The record's totals, if no other process has added to them.
    fn expected(&self) -> Count {
        self.ledger.total.plus(self.count(), 1.0).plus(self.ledger.reported, -1.0)
    }

    /// How much higher the record's totals are than the account's own counts.
    fn offset(&self) -> Cost {
        self.ledger.total.plus(self.ledger.reported, -1.0).cost
    }

    fn read_at(&self) -> f64 {
        self.announced.iter().map(Announced::read_at).fold(0.0, f64::max)
    }

    /// Whether what the other processes send could keep a call from going.
    pub(super) fn is_limited(&self, demand: &Demand, now: f64) -> bool {
        // Until the first exchange, there may be a limit that this process has not heard of.
        self.ledger.created.is_empty()
            || self.pace.limit(now, 0.0).rate.is_some()
            || self
                .trusted(now)
                .any(|it| it.remaining(self.spent, now) - it.charge(demand.cost) < it.limit / 2.0)
    }

    pub(super) fn known(&self, has_news: bool, now: f64) -> Known {
        let note = has_news.then(|| Note {
            pace: self.pace.clone(),
            claims: self.claims.clone(),
            at: now,
            total: self.expected(),
        });
        let (read_at, offset) = (self.read_at(), self.offset());
        let readings = self.announced.iter().map(|limit| limit.clone().shifted(offset));
        let is_newer = read_at > self.ledger.read_at && !self.ledger.created.is_empty();
        Known {
            readings: is_newer
                .then(|| serde_json::to_string(&Vec::from_iter(readings)).ok())
                .flatten(),
            read_at,
            created: self.ledger.created.clone(),
            version: self.ledger.version,
            note: note.and_then(|note| serde_json::to_string(&note).ok()),
            keep: 2.0 * MEMORY + (self.pace.cooldown_until[1] - now).clamp(0.0, MAX_AHEAD),
        }
    }

    /// What it has sent and had refused since its last report.
    pub(super) fn unreported(&self, record: usize) -> impl Iterator<Item = Entry> {
        let new = self.count().plus(self.ledger.reported, -1.0);
        let amounts = UNITS.map(|unit| (unit.name(), new.cost.of(unit)));
        amounts.into_iter().chain([(REFUSALS, new.refusals)]).filter(|it| it.1 > 0.0).map(
            move |(name, amount)| Entry {
                record,
                counter: name.into(),
                amount,
                expiry: None,
                ceiling: None,
            },
        )
    }

    /// The entries of a request that has just been counted for the time `at`. Each ceiling leaves the other
    /// processes as much as could still go by then, or by `horizon` if that is only a matter of turns.
    pub(super) fn entries(
        &self,
        record: usize,
        demand: &Demand,
        at: f64,
        horizon: f64,
    ) -> [Entry; 4] {
        let headroom = headroom(demand.priority, self.last_normal_at, at);
        UNITS.map(|unit| {
            let limits = self.trusted(at).filter(|limit| limit.unit == unit && limit.scale > 0.0);
            let spare = limits.map(|it| {
                (it.remaining(self.spent, at).min(it.limit) - it.reserve(headroom)) / it.scale
            });
            let turns =
                (unit == Unit::Requests).then(|| self.pace.turns_until(horizon, at)).flatten();
            let amount = demand.cost.of(unit);
            let before = self.expected().cost.of(unit) - amount;
            let ceiling =
                spare.chain(turns).reduce(f64::min).map(|spare| before + spare.max(0.0) + 0.01);
            Entry { record, counter: unit.name().into(), amount, expiry: None, ceiling }
        })
    }

    /// Takes on a record that includes the account's own counts up to `reported`, and `granted` besides,
    /// which it is about to count as sent.
    pub(super) fn take_on(&mut self, record: &Record, reported: Count, granted: Cost, now: f64) {
        let [requests, _, input_tokens, output_tokens] =
            UNITS.map(|unit| record.total(unit.name()));
        let total =
            Count::new(Cost { requests, input_tokens, output_tokens }, record.total(REFUSALS));
        let (ledger, granted) = (&self.ledger, Count::new(granted, 0.0));
        let is_same = ledger.created == record.created;
        let before = total.plus(granted, -1.0);
        let mut others = Count::default();
        if is_same && now < ledger.seen_at + IN_STEP_FOR {
            others =
                before.plus(ledger.total, -1.0).plus(reported, -1.0).plus(ledger.reported, 1.0);
        }
        let is_newer =
            !is_same || record.version != ledger.version || now >= ledger.seen_at + IN_STEP_FOR;
        let note = record
            .note
            .as_deref()
            .filter(|_| is_newer)
            .and_then(|it| serde_json::from_str::<Note>(it).ok());
        match note.filter(|note| {
            note.at <= now + IN_STEP_FOR && note.pace.cooldown_until[1] < now + MAX_AHEAD
        }) {
            Some(note) => {
                (self.pace, self.claims) = (note.pace, note.claims);
                let (sent, refused) =
                    (before.requests - note.total.requests, before.refusals - note.total.refusals);
                self.pace.sent_elsewhere(sent.max(0.0), refused.max(0.0), note.at.min(now), now);
            }
            None => self.pace.sent_elsewhere(
                others.requests.max(0.0),
                others.refusals.max(0.0),
                ledger.seen_at,
                now,
            ),
        }
        self.spent = self.spent.plus(others.cost);
        self.ledger = Ledger {
            created: record.created.clone(),
            version: record.version,
            total,
            read_at: record.read_at,
            seen_at: now,
            reported: reported.plus(Count::new(others.cost, 0.0), 1.0).plus(granted, 1.0),
            refusals: self.ledger.refusals,
        };
        let is_newer = (self.read_at() + 0.001..now + IN_STEP_FOR).contains(&record.read_at);
        if let Some(readings) = record.readings.as_deref().filter(|_| is_newer)
            && let Ok(readings) = serde_json::from_str::<Vec<Announced>>(readings)
        {
            let offset = self.offset().times(-1.0);
            self.announced =
                readings.into_iter().take(MAX_ANNOUNCED).map(|it| it.shifted(offset)).collect();
        }
    }
}
