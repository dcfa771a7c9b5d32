//! A balanced list of model servers keeps each conversation with its cache.

use crate::support::endpoints::*;
use crate::support::*;
use futures_util::future::join_all;
use http::Request;
use serde_json::json;
use tower_backstop::*;

fn turn(conversation: usize, number: usize) -> Request<String> {
    let mut messages = vec![json!({ "role": "user", "content": conversation.to_string() })];
    for _ in 0..number {
        messages.extend(["assistant", "user"].map(|role| json!({ "role": role, "content": "x" })));
    }
    let body = json!({ "model": "m", "messages": messages });
    to("POST", "http://s0/v1/chat/completions").map(|_| body.to_string())
}

fn over(list: &Endpoints, inner: &Servers) -> Backstop<Servers> {
    preset::llm().endpoints(list.clone()).service(inner.clone())
}

async fn places(client: &Backstop<Servers>, number: usize) -> Vec<usize> {
    let mut places = Vec::new();
    for conversation in 0..400 {
        places.push(answered(&client.request(turn(conversation, number)).await).unwrap());
    }
    places
}

#[tokio::test(start_paused = true)]
async fn a_conversation_stays_where_it_began_until_that_replica_dies() {
    let inner =
        servers(
            |server, _, now| {
                if server == 1 && now > 500.0 { refused() } else { status(200).after(100) }
            },
        );
    let client = over(&Endpoints::balanced(numbered(4)), &inner);
    let first = places(&client, 0).await;
    assert_eq!(
        [places(&client, 1).await, places(&client, 2).await],
        [first.clone(), first.clone()]
    );
    tokio::time::sleep(secs(500)).await;
    let (after, later) = (places(&client, 3).await, places(&client, 4).await);
    assert!(first.iter().zip(&after).all(|(first, after)| (first == after) == (*first != 1)));
    assert_eq!(after, later);
}

#[tokio::test(start_paused = true)]
async fn processes_agree_and_a_new_replica_takes_only_its_share() {
    let inner = servers(|_, _, _| status(200).after(100));
    let process = |count| over(&Endpoints::balanced(numbered(count)), &inner);
    let (before, after) = (places(&process(4), 3).await, places(&process(5), 4).await);
    assert_eq!(before, places(&process(4), 5).await);
    let moved = Vec::from_iter(before.iter().zip(&after).filter(|(a, b)| a != b).map(|it| *it.1));
    assert!(moved.iter().all(|&to| to == 4) && (60..100).contains(&moved.len()), "{}", moved.len());
}

#[tokio::test(start_paused = true)]
async fn calls_that_share_a_prompt_or_a_key_are_spread_by_load() {
    let named = || turn(0, 0).map(|body| body.replacen('{', r#"{"prompt_cache_key":"k","#, 1));
    for (request, most) in [(turn(0, 0), 10), (turn(0, 3), 11), (named(), 15)] {
        let client =
            over(&Endpoints::balanced(numbered(4)), &servers(|_, _, _| status(200).after(100)));
        let mut shares = [0; 4];
        for outcome in join_all((0..40).map(|_| client.request(request.clone()))).await {
            shares[answered(&outcome).unwrap()] += 1;
        }
        assert!(shares.iter().all(|&share| share <= most), "{shares:?}");
    }
}
