//! Whether an inner service's error is transient, and whether its request ran.
//!
//! "Never sent" lets a write be repeated, so it takes positive evidence. Anything else may have run.

use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::error::{Error, ErrorKind, chain, describe};
use crate::core::failure::{Failure, Reach};
use http::Method;
use hyper_util::client::legacy;
use std::error::Error as StdError;
use std::io;
use std::time::Duration;
use tower::BoxError;
use tower::load_shed::error::Overloaded;

type Dyn<'a> = &'a (dyn StdError + 'static);

const UNSENT: &str = "connection closed before sending";

struct Class {
    kind: ErrorKind,
    transient: bool,
    reach: Reach,
    detail: Option<&'static str>,
}

impl Class {
    const UNKNOWN: Self = Self {
        kind: ErrorKind::Transport,
        transient: true,
        reach: Reach::MayHaveRun,
        detail: None,
    };

    fn never_sent(detail: &'static str) -> Self {
        Self { reach: Reach::NeverSent, detail: Some(detail), ..Self::UNKNOWN }
    }

    fn doubtful(detail: &'static str) -> Self {
        Self { detail: Some(detail), ..Self::UNKNOWN }
    }

    fn permanent(self) -> Self {
        Self { transient: false, ..self }
    }
}

/// The error of an attempt that was not sent to its endpoint, because it would have done harm there.
#[derive(Debug)]
pub(crate) struct Withheld(pub(crate) &'static str);

impl std::fmt::Display for Withheld {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Withheld {}

/// What the caller knows of an attempt, beyond its error.
#[derive(Clone, Copy, Default)]
pub(crate) struct Evidence {
    /// No client beneath follows redirects.
    pub(crate) no_redirects: bool,
    /// The transport has taken some of the request body.
    pub(crate) body_read: bool,
}

pub(crate) fn judge(source: BoxError, evidence: Evidence) -> (Error, Failure) {
    if let Some(ours) = Error::find(&*source) {
        let (kind, attempts, failure) = (ours.kind(), ours.attempts(), judged_beneath(ours));
        let error =
            Error::adopt(source, |source| Error::caused_by(kind, source).with_attempts(attempts));
        return (error, failure);
    }
    let source = match source.downcast::<Judged>() {
        Ok(judged) => return (judged.0, judged.1),
        Err(source) => source,
    };
    let class = recognise(&*source, evidence).unwrap_or(Class::UNKNOWN);
    let failure = failure(&class, &*source, evidence);
    let error = Error::caused_by(class.kind, source);
    (class.detail.into_iter().fold(error, Error::detail), failure)
}

/// The failure behind an error that one of our layers has judged already.
fn judged_beneath(error: &Error) -> Failure {
    let reach = if error.is_unsent() { Reach::NeverSent } else { Reach::MayHaveRun };
    let transient = error.attempts().stop != StopReason::NotTransient;
    Failure::new(Cause::Error(error.kind()), transient, reach)
}

/// Whether `error` may come from a later hop of a redirect, after the first one has run.
pub(crate) fn may_be_redirected(error: Dyn<'_>, evidence: Evidence) -> bool {
    !evidence.no_redirects && chain(error).any(follows_redirects)
}

fn recognise(error: Dyn<'_>, evidence: Evidence) -> Option<Class> {
    // The outermost link that says anything decides: a failing body can hold any error at all.
    chain(error).find_map(|error| classify(error, evidence)).or_else(|| bare_refusal(error))
}

fn failure(class: &Class, error: Dyn<'_>, evidence: Evidence) -> Failure {
    let reach = if may_be_redirected(error, evidence) { Reach::MayHaveRun } else { class.reach };
    Failure {
        unserved: chain(error).any(|error| error.is::<Withheld>()),
        // A unix socket does not exist until its server has bound it.
        starting_up: has_io(error, io::ErrorKind::ConnectionRefused)
            || (class.kind == ErrorKind::Connect && has_io(error, io::ErrorKind::NotFound)),
        ..Failure::new(Cause::Error(class.kind), class.transient, reach)
    }
}

/// Why a proxy that was asked for cannot be used. The text never quotes its URL.
#[derive(Debug)]
pub(crate) struct BadProxy(pub(crate) &'static str);

impl std::fmt::Display for BadProxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl StdError for BadProxy {}

/// Stands for an error that its owner keeps.
#[derive(Debug)]
pub(crate) struct Judged(Error, Failure);

impl Judged {
    /// `None` unless there is a network error in the chain.
    pub(crate) fn new(error: Dyn<'_>, evidence: Evidence) -> Option<Self> {
        if let Some(ours) = Error::find(error) {
            return Some(Self(ours.clone(), judged_beneath(ours)));
        }
        let is_network = |error: Dyn<'_>| {
            error.downcast_ref::<io::Error>().is_some_and(|io| describe(io.kind()).is_some())
        };
        let network = || {
            chain(error)
                .any(|error| is_network(error) || follows_redirects(error))
                .then_some(Class::UNKNOWN)
        };
        let class = recognise(error, evidence).or_else(network)?;
        Some(Self(Error::new(class.kind), failure(&class, error, evidence)))
    }

    pub(crate) fn with_attempts(self, attempts: Attempts) -> Self {
        Self(self.0.with_attempts(attempts), self.1)
    }

    /// For an error that nothing is known of.
    pub(crate) fn permanent() -> Self {
        let kind = ErrorKind::Transport;
        Self(Error::new(kind), Failure::new(Cause::Error(kind), false, Reach::MayHaveRun))
    }
}

impl std::fmt::Display for Judged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Judged {}

/// The error of a layer that makes one attempt, and may have redirects followed beneath it.
pub(crate) fn single_attempt(source: BoxError, method: &Method, mut attempts: Attempts) -> Error {
    let (mut error, failure) = judge(source, Evidence::default());
    if failure.reach != Reach::MayHaveRun {
        // A write may have run, and been redirected to the server that could not be reached.
        attempts.may_have_run &= !method.is_safe();
        error = error.unsent();
    }
    if !failure.transient {
        attempts.stop = StopReason::NotTransient;
    }
    error.with_attempts(attempts)
}

/// The error of an inner service's `poll_ready`.
pub(crate) fn not_ready(source: BoxError) -> Error {
    Error::adopt(source, |source| {
        let attempts = Attempts::single(false, Duration::ZERO, StopReason::NotTransient);
        Error::caused_by(ErrorKind::Transport, source)
            .detail("service not ready")
            .with_attempts(attempts)
    })
}

fn classify(error: Dyn<'_>, evidence: Evidence) -> Option<Class> {
    if let Some(&Withheld(why)) = error.downcast_ref() {
        return Some(Class::never_sent(why).permanent());
    }
    if let Some(error) = error.downcast_ref::<legacy::Error>() {
        return match error.source() {
            _ if error.is_connect() => Some(connect(error)),
            None => Some(Class::never_sent("invalid request").permanent()),
            // The client gives this kind, which shows only in its text, when hyper has handed the
            // whole request back.
            Some(_) if error.to_string().ends_with("(Canceled)") => Some(Class::never_sent(UNSENT)),
            Some(_) => None,
        };
    }
    if let Some(error) = error.downcast_ref::<hyper::Error>() {
        return match error.source() {
            _ if error.is_user() => Some(Class::doubtful("invalid request").permanent()),
            // Any other cancellation may be of an HTTP/2 stream whose HEADERS are out.
            Some(why) if error.is_canceled() && why.to_string() == "connection was not ready" => {
                Some(Class::never_sent(UNSENT))
            }
            _ if error.is_canceled() => Some(Class::doubtful("connection closed")),
            _ if error.is_parse() => Some(Class::doubtful("unreadable response")),
            Some(source) if source.is::<h2::Error>() => None,
            Some(_) => Some(Class::UNKNOWN),
            None => Some(Class::doubtful("connection closed")),
        };
    }
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        let refused = error.is_reset() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
        // h2 gives a stream this error only if the GOAWAY excludes it. But hyper also reports any
        // GOAWAY that it sees between queueing the HEADERS and starting on the body.
        let excluded = error.is_go_away() && evidence.body_read;
        return Some(match error.is_remote() && (refused || excluded) {
            true => Class::never_sent("HTTP/2 stream refused"),
            false => Class::doubtful("HTTP/2 stream reset"),
        });
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return Some(connect(error));
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        let invalid = error.is_builder() || error.is_redirect();
        return invalid.then(|| Class::doubtful("invalid URL or redirect").permanent());
    }
    error.is::<Overloaded>().then(|| Class::never_sent("load shed"))
}

fn connect(error: Dyn<'_>) -> Class {
    // hyper's connectors report a bad URI in words alone.
    let bad_uri = |error: Dyn<'_>| {
        let text = error.to_string();
        ["invalid URL", "unsupported scheme", "missing scheme", "invalid dns name"]
            .iter()
            .any(|start| text.starts_with(start))
    };
    // So does native-tls a rejection. The spaces keep a host name from matching.
    let rejected = |error: Dyn<'_>| {
        let text = error.to_string();
        ["certificate ", "wrong version number"].iter().any(|words| text.contains(words))
    };
    // hyper-util does not export the type of a tunnel's errors.
    let needs_password =
        |error: Dyn<'_>| error.to_string().ends_with("proxy authorization required");
    // Every rustls error arrives under this kind, whichever rustls version made it.
    let class = if has_io(error, io::ErrorKind::InvalidData) || chain(error).any(rejected) {
        Class::never_sent("TLS certificate or handshake rejected").permanent()
    } else if chain(error).any(bad_uri) {
        Class::never_sent("unsupported URI").permanent()
    } else if let Some(BadProxy(why)) = chain(error).find_map(|error| error.downcast_ref()) {
        Class::never_sent(why).permanent()
    } else if chain(error).any(needs_password) {
        Class::never_sent("the proxy wants credentials (407)").permanent()
    } else if chain(error).any(|error| error.to_string().starts_with("tunnel error")) {
        Class::never_sent("no tunnel through the proxy")
    } else {
        Class { reach: Reach::NeverSent, ..Class::UNKNOWN }
    };
    Class { kind: ErrorKind::Connect, ..class }
}

/// From a service that opens its own sockets. Inside an unknown wrapper it would prove nothing.
fn bare_refusal(error: Dyn<'_>) -> Option<Class> {
    let kind = error.downcast_ref::<io::Error>()?.kind();
    (kind == io::ErrorKind::ConnectionRefused).then(|| connect(error))
}

fn has_io(error: Dyn<'_>, kind: io::ErrorKind) -> bool {
    chain(error).filter_map(|error| error.downcast_ref::<io::Error>()).any(|io| io.kind() == kind)
}

/// reqwest reports a failure on a redirect's second leg as if it were the first.
fn follows_redirects(error: Dyn<'_>) -> bool {
    #[cfg(feature = "reqwest")]
    if error.is::<reqwest::Error>() {
        return true;
    }
    // Its words give it away where its type cannot: another version, or the feature off.
    error.to_string().starts_with("error sending request")
}
