//! What a request asks of a throttle.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

/// The priority of a call in the queue of a [`Throttle`](crate::Throttle).
///
/// Set it with [`priority`](crate::RetryPolicy::priority), on a policy or in a request's overrides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For calls that someone is waiting for. They are sent first.
    #[default]
    Normal,
    /// For bulk work. These calls are sent after normal ones, and leave part of each limit unused
    /// while there is normal traffic.
    Background,
}

impl Priority {
    pub(super) const ALL: [Self; 2] = [Self::Normal, Self::Background];
}

/// A request extension that tells a [`Throttle`](crate::Throttle) how many tokens the request
/// costs, so that it does not have to estimate them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenCost(pub u64);

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Unit {
    Requests,
    /// The input, and as much output as the request allows.
    Tokens,
    /// The input alone. A limit that also counts output as it is produced is learnt as a multiple.
    InputTokens,
    /// The output, of which only the most that the request allows is known.
    OutputTokens,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub(crate) requests: f64,
    pub(crate) input_tokens: f64,
    pub(crate) output_tokens: f64,
}

impl Cost {
    pub(super) fn of(&self, unit: Unit) -> f64 {
        match unit {
            Unit::Requests => self.requests,
            Unit::Tokens => self.input_tokens + self.output_tokens,
            Unit::InputTokens => self.input_tokens,
            Unit::OutputTokens => self.output_tokens,
        }
    }

    pub(super) fn times(self, factor: f64) -> Self {
        let all = Self { requests: factor, input_tokens: factor, output_tokens: factor };
        self.zip(all, |a, b| a * b)
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }

    fn zip(self, other: Self, f: fn(f64, f64) -> f64) -> Self {
        Self {
            requests: f(self.requests, other.requests),
            input_tokens: f(self.input_tokens, other.input_tokens),
            output_tokens: f(self.output_tokens, other.output_tokens),
        }
    }
}

impl Unit {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Tokens => "tokens",
            Self::InputTokens => "input_tokens",
            Self::OutputTokens => "output_tokens",
        }
    }
}

/// How long a call may wait in a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    pub(crate) deadline: Option<Instant>,
    /// The longest hint or reset that it waits for.
    pub(crate) max_hint: Duration,
    /// How long the server may have refused every request.
    pub(crate) outage: Duration,
}

#[cfg(test)]
impl Patience {
    pub(crate) const UNLIMITED: Self =
        Self { deadline: None, max_hint: Duration::MAX, outage: Duration::MAX };
}

/// What a throttle knows of one call. The call keeps it between attempts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// A digest of the account that it is made for.
    pub(super) account: u64,
    /// A digest of the caller's own credentials, by which calls take turns. An endpoint's key may replace them.
    pub(super) tenant: u64,
    pub(super) cost: Cost,
    /// Whether the user has stated the cost, so that it is no estimate.
    pub(super) is_stated: bool,
    pub(super) priority: Priority,
    /// Its place in any queue, which its first retry keeps.
    pub(super) place: u64,
    /// How often it has been rate limited before this attempt.
    pub(super) refusals: u32,
}

impl Demand {
    pub(crate) fn new(input_tokens: f64, output_tokens: f64, priority: Priority) -> Self {
        Self {
            account: 0,
            tenant: 0,
            cost: Cost { requests: 1.0, input_tokens, output_tokens },
            is_stated: false,
            priority,
            place: NEXT_PLACE.fetch_add(1, Relaxed),
            refusals: 0,
        }
    }

    pub(crate) fn stated(TokenCost(tokens): TokenCost, priority: Priority) -> Self {
        Self { is_stated: true, ..Self::new(tokens as f64, 0.0, priority) }
    }

    /// The demand of a call that has been rate limited so many times. One that may be at fault itself
    /// loses its place, so that it does not take every turn after a cooldown.
    pub(crate) fn after(self, refusals: u32) -> Self {
        let is_suspect = refusals >= COUNTED_REFUSALS;
        let place = if is_suspect { NEXT_PLACE.fetch_add(1, Relaxed) } else { self.place };
        Self { refusals, place, ..self }
    }

    pub(crate) fn of_tenant(self, tenant: u64) -> Self {
        Self { tenant, ..self }
    }

    pub(crate) fn of_account(self, account: u64) -> Self {
        Self { account, ..self }
    }
}

/// Refusals of one call that count against everyone. More say that the fault is the call's own.
pub(super) const COUNTED_REFUSALS: u32 = 2;

static NEXT_PLACE: AtomicU64 = AtomicU64::new(0);
