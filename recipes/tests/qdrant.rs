include!(concat!(env!("OUT_DIR"), "/Qdrant"));

use qdrant_client::qdrant::{CountPoints, CountResponse, CountResult};
use std::sync::{Arc, Mutex};
use tokio::time::{Duration, Instant};
use tonic::{Response, Status};
use tower_backstop::{VectorStore, preset};

#[tokio::test]
async fn a_count_rides_out_an_error_and_obeys_the_rate_limit_hint() {
    let mut limited = Status::resource_exhausted("Rate limiting exceeded");
    limited.metadata_mut().insert("retry-after", 1.into());
    let counted = CountResponse { result: Some(CountResult { count: 7 }), ..Default::default() };
    let script = Arc::new(Mutex::new(vec![
        Ok(counted),
        Err(limited),
        Err(Status::deadline_exceeded("slow")),
    ]));
    let handle = tower::service_fn(move |_: tonic::Request<CountPoints>| {
        std::future::ready(script.lock().unwrap().pop().unwrap().map(Response::new))
    });
    let router = axum::Router::new().fallback(async move |request: axum::extract::Request| {
        tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(handle, request).await
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });

    let qdrant = Qdrant::from_url(&url).skip_compatibility_check().build().unwrap();
    let preset =
        preset::vector_store(VectorStore::Qdrant).initial_backoff(Duration::from_millis(1));
    let start = Instant::now();
    assert_eq!(count(&preset, &qdrant).await.unwrap(), 7);
    assert!(start.elapsed() >= Duration::from_secs(1));
}
