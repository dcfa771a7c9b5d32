//! A tonic server with no generated code, whose every method takes and gives a stream.

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use qdrant_client::qdrant::{CountPoints, CountResponse, CountResult};
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

pub type Replies = BoxStream<'static, Result<CountResponse, Status>>;
pub type Answer = BoxFuture<'static, Result<Response<Replies>, Status>>;

pub fn counted(count: u64) -> CountResponse {
    CountResponse { result: Some(CountResult { count }), ..Default::default() }
}

pub fn named(name: impl Into<String>) -> CountPoints {
    CountPoints { collection_name: name.into(), ..Default::default() }
}

pub fn router(
    handle: impl Fn(Request<Streaming<CountPoints>>) -> Answer + Clone + Send + Sync + 'static,
) -> axum::Router {
    axum::Router::new().fallback(async move |request: axum::extract::Request| {
        let mut grpc =
            tonic::server::Grpc::new(ProstCodec::default()).max_decoding_message_size(usize::MAX);
        grpc.streaming(tower::service_fn(handle), request).await
    })
}
