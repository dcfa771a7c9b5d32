//! Makes a world's calls, with its feature or without.

use super::servers::{Servers, Visit};
use super::world::{Base, Configured, Feature, Hazard, Kind, Load, Oddity, World};
use crate::support::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower_backstop::{Deadline, Endpoint, Endpoints, Preset, Routes, Throttle, preset};

/// What a server said that it answered a call with.
#[derive(Clone, Debug)]
pub struct Answer {
    pub server: usize,
    pub model: String,
}

pub struct Run {
    /// For each call, its answer if that was a whole success.
    pub answers: Vec<Option<Answer>>,
    pub visits: Vec<Visit>,
    pub took: Duration,
}

pub fn preset_of(world: &World, has_feature: bool) -> Preset {
    let preset = match world.base {
        Base::Api => preset::api(),
        Base::Interactive => preset::interactive(),
        Base::Llm => preset::llm(),
        Base::Batch => preset::batch(),
    };
    // The store's table keeps the plain reads and writes apart from the model's routes.
    let store = Routes::new()
        .with(tower_backstop::Repeat::Read, ["GET /items"])
        .with(tower_backstop::Repeat::Unsafe, ["POST /items"]);
    let preset = preset.routes(Routes::inference()).routes(store).throttle(None);
    match world.feature {
        Feature::Quota => preset.retry_quota(has_feature),
        Feature::FailFast => preset.outage_wait(Duration::ZERO).fail_fast(has_feature),
        Feature::OutageWait if !has_feature => preset.outage_wait(Duration::ZERO),
        Feature::Throttle(configured) if has_feature => preset.throttle(match configured {
            Configured::Nothing => Throttle::new(),
            Configured::PerSecond(requests) => Throttle::new().max_requests(requests, secs(1)),
            Configured::InFlight(calls) => Throttle::new().max_in_flight(calls),
        }),
        Feature::List { is_balanced, has_throttle } => {
            let preset =
                preset.outage_wait(Duration::ZERO).throttle(has_throttle.then(Throttle::new));
            let all = (0..world.servers.len()).map(|server| endpoint(world, server));
            match (has_feature, is_balanced) {
                (false, _) => preset,
                (true, true) => preset.endpoints(Endpoints::balanced(all)),
                (true, false) => preset.endpoints(Endpoints::ordered(all)),
            }
        }
        _ => preset,
    }
}

fn endpoint(world: &World, server: usize) -> Endpoint {
    let endpoint = Endpoint::new(format!("http://s{server}/v1").parse().unwrap());
    if server == world.home {
        return endpoint;
    }
    let endpoint = endpoint.header("authorization", format!("operator-{server}"));
    if world.renames_models() { endpoint.model("backup") } else { endpoint }
}

pub async fn run(world: World, preset: Preset) -> Run {
    let world = Arc::new(world);
    let (servers, start) = (Servers::new(world.clone()), Instant::now());
    let inner = servers.clone();
    let client = preset.service(tower::service_fn(move |request| inner.clone().answer(request)));
    let workers = match world.load {
        Load::Workers(workers) => workers,
        Load::Every(_) => world.calls,
    };
    let (next, mut tasks) = (Arc::new(AtomicUsize::new(workers)), JoinSet::new());
    for mut number in 0..workers {
        let (world, client, next) = (world.clone(), client.clone(), next.clone());
        tasks.spawn(async move {
            if let Load::Every(interval) = world.load {
                sleep_until(start + interval * number as u32).await;
            }
            let mut answers = Vec::new();
            while number < world.calls {
                let request = request_of(&world, number);
                let streams_body = world.hazard == Some(Hazard::StreamedPrompts);
                let outcome = match number % 3 {
                    _ if streams_body => client.request(request.map(axum::body::Body::from)).await,
                    0 => client.request(request.map(http_body_util::Full::from)).await,
                    _ => client.request(request).await,
                };
                let mut answer = None;
                if let Some(response) = outcome.ok().filter(|response| response.status() == 200) {
                    answer = text(response).await.ok().map(|text| read(&text));
                }
                answers.push((number, answer));
                number = next.fetch_add(1, Relaxed);
            }
            answers
        });
    }
    let mut answers = tasks.join_all().await.concat();
    answers.sort_by_key(|&(number, _)| number);
    let answers = answers.into_iter().map(|(_, answer)| answer).collect();
    Run { answers, visits: servers.visits(), took: start.elapsed() }
}

fn request_of(world: &World, number: usize) -> http::Request<String> {
    let call = world.call(number);
    let prompt =
        |stream| format!(r#"{{"model":"m{}","input":"hi","stream":{stream}}}"#, call.model);
    let (method, path, body) = match call.kind {
        Kind::Chat => ("POST", "chat/completions", prompt(false)),
        Kind::Stream => ("POST", "chat/completions", prompt(true)),
        Kind::Embedding => ("POST", "embeddings", prompt(false)),
        Kind::StoredFile => ("GET", "files/mine", String::new()),
        Kind::Read => ("GET", "items", String::new()),
        Kind::Write => ("POST", "items", "{}".into()),
    };
    let request = request(&format!("{method} http://s{}/v1/{path}", world.home))
        .header("authorization", &format!("tenant-{}", call.account))
        .header("call", &number.to_string())
        .map(|_| body);
    match (world.oddity, call.account) {
        (Oddity::Impatient, 0) => request.with(Deadline::after(world.latency / 4)),
        _ => request,
    }
}

fn read(text: &str) -> Answer {
    let json = text.trim_start_matches("data: ").lines().next().unwrap();
    let json: serde_json::Value = serde_json::from_str(json).unwrap();
    let (server, model) = (json["server"].as_u64().unwrap(), json["model"].as_str().unwrap());
    Answer { server: server as usize, model: model.into() }
}
