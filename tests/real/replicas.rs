use crate::chroma::{COLLECTIONS, json, vector};
use crate::process::{Process, free_port, scratch};
use crate::support::net::client;
use crate::support::*;
use futures_util::future::join_all;
use http::Request;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use tokio::time::{Instant, sleep};
use tower_backstop::{Endpoint, Endpoints, VectorStore, preset};

async fn chroma(folder: &Path, port: u16) -> Process {
    let arguments = format!("run --host 127.0.0.1 --port {port} --path data");
    Process::spawn(folder, "chroma/bin/chroma", &arguments).listening(port).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chroma"]
async fn no_query_fails_while_one_replica_is_killed_and_then_the_other_is_frozen() {
    let (folders, ports) = (["replica-0", "replica-1"].map(scratch), [free_port(), free_port()]);
    let urls = ports.map(|port| format!("http://127.0.0.1:{port}"));
    let post = |path: &str, body: Value| {
        let request = Request::post(format!("{}{COLLECTIONS}{path}", urls[0]));
        request.header("content-type", "application/json").body(body.to_string()).unwrap()
    };
    let preset = preset::vector_store(VectorStore::Chroma);

    // A copy of the folder gives the second replica the same collection id.
    let (first, alone) =
        (chroma(&folders[0], ports[0]).await, preset.clone().service(client(false)));
    let collection = json(alone.request(post("", json!({ "name": "test" }))).await).await;
    let path = |action| format!("/{}/{action}", collection["id"].as_str().unwrap());
    let (ids, vectors): (Vec<_>, Vec<_>) = (0..200).map(|id| (id.to_string(), vector(id))).unzip();
    json(alone.request(post(&path("upsert"), json!({ "ids": ids, "embeddings": vectors }))).await)
        .await;
    drop(first);
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(folders[0].join("data"))
            .arg(&folders[1])
            .status()
            .unwrap()
            .success()
    );
    let (first, second) =
        tokio::join!(chroma(&folders[0], ports[0]), chroma(&folders[1], ports[1]));

    let list = Endpoints::balanced(urls.iter().map(|url| Endpoint::new(url.parse().unwrap())));
    let client = preset.attempt_timeout(secs(2)).endpoints(list).service(client(false));
    // Four workers query for this long. Gives how many queries each replica answered.
    let query_for = async |seconds| {
        let end = Instant::now() + secs(seconds);
        let worker = async |_| {
            let mut answered = Vec::new();
            while Instant::now() < end {
                let id = fastrand::usize(..200);
                let outcome = client
                    .request(post(
                        &path("query"),
                        json!({ "query_embeddings": [vector(id)], "n_results": 1 }),
                    ))
                    .await;
                answered.extend(attempts(&outcome).endpoint());
                assert_eq!(json(outcome).await["ids"][0][0], id.to_string());
                sleep(ms(10)).await;
            }
            answered
        };
        let answered = join_all((0..4).map(worker)).await.concat();
        [0, 1].map(|replica| answered.iter().filter(|&&index| index == replica).count())
    };

    let kill = async {
        sleep(secs(1)).await;
        drop(first);
    };
    let (killed, ()) = tokio::join!(query_for(3), kill);
    let (restarting, _first) = tokio::join!(query_for(3), chroma(&folders[0], ports[0]));
    let mut restarted = [0; 2];
    for _ in 0..30 {
        restarted = query_for(1).await;
        if restarted[0] > 0 {
            break;
        }
    }
    second.freeze();
    let frozen = query_for(6).await;
    println!(
        "answered by each: killed {killed:?}, restarting {restarting:?}, restarted {restarted:?}, frozen {frozen:?}"
    );
    assert!(killed[0] > 0 && restarted[0] > 0 && frozen[0] > 0 && frozen[1] == 0);
}
