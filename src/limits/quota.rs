//! The retry quota: a token bucket for each key, which retries draw on and successes fill.
//!
//! A fixed share of traffic cannot tell an outage from a blip that many calls met at once. This
//! can, because a retry that succeeds costs nothing, and a server that is healthy again lifts the limit.

use super::table::Table;
use crate::core::sync::lock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

const CAPACITY: f64 = 100.0;
/// Tokens a second.
const REFILL: f64 = 10.0;
/// Tokens a second once the server counts as down.
const REFILL_WHEN_DOWN: f64 = 2.0;
/// Successes in a row after which the server counts as healthy, and retries are free.
const HEALTHY_AFTER: i32 = 16;
/// Failures in a row after which the server counts as down.
const DOWN_AFTER: i32 = 200;
/// By then any bucket has filled by itself.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Quota {
    /// Whether any bucket has a use for successes. While none has, they cost one load.
    listening: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    buckets: Table<Bucket>,
    last_failure: Option<Instant>,
}

struct Bucket {
    tokens: f64,
    at: Instant,
    /// Successes in a row or, if negative, failures in a row.
    streak: i32,
}

impl Bucket {
    fn add(&mut self, tokens: f64, now: Instant) {
        let idle = now.saturating_duration_since(self.at);
        if idle >= FORGET_AFTER {
            self.streak = 0;
        }
        let refill = if self.streak <= -DOWN_AFTER { REFILL_WHEN_DOWN } else { REFILL };
        self.tokens = (self.tokens + tokens + refill * idle.as_secs_f64()).min(CAPACITY);
        self.at = self.at.max(now);
    }

    fn is_recovered(&self) -> bool {
        self.streak >= HEALTHY_AFTER && self.tokens >= CAPACITY
    }
}

impl Quota {
    /// Takes a token for one retry, if there is one.
    pub(crate) fn take(self: &Arc<Self>, key: &str, now: Instant) -> Option<Token> {
        let mut state = self.note_failure(now);
        let id = state.buckets.id(key);
        let bucket = state.buckets.entry(id, || Bucket { tokens: CAPACITY, at: now, streak: 0 });
        bucket.add(0.0, now);
        if bucket.streak >= HEALTHY_AFTER {
            return Some(Token { owed: None });
        }
        (bucket.tokens >= 1.0).then(|| {
            bucket.tokens -= 1.0;
            Token { owed: Some((self.clone(), id)) }
        })
    }

    /// Counts an attempt. A success earns a token, and a retry's own back.
    #[inline]
    pub(crate) fn record(
        &self,
        key: impl FnOnce() -> String,
        success: bool,
        retry: bool,
        now: Instant,
    ) {
        if !success {
            self.record_failure(&key(), now);
        } else if self.listening.load(Relaxed) {
            self.record_success(&key(), retry, now);
        }
    }

    fn record_failure(&self, key: &str, now: Instant) {
        let buckets = &mut self.note_failure(now).buckets;
        if let Some(bucket) = buckets.get(buckets.id(key)) {
            bucket.add(0.0, now);
            bucket.streak = bucket.streak.min(0).saturating_sub(1);
        }
    }

    fn record_success(&self, key: &str, retry: bool, now: Instant) {
        let State { buckets, last_failure } = &mut *lock(&self.state);
        let became_recovered = buckets.get(buckets.id(key)).is_some_and(|bucket| {
            let was_recovered = bucket.is_recovered();
            bucket.add(if retry { 2.0 } else { 1.0 }, now);
            bucket.streak = bucket.streak.max(0).saturating_add(1);
            bucket.is_recovered() && !was_recovered
        });
        let calm = last_failure.is_none_or(|failure| now >= failure + FORGET_AFTER);
        if calm || (became_recovered && buckets.values().all(Bucket::is_recovered)) {
            self.listening.store(false, Relaxed);
        }
    }

    fn note_failure(&self, now: Instant) -> std::sync::MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.last_failure = Some(now);
        self.listening.store(true, Relaxed);
        state
    }
}

/// Allows one retry. It goes back to its bucket if the retry is never sent.
pub(crate) struct Token {
    owed: Option<(Arc<Quota>, u64)>,
}

impl Token {
    pub(crate) fn spend(&mut self) {
        self.owed = None;
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if let Some((quota, id)) = &self.owed
            && let Some(bucket) = lock(&quota.state).buckets.get(*id)
        {
            bucket.add(1.0, bucket.at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Spends every token that there is at `now`, up to 1,000.
    fn drain(quota: &Arc<Quota>, now: Instant) -> usize {
        (0..1000).map_while(|_| quota.take("a", now)).map(|mut token| token.spend()).count()
    }

    fn record(quota: &Quota, times: usize, success: bool, retry: bool, now: Instant) {
        (0..times).for_each(|_| quota.record(|| "a".into(), success, retry, now));
    }

    #[test]
    fn time_and_successes_fill_the_bucket() {
        let (quota, start) = (Arc::default(), Instant::now());
        assert_eq!(drain(&quota, start), 100);
        let later = start + Duration::from_secs(2);
        assert_eq!(drain(&quota, later), 20);
        record(&quota, 3, true, false, later);
        assert_eq!(drain(&quota, later), 3);
        record(&quota, 3, true, true, later);
        assert_eq!(drain(&quota, later), 6);
        assert_eq!(drain(&quota, later + Duration::from_secs(50)), 100);
    }

    #[test]
    fn a_server_that_is_down_refills_slowly_and_one_that_is_well_sets_no_limit() {
        let (quota, start) = (Arc::default(), Instant::now());
        drain(&quota, start);
        record(&quota, 200, false, false, start);
        let later = start + Duration::from_secs(2);
        assert_eq!(drain(&quota, later), 4);
        record(&quota, 16, true, false, later);
        assert_eq!(drain(&quota, later), 1000);
        record(&quota, 1, false, false, later);
        assert_eq!(drain(&quota, later), 16);
    }

    #[test]
    fn an_unspent_token_goes_back() {
        let (quota, now) = (Arc::<Quota>::default(), Instant::now());
        let held: Vec<_> = (0..101).filter_map(|_| quota.take("a", now)).collect();
        assert_eq!(held.len(), 100);
        drop(held);
        assert_eq!(drain(&quota, now), 100);
    }

    #[test]
    fn successes_take_no_lock_once_every_bucket_is_content_or_forgotten() {
        let (quota, now) = (Arc::<Quota>::default(), Instant::now());
        drain(&quota, now);
        record(&quota, 99, true, false, now);
        assert!(quota.listening.load(Relaxed));
        record(&quota, 1, true, false, now);
        assert!(!quota.listening.load(Relaxed));
        quota.take("b", now).unwrap().spend();
        record(&quota, 1, true, false, now + FORGET_AFTER / 2);
        assert!(quota.listening.load(Relaxed));
        record(&quota, 1, true, false, now + FORGET_AFTER);
        assert!(!quota.listening.load(Relaxed));
    }
}
