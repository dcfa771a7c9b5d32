include!(concat!(env!("OUT_DIR"), "/Chroma"));

use chroma::client::{ChromaHttpClient, ChromaHttpClientOptions, ChromaRetryOptions};
use std::path::Path;
use tokio::process::Command;
use tower_backstop::{StopReason, VectorStore, preset};

#[tokio::test]
#[ignore = "needs the Chroma that tests/real/run installs"]
async fn the_official_client_rides_out_a_start_and_a_restart() {
    let servers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/real/.servers");
    let folder = servers.join("run/official-chroma");
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let start = || {
        let mut command = Command::new(servers.join("chroma/bin/chroma"));
        command.args(["run", "--host", "127.0.0.1", "--path", "data", "--port", &port.to_string()]);
        command.current_dir(&folder).env("ANONYMIZED_TELEMETRY", "False");
        command.stdout(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap()
    };
    let client = ChromaHttpClient::new(ChromaHttpClientOptions {
        endpoint: format!("http://127.0.0.1:{port}").parse().unwrap(),
        retry_options: ChromaRetryOptions { max_retries: 0, ..Default::default() },
        tenant_id: Some("default_tenant".into()),
        database_name: Some("default_database".into()),
        ..Default::default()
    });
    let minute = std::time::Duration::from_secs(60);
    let preset = preset::vector_store(VectorStore::Chroma).budget(minute).startup_wait(minute);

    let mut server = start();
    let create = || client.get_or_create_collection("docs", None, None);
    let docs = preset.run_with(Repeat::Idempotent, diagnose_chroma, create).await.unwrap();
    assert!(docs.attempts.count() > 1);
    upsert(&preset, &docs.value, "a", &[1.0, 0.0]).await.unwrap();
    server.kill().await.unwrap();
    let _server = start();
    upsert(&preset, &docs.value, "b", &[0.0, 1.0]).await.unwrap();
    assert_eq!(preset.run(Repeat::Read, || docs.value.count()).await.unwrap().value, 2);

    let missing = preset.run_with(Repeat::Read, diagnose_chroma, || client.get_collection("none"));
    let attempts = missing.await.err().unwrap().attempts();
    assert_eq!((attempts.count(), attempts.stop_reason()), (1, StopReason::NotTransient));
}
