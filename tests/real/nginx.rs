use crate::process::Nginx;
use crate::proxy::lossy;
use crate::support::net::client;
use crate::support::*;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use sha2::{Digest, Sha256};
use std::fs;
use tower::{Layer, ServiceExt};
use tower_backstop::{ErrorKind, Repeat, ResumeLayer, StopReason::Success, preset};

#[tokio::test]
#[ignore = "needs nginx"]
async fn retry_after_from_limit_req_is_obeyed() {
    let nginx =
        Nginx::start("limit", 1, "", "location / { limit_req zone=limit; error_page 429 @later; }")
            .await;
    let client = preset::api().service(client(false));
    let call = || client.request(request(&format!("GET {}", nginx.url("/ok"))));
    assert_eq!(tally(&call().await), (1, Success));
    let second = call().await;
    assert_eq!((tally(&second), nginx.answered("429").await), ((2, Success), 1));
    assert!(attempts(&second).elapsed() >= secs(1));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn requests_that_goaway_excludes_are_sent_again_and_each_runs_once() {
    let nginx = Nginx::start("goaway", 1, "http2", "keepalive_requests 5;").await;
    let client = stack(secs(60), quick().max_attempts(20), client(true));
    // Only a request with a body can be shown to be one that GOAWAY excludes.
    let request = || request(&format!("GET {}", nginx.url("/ok"))).map(|_| String::from("body"));
    let calls = (0..20).map(|_| client.request(request().with(Repeat::Never)));
    let outcomes = join_all(calls).await;
    assert!(outcomes.iter().all(|outcome| tally(outcome).1 == Success), "{outcomes:?}");
    assert!(outcomes.iter().any(|outcome| tally(outcome).0 > 1));
    assert_eq!(nginx.answered("200").await, 20);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_cut_download_is_resumed_unless_the_file_has_changed() {
    let nginx = Nginx::start("download", 1, "", "").await;
    let mut file = vec![0; 20 << 20];
    fastrand::Rng::with_seed(1).fill(&mut file);
    fs::write(nginx.folder.join("file"), &file).unwrap();
    let proxy = lossy(nginx.port, |_, passed| passed < 3 << 20).await;
    let client = ResumeLayer::default().layer(preset::api().service(client(false)));
    let download = || client.clone().oneshot(request(&format!("GET {}", proxy.url("/file"))));

    let whole = download().await.unwrap().collect().await.unwrap().to_bytes();
    assert_eq!(Sha256::digest(&whole), Sha256::digest(&file));
    assert!(nginx.answered("206").await >= 6);

    let begun = download().await.unwrap();
    fs::write(nginx.folder.join("new"), &file[1..]).unwrap();
    fs::rename(nginx.folder.join("new"), nginx.folder.join("file")).unwrap();
    assert_eq!(begun.collect().await.err().unwrap().kind(), ErrorKind::ResourceChanged);
}
