//! Users who talk to the replicas, in worlds that are drawn at random.

use super::replica::{Replica, Speed, Work};
use super::routers::{Caller, Router};
use fastrand::Rng;
use http_body_util::BodyExt;
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    Conversations,
    OnePrompt,
    NoSharing,
    HeavyTail,
}

#[derive(Clone, Copy, Debug)]
pub struct World {
    seed: u64,
    traffic: Traffic,
    replicas: usize,
    speed: Speed,
    turns: usize,
    /// The mean tokens of a system prompt, a first message, a later one and a reply.
    tokens: [f64; 4],
    /// The share of the replicas' time that reading prompts would take, with no conversation cached.
    load: f64,
    clients: usize,
}

const CALLS: usize = 2400;
/// The mean seconds between a reply and the user's next message.
const THINKING: f64 = 10.0;

impl World {
    pub fn draw(seed: u64, traffic: Traffic, load: f64, clients: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let speed = Speed {
            reading: between(2000.0, 10_000.0),
            token: between(0.01, 0.03),
            batch: between(16.0, 64.0),
            cache: between(3e5, 1e6),
        };
        let turns = if traffic == Traffic::Conversations { between(8.0, 21.0) as usize } else { 1 };
        let tokens = [
            between(200.0, 2000.0),
            between(300.0, 4000.0),
            between(50.0, 400.0),
            between(100.0, 400.0),
        ];
        Self {
            seed,
            traffic,
            replicas: between(3.0, 9.0) as usize,
            speed,
            turns,
            tokens,
            load,
            clients,
        }
    }

    /// The mean seconds to the first token, and to the last.
    pub fn run(self, router: Router) -> [f64; 2] {
        fastrand::seed(self.seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let times = runtime.unwrap().block_on(async {
            let replicas = Vec::from_iter((0..self.replicas).map(|_| Replica::new(self.speed)));
            let clients = Vec::from_iter((0..self.clients).map(|_| router.over(replicas.clone())));
            let (mut users, mut rng) = (tokio::task::JoinSet::new(), Rng::with_seed(self.seed));
            for user in 0..(CALLS / self.turns) as u64 {
                sleep(Duration::from_secs_f64(exponential(&mut rng, self.interval()))).await;
                users.spawn(self.converse(user + 1, clients.clone(), rng.fork()));
            }
            users.join_all().await.concat()
        });
        [0, 1].map(|n| times.iter().map(|time| time[n]).sum::<f64>() / times.len() as f64)
    }

    /// The mean seconds between new users. Neither reading nor decoding is asked for more than the load.
    fn interval(&self) -> f64 {
        let ([_, first, later, reply], turns) = (self.tokens, self.turns as f64);
        let read = turns * (first + (later + reply) * (turns - 1.0) / 2.0);
        let reading = read / self.speed.reading + turns * self.speed.token;
        let decoding = turns * reply * self.speed.token / self.speed.batch;
        reading.max(decoding) / (self.replicas as f64 * self.load)
    }

    async fn converse(self, user: u64, clients: Vec<Caller>, mut rng: Rng) -> Vec<[f64; 2]> {
        let [system, first, later, reply] = self.tokens;
        let opening = match self.traffic {
            Traffic::OnePrompt => (u64::MAX, first),
            _ => (user << 16, first * (0.5 + rng.f64())),
        };
        let mut prompt = match self.traffic {
            Traffic::NoSharing => vec![opening],
            _ => vec![(0, system), opening],
        };
        let mut messages = vec![json!({ "role": "user", "content": opening.0.to_string() })];
        let mut times = Vec::new();
        for turn in 0..self.turns as u64 {
            let length = match self.traffic {
                // This is Pareto's distribution, with a shape of 1.2.
                Traffic::HeavyTail => {
                    (reply / 6.0 * (1.0 - rng.f64()).powf(-1.0 / 1.2)).min(20_000.0)
                }
                _ => reply * (0.5 + rng.f64()),
            };
            let work =
                Work { prompt: prompt.clone(), reply: (user << 16 | (2 * turn + 1), length) };
            prompt.extend([work.reply, (user << 16 | (2 * turn + 2), later * (0.5 + rng.f64()))]);
            let body = json!({ "model": "m", "stream": true, "messages": messages });
            let request = http::Request::post("http://r0/v1/chat/completions").extension(work);
            // Each turn may come through any client, as it would behind a load balancer.
            let (client, start) = (&clients[rng.usize(..clients.len())], Instant::now());
            let stream = client(request.body(body.to_string()).unwrap()).await;
            let first_token = start.elapsed().as_secs_f64();
            stream.collect().await.unwrap();
            times.push([first_token, start.elapsed().as_secs_f64()]);
            messages
                .extend(["assistant", "user"].map(|role| json!({ "role": role, "content": "" })));
            sleep(Duration::from_secs_f64(exponential(&mut rng, THINKING))).await;
        }
        times
    }
}

fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}
