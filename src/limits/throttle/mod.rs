//! Paces attempts to what a server allows.
//!
//! Each key has a `lane`, whose `task` follows a `plan` to give each `demand` in its `queue` a `ticket`
//! when its `allowance` has room. That is made of `configured` limits and, for each `account`, the
//! `announced` limits and the `pace` that refusals teach. What the server `claims` is tested.

mod account;
mod allowance;
mod announced;
mod claims;
mod configured;
mod demand;
#[cfg(feature = "metrics")]
mod gauges;
mod lane;
mod pace;
mod plan;
mod queue;
mod race;
#[cfg(feature = "redis")]
mod redis;
mod snapshot;
mod state;
mod task;
mod ticket;

pub(crate) use account::RefusalCause;
pub(crate) use announced::{Reading, Reset};
pub(crate) use demand::{Demand, Patience, Unit};
pub use demand::{Priority, TokenCost};
pub(crate) use lane::{Lane, Parked};
pub(crate) use race::Race;
pub use snapshot::{Limit, LimitSource, ThrottleSnapshot};
pub(crate) use ticket::{Admission, Ticket, watched};

use crate::core::{sync::lock, time::FOREVER};
use crate::limits::table::Table;
use allowance::Config;
use configured::Quantity;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

/// The most keys that a throttle keeps limits for, and the most accounts under one of them.
const MAX_KEYS: usize = 131_072;
/// How far ahead, in seconds, a process that shares a throttle takes its turns. It spares a round trip
/// for each request.
const HORIZON: f64 = 0.1;

/// Keeps calls within a server's rate limits, by making them wait in a queue.
///
/// It follows the limits that you configure, those that the server announces in response headers,
/// and one that it learns when calls are rate limited. Each origin and model has its own limits,
/// and what the server announces or teaches holds only for the account whose key was sent.
///
/// ```
/// use std::time::Duration;
/// use tower_backstop::{Throttle, preset};
///
/// let throttle = Throttle::new().max_requests(500, Duration::from_secs(60));
/// let bulk = preset::batch().throttle(throttle.clone());
/// let chat = preset::llm().throttle(throttle);
/// ```
///
/// Clones share their limits and queues, so give a clone to every policy that uses the same API
/// key. Each setter returns a new, separate throttle, so finish configuring it before you clone it.
///
/// See [The throttle](crate::guide::throttle) for the details.
#[derive(Clone, Default)]
#[must_use]
pub struct Throttle {
    live: Arc<Mutex<Live>>,
    #[cfg(feature = "redis")]
    store: Option<Arc<redis::Store>>,
}

#[derive(Default)]
struct Live {
    config: Config,
    /// Whether a key's accounts have one lane, as they do once they have shared a configured limit.
    is_joined: bool,
    lanes: Table<Arc<Lane>, MAX_KEYS>,
}

impl Throttle {
    /// Creates a throttle with no configured limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits how many requests are sent in any `period`. Call it again to add a limit for another
    /// period.
    ///
    /// # Panics
    /// If `requests` or `period` is zero.
    #[track_caller]
    pub fn max_requests(self, requests: u64, period: Duration) -> Self {
        self.limited(Unit::Requests, requests, period)
    }

    /// Limits how many tokens are sent in any `period`.
    ///
    /// A request counts as its estimated input plus its output limit, or as its [`TokenCost`]. A
    /// request that is larger than the whole limit is sent by itself.
    ///
    /// # Panics
    /// If `tokens` or `period` is zero.
    #[track_caller]
    pub fn max_tokens(self, tokens: u64, period: Duration) -> Self {
        self.limited(Unit::Tokens, tokens, period)
    }

    /// Limits how many calls are in flight at once. A streamed response counts until it ends.
    ///
    /// # Panics
    /// If `calls` is 0.
    #[track_caller]
    pub fn max_in_flight(self, calls: usize) -> Self {
        assert!(calls > 0, "max_in_flight must be at least 1");
        self.edit(|config| config.max_in_flight = Some(calls))
    }

    /// Sets the rate that the throttle starts from, in requests a second. It then adjusts that to
    /// what the server accepts. For a fixed limit, use [`max_requests`](Self::max_requests).
    ///
    /// # Panics
    /// If `per_second` is not a positive number.
    #[track_caller]
    pub fn rate(self, per_second: f64) -> Self {
        assert!(per_second > 0.0, "rate must be over 0, not {per_second}");
        self.edit(|config| config.start.rate = Some(per_second.min(1e12)))
    }

