use super::future::{Plan, ResponseFuture};
use super::history::History;
use crate::core::sync::lock;
use crate::layers::policy::KeyFn;
use crate::limits::table::Table;
use crate::protocol::body::{Replay, ReplayBody};
use crate::protocol::origin::origin;
use crate::protocol::repeat::{DeclaredBeneath, Repeat, strictest};
use crate::protocol::routes::{Content, Routes};
use crate::providers::prompt::Prompt;
use bytes::Bytes;
use http::header::UPGRADE;
use http::request::Parts;
use http::{Request, Response};
use http_body::Body;
use std::cell::LazyCell;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use tower::{BoxError, Layer, Service};

/// Reduces tail latency by sending a second copy of a read that is slower than usual.
///
/// It returns the first good response and cancels the other request. Unlike `tower::hedge`, it adds
/// less than 5% to the load even when every read becomes slow. Put it beneath the retry layer.
///
/// ```
/// # use tower::ServiceBuilder;
/// # use tower_backstop::{HedgeLayer, VectorStore, preset};
/// let layers = ServiceBuilder::new()
///     .layer(preset::vector_store(VectorStore::Qdrant))
///     .layer(HedgeLayer::default());
/// ```
///
/// Only reads are hedged. A request is a read if its method is safe, or if it is declared as
/// [`Repeat::Read`] in its extensions or a route table, including those of the retry layer above. See
/// [Retry storms and hedging](crate::guide::many_callers) for the details.
#[derive(Clone, Default)]
#[must_use]
pub struct HedgeLayer {
    settings: Arc<Settings>,
}

#[derive(Clone, Default)]
struct Settings {
    routes: Vec<Routes>,
    key: Option<KeyFn>,
    histories: Arc<Mutex<Table<Arc<Mutex<History>>>>>,
}

impl HedgeLayer {
    /// Adds a route table that says which requests are reads. If it disagrees with a retry
    /// layer's table, the stricter one applies.
    pub fn routes(mut self, routes: impl Into<Routes>) -> Self {
        Arc::make_mut(&mut self.settings).routes.push(routes.into());
        self
    }

    /// Groups requests by a key of your own. Each key has its own latency history and its own limit
    /// on hedges. By default the key is the request's origin.
    pub fn key_by(mut self, key: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.settings).key = Some(Arc::new(key));
        self
    }

    /// Whether a request that has a [`history`](Self::history) is still a read, now that its body is
    /// known and a retry layer beneath has seen it.
    pub(super) fn is_read(&self, head: &Parts, body: &Replay) -> bool {
        let content = LazyCell::new(|| body.bytes().map(|body| Prompt::read(&body).content));
        let own = Repeat::declared(head, &self.settings.routes, || content.unwrap_or_default());
        let beneath = head.extensions.get().and_then(DeclaredBeneath::get);
        strictest([own, beneath]).map_or(head.method.is_safe(), |repeat| repeat == Repeat::Read)
    }

    /// The history of a request's key, if the request is a read.
    fn history(&self, head: &Parts) -> Option<Arc<Mutex<History>>> {
        // A body that could change the answer is read only if a hedge falls due.
        let declared = Repeat::declared(head, &self.settings.routes, || Content::Prompt);
        let read = declared.map_or(head.method.is_safe(), |repeat| repeat == Repeat::Read);
        (read && !head.headers.contains_key(UPGRADE)).then(|| {
            let key = self.settings.key.as_ref().map_or_else(|| origin(head), |key| key(head));
            let mut histories = lock(&self.settings.histories);
            let id = histories.id(&key);
            histories.entry(id, Arc::default).clone()
        })
    }
}

crate::core::opaque_debug!(HedgeLayer);

impl<S> Layer<S> for HedgeLayer {
    type Service = Hedge<S>;

    fn layer(&self, inner: S) -> Hedge<S> {
        Hedge { inner, layer: self.clone() }
    }
}

/// A client that is wrapped in a [`HedgeLayer`]. It returns the inner service's responses and
/// errors.
#[derive(Clone, Debug)]
pub struct Hedge<S> {
    inner: S,
    layer: HedgeLayer,
}

impl<S> Hedge<S> {
    crate::layers::accessors!(inner);
}

impl<S, B, R> Service<Request<B>> for Hedge<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = ResponseFuture<S, S::Future, Result<Response<R>, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let replay = Replay::new(body, Replay::DEFAULT_LIMIT);
        let Some(history) = self.layer.history(&head) else {
            return ResponseFuture::new(
                self.inner.call(Request::from_parts(head, replay.into_body())),
                None,
            );
        };
        DeclaredBeneath::ask(&mut head);
        let first = self.inner.call(Request::from_parts(head.clone(), replay.next_body()));
        let service = self.inner.clone();
        ResponseFuture::new(
            first,
            Some(Plan::new(service, self.layer.clone(), head, replay, history)),
        )
    }
}
