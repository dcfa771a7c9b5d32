//! What the setters set. Each field is documented at its setter.

use super::{Outcome, Verdict};
use crate::core::{attempts::Cause, schedule::Rules};
use crate::layers::endpoints::Endpoints;
use crate::limits::throttle::{Priority, Throttle};
use crate::limits::{health::Groups, quota::Quota};
use crate::protocol::origin::{origin, origin_of};
use crate::protocol::{body::Replay, classify::Statuses, connection::Versions, routes::Routes};
use http::Uri;
use http::request::Parts;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) type KeyFn = Arc<dyn Fn(&Parts) -> String + Send + Sync>;
type Predicate = Arc<dyn Fn(&Outcome<'_>) -> Verdict + Send + Sync>;
type OnRetry = Arc<dyn Fn(&Parts, u32, Cause, Duration) + Send + Sync>;
type BeforeAttempt = Arc<dyn Fn(u32, &mut Parts) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) values: Values,
    pub(crate) hooks: Hooks,
    pub(crate) shared: Shared,
}

#[derive(Clone)]
pub(crate) struct Values {
    pub(crate) rules: Rules,
    pub(crate) statuses: Statuses,
    pub(crate) obey_hints: bool,
    pub(crate) attempt_timeout: Duration,
    pub(crate) idle_timeout: Option<Duration>,
    /// Shorter limits for a stream. Presets set them, and the two setters above clear them.
    pub(crate) stream_attempt_timeout: Option<Duration>,
    pub(crate) stream_idle_timeout: Option<Duration>,
    pub(crate) forward_deadline: bool,
    pub(crate) replay_limit: usize,
    pub(crate) buffer_limit: usize,
    pub(crate) read_error_bodies: bool,
    pub(crate) wait_for_content: bool,
    pub(crate) first_content_timeout: Duration,
    pub(crate) assume_repeatable: bool,
    pub(crate) assume_no_redirects: bool,
    pub(crate) routes: Arc<[Routes]>,
    pub(crate) use_quota: bool,
    pub(crate) fail_fast: bool,
    pub(crate) priority: Priority,
    pub(crate) upstream: Option<Uri>,
}

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) predicate: Option<Predicate>,
    pub(crate) on_retry: Option<OnRetry>,
    pub(crate) before_attempt: Option<BeforeAttempt>,
    pub(crate) key: Option<KeyFn>,
}

/// State that every clone of a policy shares.
#[derive(Clone, Default)]
pub(crate) struct Shared {
    pub(crate) quota: Arc<Quota>,
    pub(crate) throttle: Option<Throttle>,
    pub(crate) versions: Arc<Versions>,
    pub(crate) lists: Vec<Endpoints>,
    /// Of the servers that are in no list.
    pub(crate) health: Arc<Groups>,
}

impl Default for Values {
    fn default() -> Self {
        Self {
            rules: Rules::DEFAULT,
            statuses: Statuses::default(),
            obey_hints: true,
            attempt_timeout: Duration::MAX,
            idle_timeout: None,
            stream_attempt_timeout: None,
            stream_idle_timeout: None,
            forward_deadline: false,
            replay_limit: Replay::DEFAULT_LIMIT,
            buffer_limit: 0,
            read_error_bodies: false,
            wait_for_content: false,
            first_content_timeout: Duration::MAX,
            assume_repeatable: false,
            assume_no_redirects: false,
            routes: Arc::default(),
            use_quota: true,
            fail_fast: false,
            priority: Priority::Normal,
            upstream: None,
        }
    }
}

impl Settings {
    /// Whether calls that are in no list still need their server's health.
    #[inline]
    pub(crate) fn watches_health(&self) -> bool {
        let Values { rules, fail_fast, .. } = &self.values;
        *fail_fast || !rules.outage_wait.is_zero() || !rules.startup_wait.is_zero()
    }
}

impl Values {
    /// A URL of the server that a request for `uri` goes to, which is the configured one if it names none.
    #[inline]
    pub(crate) fn upstream<'a>(&'a self, uri: &'a Uri) -> &'a Uri {
        self.upstream.as_ref().filter(|_| uri.host().is_none()).unwrap_or(uri)
    }

    pub(crate) fn origin(&self, head: &Parts) -> String {
        let upstream = self.upstream(&head.uri);
        if upstream.host().is_some() { origin_of(upstream) } else { origin(head) }
    }

    #[inline]
    pub(crate) fn attempt_timeout(&self, is_stream: impl FnOnce() -> bool) -> Duration {
        self.stream_attempt_timeout.filter(|_| is_stream()).unwrap_or(self.attempt_timeout)
    }

    #[inline]
    pub(crate) fn idle_timeout(&self, is_stream: impl FnOnce() -> bool) -> Duration {
        let set = self.stream_idle_timeout.filter(|_| is_stream()).or(self.idle_timeout);
        set.unwrap_or(self.attempt_timeout)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("rules", &self.values.rules)
            .field("attempt_timeout", &self.values.attempt_timeout)
            .field("assume_repeatable", &self.values.assume_repeatable)
            .finish_non_exhaustive()
    }
}
