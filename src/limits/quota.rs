//! The retry quota: a token bucket for each key, which retries draw on and successes fill.
//!
//! A fixed share of traffic cannot tell an outage from a blip that many calls met at once. This
//! can, because a retry that succeeds costs nothing, and a server that is healthy again lifts the limit.
//!
//! An empty bucket denies a retry only while retries are known to be failing. When calls are slow, the
//! retries that took its tokens may all be on their way to success.

use super::table::Table;
use crate::core::sync::lock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

const CAPACITY: f64 = 100.0;
/// Tokens a second.
const REFILL: f64 = 10.0;
/// Tokens a second once the server counts as down. Few retries can succeed then.
const REFILL_WHEN_DOWN: f64 = 1.0;
/// Successes in a row after which the server counts as healthy, and retries are free.
const HEALTHY_AFTER: i32 = 16;
/// Failures in a row after which the server counts as down.
const DOWN_AFTER: i32 = 200;
/// By then any bucket has filled by itself.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// Allows for a timer's tick and a busy task, when a retry is compared with others that failed at once.
const SLACK: Duration = Duration::from_millis(20);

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
    /// The longest that a retry has taken to fail, since the server was last healthy.
    slowest_failure: Option<Duration>,
    /// When the first retry was sent that has come after the latest one to fail.
    hopeful_since: Option<Instant>,
}

impl Bucket {
    fn add(&mut self, tokens: f64, now: Instant) {
        let idle = now.saturating_duration_since(self.at);
        if idle >= FORGET_AFTER {
            (self.streak, self.slowest_failure) = (0, None);
        }
        let refill = if self.streak <= -DOWN_AFTER { REFILL_WHEN_DOWN } else { REFILL };
        self.tokens = (self.tokens + tokens + refill * idle.as_secs_f64()).min(CAPACITY);
        self.at = self.at.max(now);
    }

    /// Whether retries have failed, and none has since lasted much longer than those did.
    fn retries_are_failing(&self, now: Instant) -> bool {
        self.slowest_failure.is_some_and(|slowest| {
            self.hopeful_since.is_none_or(|since| now <= since + 2 * slowest + SLACK)
        })
    }

    fn is_recovered(&self) -> bool {
        self.streak >= HEALTHY_AFTER && self.tokens >= CAPACITY
    }
}

impl Quota {
    /// Allows one retry, unless the bucket is empty and retries are failing.
    pub(crate) fn take(self: &Arc<Self>, key: u64, now: Instant) -> Option<Token> {
        let mut state = self.note_failure(now);
        let new = || Bucket {
            tokens: CAPACITY,
            at: now,
            streak: 0,
            slowest_failure: None,
            hopeful_since: None,
        };
        let bucket = state.buckets.entry(key, new);
        bucket.add(0.0, now);
        let is_paid = bucket.streak < HEALTHY_AFTER && bucket.tokens >= 1.0;
        if !is_paid && bucket.retries_are_failing(now) {
            return None;
        }
        bucket.tokens -= f64::from(is_paid);
        Some(Token { quota: self.clone(), key, is_owed: is_paid, sent: None })
    }

    /// Whether [`succeeded`](Self::succeeded) has any effect.
    #[inline]
    pub(crate) fn is_listening(&self) -> bool {
        self.listening.load(Relaxed)
    }

    /// Counts a failed attempt, which was a retry if it had a `token`.
    pub(crate) fn failed(&self, key: u64, token: Option<&Token>, now: Instant) {
        let buckets = &mut self.note_failure(now).buckets;
        let Some(bucket) = buckets.get(key) else { return };
        bucket.add(0.0, now);
        bucket.streak = bucket.streak.min(0).saturating_sub(1);
        // A retry that meets another kind of trouble says nothing of the bucket that paid for it.
        if let Some(sent) = token.filter(|token| token.key == key).and_then(|token| token.sent) {
            bucket.slowest_failure = bucket.slowest_failure.max(Some(now - sent));
            bucket.hopeful_since = None;
        }
    }

