use super::{Outcome, Verdict};
use crate::core::attempts::Cause;
use crate::core::backoff::Backoff;
use crate::layers::budget::Budget;
use crate::limits::quota::Quota;
use crate::limits::table::KeyFn;
use crate::limits::throttle::Throttle;
use crate::protocol::body::Replay;
use crate::protocol::classify::Statuses;
use crate::protocol::routes::Routes;
use http::request::Parts;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Predicate = Arc<dyn Fn(&Outcome<'_>) -> Verdict + Send + Sync>;
type OnRetry = Arc<dyn Fn(u32, Cause, Duration) + Send + Sync>;
type BeforeAttempt = Arc<dyn Fn(u32, &mut Parts) + Send + Sync>;

/// What the setters set. Each is documented there.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) max_attempts: u32,
    pub(crate) startup_wait: Duration,
    pub(crate) backoff: Backoff,
    pub(crate) statuses: Statuses,
    pub(crate) obey_hints: bool,
    pub(crate) max_hint: Duration,
    pub(crate) ignore_long_hints: bool,
    pub(crate) attempt_timeout: Duration,
    pub(crate) idle_timeout: Option<Duration>,
    /// Shorter limits for a request that asks for a stream. Presets set them, and the setters of the
    /// limits above clear them.
    pub(crate) stream_attempt_timeout: Option<Duration>,
    pub(crate) stream_idle_timeout: Option<Duration>,
    /// Set by presets only.
    pub(crate) budget: Option<Budget>,
    pub(crate) forward_deadline: bool,
    pub(crate) replay_limit: usize,
    pub(crate) buffer_limit: usize,
    pub(crate) read_error_bodies: bool,
    pub(crate) assume_repeatable: bool,
    pub(crate) assume_no_redirects: bool,
    pub(crate) routes: Vec<Routes>,
    pub(crate) predicate: Option<Predicate>,
    pub(crate) on_retry: Option<OnRetry>,
    pub(crate) before_attempt: Option<BeforeAttempt>,
    pub(crate) key: Option<KeyFn>,
    pub(crate) quota: Arc<Quota>,
    pub(crate) use_quota: bool,
    pub(crate) throttle: Option<Throttle>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            startup_wait: Duration::ZERO,
            backoff: Backoff::DEFAULT,
            statuses: Statuses::default(),
            obey_hints: true,
            max_hint: Duration::from_secs(60),
            ignore_long_hints: false,
            attempt_timeout: Duration::MAX,
            idle_timeout: None,
            stream_attempt_timeout: None,
            stream_idle_timeout: None,
            budget: None,
            forward_deadline: false,
            replay_limit: Replay::DEFAULT_LIMIT,
            buffer_limit: 0,
            read_error_bodies: false,
            assume_repeatable: false,
            assume_no_redirects: false,
            routes: Vec::new(),
            predicate: None,
            on_retry: None,
            before_attempt: None,
            key: None,
            quota: Arc::default(),
            use_quota: true,
            throttle: None,
        }
    }
}

impl Settings {
    #[inline]
    pub(crate) fn idle_timeout(&self) -> Duration {
        self.idle_timeout.unwrap_or(self.attempt_timeout)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("max_attempts", &self.max_attempts)
            .field("backoff", &self.backoff)
            .field("attempt_timeout", &self.attempt_timeout)
            .field("idle_timeout", &self.idle_timeout())
            .field("budget", &self.budget)
            .field("assume_repeatable", &self.assume_repeatable)
            .finish_non_exhaustive()
    }
}
