//! Request bodies that can be sent again, and response bodies that end on time.

mod json;
mod progress;
mod read_ahead;
mod recording;
mod replay;
mod request;
mod response;
mod unfinished;

pub(crate) use json::FirstValue;
pub(crate) use progress::Progress;
pub(crate) use read_ahead::ReadAhead;
pub(crate) use replay::Replay;
#[cfg(feature = "reqwest")]
pub(crate) use replay::ready_bytes;
pub use request::ReplayBody;
pub use response::ResponseBody;
pub(crate) use unfinished::Unfinished;

use http::HeaderValue;

/// The most that is read of a failed response to find its error code.
pub(crate) const ERROR_BODY_LIMIT: usize = 64 * 1024;

/// Whether the content type is one that is consumed as it arrives.
pub(crate) fn is_stream(content_type: Option<&HeaderValue>) -> bool {
    const STREAMS: [&str; 11] = [
        "text/event-stream",
        "application/x-ndjson",
        "application/ndjson",
        "application/jsonl",
        "application/json-seq",
        "application/stream+json",
        "application/grpc",
        "application/vnd.amazon.eventstream",
        "multipart/x-mixed-replace",
        "audio/",
        "video/",
    ];
    STREAMS.iter().any(|stream| has_type(content_type, stream))
}

/// Whether the content type begins with `prefix`, in any case.
#[inline]
pub(crate) fn has_type(content_type: Option<&HeaderValue>, prefix: &str) -> bool {
    let start = content_type.and_then(|value| value.as_bytes().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// Whether the content type is JSON's, or is missing and so may be.
pub(crate) fn may_be_json(content_type: Option<&HeaderValue>) -> bool {
    content_type.is_none_or(|value| {
        let essence = value.as_bytes().split(|&byte| byte == b';').next().unwrap_or_default();
        let end = essence.trim_ascii().last_chunk::<4>();
        end.is_some_and(|end| end.eq_ignore_ascii_case(b"json"))
    })
}

/// A request extension: responses that pass this test are not buffered, because a layer above can
/// continue them after a cut.
#[derive(Clone, Copy)]
pub(crate) struct Unbuffered(pub(crate) fn(http::StatusCode, &http::HeaderMap) -> bool);
