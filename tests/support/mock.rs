use super::{Piece, Pieces, data, ms, pieces};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service};

/// How a [`Mock`] answers one request.
#[derive(Clone, Debug)]
pub struct Step {
    answer: Result<u16, io::ErrorKind>,
    delay: u64,
    headers: HeaderMap,
    body: Vec<Piece>,
    length: Option<u64>,
}

pub fn status(status: u16) -> Step {
    Step { answer: Ok(status), delay: 0, headers: HeaderMap::new(), body: Vec::new(), length: None }
}

pub fn hang() -> Step {
    status(200).after(1_000_000_000)
}

/// A failure after the request was sent.
pub fn reset() -> Step {
    Step { answer: Err(io::ErrorKind::ConnectionReset), ..status(0) }
}

/// A failure before the request was sent.
pub fn refused() -> Step {
    Step { answer: Err(io::ErrorKind::ConnectionRefused), ..status(0) }
}

impl Step {
    pub fn after(self, delay: u64) -> Self {
        Self { delay, ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, value.as_ref().try_into().unwrap());
        self
    }

    pub fn hint(self, retry_after: &str) -> Self {
        self.header("retry-after", retry_after)
    }

    pub fn body(self, body: impl Into<Vec<Piece>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn text(self, text: &str) -> Self {
        self.body([data(text)])
    }

    pub fn length(self, length: u64) -> Self {
        Self { length: Some(length), ..self }.header("content-length", length.to_string())
    }

    pub async fn play(self) -> Result<Response<Pieces>, BoxError> {
        if self.delay > 0 {
            sleep(ms(self.delay)).await;
        }
        let status = self.answer.map_err(|kind| io::Error::new(kind, "inner-secret"))?;
        let mut response =
            Response::builder().status(status).body(pieces(self.body).sized(self.length))?;
        *response.headers_mut() = self.headers;
        Ok(response)
    }
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// Milliseconds since the mock was made.
    pub at: u64,
    pub head: Parts,
    /// The body and its trailers, once they have arrived whole.
    pub body: Option<(Bytes, Option<HeaderMap>)>,
}

/// A service that reads each request, and answers with its next step. The last step repeats.
#[derive(Clone)]
pub struct Mock {
    steps: Arc<[Step]>,
    seen: Arc<Mutex<Vec<Seen>>>,
    start: Instant,
}

impl Mock {
    pub fn new(steps: impl Into<Arc<[Step]>>) -> Self {
        Self { steps: steps.into(), seen: Arc::default(), start: Instant::now() }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn times(&self) -> Vec<u64> {
        self.seen.lock().unwrap().iter().map(|seen| seen.at).collect()
    }

    /// One header of each request, or "" where it is missing.
    pub fn headers(&self, name: &str) -> Vec<String> {
        let value =
            |seen: Seen| seen.head.headers.get(name).map(|value| value.to_str().unwrap().into());
        self.seen().into_iter().map(|seen| value(seen).unwrap_or_default()).collect()
    }

    pub fn now(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }
}

impl<B> Service<Request<B>> for Mock
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Pieces>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Pieces>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        let mut seen = self.seen.lock().unwrap();
        let (index, log) = (seen.len(), self.seen.clone());
        seen.push(Seen { at: self.now(), head, body: None });
        let step = self.steps[index.min(self.steps.len() - 1)].clone();
        Box::pin(async move {
            let body = body.collect().await.map_err(Into::into)?;
            let trailers = body.trailers().cloned();
            log.lock().unwrap()[index].body = Some((body.to_bytes(), trailers));
            step.play().await
        })
    }
}