    /// Sets the number of requests in flight that the throttle starts from. It then adjusts that to
    /// what the server accepts. For a fixed limit, use [`max_in_flight`](Self::max_in_flight).
    ///
    /// # Panics
    /// If `requests` is 0.
    #[track_caller]
    pub fn concurrency(self, requests: usize) -> Self {
        assert!(requests > 0, "concurrency must be at least 1");
        self.edit(|config| config.start.in_flight = Some(requests as f64))
    }

    /// Shares the limits with every process that uses this `name` on this Redis or Valkey server.
    ///
    /// While that server is slow or down, each process keeps to its share. See [Sharing a throttle
    /// through Redis](crate::guide::redis).
    #[cfg(feature = "redis")]
    pub fn redis(self, client: ::redis::Client, name: &str) -> Self {
        let client = Arc::new(client);
        self.redis_with(
            move || {
                let client = client.clone();
                // The throttle has timeouts of its own, which allow for a distant server.
                let config = ::redis::AsyncConnectionConfig::new()
                    .set_connection_timeout(None)
                    .set_response_timeout(None);
                async move { client.get_multiplexed_async_connection_with_config(&config).await }
            },
            name,
        )
    }

    /// Like [`redis`](Self::redis), for any asynchronous connection of the `redis` crate, such as one
    /// to a Cluster or through Sentinel. `connect` is called again after a failure.
    #[cfg(feature = "redis")]
    pub fn redis_with<F, C>(
        self,
        connect: impl Fn() -> F + Send + Sync + 'static,
        name: &str,
    ) -> Self
    where
        F: Future<Output = ::redis::RedisResult<C>> + Send + 'static,
        C: ::redis::aio::ConnectionLike + Clone + Send + Sync + 'static,
    {
        Self { store: Some(Arc::new(redis::Store::new(name, connect))), ..self.edit(|_| {}) }
    }

    /// Changes this throttle and all of its clones to have the limits of `new`.
    ///
    /// What has been spent stays spent, and calls that are waiting go by the new limits. It keeps its own Redis
    /// server, if it has one.
    pub fn replace(&self, new: Self) {
        let config = lock(&new.live).config.clone();
        let live = &mut *lock(&self.live);
        let joins = config.has_limits() && !std::mem::replace(&mut live.is_joined, true);
        for lane in live.lanes.values() {
            lane.reconfigure(&config, joins);
        }
        live.config = config;
    }

    /// Returns the current limits and queue lengths of each key that has been used.
    pub fn snapshot(&self) -> Vec<ThrottleSnapshot> {
        let lanes = Vec::from_iter(lock(&self.live).lanes.values().cloned());
        lanes.iter().map(|lane| snapshot::take(lane, &lock(&lane.state), None)).collect()
    }

    #[track_caller]
    fn limited(self, unit: Unit, amount: u64, period: Duration) -> Self {
        assert!(
            amount > 0 && !period.is_zero(),
            "max_{} and its period must not be zero",
            unit.name()
        );
        let period = period.min(FOREVER).as_secs_f64();
        self.edit(|config| {
            match config.limits.iter_mut().find(|it| (it.unit, it.period) == (unit, period)) {
                Some(same) => same.limit = same.limit.min(amount as f64),
                None => config.limits.push(Quantity { unit, limit: amount as f64, period }),
            }
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = lock(&self.live).config.clone();
        change(&mut config);
        self.live = Arc::new(Mutex::new(Live {
            is_joined: config.has_limits(),
            config,
            ..Live::default()
        }));
        self
    }

    /// The lane of an account under `key`. `label` names it in events, and must hold no secret.
    pub(crate) fn lane(
        &self,
        key: &str,
        account: u64,
        label: impl FnOnce() -> String,
        now: Instant,
    ) -> Arc<Lane> {
        let mut live = lock(&self.live);
        let account = if live.is_joined { 0 } else { account };
        let id = live.lanes.id((key, account));
        if let Some(lane) = live.lanes.get(id) {
            return lane.clone();
        }
        let forgotten = live.lanes.make_room(|lane| {
            let state = lock(&lane.state);
            Arc::strong_count(lane) == 1 && state.allowance.is_stale(state.time(now))
        });
        let lane = Lane::new(key, label(), &live.config);
        #[cfg(feature = "redis")]
        let lane = redis::share(lane, self.store.as_ref(), (key, account));
        let lane = live.lanes.entry(id, || Arc::new(lane)).clone();
        // A lane that is dropped calls the user's metrics recorder.
        drop((live, forgotten));
        lane
    }
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = lock(&self.live).config.clone();
        f.debug_struct("Throttle").field("config", &config).finish_non_exhaustive()
    }
}

/// Rounds to a thousandth, so that a test can compare with a value that was worked out on paper.
#[cfg(test)]
fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
