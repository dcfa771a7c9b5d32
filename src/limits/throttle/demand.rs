//! What a request asks of a throttle.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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

/// A request extension that tells a [`Throttle`](crate::Throttle) how many tokens the request
/// costs, so that it does not have to estimate them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenCost(pub u64);

/// What a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "redis",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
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
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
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

    pub(super) fn zip(self, other: Self, f: fn(f64, f64) -> f64) -> Self {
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

pub(super) type Position = (u64, Priority, u64);

/// What a throttle knows of one call. The call keeps it between attempts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// A digest of the account that it is made for.
    pub(super) account: u64,
    pub(super) cost: Cost,
    pub(super) priority: Priority,
    /// Its place in any queue, which its retries keep.
    pub(super) place: u64,
    /// How often it has been rate limited.
    pub(super) refusals: u32,
}

impl Demand {
    pub(crate) fn new(input_tokens: f64, output_tokens: f64, priority: Priority) -> Self {
        Self {
            account: 0,
            cost: Cost { requests: 1.0, input_tokens, output_tokens },
            priority,
            place: NEXT_PLACE.fetch_add(1, Relaxed),
            refusals: 0,
        }
    }

    pub(crate) fn of_account(self, account: u64) -> Self {
        Self { account, ..self }
    }

    /// Where it stands in its lane's queue, in which each account's calls are together.
    pub(super) fn position(&self) -> Position {
        (self.account, self.priority, self.place)
    }
}

static NEXT_PLACE: AtomicU64 = AtomicU64::new(0);
