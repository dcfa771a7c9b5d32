//! A pace that processes share through Redis or Valkey.
//!
//! The server only keeps the value and tells the time. Each process changes the value with the
//! same [`Pace`] code that it uses alone, and writes it back if nobody else has meanwhile.

use super::pace::{FORGET_AFTER, Pace, Refusal, Turns, Wait};
use crate::core::sync::lock;
use redis::aio::MultiplexedConnection;
use redis::{Client, RedisResult, Script};
use sha2::{Digest, Sha256};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// The most that one look-up takes, with its connecting and its conflicts.
const TIME_LIMIT: Duration = Duration::from_millis(250);
/// How long the server is left alone after a failure.
const REJOIN_AFTER: Duration = Duration::from_secs(2);
/// How long a reading is good for.
const FRESH_FOR: Duration = Duration::from_millis(20);
/// The most turns that one look-up draws, and the most refusals that it shares.
const MAX_BATCH: usize = 256;

/// Sets the value to `ARGV[2]`, unless that is empty, if it still is `ARGV[1]`.
const SWAP: &str = r"
local value, swapped = redis.call('GET', KEYS[1]) or '', 0
if ARGV[2] ~= '' and value == ARGV[1] then
  redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
  value, swapped = ARGV[2], 1
end
local time = redis.call('TIME')
return {swapped, value, time[1], time[2]}";

/// The connection that a throttle's lanes share.
pub(super) struct Store {
    client: Client,
    name: String,
    swap: Script,
    connection: tokio::sync::Mutex<Option<MultiplexedConnection>>,
    down_until: Mutex<Option<Instant>>,
}

impl Store {
    pub(super) fn new(client: Client, name: &str) -> Self {
        let (connection, down_until) = Default::default();
        Self { client, name: name.into(), swap: Script::new(SWAP), connection, down_until }
    }

    pub(super) fn pace(self: &Arc<Self>, key: &str, start_rate: Option<f64>) -> SharedPace {
        // A user's key may be an API key.
        let digest = Sha256::digest(key).first_chunk().copied().map_or(0, u128::from_be_bytes);
        SharedPace {
            store: self.clone(),
            key: format!("backstop:v1:{}:{digest:032x}", self.name),
            start_rate,
            view: tokio::sync::Mutex::default(),
            usage: Mutex::default(),
            unshared: Mutex::default(),
        }
    }

    async fn connection(&self) -> RedisResult<MultiplexedConnection> {
        let mut slot = self.connection.lock().await;
        Ok(match &*slot {
            Some(connection) => connection.clone(),
            None => slot.insert(self.client.get_multiplexed_async_connection().await?).clone(),
        })
    }

    /// Runs `look_up` within the time limit, unless the server has lately failed.
    async fn bounded<T>(&self, look_up: impl Future<Output = RedisResult<T>>) -> Option<T> {
        if lock(&self.down_until).is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let output = timeout(TIME_LIMIT, look_up).await.ok().and_then(Result::ok);
        let down_until = output.is_none().then(|| Instant::now() + REJOIN_AFTER);
        let was_down = std::mem::replace(&mut *lock(&self.down_until), down_until).is_some();
        if was_down != output.is_none() {
            match output {
                Some(_) => tracing::info!("the throttle is shared again"),
                None => tracing::warn!(
                    "Redis is slow or down; this process paces itself until it is back"
                ),
            }
        }
        if let (None, Ok(mut connection)) = (&output, self.connection.try_lock()) {
            *connection = None;
        }
        output
    }
}

pub(super) struct SharedPace {
    store: Arc<Store>,
    key: String,
    start_rate: Option<f64>,
    view: tokio::sync::Mutex<Option<View>>,
    usage: Mutex<Usage>,
    unshared: Mutex<Vec<Refusal>>,
}

/// The latest reading.
struct View {
    value: Vec<u8>,
    server_time: f64,
    read_at: Instant,
    round_trip: Duration,
}

/// This process's share of the pace.
#[derive(Default)]
struct Usage {
    last_turn: Option<Instant>,
    /// A moving average of the seconds between its turns.
    interval: Option<f64>,
}

