//! Request bodies that can be sent again, and response bodies that end on time.

mod held;
mod progress;
mod recording;
mod replay;
mod request;
mod response;
mod wait;

pub(crate) use progress::Progress;
pub(crate) use replay::Replay;
#[cfg(feature = "reqwest")]
pub(crate) use replay::ready_bytes;
pub use request::ReplayBody;
pub use response::ResponseBody;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

/// The most that a look at a failed response reads.
pub(crate) const HOLD_LIMIT: usize = 64 * 1024;
/// The most that is kept of a failed response between attempts.
pub(crate) const KEEP_LIMIT: usize = 256 * 1024;

/// Whether the content type is one that is consumed as it arrives.
pub(crate) fn is_stream(headers: &HeaderMap) -> bool {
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
    headers.get(CONTENT_TYPE).is_some_and(|value| {
        STREAMS.iter().any(|stream| {
            let start = value.as_bytes().get(..stream.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(stream.as_bytes()))
        })
    })
}
