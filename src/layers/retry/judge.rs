//! Whether a response is a failure, by the built-in rules and the user's predicate.

use super::Ending;
use super::call::Call;
use crate::core::failure::{Failure, Reach};
use crate::core::{attempts::Cause, time::seconds};
use crate::layers::policy::{Outcome, Verdict};
use crate::limits::throttle::Reset;
use crate::protocol::body::ResponseBody;
use crate::protocol::classify::{self, MayBeRedirected, Reply};
use crate::protocol::{grpc, repeat};
use crate::providers;
use http::{Method, Response, StatusCode};
use std::time::Duration;
use tokio::time::Instant;

#[inline]
fn reply<B>(response: &Response<ResponseBody<B>>) -> Reply<'_> {
    Reply { body: response.body().complete(), ..Reply::head(response) }
}

/// What the built-in rules say of a response.
#[inline]
pub(super) fn response<B>(call: &Call, response: &Response<ResponseBody<B>>) -> Option<Failure> {
    let (values, head, reply) = (&call.settings.values, &call.request.head, reply(response));
    let mut failure =
        match call.request.is_grpc.then(|| grpc::failure_code(reply.headers)).flatten() {
            Some(code) => grpc::judge(
                code,
                reply.headers,
                providers::is_grpc_rate_limit(head.uri.path(), reply.headers),
            ),
            None => {
                // The reply to a GET may be the record of a response that failed long ago.
                let from_model = values.wait_for_content && head.method == Method::POST;
                let findings = (values.read_error_bodies || from_model)
                    .then(|| providers::errors::read(head.uri.path(), reply, from_model));
                let mut findings = findings.unwrap_or_default();
                if matches!(findings.hidden_status.unwrap_or(reply.status).as_u16(), 403 | 429) {
                    findings.exhausted_for = findings.exhausted_for.max(exhausted_for(call, reply));
                }
                classify::response(reply, &values.statuses, findings)?
            }
        };
    if may_be_redirected(call, response) {
        failure.reach = Reach::MayHaveRun;
    }
    // The server is still working on the attempt whose reply was lost.
    failure.transient |= reply.status == StatusCode::CONFLICT
        && call.may_have_run
        && repeat::has_idempotency_key(head)
        && !reply.headers.contains_key("x-should-retry");
    failure.hint = failure.hint.filter(|_| values.obey_hints);
    Some(failure)
}

/// Whether the request may have run, and been redirected, before it got this response.
fn may_be_redirected<B>(call: &Call, response: &Response<B>) -> bool {
    response.extensions().get::<MayBeRedirected>().is_some()
        && !call.settings.values.assume_no_redirects
}

/// How long the limits that a response announces have nothing left.
fn exhausted_for(call: &Call, reply: Reply<'_>) -> Option<Duration> {
    let time_left =
        call.head_deadline().map_or(Duration::MAX, |deadline| deadline - Instant::now());
    let affordable = call.settings.values.rules.max_hint.min(time_left / 2);
    let waits = providers::readings(reply.headers)
        .into_iter()
        .filter(|it| it.remaining < 1.0)
        .filter_map(|it| {
            let (Reset::AfterRequest(reset) | Reset::AfterResponse(reset)) = it.reset?;
            // A bucket has room again long before its reset. A throttle works out when; without one, the
            // reset is waited for if the call can afford it.
            let refills = it.is_bucket
                && (call.settings.shared.throttle.is_some() || seconds(reset) > affordable);
            let share = it.limit.filter(|_| refills).map_or(1.0, f64::recip);
            Some(seconds(reset * share))
                .filter(|&wait| !wait.is_zero() && (!refills || wait >= Duration::from_secs(1)))
        });
    waits.max()
}

/// `failure` as the call's list, and then the user's predicate, amend it.
#[inline]
pub(super) fn amend<B>(
    call: &Call,
    ending: &Ending<B>,
    failure: Option<Failure>,
) -> Option<Failure> {
    let is_direct = || ending.as_ref().is_ok_and(|response| !may_be_redirected(call, response));
    let failure = failure.map(|failure| call.judge_rejection(failure, is_direct()));
    let Some(predicate) = &call.settings.hooks.predicate else { return failure };
    let result = ending.as_ref().map(reply);
    let verdict = match failure {
        Some(Failure { transient: true, hint, .. }) => {
            hint.map_or(Verdict::Transient, Verdict::TransientAfter)
        }
        Some(Failure { rejected: true, .. }) => Verdict::Elsewhere,
        _ => Verdict::Final,
    };
    let verdict =
        predicate(&Outcome { attempt: call.count, request: &call.request.head, result, verdict });
    let mut failure = failure.or_else(|| {
        let cause = Cause::Status(result.ok().filter(|_| verdict != Verdict::Final)?.status);
        Some(Failure::new(cause, true, Reach::MayHaveRun))
    })?;
    failure.rejected = verdict == Verdict::Elsewhere;
    failure.transient = verdict != Verdict::Final && !failure.rejected;
    if verdict == Verdict::Refused && is_direct() {
        failure.reach = Reach::Refused;
    }
    if let Verdict::TransientAfter(delay) = verdict {
        failure.hint = failure.hint.max(Some(delay));
    }
    Some(failure)
}
