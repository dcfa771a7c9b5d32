//! A channel for tonic's generated clients.

use crate::core::deadline::Deadline;
use crate::core::error::{Error, ErrorKind, chain};
use crate::core::sync::lock;
use crate::layers::endpoints::{Destination, Endpoint, Endpoints};
use crate::protocol::body::{Replay, ReplayBody};
use crate::protocol::grpc::{self, GrpcCall};
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body::Body;
use http_body_util::BodyExt;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use tonic::{Code, Status};
use tower::util::Oneshot;
use tower::{BoxError, Layer, Service};

/// A tonic channel that is wrapped in a preset or other layers, which then follow gRPC's rules for
/// retrying.
///
/// Pass it to a generated client's `new` or `with_interceptor`. With a preset, its type is
/// `Grpc<Backstop<GrpcChannel<Channel>>>`. See [Integrations](crate::guide::integrations) for an
/// example.
#[derive(Clone, Debug)]
pub struct Grpc<S> {
    inner: S,
    endpoints: Option<Endpoints>,
}

impl<S> Grpc<S> {
    crate::layers::accessors!(inner);

    /// Wraps `channel` in `layers`.
    pub fn new<C>(layers: impl Layer<GrpcChannel<C>, Service = S>, channel: C) -> Self {
        Self { inner: layers.layer(GrpcChannel { channel }), endpoints: None }
    }

    /// Creates a client that fails over between `endpoints`. `connect` makes a channel from each
    /// endpoint's base URL, and is called again for those that [`Endpoints::replace`] adds.
    ///
    /// A list of endpoints that is set on `layers` does not apply to gRPC calls, and a warning says so.
    /// With the `serde` feature, you can read [`Endpoints`] from a file and pass it here.
    ///
    /// # Panics
    /// If a base URL has a path.
    #[track_caller]
    pub fn with_endpoints<C>(
        layers: impl Layer<GrpcChannel<Channels<C>>, Service = S>,
        endpoints: Endpoints,
        connect: impl FnMut(Uri) -> C + Send + 'static,
    ) -> Self {
        let all = endpoints.current().all.clone();
        assert!(
            all.iter().all(|it| it.base.path() == "/"),
            "a gRPC endpoint's base URL must have no path"
        );
        let channels = Channels::new(&all, connect);
        Self { endpoints: Some(endpoints), ..Self::new(layers, channels) }
    }
}

impl<S, R> Service<Request<tonic::body::Body>> for Grpc<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>>,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<tonic::body::Body>;
    type Error = Status;
    type Future = GrpcFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.inner.poll_ready(cx).map_err(to_status)
    }

    fn call(&mut self, mut request: Request<tonic::body::Body>) -> Self::Future {
        if let Some(timeout) = grpc::parse_timeout(request.headers()) {
            Deadline::after(timeout).stamp(request.extensions_mut());
        }
        request.extensions_mut().insert(GrpcCall);
        if let Some(endpoints) = &self.endpoints {
            let mut uri = endpoints.current().first_base().clone().into_parts();
            uri.path_and_query = request.uri().path_and_query().cloned().or(uri.path_and_query);
            *request.uri_mut() = Uri::from_parts(uri).expect("it has every part");
            request.extensions_mut().insert(endpoints.clone());
        }
        GrpcFuture { inner: self.inner.call(request.map(Replay::whole_if_unary)) }
    }
}

pin_project! {
    /// The future returned by [`Grpc`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct GrpcFuture<F> {
        #[pin]
        inner: F,
    }
}

impl<F, R, E> Future for GrpcFuture<F>
where
    F: Future<Output = Result<Response<R>, E>>,
    E: Into<BoxError>,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<tonic::body::Body>, Status>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = ready!(self.project().inner.poll(cx)).map_err(to_status)?;
        Poll::Ready(Ok(response.map(|body| tonic::body::Body::new(body.map_err(to_status)))))
    }
}

fn to_status(error: impl Into<BoxError>) -> Status {
    let error = error.into();
    let Some(ours) = Error::find(&*error) else { return Status::from_error(error) };
    let code = match (ours.kind(), chain(ours).find_map(|error| error.downcast_ref::<Status>())) {
        _ if ours.is_timeout() => Code::DeadlineExceeded,
        (_, Some(status)) => status.code(),
        (ErrorKind::RateLimited, None) => Code::ResourceExhausted,
        (ErrorKind::RequestBody, None) => Code::Internal,
        _ => Code::Unavailable,
    };
    let mut status = Status::new(code, ours.to_string());
    status.set_source(Arc::new(ours.clone()));
    status
}

/// The service beneath the layers of a [`Grpc`]. It converts their request body to tonic's.
#[derive(Clone, Debug)]
pub struct GrpcChannel<C> {
    channel: C,
}

impl<S> GrpcChannel<S> {
    crate::layers::accessors!(channel);
}

impl<C: Service<Request<tonic::body::Body>>> Service<Request<ReplayBody>> for GrpcChannel<C> {
    type Response = C::Response;
    type Error = C::Error;
    type Future = C::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.channel.poll_ready(cx)
    }

    fn call(&mut self, request: Request<ReplayBody>) -> C::Future {
        self.channel.call(request.map(tonic::body::Body::new))
    }
}

/// The channels of [`Grpc::with_endpoints`], one for each endpoint.
#[derive(Clone)]
pub struct Channels<C> {
    connect: Arc<Mutex<dyn FnMut(Uri) -> C + Send>>,
    open: Arc<Mutex<Vec<(Uri, C)>>>,
}

crate::core::opaque_debug!(Channels<C>);

impl<C> Channels<C> {
    fn new(all: &[Endpoint], mut connect: impl FnMut(Uri) -> C + Send + 'static) -> Self {
        let open = all.iter().map(|it| (it.base.clone(), connect(it.base.clone()))).collect();
        Self { connect: Arc::new(Mutex::new(connect)), open: Arc::new(Mutex::new(open)) }
    }
}

impl<C: Clone> Channels<C> {
    /// The channel of an attempt. Opening a new one closes those whose endpoints have gone.
    fn of(&self, destination: Option<&Destination>) -> C {
        let base = destination.map(|it| &it.endpoint().base);
        let is_wanted = |(uri, _): &&(Uri, C)| base.is_none_or(|base| base == uri);
        if let Some((_, channel)) = lock(&self.open).iter().find(is_wanted) {
            return channel.clone();
        }
        let destination = destination.expect("any channel will do without one");
        let base = destination.endpoint().base.clone();
        let channel = lock(&self.connect)(base.clone());
        let mut open = lock(&self.open);
        open.retain(|(uri, _)| *uri != base && destination.all.iter().any(|it| it.base == *uri));
        open.push((base, channel.clone()));
        channel
    }
}

impl<C, B> Service<Request<B>> for Channels<C>
where
    C: Service<Request<B>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = C::Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<C::Response, BoxError>> + Send>>;

    /// Always ready, so that a channel that is stuck holds up only the attempts that are for it.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let channel = self.of(head.extensions.get());
        Box::pin(async move {
            Destination::enforce(&mut head)?;
            Oneshot::new(channel, Request::from_parts(head, body)).await.map_err(Into::into)
        })
    }
}
