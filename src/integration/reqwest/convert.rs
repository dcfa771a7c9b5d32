//! Conversions between reqwest's requests, responses and errors and those of `http`.

use crate::core::deadline::Deadline;
use crate::core::error::{Error, chain};
use crate::protocol::body::{Replay, ReplayBody, ready_bytes};
use bytes::Bytes;
use http::request::Parts;
use http::response::Builder;
use http::{Extensions, Method, Request, Response, Uri};
use http_body::Body;
use http_body_util::BodyExt;
use reqwest::{ResponseBuilderExt, Url};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, io, mem};
use tower::BoxError;

/// What reqwest's request has, and that of `http` has no place for.
pub(super) struct Target {
    url: Url,
    /// `url` as the layers were given it. While that is unchanged, it need not be parsed again.
    uri: Uri,
    pub(super) timeout: Option<Duration>,
    /// If this is set, `timeout` is for the whole call, and runs out then.
    pub(super) deadline: Option<Deadline>,
}

impl Target {
    /// reqwest's request for `head`, made from `template` if there is one.
    pub(super) fn request(
        &self,
        head: &mut Parts,
        body: reqwest::Body,
        template: Option<reqwest::Request>,
    ) -> Result<reqwest::Request, BoxError> {
        let edited = (head.uri != self.uri).then(|| head.uri.to_string().parse());
        let url = edited.unwrap_or_else(|| Ok(self.url.clone()))?;
        let mut request = match template {
            Some(mut request) => {
                *request.url_mut() = url;
                request
            }
            None => reqwest::Request::new(Method::GET, url),
        };
        (*request.method_mut(), *request.version_mut()) = (head.method.clone(), head.version);
        (*request.headers_mut(), *request.body_mut()) = (mem::take(&mut head.headers), Some(body));
        *request.timeout_mut() =
            self.deadline.map(|deadline| deadline.remaining()).or(self.timeout);
        Ok(request)
    }

    /// Whether a response from `url` shows that the request for `uri` was redirected.
    pub(super) fn has_moved(&self, uri: &Uri, url: &Url) -> bool {
        // reqwest drops the fragment, which is never sent.
        let same = |sent: &Url| sent.as_str().split('#').next() == url.as_str().split('#').next();
        !if *uri == self.uri {
            same(&self.url)
        } else {
            uri.to_string().parse().is_ok_and(|sent| same(&sent))
        }
    }
}

pub(super) fn to_http(
    request: reqwest::Request,
    extensions: &Extensions,
) -> reqwest_middleware::Result<(Request<ReplayBody>, Target)> {
    let (url, timeout) = (request.url().clone(), request.timeout().copied());
    let mut request = Request::try_from(request).map_err(reqwest::Error::without_url)?;
    request.extensions_mut().extend(extensions.clone());
    let target = Target { url, uri: request.uri().clone(), timeout, deadline: None };
    Ok((
        request.map(|body| {
            if body.as_bytes().is_some() {
                ready_bytes(body).into()
            } else {
                Replay::new(body, 0).into_body()
            }
        }),
        target,
    ))
}

pub(super) fn from_reqwest(mut response: reqwest::Response) -> Response<reqwest::Body> {
    // Conversion loses the URL, and only a builder can put it into the extensions.
    let mut carrier = Response::builder();
    let swap = |carrier: &mut Builder, response: &mut reqwest::Response| {
        mem::swap(carrier.extensions_mut().expect("nothing was set"), response.extensions_mut());
    };
    swap(&mut carrier, &mut response);
    swap(&mut carrier.url(response.url().clone()), &mut response);
    response.into()
}

pub(super) fn to_reqwest<B>(response: Response<B>) -> reqwest::Response
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    response.map(|body| reqwest::Body::wrap(body.map_err(|error| as_timeout(error.into())))).into()
}

pub(super) fn to_middleware_error(error: impl Into<BoxError>) -> reqwest_middleware::Error {
    let error = match error.into().downcast::<Error>() {
        Ok(ours) if !is_timeout(&ours) => {
            let message = chain(&*ours).find_map(|error| match error.downcast_ref()? {
                reqwest_middleware::Error::Middleware(inner) => Some(inner.to_string()),
                reqwest_middleware::Error::Reqwest(_) => None,
            });
            return match message {
                Some(message) => {
                    reqwest_middleware::Error::middleware(FromMiddleware { message, source: *ours })
                }
                None => reqwest_middleware::Error::middleware(*ours),
            };
        }
        Ok(timeout) => timeout,
        // A hedge passes on the errors of the chain beneath it.
        Err(other) => match other.downcast::<reqwest::Error>() {
            Ok(error) => return (*error).into(),
            Err(other) => {
                let wrap = |other| reqwest_middleware::Error::middleware(io::Error::other(other));
                return other.downcast().map_or_else(wrap, |error| *error);
            }
        },
    };
    // Only a `reqwest::Error` answers `is_timeout()`, and only a failing body can make one.
    let failing = http_body_util::Empty::<Bytes>::new()
        .map_err(|never| match never {})
        .with_trailers(std::future::ready(Some(Err(as_timeout(error)))));
    match pin!(reqwest::Body::wrap(failing)).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Err(error))) => error.into(),
        _ => unreachable!("that body fails at once"),
    }
}

/// Puts a timeout of ours inside the one kind of error that reqwest takes for a timeout.
fn as_timeout(error: BoxError) -> BoxError {
    match error.downcast_ref().is_some_and(is_timeout) {
        true => io::Error::new(io::ErrorKind::TimedOut, error).into(),
        false => error,
    }
}

/// Whether it is a timeout of ours, or of reqwest's own.
fn is_timeout(error: &Error) -> bool {
    error.is_timeout()
        || chain(error).filter_map(|error| error.downcast_ref()).any(reqwest::Error::is_timeout)
}

/// The failure of middleware further in, in that middleware's own words.
#[derive(Debug)]
struct FromMiddleware {
    message: String,
    source: Error,
}

impl fmt::Display for FromMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for FromMiddleware {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.source)
    }
}
