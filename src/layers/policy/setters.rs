//! The setters that a policy, a preset and a request's overrides have in common.

/// Expands to the setters, for a type with `fn edit(self, impl Fn(&mut Settings)) -> Self`.
///
/// Each checks its argument before `edit`, which overrides put off until the call.
macro_rules! setters {
    () => {
        /// Sets how many attempts a call may make, including the first.
        ///
        /// The default is 3, and [failovers](crate::guide::failover#when-a-call-fails-over) are
        /// extra. A number that you set here includes them.
        ///
        /// # Panics
        /// If `attempts` is 0.
        #[track_caller]
        pub fn max_attempts(self, attempts: u32) -> Self {
            assert!(
                attempts > 0,
                "max_attempts counts the first attempt, so it must be at least 1"
            );
            self.edit(move |s| {
                s.values.rules.max_attempts = attempts;
                s.values.rules.counts_failovers = true;
            })
        }

        /// Sets how many retries may follow the first attempt. This is the same as
        /// `max_attempts(retries + 1)`.
        pub fn max_retries(self, retries: u32) -> Self {
            self.max_attempts(retries.saturating_add(1))
        }

        /// Waits for a server that may still be starting. For this long after a call begins, a 503
        /// or a refused connection does not use up an attempt. The default is zero.
        pub fn startup_wait(self, wait: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.startup_wait = wait)
        }

        /// Makes calls wait while every endpoint is down, for up to this long from the start of the
        /// outage. Waiting calls use up no attempts, and only one probe is sent at a time. After
        /// that, calls fail at once. A server that has never answered gets at most five minutes.
        /// The default is zero.
        pub fn outage_wait(self, wait: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.outage_wait = wait)
        }

        /// Turns on a circuit breaker. While every endpoint is down, calls other than probes fail
        /// at once with [`ErrorKind::CircuitOpen`](crate::ErrorKind::CircuitOpen). It is off by
        /// default.
        pub fn fail_fast(self, enabled: bool) -> Self {
            self.edit(move |s| s.values.fail_fast = enabled)
        }

        /// Adds a list of [`Endpoints`](crate::Endpoints) to fail over between. A request that is
        /// addressed to one of them may be sent to any of them.
        pub fn endpoints(self, list: $crate::layers::endpoints::Endpoints) -> Self {
            self.edit(move |s| s.shared.lists.push(list.clone()))
        }

        /// Sets the delay before the first retry. The default is 500 ms, and no delay is shorter
        /// than 1 ms.
        pub fn initial_backoff(self, delay: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.backoff.initial = delay)
        }

        /// Sets the longest delay between attempts, including the first. A server can still ask for
        /// a longer one. The default is 8 s, or [`initial_backoff`](Self::initial_backoff) if that
        /// is longer.
        pub fn max_backoff(self, delay: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.backoff.max = Some(delay))
        }

        /// Sets the factor by which the delay grows after each retry. The default is 2.
        ///
        /// # Panics
        /// If `factor` is under 1 or NaN.
        #[track_caller]
        pub fn backoff_factor(self, factor: f64) -> Self {
            assert!(factor >= 1.0, "backoff_factor must be at least 1, not {factor}");
            self.edit(move |s| s.values.rules.backoff.factor = factor)
        }

        /// Reduces each delay by a random share, up to this fraction, so that callers do not all
        /// retry together. Use 1 for full jitter. The default is 0.25.
        ///
        /// # Panics
        /// If `fraction` is not from 0 to 1.
        #[track_caller]
        pub fn jitter(self, fraction: f64) -> Self {
            assert!((0.0..=1.0).contains(&fraction), "jitter must be from 0 to 1, not {fraction}");
            self.edit(move |s| s.values.rules.backoff.jitter = fraction)
        }

        /// Sets which statuses are transient.
        ///
        /// The default is 408, 421, 425, 429, 498, and 500 to 599 except 501 and 505. A 403 with a
        /// hint is treated as a 429.
        ///
        /// # Panics
        /// If a status is not from 100 to 999.
        #[track_caller]
        pub fn retry_statuses(self, statuses: impl IntoIterator<Item = u16>) -> Self {
            let statuses = $crate::protocol::classify::Statuses::new(statuses);
            self.edit(move |s| s.values.statuses = statuses)
        }

        /// Sets whether a server's hint, such as `Retry-After`, replaces the backoff delay. It does
        /// by default.
        pub fn obey_hints(self, obey: bool) -> Self {
            self.edit(move |s| s.values.obey_hints = obey)
        }

        /// Sets the longest delay that a server may ask for. If it asks for more, the call returns
        /// that response. The default is 60 s.
        pub fn max_hint(self, ceiling: std::time::Duration) -> Self {
            self.edit(move |s| s.values.rules.max_hint = ceiling)
        }

        /// Sets whether a hint that is longer than [`max_hint`](Self::max_hint) is ignored, so that
        /// the call retries after its backoff delay. By default such a hint ends the call.
        pub fn ignore_long_hints(self, ignore: bool) -> Self {
            self.edit(move |s| s.values.rules.ignore_long_hints = ignore)
        }

        /// Sets how long each attempt may wait for the response head. Progress on a long upload
        /// restarts the timeout. The default is `Duration::MAX`, which means no limit.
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

        /// Sets how long a read of the response body may wait for data. The default is the attempt
        /// timeout.
        ///
        /// # Panics
        /// If `timeout` is zero.
        #[track_caller]
        pub fn idle_timeout(self, timeout: std::time::Duration) -> Self {
            assert!(!timeout.is_zero(), "idle_timeout must not be zero; Duration::MAX is no limit");
            self.edit(move |s| (s.values.idle_timeout, s.values.stream_idle_timeout) = (Some(timeout), None))
        }

        /// Sets whether each attempt tells the server how much time it has, in a `grpc-timeout`
        /// header. It is off by default, but gRPC calls always do so.
        pub fn forward_deadline(self, forward: bool) -> Self {
            self.edit(move |s| s.values.forward_deadline = forward)
        }

        /// Sets how much of a streaming request body is kept for a retry. A longer body is sent
        /// only once. The limit does not apply to a body that is a single frame. The default is 16
        /// MiB.
        pub fn replay_limit(self, max_bytes: usize) -> Self {
            self.edit(move |s| s.values.replay_limit = max_bytes)
        }

        /// Reads a successful response body of up to `max_bytes` before returning it, so that a
        /// body that is cut or stalls can be retried. Longer bodies and streams are not buffered.
        /// The default is 0, which turns this off.
        pub fn buffer_response(self, max_bytes: usize) -> Self {
            self.edit(move |s| s.values.buffer_limit = max_bytes)
        }

        /// Sets whether the body of an error response is read, to look for [providers' error
        /// codes](crate::guide::providers) and to show it to [`retry_if`](Self::retry_if).
        ///
        /// At most 64 KiB is read, for at most 1 s, and you still receive the whole body. It is off
        /// by default.
        pub fn read_error_bodies(self, read: bool) -> Self {
            self.edit(move |s| s.values.read_error_bodies = read)
        }

        /// Sets whether a model's stream is held until its first content, so that [an error before
        /// that](crate::guide::streams) can be retried.
        ///
        /// It applies only to repeatable requests that generate text. It also finds errors in the
        /// JSON of a buffered 200. It is off by default.
        pub fn wait_for_content(self, wait: bool) -> Self {
            self.edit(move |s| s.values.wait_for_content = wait)
        }

        /// Fails an attempt if the server has sent only keep-alives for this long. This turns on
        /// [`wait_for_content`](Self::wait_for_content). The default is `Duration::MAX`, which
        /// means no limit.
        ///
        /// # Panics
        /// If `timeout` is zero.
        #[track_caller]
        pub fn first_content_timeout(self, timeout: std::time::Duration) -> Self {
            assert!(!timeout.is_zero(), "first_content_timeout must not be zero; Duration::MAX is no limit");
            self.edit(move |s| (s.values.first_content_timeout, s.values.wait_for_content) = (timeout, true))
        }

        /// Declares that every request is safe to send twice, unless its [`Repeat`](crate::Repeat)
        /// extension or a route table says otherwise.
        pub fn assume_repeatable(self) -> Self {
            self.edit(|s| s.values.assume_repeatable = true)
        }

        /// Declares that the reqwest client beneath this middleware follows no redirects. A
        /// connection error or a refusal then proves that a write did not run, so it can be
        /// retried.
        pub fn assume_no_redirects(self) -> Self {
            self.edit(|s| s.values.assume_no_redirects = true)
        }

        /// Adds a table of [`Routes`](crate::Routes) that says which requests are safe to send
        /// twice. If several tables list a route, the one that was added last is used.
        pub fn routes(self, routes: impl Into<$crate::protocol::routes::Routes>) -> Self {
            let routes = routes.into();
            self.edit(move |s| s.values.routes = s.values.routes.iter().chain([&routes]).cloned().collect())
        }

        /// Sets a predicate that decides which attempts are worth retrying.
        ///
        /// It is called for every attempt, including successful ones. Return
        /// [`Outcome::verdict`](crate::Outcome::verdict) to use the built-in rules. A write that
        /// may have run is still not retried, unless the predicate returns
        /// [`Verdict::Refused`](crate::Verdict::Refused).
        pub fn retry_if(
            self,
            predicate: impl Fn(&$crate::layers::policy::Outcome<'_>) -> $crate::layers::policy::Verdict + Send + Sync + 'static,
        ) -> Self {
            let predicate = std::sync::Arc::new(predicate);
            self.edit(move |s| s.hooks.predicate = Some(predicate.clone()))
        }

        /// Sets a hook that is called before the delay of each retry. Its arguments are the number
        /// of the attempt that failed (starting from 1), how it failed, and the delay.
        pub fn on_retry(
            self,
            hook: impl Fn(u32, $crate::core::attempts::Cause, std::time::Duration) + Send + Sync + 'static,
        ) -> Self {
            self.on_request_retry(move |_, attempt, cause, delay| hook(attempt, cause, delay))
        }

        /// Like [`on_retry`](Self::on_retry), but the hook also receives the head of the request,
        /// including its extensions. Setting either hook replaces the other.
        pub fn on_request_retry(
            self,
            hook: impl Fn(&http::request::Parts, u32, $crate::core::attempts::Cause, std::time::Duration) + Send + Sync + 'static,
        ) -> Self {
            let hook = std::sync::Arc::new(hook);
            self.edit(move |s| s.hooks.on_retry = Some(hook.clone()))
        }

        /// Sets a hook that is called just before each attempt. Its arguments are the number of the
        /// attempt (starting from 1) and that attempt's own copy of the request head, which it may
        /// edit.
        pub fn before_attempt(
            self,
            hook: impl Fn(u32, &mut http::request::Parts) + Send + Sync + 'static,
        ) -> Self {
            let hook = std::sync::Arc::new(hook);
            self.edit(move |s| s.hooks.before_attempt = Some(hook.clone()))
        }

        /// Sets whether retries are limited by the [retry quota](crate::guide::many_callers), which
        /// prevents retry storms. They are by default.
        pub fn retry_quota(self, enabled: bool) -> Self {
            self.edit(move |s| s.values.use_quota = enabled)
        }

        /// Sends every attempt through a [`Throttle`](crate::Throttle), which keeps calls within
        /// rate limits. Pass `None` for no throttle, which is the default.
        pub fn throttle(self, throttle: impl Into<Option<$crate::limits::throttle::Throttle>>) -> Self {
            let throttle = throttle.into();
            self.edit(move |s| s.shared.throttle = throttle.clone())
        }

        /// Sets the priority of these calls in a throttle's queue. The default is normal.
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

        /// Groups requests by a key of your own, such as a tenant. Each key has its own retry quota
        /// and throttle limits.
        ///
        /// By default, requests are grouped by their origin and their model, and rate limits also by
        /// their credentials. A key of your own replaces all of those.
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
