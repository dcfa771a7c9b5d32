//! A preset under Qdrant's generated gRPC client.
//!
//! `cargo run --example grpc --features tonic`

mod support;

use qdrant_client::qdrant::points_client::PointsClient;
use qdrant_client::qdrant::{CountPoints, CountResponse, CountResult};
use tonic::transport::Endpoint;
use tonic::{Request, Response, Status};
use tower_backstop::integration::Grpc;
use tower_backstop::{VectorStore, preset};

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let channel = Endpoint::try_from(support::serve(qdrant()).await?)?.connect_lazy();

    let preset = preset::vector_store(VectorStore::Qdrant).on_retry(support::print_retry);
    let mut points = PointsClient::new(Grpc::new(preset, channel));

    let reply =
        points.count(CountPoints { collection_name: "demo".into(), ..Default::default() }).await?;
    println!("{} points", reply.into_inner().result.unwrap_or_default().count);
    Ok(())
}

/// A stand-in for Qdrant, whose shard is unavailable at first.
fn qdrant() -> axum::Router {
    let unavailable = support::first(1);
    let count = tower::service_fn(move |_: Request<CountPoints>| {
        let reply = CountResponse { result: Some(CountResult { count: 42 }), ..Default::default() };
        std::future::ready(if unavailable() {
            Err(Status::unavailable("shard"))
        } else {
            Ok(Response::new(reply))
        })
    });
    axum::Router::new().fallback(async move |request: axum::extract::Request| {
        tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(count, request).await
    })
}