impl SharedPace {
    /// [`Pace::wait`] on the shared pace, or `None` if that cannot be had.
    pub(super) async fn wait(&self, turns: &mut Turns, waiting: usize) -> Option<Wait> {
        let held = *turns;
        let change = |pace: &mut Pace, now, round_trip: Duration| {
            // Enough turns that the look-ups do not set the pace themselves.
            let enough = (pace.rate() * round_trip.as_secs_f64() * 4.0) as usize;
            let mut turns = held;
            let wait = pace.wait(&mut turns, enough.min(waiting).clamp(1, MAX_BATCH) as u64, now);
            ((turns, wait), turns != held)
        };
        let wait;
        (*turns, wait) = self.store.bounded(self.update(change)).await?;
        if wait.total == 0.0 {
            let (usage, now) = (&mut *lock(&self.usage), Instant::now());
            if let Some(gap) = usage.last_turn.replace(now).map(|last| (now - last).as_secs_f64()) {
                usage.interval =
                    Some(usage.interval.map_or(gap, |mean| mean + (gap - mean) / 16.0));
            }
        }
        Some(wait)
    }

    /// Keeps a refusal for the next look-up to share.
    pub(super) fn refused(&self, refusal: Refusal) {
        let mut unshared = lock(&self.unshared);
        if unshared.len() < MAX_BATCH {
            unshared.push(refusal);
        }
    }

    /// A look-up for no other reason than to share refusals.
    pub(super) async fn flush(&self) {
        self.store.bounded(self.update(|_, _, _| ((), false))).await;
    }

    /// The rate that this process was getting, once, for it to go on with alone.
    pub(super) fn take_own_rate(&self) -> Option<f64> {
        // They would be stale by the time the server is back.
        lock(&self.unshared).clear();
        std::mem::take(&mut *lock(&self.usage)).interval.map(f64::recip)
    }

    /// Applies `change`, which says whether it must be written back, to a current reading.
    async fn update<T>(
        &self,
        change: impl Fn(&mut Pace, f64, Duration) -> (T, bool),
    ) -> RedisResult<T> {
        let mut slot = self.view.lock().await;
        loop {
            let Some(view) = &*slot else {
                *slot = Some(self.swap(&[], &[], 0.0).await?.0);
                continue;
            };
            let age = view.read_at.elapsed();
            let now = view.server_time + age.as_secs_f64();
            let stored = serde_json::from_slice(&view.value)
                .ok()
                .filter(|pace: &Pace| pace.is_sane(now) && pace.is_current(now));
            let mut pace = stored.unwrap_or_else(|| Pace::new(self.start_rate, now));
            let refusals = lock(&self.unshared).clone();
            refusals.iter().for_each(|&refusal| pace.refused(refusal, now));
            let (output, changed) = change(&mut pace, now, view.round_trip);
            let write = changed || !refusals.is_empty();
            if !write && age < FRESH_FOR {
                return Ok(output);
            }
            let new =
                if write { serde_json::to_vec(&pace).unwrap_or_default() } else { Vec::new() };
            let (view, swapped) = self.swap(&view.value, &new, pace.hold(now)).await?;
            *slot = Some(view);
            if swapped {
                let mut unshared = lock(&self.unshared);
                let shared = refusals.len().min(unshared.len());
                unshared.drain(..shared);
                return Ok(output);
            }
        }
    }

    async fn swap(&self, old: &[u8], new: &[u8], hold: f64) -> RedisResult<(View, bool)> {
        let mut connection = self.store.connection().await?;
        let asked = Instant::now();
        let mut script = self.store.swap.key(&self.key);
        script.arg(old).arg(new).arg((FORGET_AFTER + hold) as u64);
        let (swapped, value, seconds, micros): (bool, Vec<u8>, f64, f64) =
            script.invoke_async(&mut connection).await?;
        let read_at = Instant::now();
        Ok((
            View {
                value,
                server_time: seconds + micros / 1e6,
                read_at,
                round_trip: read_at - asked,
            },
            swapped,
        ))
    }
}
