//! The servers that only `tests/real/run --large` installs.

use crate::process::{Process, free_port, scratch};
use crate::support::net::client;
use crate::support::*;
use http::Request;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tower_backstop::integration::Grpc;
use tower_backstop::{Attempts, Error, Overrides, VectorStore, preset};

#[tokio::test]
#[ignore = "needs llama-server"]
async fn a_chat_rides_out_a_model_load_and_a_stream_outlives_the_attempt_timeout() {
    let port = free_port();
    let retries = Arc::new(Mutex::new(BTreeMap::new()));
    let new_client = || {
        let log = retries.clone();
        let preset = preset::local_llm().on_retry(move |_, cause, _| {
            *log.lock().unwrap().entry(cause.to_string()).or_insert(0) += 1
        });
        preset.service(client(false))
    };
    let client = new_client();
    let chat = |mut body: Value| {
        body["messages"] = json!([{ "role": "user", "content": "What is the capital of France?" }]);
        body["temperature"] = 0.into();
        Request::post(format!("http://127.0.0.1:{port}/v1/chat/completions"))
            .body(body.to_string())
            .unwrap()
    };

    let early = tokio::spawn(client.request(chat(json!({ "max_tokens": 20 }))));
    sleep(ms(200)).await;
    let arguments =
        format!("-m ../../smol.gguf --host 127.0.0.1 --port {port} --offline -c 1024 -np 1 -t 1");
    let _server = Process::spawn(&scratch("llama"), "llama/bin/llama-server", &arguments);
    // So small a model can load between two probes, so another client calls as soon as the port opens.
    let opened = async {
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            sleep(ms(2)).await;
        }
    };
    timeout(secs(60), opened).await.unwrap();
    let during_load = new_client().request(chat(json!({ "max_tokens": 20 }))).await;
    for outcome in [early.await.unwrap(), during_load] {
        println!("{}", attempts(&outcome));
        assert!(text(outcome.unwrap()).await.unwrap().contains("Paris"));
    }
    let retries = retries.lock().unwrap().clone();
    assert_eq!(Vec::from_iter(retries.keys()), ["could not connect", "status 503"]);

    let (start, limit) = (Instant::now(), secs(2));
    let request = chat(json!({ "stream": true, "max_tokens": 300, "ignore_eos": true }));
    let response =
        client.request(request.with(Overrides::new().attempt_timeout(limit))).await.unwrap();
    assert!(text(response).await.unwrap().trim_end().ends_with("[DONE]"));
    println!("the stream took {:.1?} under an attempt timeout of {limit:?}", start.elapsed());
    assert!(start.elapsed() > limit);
}

#[tokio::test]
#[ignore = "needs Milvus Lite"]
async fn grpc_calls_ride_out_the_start_of_milvus() {
    let port = free_port();
    let channel = Endpoint::try_from(format!("http://127.0.0.1:{port}")).unwrap().connect_lazy();
    let preset = preset::vector_store(VectorStore::Milvus).startup_wait(secs(60)).budget(secs(60));
    let client = tonic::client::Grpc::new(Grpc::new(preset.max_backoff(secs(1)), channel));
    // An empty message is valid for every method, and `()` reads any reply.
    let call = async |method: &str| -> Result<Attempts, Status> {
        let (mut client, path) =
            (client.clone(), format!("/milvus.proto.milvus.MilvusService/{method}"));
        client.ready().await?;
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        let reply = client.unary(tonic::Request::new(()), path.parse().unwrap(), codec).await?;
        Ok(*reply.extensions().get().unwrap())
    };

    let arguments = format!("server --data-dir data --host 127.0.0.1 --port {port}");
    let server = Process::spawn(&scratch("milvus"), "milvus/bin/milvus-lite", &arguments);
    let attempts = call("ShowCollections").await.unwrap();
    println!("{attempts}");
    assert!(attempts.count() > 1);
    assert_eq!(call("HasCollection").await.unwrap().count(), 1);
    let unknown = call("NoSuchMethod").await.unwrap_err();
    assert!(unknown.code() == Code::Unimplemented && Error::find(&unknown).is_none());

    drop(server);
    let down = tower_backstop::Deadline::after(secs(1)).scope(call("Query")).await.unwrap_err();
    assert!(down.code() == Code::Unavailable && Error::find(&down).unwrap().attempts().count() > 1);
}
