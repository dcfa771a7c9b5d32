//! Mock servers for a list of endpoints, named `s0`, `s1` and so on.

use super::{Mock, Pieces, Step, attempts};
use http::{Request, Response};
use std::sync::Arc;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};
use tower_backstop::{Endpoint, Error, ReplayBody};

pub type Servers = BoxCloneSyncService<Request<ReplayBody>, Response<Pieces>, BoxError>;

/// Answers a request to `http://s<n>` with what `step` gives for n, the request and the second.
pub fn servers(
    step: impl Fn(usize, &Request<ReplayBody>, f64) -> Step + Send + Sync + 'static,
) -> Servers {
    let (step, start) = (Arc::new(step), Instant::now());
    BoxCloneSyncService::new(service_fn(move |request: Request<ReplayBody>| {
        step(index(&request), &request, start.elapsed().as_secs_f64()).play()
    }))
}

pub fn index<B>(request: &Request<B>) -> usize {
    request.uri().host().unwrap()[1..].parse().unwrap()
}

pub fn mocks<const N: usize>(scripts: [&[Step]; N]) -> (Servers, [Mock; N]) {
    let mocks = scripts.map(Mock::new);
    let all = mocks.clone();
    (
        BoxCloneSyncService::new(service_fn(move |request| {
            all[index(&request)].clone().oneshot(request)
        })),
        mocks,
    )
}

pub fn at(url: &str) -> Endpoint {
    Endpoint::new(url.parse().unwrap())
}

pub fn numbered(count: usize) -> impl Iterator<Item = Endpoint> {
    (0..count).map(|n| at(&format!("http://s{n}")))
}

/// The same, each with a key of its own.
pub fn keyed(count: usize) -> impl Iterator<Item = Endpoint> {
    numbered(count).enumerate().map(|(n, endpoint)| endpoint.header("api-key", n.to_string()))
}

pub fn to(method: &str, url: &str) -> Request<String> {
    Request::builder().method(method).uri(url).body(String::new()).unwrap()
}

pub fn read() -> Request<String> {
    to("GET", "http://s0/")
}

pub fn answered<B>(outcome: &Result<Response<B>, Error>) -> Option<usize> {
    outcome
        .as_ref()
        .ok()
        .filter(|response| response.status() == 200)
        .and(attempts(outcome).endpoint())
}
