//! An allowance that processes share through Redis or Valkey.
//!
//! The server only keeps the record and tells the time. Each process changes the record with the
//! code that it uses alone, and writes it back if nobody else has meanwhile.

use super::lane::Lane;
use super::store::{Store, View};
use super::{account::MEMORY, allowance::Allowance, demand::Cost};
use crate::core::sync::lock;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

/// How far ahead, in seconds, a process takes turns. It spares a round trip for each request.
const HORIZON: f64 = 0.1;
/// How long a process that is waiting goes by one look at the record.
const FRESH_FOR: Duration = Duration::from_millis(100);
/// How long a process keeps losing to others' writes before it goes on alone.
const MAX_CONFLICT_TIME: Duration = Duration::from_secs(2);
/// Seconds after which a silent process's calls no longer count as in flight.
const LEASE: f64 = 10.0;
/// The most processes that a record lists.
const MAX_PROCESSES: usize = 1024;
/// The furthest ahead, in seconds, that a time in a sound record can be.
const MAX_AHEAD: f64 = 400.0 * 86_400.0;

/// The value at `backstop:v3:NAME:HASH`. `docs/redis.md` describes each field.
#[derive(Serialize, Deserialize)]
struct Record {
    allowance: Allowance,
    /// For each process that is active: its calls in flight, and until when they count.
    in_flight: BTreeMap<String, (usize, f64)>,
}

pub(super) struct Shared {
    store: Arc<Store>,
    key: String,
    /// Names this process in the record.
    id: String,
    view: Mutex<Option<View>>,
    holds_lease: AtomicBool,
    /// How many processes the record last listed.
    processes: AtomicUsize,
}

impl Shared {
    pub(super) fn new(store: Arc<Store>, key: &str) -> Self {
        // A user's key may be an API key.
        let digest = Sha256::digest(key).first_chunk().copied().map_or(0, u128::from_be_bytes);
        let key = format!("backstop:v3:{}:{digest:032x}", store.name);
        let id =
            format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
        Self {
            store,
            key,
            id,
            view: Mutex::default(),
            holds_lease: AtomicBool::new(false),
            processes: AtomicUsize::new(0),
        }
    }

    pub(super) fn holds_lease(&self) -> bool {
        self.holds_lease.load(Relaxed)
    }

    /// Shares the lane's answers and grants what is due. Gives the time to look again, or `None` if
    /// the lane has to go on alone.
    pub(super) async fn agree(&self, lane: &Lane) -> Option<Instant> {
        let next = self.try_agree(lane).await;
        if next.is_none() {
            let state = &mut *lock(&lane.state);
            let now = state.now();
            let processes = self.processes.swap(0, Relaxed);
            for account in state.allowance.accounts.values_mut() {
                account.pace.divide(processes, now);
            }
        }
        next
    }

    async fn try_agree(&self, lane: &Lane) -> Option<Instant> {
        let (started, mut view) = (Instant::now(), lock(&self.view).take());
        self.holds_lease.store(false, Relaxed);
        while started.elapsed() < MAX_CONFLICT_TIME {
            let Some(seen) = view.take() else {
                view = Some(self.store.swap(&self.key, &[], &[], 0.0).await?.0);
                continue;
            };
            let (record, plan, answers, changed) = {
                let state = &mut *lock(&lane.state);
                let (local, now) =
                    (state.now(), seen.server_time + seen.at.elapsed().as_secs_f64());
                if (local - now).abs() > 1.0 {
                    // What this process knows is on another clock.
                    state.allowance = Allowance::new(now);
                    state.unshared.iter_mut().for_each(|answer| answer.at += now - local);
                }
                state.clock = (seen.at, seen.server_time);
                let mut record = parse(&seen.value, now).unwrap_or_else(|| {
                    // What one process has learnt alone is only its share.
                    let mut allowance = state.allowance.clone();
                    for account in allowance.accounts.values_mut() {
                        account.pace.restart(lane.config.start, now);
                    }
                    Record { allowance, in_flight: BTreeMap::new() }
                });
                let answers = std::mem::take(&mut state.unshared);
                for answer in &answers {
                    record.allowance.answered(answer, &lane.config);
                }

                let lease = record.in_flight.remove(&self.id).unwrap_or_default();
                record.in_flight.retain(|_, &mut (_, until)| until > now);
                let elsewhere = record
                    .in_flight
                    .values()
                    .fold(0, |sum: usize, (calls, _)| sum.saturating_add(*calls));
                let largest =
                    state.queue.values().next().map_or(Cost::default(), |first| first.demand.cost);
                let wants_more = record.allowance.make_room_for(largest, now);
                let plan =
                    state.plan(&mut record.allowance, &lane.config, elsewhere, now, now + HORIZON);
                let calls = lane
                    .config
                    .max_in_flight
                    .map_or(0, |_| state.in_flight.len() + plan.grants.len());
                if record.in_flight.len() < MAX_PROCESSES {
                    record.in_flight.insert(self.id.clone(), (calls, (now + LEASE).ceil()));
                }
                let renews = calls != lease.0 || (calls > 0 && lease.1 < now + LEASE / 2.0);
                let changed =
                    renews || wants_more || !answers.is_empty() || !plan.grants.is_empty();
                (record, plan, answers, changed)
            };
            let (latest, agreed) = if changed || seen.at.elapsed() >= FRESH_FOR {
                let new = if changed { serde_json::to_vec(&record).ok()? } else { Vec::new() };
                let keep =
                    2.0 * MEMORY + (record.allowance.last_expiry() - seen.server_time).max(0.0);
                self.store.swap(&self.key, &seen.value, &new, keep).await?
            } else {
                (seen, true)
            };
            let state = &mut *lock(&lane.state);
            if !agreed {
                state.unshared.splice(..0, answers);
                view = Some(latest);
                continue;
            }
            self.holds_lease.store(
                record.in_flight.get(&self.id).is_some_and(|&(calls, _)| calls > 0),
                Relaxed,
            );
            self.processes.store(record.in_flight.len(), Relaxed);
            *lock(&self.view) = Some(latest);
            state.allowance = record.allowance;
            let next = state.grant(plan);
            state.turn_away();
            // At random, so that the processes that are waiting do not all write at once.
            let early = Duration::from_secs_f64(HORIZON * fastrand::f64());
            return Some((next - early).min(Instant::now() + 2 * FRESH_FOR));
        }
        None
    }
}

/// The record, unless it is missing or holds numbers that would hold everyone up for good.
fn parse(value: &[u8], now: f64) -> Option<Record> {
    fn is_sound(name: &str, value: &Value, now: f64) -> bool {
        let is_time = ["_at", "until", "_end", "_from", "since", "at", "log"]
            .iter()
            .any(|end| name.ends_with(end));
        match value {
            Value::Object(fields) => fields.iter().all(|(name, field)| is_sound(name, field, now)),
            Value::Array(items) => items.iter().all(|item| is_sound(name, item, now)),
            _ => !is_time || value.as_f64().is_none_or(|time| time <= now + MAX_AHEAD),
        }
    }
    let json = serde_json::from_slice(value).ok().filter(|json| is_sound("", json, now))?;
    serde_json::from_value(json).ok()
}
