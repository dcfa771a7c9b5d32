//! Where a download stands, and whether a response continues it. Nothing here waits.

use crate::protocol::hint::date;
use http::header::{
    ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, IF_RANGE,
    LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use std::time::Duration;

#[derive(Clone, Debug)]
pub(super) struct Download {
    /// A strong validator, and the header that it came in.
    validator: (HeaderName, HeaderValue),
    /// Compared even where it is not fit to be the validator.
    tag: Option<HeaderValue>,
    encoding: Option<HeaderValue>,
    /// The length of the whole resource.
    total: Option<u64>,
    /// The offset of the next byte.
    pub(super) offset: u64,
    /// The offset at which the caller has everything that it asked for.
    end: Option<u64>,
    /// The offset at which the current response is to end.
    part_end: Option<u64>,
    /// How much of the current response the caller already has.
    pub(super) skip: u64,
}

/// Why a response does not continue the download.
#[derive(Debug, PartialEq)]
pub(super) enum Mismatch {
    Changed,
    Unusable,
}

impl Download {
    /// The download that a response begins, if it could be resumed safely.
    pub(super) fn begin(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let (offset, end, total) = match status {
            StatusCode::OK => {
                let length =
                    headers.get(CONTENT_LENGTH).and_then(|value| number(value.to_str().ok()?));
                (0, length, length)
            }
            StatusCode::PARTIAL_CONTENT => {
                let (range, total) = content_range(headers)?;
                (range?.0, Some(range?.1), total)
            }
            _ => return None,
        };
        let validator = strong_validator(headers)?;
        let encoding = headers.get(CONTENT_ENCODING).cloned();
        let refuses = headers.get(ACCEPT_RANGES).is_some_and(|value| value == "none");
        let tag = headers.get(ETAG).cloned();
        (!refuses).then_some(Self {
            validator,
            tag,
            encoding,
            total,
            offset,
            end,
            part_end: end,
            skip: 0,
        })
    }

    /// Whether the response to a first request, or to a resume, is one whose bytes can be kept.
    pub(super) fn is_resumable(status: StatusCode, headers: &HeaderMap) -> bool {
        status == StatusCode::PARTIAL_CONTENT || Self::begin(status, headers).is_some()
    }

    /// The bytes still to come, if that is known.
    pub(super) fn remaining(&self) -> Option<u64> {
        self.end.map(|end| end - self.offset)
    }

    /// Counts bytes, unless they are more than the response said it would hold.
    pub(super) fn advance(&mut self, bytes: usize) -> bool {
        let offset = self.offset.checked_add(bytes as u64);
        let offset = offset.filter(|&offset| self.part_end.is_none_or(|end| offset <= end));
        offset.inspect(|&offset| self.offset = offset).is_some()
    }

    /// Asks for the rest.
    pub(super) fn ask(&self, headers: &mut HeaderMap) {
        let last = self.end.filter(|_| self.end != self.total).map(|end| (end - 1).to_string());
        let range = format!("bytes={}-{}", self.offset, last.unwrap_or_default());
        headers.insert(RANGE, range.try_into().expect("digits and punctuation"));
        headers.insert(IF_RANGE, self.validator.1.clone());
    }

    /// Takes on the answer to [`ask`](Self::ask), if it is the very next bytes of the same resource.
    pub(super) fn accept(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Result<(), Mismatch> {
        let (name, validator) = &self.validator;
        let same = headers.get(name).map(|value| value == validator);
        // Some servers quote a tag in one response and not in the next.
        let bare = |tag: &HeaderValue| {
            tag.as_bytes().iter().copied().filter(|&byte| byte != b'"').collect::<Vec<_>>()
        };
        let retagged =
            self.tag.as_ref().zip(headers.get(ETAG)).is_some_and(|(a, b)| bare(a) != bare(b));
        if (same == Some(false) || retagged) && status.is_success() {
            return Err(Mismatch::Changed);
        }
        self.skip = 0;
        // The server ignores ranges, and has sent the same version again from its start.
        if let Some(again) = Self::begin(status, headers).filter(|_| status == StatusCode::OK)
            && (same, &again.encoding, again.total) == (Some(true), &self.encoding, self.total)
            && self.end == self.total
        {
            (self.skip, self.part_end) = (self.offset, self.end);
            return Ok(());
        }
        let (range, total) = content_range(headers).ok_or(Mismatch::Unusable)?;
        if self.total.zip(total).is_some_and(|(known, total)| known != total) {
            return Err(Mismatch::Changed);
        }
        let end = self.end.or(total).ok_or(Mismatch::Unusable)?;
        let part_end = match (status, range) {
            // A body of unknown length was cut after its last byte.
            (StatusCode::RANGE_NOT_SATISFIABLE, None)
                if end == self.offset && same != Some(false) =>
            {
                end
            }
            (StatusCode::PARTIAL_CONTENT, Some((start, part_end)))
                if start == self.offset
                    && part_end <= end
                    // A 206 repeats its tag, but may leave out its date.
                    && same.unwrap_or(name == LAST_MODIFIED)
                    && headers.get(CONTENT_ENCODING) == self.encoding.as_ref() =>
            {
                part_end
            }
            _ => return Err(Mismatch::Unusable),
        };
        (self.total, self.end, self.part_end) = (self.total.or(total), Some(end), Some(part_end));
        Ok(())
    }
}

fn strong_validator(headers: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    match headers.get(ETAG) {
        Some(tag) if tag.as_bytes().starts_with(b"\"") => return Some((ETAG, tag.clone())),
        Some(tag) if tag.as_bytes().starts_with(b"W/") => return None,
        // A tag with no quotes, as Azure sends, cannot go in `If-Range`.
        _ => {}
    }
    // Within its own second, a date could stand for two versions.
    let age = date(headers, DATE)?.duration_since(date(headers, LAST_MODIFIED)?).ok()?;
    (age >= Duration::from_secs(1)).then(|| (LAST_MODIFIED, headers[LAST_MODIFIED].clone()))
}

/// Start and end (exclusive), and the whole length. Either may be `*`.
type ContentRange = (Option<(u64, u64)>, Option<u64>);

fn content_range(headers: &HeaderMap) -> Option<ContentRange> {
    let text = headers.get(CONTENT_RANGE)?.to_str().ok()?;
    let (range, total) = text.strip_prefix("bytes ")?.split_once('/')?;
    let total = if total == "*" { None } else { Some(number(total)?) };
    if range == "*" {
        return Some((None, total));
    }
    let (first, last) = range.split_once('-')?;
    let (start, end) = (number(first)?, number(last)?.checked_add(1)?);
    (start < end && total.is_none_or(|total| end <= total)).then_some((Some((start, end)), total))
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
