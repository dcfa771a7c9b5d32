use crate::process::{Nginx, Process, free_port, scratch};
use crate::proxy::lossy;
use crate::support::net::client;
use crate::support::*;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tower_backstop::{Attempts, Error, StopReason, VectorStore, preset};

pub const COLLECTIONS: &str =
    "/api/v2/tenants/default_tenant/databases/default_database/collections";
const VECTORS: usize = 10_000;
const BATCH: usize = 100;

pub fn vector(id: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(id as u64);
    (0..8).map(|_| rng.f32()).collect()
}

pub async fn json<B: http_body::Body<Error = Error>>(outcome: Result<Response<B>, Error>) -> Value {
    let response = outcome.unwrap();
    let attempts = response.extensions().get::<Attempts>().copied();
    let (status, body) = (response.status(), text(response).await.unwrap());
    assert!(status.is_success(), "{status} after {attempts:?}: {body}");
    serde_json::from_str(&body).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chroma and nginx"]
async fn every_vector_is_stored_once_through_limits_lost_replies_and_a_restart() {
    let (folder, port) = (scratch("chroma"), free_port());
    let start = || {
        Process::spawn(
            &folder,
            "chroma/bin/chroma",
            &format!("run --host 127.0.0.1 --port {port} --path data"),
        )
    };
    let chroma = start().listening(port).await;
    let location = format!(
        "location / {{ limit_req zone=limit burst=4 nodelay; error_page 429 @later; proxy_pass http://127.0.0.1:{port}; }}"
    );
    let nginx = Nginx::start("chroma-nginx", 20, "", &location).await;

    // Of the successful replies, one in this many is lost.
    let (lose_one_in, replies) = (Arc::new(AtomicUsize::new(usize::MAX)), AtomicUsize::new(1));
    let period = lose_one_in.clone();
    let keep = move |piece: &[u8], _| {
        !piece.starts_with(b"HTTP/1.1 20")
            || replies.fetch_add(1, SeqCst) % period.load(SeqCst) != 0
    };
    let proxy = lossy(nginx.port, keep).await;

    let retries = Arc::new(std::sync::Mutex::new(std::collections::BTreeMap::new()));
    let log = retries.clone();
    let preset = preset::vector_store(VectorStore::Chroma)
        .max_attempts(15)
        .max_backoff(secs(2))
        .budget(secs(120));
    let preset = preset.on_retry(move |_, cause, _| {
        *log.lock().unwrap().entry(cause.to_string()).or_insert(0) += 1
    });
    let client = preset.service(client(false));
    let post = |path: &str, body: Value| {
        let request = Request::post(proxy.url(&format!("{COLLECTIONS}{path}")))
            .header("content-type", "application/json");
        client.request(request.body(body.to_string()).unwrap())
    };
    let collection = json(post("", json!({ "name": "test" })).await).await;
    let call = |action: &str, body| {
        post(&format!("/{}/{action}", collection["id"].as_str().unwrap()), body)
    };
    let stored = async || {
        let ids = json(call("get", json!({ "include": [] })).await).await["ids"].take();
        let mut ids: Vec<usize> = ids
            .as_array()
            .unwrap()
            .iter()
            .map(|id| id.as_str().unwrap().parse().unwrap())
            .collect();
        ids.sort_unstable();
        ids
    };

    lose_one_in.store(7, SeqCst);
    let upsert = |first: usize| {
        let ids = first..first + BATCH;
        let (names, vectors): (Vec<_>, Vec<_>) = ids.map(|id| (id.to_string(), vector(id))).unzip();
        call(
            "upsert",
            json!({ "ids": names, "embeddings": vectors, "metadatas": vec![json!({ "k": 1 }); BATCH] }),
        )
    };
    let mut upserts = stream::iter((0..VECTORS).step_by(BATCH))
        .map(upsert)
        .buffer_unordered(8)
        .then(json)
        .boxed_local();
    upserts.by_ref().take(VECTORS / BATCH / 2).count().await;
    drop(chroma);
    let restart = async {
        while !retries.lock().unwrap().contains_key("status 502") {
            tokio::time::sleep(ms(50)).await;
        }
        start()
    };
    let (_, _chroma) = tokio::join!(upserts.count(), restart);
    assert_eq!(stored().await, Vec::from_iter(0..VECTORS));
    for id in (0..VECTORS).step_by(250) {
        let found =
            json(call("query", json!({ "query_embeddings": [vector(id)], "n_results": 1 })).await)
                .await;
        assert_eq!(found["ids"][0][0], id.to_string());
    }

    lose_one_in.store(1, SeqCst);
    let lost =
        call("delete", json!({ "where": { "k": 1 }, "limit": 1 })).await.unwrap_err().attempts();
    assert_eq!((lost.stop_reason(), lost.may_have_run()), (StopReason::NotRepeatable, true));
    lose_one_in.store(usize::MAX, SeqCst);
    assert_eq!(stored().await.len(), VECTORS - 1);

    let retries = retries.lock().unwrap();
    println!("retries: {retries:?}");
    assert!(
        ["status 429", "status 502", "request failed"]
            .iter()
            .all(|cause| retries.contains_key(*cause))
    );
}
