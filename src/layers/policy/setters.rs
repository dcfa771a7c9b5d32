//! The setters that a policy, a preset and a request's overrides have in common.

/// Expands to the setters, for a type with `fn edit(self, impl Fn(&mut Settings)) -> Self`.
///
/// Each checks its argument before `edit`, which overrides put off until the call.
macro_rules! setters {
    () => {
        /// The most attempts that a call makes, counting the first. Default: 3.
        ///
        /// # Panics
        /// If `attempts` is 0.
        #[track_caller]
        pub fn max_attempts(self, attempts: u32) -> Self {
            assert!(
                attempts > 0,
                "max_attempts counts the first attempt, so it must be at least 1"
            );
            self.edit(move |s| s.values.rules.max_attempts = attempts)
        }

        /// [`max_attempts`](Self::max_attempts), counted as retries after the first attempt.
        pub fn max_retries(self, retries: u32) -> Self {
            self.max_attempts(retries.saturating_add(1))
        }

        /// For this long into a call, a 503 or a refused connection does not use up an attempt.
        /// It is for a server that may still be starting. Default: zero.
        pub fn startup_wait(self, wait: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.startup_wait = wait)
        }

        /// While every endpoint is down, calls wait for up to this long from the start of the outage.
        /// They use up no attempts, and only single probes are sent. Default: zero.
        pub fn outage_wait(self, wait: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.outage_wait = wait)
        }

        /// Turns on a circuit breaker: while every endpoint is down, calls other than probes fail at
        /// once with [`ErrorKind::CircuitOpen`](crate::ErrorKind::CircuitOpen). Default: false.
        pub fn fail_fast(self, enabled: bool) -> Self {
            self.edit(move |s| s.values.fail_fast = enabled)
        }

        /// Adds a list of [`Endpoints`](crate::Endpoints). A request under the base URL of any of
        /// them may be sent to any of them.
        pub fn endpoints(self, list: $crate::layers::endpoints::Endpoints) -> Self {
            self.edit(move |s| s.shared.lists.push(list.clone()))
        }

        /// The delay before the first retry. No delay is shorter than 1 ms. Default: 500 ms.
        pub fn initial_backoff(self, delay: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.backoff.initial = delay)
        }

        /// The longest delay, unless the server asks for more. It also caps the first.
        /// Default: 8 s, or [`initial_backoff`](Self::initial_backoff) if that is longer.
        pub fn max_backoff(self, delay: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.backoff.max = Some(delay))
        }

        /// The factor by which each delay is longer than the one before. Default: 2.
        ///
        /// # Panics
        /// If `factor` is under 1 or NaN.
        #[track_caller]
        pub fn backoff_factor(self, factor: f64) -> Self {
            assert!(factor >= 1.0, "backoff_factor must be at least 1, not {factor}");
            self.edit(move |s| s.values.rules.backoff.factor = factor)
        }

        /// Reduces each delay by a random share, up to this fraction. 1 is full jitter. Default: 0.25.
        ///
        /// # Panics
        /// If `fraction` is not from 0 to 1.
        #[track_caller]
        pub fn jitter(self, fraction: f64) -> Self {
            assert!((0.0..=1.0).contains(&fraction), "jitter must be from 0 to 1, not {fraction}");
            self.edit(move |s| s.values.rules.backoff.jitter = fraction)
        }

        /// The statuses that are transient. Default: 408, 421, 425, 429, 498, and 500 to 599 except
        /// 501 and 505. A 403 with a hint counts as a 429.
        ///
        /// # Panics
        /// If one is not from 100 to 999.
        #[track_caller]
        pub fn retry_statuses(self, statuses: impl IntoIterator<Item = u16>) -> Self {
            let statuses = $crate::protocol::classify::Statuses::new(statuses);
            self.edit(move |s| s.values.statuses = statuses)
        }

        /// Whether `Retry-After` and its relatives replace the backoff. Default: true.
        pub fn obey_hints(self, obey: bool) -> Self {
            self.edit(move |s| s.values.obey_hints = obey)
        }

        /// The longest wait that a server may ask for. A longer hint ends the call with that
        /// response. Default: 60 s.
        pub fn max_hint(self, ceiling: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.max_hint = ceiling)
        }

        /// Whether a hint over [`max_hint`](Self::max_hint) falls back to the backoff, where it
        /// would end the call. Default: false.
        pub fn ignore_long_hints(self, ignore: bool) -> Self {
            self.edit(move |s| s.values.rules.ignore_long_hints = ignore)
        }

        /// How long each attempt may wait for the response head. Progress of a long upload
        /// restarts it. Default: `Duration::MAX`, which is no limit.
        ///
        /// # Panics
        /// If `timeout` is zero.
        #[track_caller]
        pub fn attempt_timeout(self, timeout: std::time::Duration) -> Self {
            assert!(
                !timeout.is_zero(),
                "attempt_timeout must not be zero; Duration::MAX is no limit"
            );
            self.edit(move |s| (s.values.attempt_timeout, s.values.stream_attempt_timeout) = (timeout, None))
        }

        /// The longest silence while the response body is awaited. Default: the attempt timeout.
        ///
        /// # Panics
        /// If `timeout` is zero.
        #[track_caller]
        pub fn idle_timeout(self, timeout: std::time::Duration) -> Self {
            assert!(!timeout.is_zero(), "idle_timeout must not be zero; Duration::MAX is no limit");
            self.edit(move |s| (s.values.idle_timeout, s.values.stream_idle_timeout) = (Some(timeout), None))
        }

        /// Whether each attempt tells the server how long it has, in a `grpc-timeout` header.
        /// gRPC calls always do. Default: false.
        pub fn forward_deadline(self, forward: bool) -> Self {
            self.edit(move |s| s.values.forward_deadline = forward)
        }

        /// How much of a streaming request body is recorded for a retry. A longer body is sent
        /// once. A body of one frame has no limit. Default: 16 MiB.
        pub fn replay_limit(self, max_bytes: usize) -> Self {
            self.edit(move |s| s.values.replay_limit = max_bytes)
        }

        /// Reads a successful body of up to `max_bytes` inside the attempt, so that a reply that is
        /// cut or stalls can be retried. Longer bodies and streams pass through. Default: 0, off.
        pub fn buffer_response(self, max_bytes: usize) -> Self {
            self.edit(move |s| s.values.buffer_limit = max_bytes)
        }

        /// Whether to look at an error response's body (64 KiB and 1 s at most) for providers'
        /// codes and for [`retry_if`](Self::retry_if). The caller still gets all of it.
        /// Default: false.
        pub fn read_error_bodies(self, read: bool) -> Self {
            self.edit(move |s| s.values.read_error_bodies = read)
        }

        /// Whether a model's stream is held until its first content, so that an error before that can
        /// be retried. It applies to repeatable requests, and also finds errors in the JSON of a
        /// buffered 200. Default: false.
        pub fn wait_for_content(self, wait: bool) -> Self {
            self.edit(move |s| s.values.wait_for_content = wait)
        }

        /// Fails an attempt that has sent only keep-alives for this long. It turns on
        /// [`wait_for_content`](Self::wait_for_content). Default: `Duration::MAX`, which is no limit.
        ///
        /// # Panics
        /// If `timeout` is zero.
        #[track_caller]
        pub fn first_content_timeout(self, timeout: std::time::Duration) -> Self {
            assert!(!timeout.is_zero(), "first_content_timeout must not be zero; Duration::MAX is no limit");
            self.edit(move |s| (s.values.first_content_timeout, s.values.wait_for_content) = (timeout, true))
        }

        /// Declares every request safe to run twice, unless its [`Repeat`](crate::Repeat) mark or a
        /// route table says otherwise.
        pub fn assume_repeatable(self) -> Self {
            self.edit(|s| s.values.assume_repeatable = true)
        }

        /// Declares that the reqwest client beneath follows no redirects, so that its connect
        /// errors prove that a request was never sent.
        pub fn assume_no_redirects(self) -> Self {
            self.edit(|s| s.values.assume_no_redirects = true)
        }

        /// Adds a route table. If several tables list a route, the one added last is used.
        pub fn routes(self, routes: impl Into<$crate::protocol::routes::Routes>) -> Self {
            let routes = routes.into();
            self.edit(move |s| s.values.routes.push(routes.clone()))
        }

        /// Decides what is transient. It is asked about every attempt, successes included; return
        /// [`Outcome::verdict`](crate::Outcome::verdict) to agree with the built-in rules.
        ///
        /// A write that may have run is not repeated unless it says [`Verdict::Refused`](crate::Verdict::Refused).
        pub fn retry_if(
            self,
            predicate: impl Fn(&$crate::layers::policy::Outcome<'_>) -> $crate::layers::policy::Verdict + Send + Sync + 'static,
        ) -> Self {
            let predicate = std::sync::Arc::new(predicate);
            self.edit(move |s| s.hooks.predicate = Some(predicate.clone()))
        }

        /// Calls `hook` before each retry's delay, with the number of the attempt that failed (from 1), how it
        /// failed, and the length of the delay.
        pub fn on_retry(
            self,
            hook: impl Fn(u32, $crate::core::attempts::Cause, std::time::Duration) + Send + Sync + 'static,
        ) -> Self {
            self.on_request_retry(move |_, attempt, cause, delay| hook(attempt, cause, delay))
        }

        /// Like [`on_retry`](Self::on_retry), which it replaces, but the hook also gets the head of the
        /// request, with its extensions.
        pub fn on_request_retry(
            self,
            hook: impl Fn(&http::request::Parts, u32, $crate::core::attempts::Cause, std::time::Duration) + Send + Sync + 'static,
        ) -> Self {
            let hook = std::sync::Arc::new(hook);
            self.edit(move |s| s.hooks.on_retry = Some(hook.clone()))
        }

        /// Called just before each attempt, with its number (from 1) and a fresh copy of the
        /// request head to edit.
        pub fn before_attempt(
            self,
            hook: impl Fn(u32, &mut http::request::Parts) + Send + Sync + 'static,
        ) -> Self {
            let hook = std::sync::Arc::new(hook);
            self.edit(move |s| s.hooks.before_attempt = Some(hook.clone()))
        }

        /// Whether retries draw on a quota that stops a retry storm. Default: true.
        pub fn retry_quota(self, enabled: bool) -> Self {
            self.edit(move |s| s.values.use_quota = enabled)
        }

        /// Paces every attempt through a [`Throttle`](crate::Throttle), or through none.
        /// Default: `None`.
        pub fn throttle(self, throttle: impl Into<Option<$crate::limits::throttle::Throttle>>) -> Self {
            let throttle = throttle.into();
            self.edit(move |s| s.shared.throttle = throttle.clone())
        }

        /// Whether a throttle admits these calls before others or after them. Default: normal.
        pub fn priority(self, priority: $crate::limits::throttle::Priority) -> Self {
            self.edit(move |s| s.values.priority = priority)
        }

        /// Names the server for calls that have no URL of their own, which are those through a tonic
        /// channel or [`Preset::run`](crate::Preset::run). It labels their events and metrics, and
        /// selects their retry quota and throttle. It does not change where they are sent.
        ///
        /// # Panics
        /// If `url` does not have a scheme and a host.
        #[track_caller]
        pub fn upstream(self, url: http::Uri) -> Self {
            assert!(url.scheme().is_some(), "upstream must be a URL with a scheme and a host");
            self.edit(move |s| s.values.upstream = Some(url.clone()))
        }

        /// Groups requests by a key, such as a tenant. Each key has its own retry quota and throttle.
        /// Default: its origin, and for the throttle also the model that its path or its body names.
        pub fn key_by(
            self,
            key: impl Fn(&http::request::Parts) -> String + Send + Sync + 'static,
        ) -> Self {
            let key = std::sync::Arc::new(key);
            self.edit(move |s| s.hooks.key = Some(key.clone()))
        }
    };
}

pub(crate) use setters;
