//! The servers of a world, which write down every request.

use super::world::{Hazard, Oddity, Trouble, World};
use crate::support::*;
use http::{Request, Response};
use http_body_util::BodyExt;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;
use tower_backstop::ReplayBody;

#[derive(Clone, Debug)]
pub struct Visit {
    pub call: usize,
    pub server: usize,
    pub key: String,
    pub model: String,
    pub began: Duration,
    /// When it was answered in full, or given up by the client.
    pub ended: Duration,
    pub ran: bool,
    pub met_trouble: bool,
}

#[derive(Default)]
struct State {
    visits: Vec<Visit>,
    /// For each server, key and model: how much of its bucket is used, and since when.
    buckets: HashMap<(usize, String, String), (f64, Duration)>,
    hinted: Vec<usize>,
}

#[derive(Clone)]
pub struct Servers {
    world: Arc<World>,
    start: Instant,
    state: Arc<Mutex<State>>,
}

/// Ends a visit when its response is over.
struct Open(Servers, usize);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.state.lock().unwrap().visits[self.1].ended = self.0.start.elapsed();
    }
}

pub type Body = http_body_util::combinators::UnsyncBoxBody<bytes::Bytes, std::io::Error>;

impl Servers {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, start: Instant::now(), state: Arc::default() }
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.state.lock().unwrap().visits.clone()
    }

    pub async fn answer(self, request: Request<ReplayBody>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).map_or("", |it| it.to_str().unwrap());
        let began = self.start.elapsed();
        let mut visit = Visit {
            call: header("call").parse().unwrap(),
            server: head.uri.host().unwrap()[1..].parse().unwrap(),
            key: header("authorization").into(),
            model: String::new(),
            began,
            ended: began,
            ran: false,
            met_trouble: false,
        };
        let server = &self.world.servers[visit.server];
        let trouble = server.trouble.filter(|_| server.during.contains(&began));
        let mut prompt = serde_json::Value::Null;
        if trouble != Some(Trouble::RefusesConnections) {
            prompt = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        }
        visit.model = prompt["model"].as_str().unwrap_or_default().into();
        let step = self.step(&mut visit, trouble, head.uri.path(), prompt["stream"] == true);
        let open = {
            let visits = &mut self.state.lock().unwrap().visits;
            visits.push(visit);
            Open(self.clone(), visits.len() - 1)
        };
        let keep_open = move |error| {
            let _ = &open;
            error
        };
        Ok(step.play().await?.map(|body| body.map_err(keep_open).boxed_unsync()))
    }

    fn step(&self, visit: &mut Visit, trouble: Option<Trouble>, path: &str, streams: bool) -> Step {
        let failure = match trouble {
            Some(Trouble::RefusesConnections) => Some(refused()),
            Some(Trouble::Status(code)) => Some(status(code)),
            Some(Trouble::DeadKey) => Some(status(401)),
            Some(Trouble::RateLimited) => Some(status(429).hint("20")),
            Some(Trouble::OneModelIsDown) if visit.model == "m1" => Some(status(503)),
            Some(Trouble::BadItems) if visit.call % 100 == 37 => Some(status(502)),
            _ => None,
        };
        if let Some(failure) = failure {
            // A proxy may answer so after it has forwarded the request.
            (visit.met_trouble, visit.ran) =
                (true, matches!(trouble, Some(Trouble::Status(500..))));
            return failure.after(1);
        }
        let mut reply = match self.admit(visit) {
            Ok(reply) => reply,
            Err(refusal) => return refusal.after(1),
        };
        if path.starts_with("/v1/files/") && visit.server != self.world.home {
            return status(404).after(1);
        }
        visit.ran = true;
        visit.met_trouble = matches!(trouble, Some(Trouble::Hangs | Trouble::CutsBodies));
        if trouble == Some(Trouble::Hangs) {
            return hang();
        }
        let answer =
            serde_json::json!({ "server": visit.server, "key": visit.key, "model": visit.model });
        let latency = self.world.latency.as_millis() as u64;
        let end = |rest| if visit.met_trouble { Piece::Cut } else { data(rest) };
        if streams {
            reply = reply.header("content-type", "text/event-stream").after(latency / 4);
            reply.body([
                data(format!("data: {answer}\n\n")),
                Piece::Wait(latency - latency / 4),
                end(": end\n"),
            ])
        } else {
            let text = answer.to_string();
            reply.after(latency).length(text.len() as u64).body([data("{"), end(&text[1..])])
        }
    }

    /// The head of the response if the account may make this request, and otherwise its refusal.
    fn admit(&self, visit: &Visit) -> Result<Step, Step> {
        let (world, state) = (&self.world, &mut *self.state.lock().unwrap());
        let mut limit = world.limit;
        if visit.key == "tenant-0" {
            match world.oddity {
                _ if world.hazard == Some(Hazard::RevokedKey) => return Err(status(401)),
                Oddity::OutOfCredit => {
                    return Err(status(429).text(r#"{"error":{"code":"insufficient_quota"}}"#));
                }
                Oddity::OverItsLimit => limit = Some((0.1, false)),
                Oddity::Impatient | Oddity::Nothing => {}
            }
        }
        let announce = |step: Step, limit: f64, left: f64, reset: f64| {
            step.header("x-ratelimit-limit-requests", limit.to_string())
                .header("x-ratelimit-remaining-requests", left.floor().to_string())
                .header("x-ratelimit-reset-requests", format!("{reset:.3}s"))
        };
        match world.hazard {
            Some(Hazard::LyingHeaders) if visit.call == 10 => {
                return Ok(status(200).header("ratelimit", "limit=9, remaining=0, reset=86400"));
            }
            Some(Hazard::LongHints)
                if visit.call % 100 == 37 && !state.hinted.contains(&visit.call) =>
            {
                state.hinted.push(visit.call);
                return Err(status(429).hint("600"));
            }
            Some(Hazard::RandomRefusals) => {
                // Each attempt of a call has the same luck in both runs.
                let attempt = state.visits.iter().filter(|it| it.call == visit.call).count();
                if fastrand::Rng::with_seed((visit.call * 1000 + attempt) as u64).u8(..4) == 0 {
                    return Err(status(429).hint("10"));
                }
            }
            _ => {}
        }
        let Some((rate, announces)) = limit else { return Ok(status(200)) };
        let burst = (10.0 * rate).max(1.0);
        let bucket = (visit.server, visit.key.clone(), visit.model.clone());
        let (used, since) = state.buckets.entry(bucket).or_default();
        *used = (*used - rate * visit.began.saturating_sub(*since).as_secs_f64()).max(0.0);
        *since = visit.began;
        let wait = (*used + 1.0 - burst) / rate;
        let is_admitted = wait <= 1e-9;
        *used += f64::from(is_admitted);
        let mut step =
            if is_admitted { status(200) } else { status(429).hint(&wait.ceil().to_string()) };
        if announces {
            step = announce(step, burst, (burst - *used).max(0.0), *used / rate);
        }
        if is_admitted { Ok(step) } else { Err(step) }
    }
}