    /// Counts a success, which earns a token, and a retry's own back.
    pub(crate) fn succeeded(&self, key: u64, token: Option<&Token>, now: Instant) {
        let State { buckets, last_failure } = &mut *lock(&self.state);
        let became_recovered = buckets.get(key).is_some_and(|bucket| {
            let was_recovered = bucket.is_recovered();
            bucket.add(if token.is_some_and(|token| token.key == key) { 2.0 } else { 1.0 }, now);
            bucket.streak = bucket.streak.max(0).saturating_add(1);
            if bucket.streak >= HEALTHY_AFTER {
                bucket.slowest_failure = None;
            }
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
    quota: Arc<Quota>,
    key: u64,
    is_owed: bool,
    sent: Option<Instant>,
}

impl Token {
    pub(crate) fn spend(&mut self, now: Instant) {
        (self.is_owed, self.sent) = (false, Some(now));
        if let Some(bucket) = lock(&self.quota.state).buckets.get(self.key) {
            bucket.hopeful_since.get_or_insert(now);
        }
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        if self.is_owed
            && let Some(bucket) = lock(&self.quota.state).buckets.get(self.key)
        {
            bucket.add(1.0, bucket.at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends up to 1,000 retries at `now`, which all fail at once. Gives how many were allowed.
    fn drain(quota: &Arc<Quota>, now: Instant) -> usize {
        let retry = |mut token: Token| {
            token.spend(now);
            quota.failed(0, Some(&token), now);
        };
        (0..1000).map_while(|_| quota.take(0, now)).map(retry).count()
    }

    fn succeed(quota: &Quota, times: usize, now: Instant) {
        (0..times).for_each(|_| quota.succeeded(0, None, now));
    }

    #[test]
    fn time_and_successes_fill_the_bucket() {
        let (quota, start) = (Arc::default(), Instant::now());
        assert_eq!(drain(&quota, start), 100);
        let later = start + Duration::from_secs(2);
        assert_eq!(drain(&quota, later), 20);
        succeed(&quota, 3, later);
        let mut retry = quota.take(0, later).unwrap();
        retry.spend(later);
        quota.succeeded(0, Some(&retry), later);
        assert_eq!(drain(&quota, later), 4);
        assert_eq!(drain(&quota, later + Duration::from_secs(50)), 100);
    }

    #[test]
    fn a_server_that_is_down_refills_slowly_and_one_that_is_well_sets_no_limit() {
        let (quota, start) = (Arc::default(), Instant::now());
        drain(&quota, start);
        (0..200).for_each(|_| quota.failed(0, None, start));
        let later = start + Duration::from_secs(2);
        assert_eq!(drain(&quota, later), 2);
        succeed(&quota, 16, later);
        assert_eq!((0..1000).map_while(|_| quota.take(0, later)).count(), 1000);
        quota.failed(0, None, later);
        assert_eq!(drain(&quota, later), 16);
    }

    #[test]
    fn an_empty_bucket_denies_a_retry_only_while_retries_are_failing() {
        let (quota, start) = (Arc::<Quota>::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let send = |millis| quota.take(0, at(millis)).map(|mut it| (it.spend(at(millis)), it).1);
        let unanswered = Vec::from_iter((0..500).map_while(|_| send(0)));
        assert_eq!(unanswered.len(), 500);
        quota.failed(0, unanswered.first(), at(10));
        assert!(send(10).is_none());
        // The next token's retry lasts more than twice as long as the failure did.
        assert_eq!([101, 141, 142].map(|millis| send(millis).is_some()), [true, false, true]);
    }

    #[test]
    fn an_unspent_token_goes_back() {
        let (quota, now) = (Arc::<Quota>::default(), Instant::now());
        drop(Vec::from_iter((0..101).filter_map(|_| quota.take(0, now))));
        assert_eq!(drain(&quota, now), 100);
    }

    #[test]
    fn successes_take_no_lock_once_every_bucket_is_content_or_forgotten() {
        let (quota, now) = (Arc::<Quota>::default(), Instant::now());
        drain(&quota, now);
        succeed(&quota, 99, now);
        assert!(quota.is_listening());
        succeed(&quota, 1, now);
        assert!(!quota.is_listening());
        quota.take(1, now).unwrap().spend(now);
        succeed(&quota, 1, now + FORGET_AFTER / 2);
        assert!(quota.is_listening());
        succeed(&quota, 1, now + FORGET_AFTER);
        assert!(!quota.is_listening());
    }
}
