//! Reads providers' JSON error bodies. Only codes are matched, never prose.

use super::Provider;
use crate::protocol::classify::{Findings, Reply};
use serde_json::{Map, Value};
use std::iter;

/// The fields in which providers put a code.
const CODE_FIELDS: [&str; 5] = ["code", "type", "reason", "error_code", "errorCode"];

/// An error under a successful status is short, and results are not worth parsing twice.
const MAX_HIDDEN_ERROR: usize = 4096;

/// What an error code means.
#[derive(Clone, Copy)]
pub(super) enum Code {
    /// With a 429: waiting does not cure it.
    QuotaSpent,
    /// With a 503: the server turned the request away before it began on it.
    Refused,
    /// The request may be partly applied, whatever the status suggests.
    OutcomeUnknown,
}

pub(super) struct ErrorReply<'a> {
    pub(super) path: &'a str,
    pub(super) status: u16,
    pub(super) has_hint: bool,
    pub(super) json: &'a Value,
}

impl ErrorReply<'_> {
    /// Every object in the body, since providers nest the same fields at different depths.
    pub(super) fn objects(&self) -> impl Iterator<Item = &Map<String, Value>> {
        let mut pending = vec![self.json];
        let values = iter::from_fn(move || {
            let value = pending.pop()?;
            pending.extend(value.as_array().into_iter().flatten());
            pending.extend(value.as_object().into_iter().flat_map(Map::values));
            Some(value)
        });
        values.filter_map(Value::as_object)
    }
}

/// Finds nothing in a body that is not JSON, which includes a compressed one.
pub(crate) fn read(path: &str, reply: Reply<'_>) -> Findings {
    let (status, mut findings) = (reply.status.as_u16(), Findings::default());
    let may_hide_error = |body: &[u8]| {
        let mut paths = Provider::all().flat_map(|provider| provider.errors_in_success);
        body.len() <= MAX_HIDDEN_ERROR && paths.any(|part| path.contains(part))
    };
    let body = reply.body.filter(|body| status >= 400 || may_hide_error(body));
    let Some(Ok(json)) = body.map(serde_json::from_slice) else { return findings };
    let reply = ErrorReply { path, status, has_hint: reply.hint().is_some(), json: &json };

    let fields = reply.objects().flat_map(|object| CODE_FIELDS.map(|name| object.get(name)));
    for code in fields.filter_map(|field| meaning(field?.as_str()?)) {
        match code {
            Code::QuotaSpent => findings.permanent |= status == 429,
            Code::Refused => findings.refused |= status == 503,
            Code::OutcomeUnknown => findings.outcome_unknown = true,
        }
    }
    Provider::all().for_each(|provider| (provider.inspect)(&reply, &mut findings));
    findings
}

fn meaning(text: &str) -> Option<Code> {
    let matches =
        |code: &str| code.strip_prefix('*').map_or(code == text, |end| text.ends_with(end));
    Provider::all()
        .flat_map(|provider| provider.codes)
        .find_map(|&(code, meaning)| matches(code).then_some(meaning))
}
