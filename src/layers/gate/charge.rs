//! What one call owes the retry quota for its next attempt, and what it tells the quota afterwards.

use super::{Caller, evidence::is_about_account, targets::Targets};
use crate::core::{attempts::Cause, failure::Failure};
use crate::limits::quota::Token;
use tokio::time::Instant;

pub(super) enum Charge {
    None,
    /// The attempt needs a token from this bucket.
    Owed(u64),
    Paid(Token),
}

impl Charge {
    pub(super) fn owed(caller: &Caller<'_>, targets: &Targets, failure: &Failure) -> Self {
        Self::Owed(bucket(caller, targets, failure))
    }

    /// Takes the token that is owed, and says whether the quota allows the retry.
    pub(super) fn pay(&mut self, caller: &Caller<'_>) -> bool {
        let Self::Owed(bucket) = *self else { return true };
        let token = caller.settings.shared.quota.take(bucket, caller.now);
        token.map(|token| *self = Self::Paid(token)).is_some()
    }

    /// Notes that the attempt is sent.
    pub(super) fn spend(&mut self, now: Instant) {
        if let Self::Paid(token) = self {
            token.spend(now);
        }
    }

    /// Tells the quota how the attempt ended.
    pub(super) fn settle(
        &mut self,
        caller: &Caller<'_>,
        targets: &Targets,
        failure: Option<Failure>,
    ) {
        let token = match std::mem::replace(self, Self::None) {
            Self::Paid(token) => Some(token),
            Self::None | Self::Owed(_) => None,
        };
        let quota = &caller.settings.shared.quota;
        match failure {
            _ if !caller.settings.values.use_quota => {}
            Some(failure) if failure.transient => {
                quota.failed(bucket(caller, targets, &failure), token.as_ref(), caller.now);
            }
            Some(Failure { cause: Cause::Error(_), .. }) => {}
            _ if !quota.is_listening() => {}
            _ => {
                for bucket in targets.buckets(&caller.request.head) {
                    quota.succeeded(bucket, token.as_ref(), caller.now);
                }
            }
        }
    }
}

fn bucket(caller: &Caller<'_>, targets: &Targets, failure: &Failure) -> u64 {
    let [of_server, of_account] = targets.buckets(&caller.request.head);
    if is_about_account(failure) { of_account } else { of_server }
}
