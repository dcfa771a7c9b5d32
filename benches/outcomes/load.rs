//! Ways to load a server, and what comes of them.

use super::clients::Client;
use super::server::{Config, Server, wait};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::task::JoinSet;

#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// Calls arrive at this rate, whatever becomes of them.
    Steady {
        rate: f64,
        seconds: f64,
    },
    AtOnce(usize),
    /// Workers drain one queue of calls. They are dealt out to clients that share no state.
    Drain {
        calls: usize,
        workers: usize,
        clients: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Call {
    pub item: usize,
    pub started: f64,
    pub took: f64,
    pub ok: bool,
}

pub struct Run {
    pub calls: Vec<Call>,
    /// When each was sent.
    pub requests: Vec<f64>,
    pub refusals: usize,
    pub seconds: f64,
}

impl Run {
    pub fn lost(&self) -> usize {
        self.calls.iter().filter(|call| !call.ok).count()
    }

    /// When the last call that could succeed ended.
    pub fn finish(&self, config: &Config) -> f64 {
        let sound = self.calls.iter().filter(|call| !config.is_poison(call.item));
        sound.map(|call| call.started + call.took).fold(0.0, f64::max)
    }

    /// The percentage that succeeded, of the calls that started at `from` or later.
    pub fn success(&self, from: f64) -> f64 {
        let calls = || self.calls.iter().filter(|call| call.started >= from);
        100.0 * calls().filter(|call| call.ok).count() as f64 / calls().count() as f64
    }

    /// Requests beyond one a call that were sent during `time`, as a percentage of its calls.
    pub fn extra(&self, time: std::ops::Range<f64>) -> f64 {
        let calls = self.calls.iter().filter(|call| time.contains(&call.started)).count();
        let requests = self.requests.iter().filter(|at| time.contains(at)).count();
        100.0 * (requests - calls) as f64 / calls as f64
    }

    pub fn refusals_per_call(&self) -> f64 {
        self.refusals as f64 / self.calls.len() as f64
    }

    /// The 99th percentile of latency over the median, of the calls that started at `from` or later.
    pub fn tail(&self, from: f64) -> f64 {
        let mut took: Vec<f64> =
            self.calls.iter().filter(|c| c.started >= from).map(|c| c.took).collect();
        took.sort_by(f64::total_cmp);
        took[took.len() * 99 / 100] / took[took.len() / 2]
    }
}

/// Runs on a paused clock of its own. The seed fixes the server's luck and every jitter.
pub fn run(client: Client, config: Config, load: Load, seed: u64) -> Run {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let server = Server::new(config);
        let calls = drive(client, &server, load).await;
        let state = server.state.lock().unwrap();
        Run {
            calls,
            requests: state.requests.clone(),
            refusals: state.refusals,
            seconds: server.now(),
        }
    })
}

async fn drive(client: Client, server: &Server, load: Load) -> Vec<Call> {
    let (calls, workers, clients, rate) = match load {
        Load::Steady { rate, seconds } => ((rate * seconds) as usize, usize::MAX, 1, rate),
        Load::AtOnce(calls) => (calls, calls, 1, f64::INFINITY),
        Load::Drain { calls, workers, clients } => (calls, workers, clients, f64::INFINITY),
    };
    let clients = if client == Client::Oracle { 1 } else { clients };
    let callers: Vec<_> = (0..clients).map(|_| client.over(server.clone())).collect();
    let workers = workers.min(calls);
    let queued = Arc::new(AtomicUsize::new(workers));
    let mut tasks = JoinSet::new();
    for worker in 0..workers {
        let (caller, server, queued) =
            (callers[worker % clients].clone(), server.clone(), queued.clone());
        tasks.spawn(async move {
            wait(worker as f64 / rate).await;
            let (mut done, mut item) = (Vec::new(), worker);
            loop {
                let started = server.now();
                let ok = caller(item).await;
                done.push(Call { item, started, took: server.now() - started, ok });
                item = queued.fetch_add(1, Relaxed);
                if item >= calls {
                    return done;
                }
            }
        });
    }
    tasks.join_all().await.concat()
}
