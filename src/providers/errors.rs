//! Reads providers' JSON error bodies. Codes are matched wherever there are any.

use super::Provider;
use super::json::{fields, outline};
use crate::protocol::classify::{Findings, Reply};
use http::StatusCode;
use serde_json::{Map, Value};
use std::iter;

/// The fields in which providers put a code.
const CODE_FIELDS: [&str; 6] = ["code", "type", "reason", "error_code", "errorCode", "error_type"];

/// An error under a successful status is short, and results are not worth parsing twice.
const MAX_HIDDEN_ERROR: usize = 4096;

/// What an error code means.
#[derive(Clone, Copy)]
pub(super) enum Code {
    /// With a 429: waiting does not cure it.
    QuotaSpent,
    /// With a 503: the server turned the request away before it began on it.
    Refused,
    /// With a 4xx: the server has no such model.
    UnknownModel,
    /// The request may be partly applied, whatever the status suggests.
    OutcomeUnknown,
    /// Inside a successful response: the status that the error would have had.
    Status(u16),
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

/// The text of the error inside a model's reply or event.
pub(super) fn within(json: &[u8]) -> Option<&[u8]> {
    let first_item = |json| fields(json, [""])[0];
    let error_of = |json| fields(json, ["error"])[0];
    let json = if json.trim_ascii_start().starts_with(b"[") { first_item(json)? } else { json };
    let [error, response, choices, kind] = fields(json, ["error", "response", "choices", "type"]);
    error
        .or_else(|| error_of(response?))
        .or_else(|| error_of(first_item(choices?)?))
        .or((kind == Some(b"\"error\"")).then_some(json))
}

/// A quick test that spares most replies from being parsed for [`within`].
fn mentions_error(body: &[u8]) -> bool {
    let mut rests =
        memchr::memmem::find_iter(body, b"\"error\"").map(|at| body[at + 7..].trim_ascii_start());
    rests.any(|rest| {
        !rest.strip_prefix(b":").is_some_and(|value| value.trim_ascii_start().starts_with(b"null"))
    })
}

/// Finds nothing in a body that is not JSON, which includes a compressed one. `from_model` says that
/// a successful status may hide an error in any of the forms that models use.
pub(crate) fn read(path: &str, reply: Reply<'_>, from_model: bool) -> Findings {
    let (status, mut findings) = (reply.status.as_u16(), Findings::default());
    let Some(body) = reply.body else { return findings };
    let mut paths = Provider::all().flat_map(|provider| provider.errors_in_success);
    let hidden =
        (status < 400 && from_model && mentions_error(body)).then(|| within(body)).flatten();
    let is_error =
        status >= 400 || (body.len() <= MAX_HIDDEN_ERROR && paths.any(|part| path.contains(part)));
    let Some(json) = hidden.or(is_error.then_some(body)).and_then(outline) else {
        return findings;
    };
    let mut reply = ErrorReply { path, status, has_hint: reply.hint().is_some(), json: &json };

    let fields = reply.objects().flat_map(|object| CODE_FIELDS.map(|name| object.get(name)));
    let codes = Vec::from_iter(fields.filter_map(|field| meaning(field?.as_str()?)));
    if hidden.is_some() {
        let number = |field: &Value| field.as_u64().or_else(|| field.as_str()?.parse().ok());
        let stated = ["code", "status_code", "status"]
            .iter()
            .find_map(|&name| number(&json[name]).filter(|code| (400..600).contains(code)));
        let implied = codes.iter().find_map(|code| match code {
            Code::Status(status) => Some(*status),
            _ => None,
        });
        // An error that says nothing of its kind is final.
        reply.status = stated.map(|status| status as u16).or(implied).unwrap_or(400);
        findings.hidden_status = StatusCode::from_u16(reply.status).ok();
    }
    for code in codes {
        match code {
            Code::QuotaSpent => findings.permanent |= reply.status == 429,
            Code::Refused => findings.refused |= reply.status == 503,
            Code::UnknownModel => {
                findings.unserved |= matches!(reply.status, 400 | 404 | 410 | 422)
            }
            Code::OutcomeUnknown => findings.outcome_unknown = true,
            Code::Status(_) => {}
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
