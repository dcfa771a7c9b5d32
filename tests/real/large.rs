//! The servers that only `tests/real/run --large` installs.

use crate::process::{Nginx, Process, free_port, scratch};
use crate::support::net::{Server, client};
use crate::support::*;
use futures_util::future::join_all;
use http::Request;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tower_backstop::integration::Grpc;
use tower_backstop::{Attempts, Endpoints, Error, Overrides, Preset, Routes, VectorStore, preset};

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

/// The prompt tokens that servers have to read for six conversations, whose words are drawn from `seed`, and
/// the tokens that those conversations come to.
async fn tokens_read(preset: Preset, url: &str, seed: u64) -> (u64, u64) {
    let client = preset.service(client(false));
    let converse = async |number: u64| {
        let (mut rng, mut messages, mut read) =
            (fastrand::Rng::with_seed(seed + number), Vec::new(), 0);
        let mut length = 0;
        for _ in 0..20 {
            let words = ["red", "cat", "runs", "over", "blue", "hill", "and", "sleeps"];
            let text = Vec::from_iter((0..60).map(|_| rng.choice(words).unwrap())).join(" ");
            messages.push(json!({ "role": "user", "content": text }));
            let body = json!({ "messages": messages, "max_tokens": 4, "temperature": 0 });
            let request =
                Request::post(format!("{url}/v1/chat/completions")).body(body.to_string());
            let reply = crate::support::text(client.request(request.unwrap()).await.unwrap()).await;
            let reply: Value = serde_json::from_str(&reply.unwrap()).unwrap();
            read += reply["timings"]["prompt_n"].as_u64().unwrap();
            length = reply["usage"]["prompt_tokens"].as_u64().unwrap();
            messages.push(reply["choices"][0]["message"].clone());
            sleep(ms(rng.u64(..1000))).await;
        }
        (read, length)
    };
    join_all((0..6).map(converse))
        .await
        .into_iter()
        .fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
}

#[tokio::test]
#[ignore = "needs llama-server and nginx"]
async fn conversations_stay_with_their_caches() {
    let (ports, mut servers) = ([(); 3].map(|()| free_port()), Vec::new());
    let urls = ports.map(|port| format!("http://127.0.0.1:{port}"));
    for (port, url) in ports.iter().zip(&urls) {
        let arguments = format!(
            "-m ../../smol.gguf --host 127.0.0.1 --port {port} --offline -c 8192 -np 4 -t 1"
        );
        servers.push(Process::spawn(
            &scratch(&format!("llama-{}", servers.len())),
            "llama/bin/llama-server",
            &arguments,
        ));
        preset::local_llm()
            .service(client(false))
            .request(request(&format!("GET {url}/health")))
            .await
            .unwrap();
    }
    let upstream = ports.map(|port| format!("server 127.0.0.1:{port};")).concat();
    let upstream = format!("upstream models {{ least_conn; {upstream} }}");
    let location = "location / { proxy_pass http://models; proxy_read_timeout 600s; }";
    let nginx = Nginx::with_upstream("least-conn", 1, "", location, &upstream).await;
    let (behind_nginx, _) = tokens_read(preset::local_llm(), &nginx.url(""), 100).await;
    let list = Endpoints::balanced(urls.iter().map(|url| endpoints::at(url)));
    let (ours, length) = tokens_read(preset::local_llm().endpoints(list), &urls[0], 200).await;
    println!("{ours} prompt tokens read, against {behind_nginx} behind nginx, of {length} in all");
    // How often nginx happens on the right server depends on the machine's speed.
    assert!(ours <= length + length / 20 && 3 * ours <= 2 * behind_nginx);
}

#[tokio::test]
#[ignore = "needs LiteLLM"]
async fn a_batch_keeps_to_the_rate_limit_of_litellms_proxy() {
    let reply = json!({
        "id": "1", "object": "chat.completion", "created": 0, "model": "m",
        "choices": [{ "index": 0, "finish_reason": "stop", "message": { "role": "assistant", "content": "hi" } }],
        "usage": { "prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2 },
    });
    let model = Mock::new([status(200)
        .header("content-type", "application/json")
        .text(&reply.to_string())]);
    let (upstream, folder, port) = (Server::mock(&model).await, scratch("litellm"), free_port());
    let parameters = json!({ "model": "openai/m", "api_base": upstream.url("/v1"), "api_key": "none", "rpm": 30 });
    let config = json!({
        "model_list": [{ "model_name": "m", "litellm_params": parameters }],
        "router_settings": { "routing_strategy": "usage-based-routing-v2", "enable_pre_call_checks": true, "num_retries": 0 },
        "general_settings": { "master_key": "sk-test-only-0123456789" },
    });
    std::fs::write(folder.join("config.yaml"), config.to_string()).unwrap();
    let arguments = format!("--config config.yaml --host 127.0.0.1 --port {port}");
    let _proxy = Process::spawn(&folder, "litellm/bin/litellm", &arguments).listening(port).await;

    let client = preset::batch().routes(Routes::inference()).service(client(false));
    let call = async |_| {
        let body = json!({ "model": "m", "messages": [{ "role": "user", "content": "hi" }] });
        let request = request(&format!("POST http://127.0.0.1:{port}/v1/chat/completions"))
            .header("authorization", "Bearer sk-test-only-0123456789")
            .header("content-type", "application/json");
        let outcome = client.request(request.map(|_| body.to_string())).await;
        assert_eq!(outcome.as_ref().unwrap().status(), 200);
        attempts(&outcome).count()
    };
    let start = Instant::now();
    let workers = (0..5).map(async |_| {
        let mut requests = 0;
        for number in 0..14 {
            requests += call(number).await;
        }
        requests
    });
    let requests: u32 = join_all(workers).await.into_iter().sum();
    println!("{requests} requests for 70 calls at 30 a minute, in {:.0?}", start.elapsed());
    assert_eq!(model.seen().iter().filter(|seen| seen.head.method == "POST").count(), 70);
    assert!(requests < 2 * 70 && (secs(55)..secs(240)).contains(&start.elapsed()));
}
