//! Random stacks, requests, faults and cancellations, held to what must always be true.
//!
//! `CASES` sets how many seeds run, and `SEED` the first.

mod server;

use crate::support::*;
use bytes::Bytes;
use fastrand::Rng;
use http::{Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use server::{Chaos, ERROR_EVENTS, EVENTS, REPLY, UPLOAD, Visit};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_backstop::*;
use tower_http::follow_redirect::FollowRedirect;

type Body = UnsyncBoxBody<Bytes, BoxError>;
type Client<B> = BoxCloneService<Request<B>, Response<Body>, BoxError>;

const DAY: Duration = secs(86_400);
const PRESETS: [fn() -> Preset; 6] =
    [preset::llm, preset::api, preset::interactive, preset::local_llm, preset::batch, || {
        preset::vector_store(VectorStore::Chroma)
    }];

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

/// `bytes` in random frames with random gaps. One body in `faulty` is cut or stalls.
fn cut_up(rng: &mut Rng, mut bytes: Bytes, faulty: u8) -> Vec<Piece> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        frames.push(Piece::Data(bytes.split_to(rng.usize(..=bytes.len()))));
        frames.extend(pick(rng, [None, None, None, Some(3), Some(400)]).map(Piece::Wait));
    }
    if rng.u8(..faulty) == 0 {
        frames.truncate(rng.usize(..=frames.len()));
        frames.push(pick(rng, [Piece::Cut, Piece::Stall]));
    } else if rng.bool() {
        frames.push(Piece::Trailers);
    }
    frames
}

fn boxed<S, B, R>(service: S) -> Client<B>
where
    S: Service<
            Request<B>,
            Response = Response<R>,
            Error: Into<BoxError> + 'static,
            Future: Send + 'static,
        > + Clone
        + Send
        + 'static,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let box_body =
        |response: Response<R>| response.map(|body| body.map_err(Into::into).boxed_unsync());
    BoxCloneService::new(service.map_response(box_body).map_err(Into::into))
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    max_attempts: u32,
    budget: Duration,
    assume_repeatable: bool,
    hedged: bool,
    waits_for_content: bool,
    /// Whether there is a list of endpoints, and if so whether it is balanced.
    list: Option<bool>,
    /// An index into `PRESETS`.
    preset: Option<usize>,
    top: Top,
}

impl Setup {
    /// Only `interactive()` and `batch()` do not have 3.
    fn has_default_attempts(&self) -> bool {
        self.max_attempts == 3 && !matches!(self.preset, Some(2 | 4))
    }
}

/// What is above the retry layer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Top {
    Nothing,
    Resume,
    Retry,
    Redirects,
}

/// The caller's own origin, and two others that each have a key.
fn list(balanced: bool) -> Endpoints {
    let own = get().uri().to_string().parse::<http::Uri>().unwrap();
    let own = Endpoint::new(format!("http://{}", own.authority().unwrap()).parse().unwrap());
    let spare = |name: &str| {
        Endpoint::new(format!("http://{name}").parse().unwrap()).header("api-key", name)
    };
    let all = [own, spare("spare1"), spare("spare2")];
    if balanced { Endpoints::balanced(all) } else { Endpoints::ordered(all) }
}

fn random_stack(rng: &mut Rng, setup: Setup, inner: Client<ReplayBody>) -> Client<Pieces> {
    let inner = if setup.hedged {
        boxed(HedgeLayer::default().routes(Routes::inference()).layer(inner))
    } else {
        inner
    };
    let throttle = pick(
        rng,
        [None, None, Some(Throttle::new().concurrency(1)), Some(Throttle::new().rate(2.0))],
    );
    let budget = if setup.top == Top::Redirects { DAY } else { setup.budget };
    macro_rules! vary {
        ($policy:expr) => {{
            let policy = $policy;
            let policy = if setup.has_default_attempts() {
                policy
            } else {
                policy.max_attempts(setup.max_attempts)
            };
            let policy = policy
                .startup_wait(Duration::ZERO)
                .outage_wait(Duration::ZERO)
                .routes(Routes::inference())
                .wait_for_content(setup.waits_for_content)
                .throttle(throttle);
            let policy = policy.replay_limit(pick(rng, [0, 9, 999, 999]));
            let policy = match setup.list {
                Some(balanced) => policy.endpoints(list(balanced)).fail_fast(rng.bool()),
                None => policy,
            };
            if setup.assume_repeatable { policy.assume_repeatable() } else { policy }
        }};
    }
    if let Some(index) = setup.preset {
        let preset = vary!(PRESETS[index]()).budget(budget);
        with_top(setup, preset.layer(inner))
    } else {
        let policy = RetryPolicy::default()
            .initial_backoff(ms(pick(rng, [0, 20, 500])))
            .jitter(pick(rng, [0.0, 0.25, 1.0]))
            .attempt_timeout(pick(rng, [ms(30), secs(1), Duration::MAX]))
            .buffer_response(pick(rng, [0, 9, 999]))
            .read_error_bodies(rng.bool());
        let policy = vary!(policy);
        with_top(setup, stack(budget, policy, inner))
    }
}

fn with_top<S, R>(setup: Setup, retrying: S) -> Client<Pieces>
where
    S: Service<Request<Pieces>, Response = Response<R>, Error = Error, Future: Send + 'static>,
    S: Service<Request<ReplayBody>, Response = Response<R>, Error = Error, Future: Send + 'static>,
    S: Clone + Send + 'static,
    R: http_body::Body<Data = Bytes, Error = Error> + Send + 'static,
{
    match setup.top {
        Top::Nothing => boxed(retrying),
        Top::Resume => boxed(ResumeLayer::default().layer(retrying)),
        Top::Retry => boxed(RetryLayer::new(RetryPolicy::never()).layer(retrying)),
        Top::Redirects => {
            boxed(TimeoutBudgetLayer::new(setup.budget).layer(FollowRedirect::new(retrying)))
        }
    }
}

#[derive(Debug)]
struct Call {
    method: &'static str,
    /// Whether it goes to a model, whose tools its body asks for.
    has_effects: bool,
    mark: Option<Repeat>,
    upload: &'static str,
    deadline: Instant,
    answered: Option<Instant>,
    ended: Instant,
    /// `None` if the call was cancelled before its head.
    attempts: Option<Attempts>,
    /// The response body, if it ended cleanly.
    reply: Option<String>,
}

async fn call(
    mut rng: Rng,
    id: usize,
    setup: Setup,
    client: Client<Pieces>,
    memory: Arc<[u8]>,
) -> Call {
    sleep(ms(rng.u64(..600))).await;
    let method = pick(&mut rng, ["GET", "GET", "PUT", "DELETE", "POST", "POST"]);
    let has_effects = method == "POST" && rng.bool();
    let path = if has_effects { "/v1/messages" } else { "/" };
    let mark = pick(
        &mut rng,
        [None, None, None, Some(Repeat::Read), Some(Repeat::Unsafe), Some(Repeat::Never)],
    );
    let request = request(&format!("{method} {path}"))
        .header("call", &id.to_string())
        .header("authorization", "mine");
    let (upload, mut request) = match method {
        "GET" | "DELETE" => ("", request.map(|_| pieces([]).sized(0))),
        _ => (UPLOAD, request.map(|_| pieces(cut_up(&mut rng, Bytes::from_owner(memory), 9)))),
    };
    mark.map(|mark| request.extensions_mut().insert(mark));

    let (mut attempts, mut reply, deadline) = (None, None, Instant::now() + setup.budget);
    let mut answered = None;
    let patience = if rng.u8(..4) == 0 { ms(rng.u64(..3000)) } else { DAY };
    let whole = async {
        match client.oneshot(request).await {
            Err(error) => attempts = Some(Error::find(&*error).expect("one error type").attempts()),
            Ok(response) => {
                answered = Some(Instant::now());
                attempts = response.extensions().get().copied();
                reply = text(response).await.ok();
            }
        }
    };
    let _ = timeout(patience, whole).await;
    Call {
        method,
        has_effects,
        mark,
        upload,
        deadline,
        answered,
        ended: Instant::now(),
        attempts,
        reply,
    }
}

fn check(setup: Setup, call: &Call, visits: &[&Visit]) -> Result<(), &'static str> {
    let ensure = |holds: bool, rule| holds.then_some(()).ok_or(rule);
    let tries: Vec<_> = visits.iter().filter(|visit| !visit.is_resume).collect();
    let is_read = |visit: &Visit| call.mark.map_or(visit.is_get, |mark| mark == Repeat::Read);
    let declared = call.method != "POST" || (setup.assume_repeatable && !call.has_effects);
    let copies = if setup.hedged && visits.iter().any(|visit| is_read(visit)) { 2 } else { 1 };
    let ran = visits.iter().filter(|visit| visit.ran).count();
    let hops = visits.iter().map(|visit| visit.hop).max().unwrap_or(0);

    for hop in 0..=hops {
        let visits = || visits.iter().filter(|visit| visit.hop == hop);
        let repeatable = visits().all(|visit| is_read(visit)) || (call.mark.is_none() && declared);
        let ran = visits().filter(|visit| visit.ran).count();
        ensure(repeatable || ran <= 1, "what is not repeatable runs at most once")?;
        ensure(
            call.mark != Some(Repeat::Never) || visits().filter(|visit| visit.arrived).count() <= 1,
            "what is never repeated arrives at most once",
        )?;
    }
    if let (1, Some((last, earlier))) = (copies, tries.split_last()) {
        ensure(
            earlier.iter().all(|visit| visit.began_stream.is_none())
                && last.began_stream.is_none_or(|began| call.answered == Some(began)),
            "a stream is not withheld",
        )?;
        let resumes = setup.top == Top::Resume && last.is_get && is_read(last);
        ensure(!resumes || earlier.iter().all(|visit| !visit.began_download), "progress is kept")?;
    }
    // Under `llm()`, a stream only has to begin in time.
    let streams = setup.preset == Some(0) && visits.iter().any(|visit| visit.sent_events);
    ensure(
        call.answered.filter(|_| streams).unwrap_or(call.ended) <= call.deadline,
        "no call outlives its deadline",
    )?;
    ensure(visits.iter().all(|visit| visit.at <= call.ended), "nothing is sent after the end")?;
    let failovers = if setup.list.is_some() && setup.has_default_attempts() { 2 } else { 0 };
    ensure(
        tries.len() <= copies * (setup.max_attempts as usize + failovers + hops),
        "no retry is beyond the attempts",
    )?;
    let obeyed = |(index, visit): (usize, &&Visit)| {
        // A resumed download is a new call, which knows nothing of the earlier one's hints.
        let same_call = visits[index + 1..].iter().take_while(|later| {
            later.is_resume == visit.is_resume && (setup.list.is_none() || !later.is_resume)
        });
        let next = if setup.list.is_some() {
            same_call.filter(|later| later.hop == visit.hop).find(|later| later.host == visit.host)
        } else {
            visits.get(index + 1)
        };
        next.is_none_or(|next| visit.not_before.is_none_or(|time| next.at >= time))
    };
    ensure(copies == 2 || visits.iter().enumerate().all(obeyed), "no retry comes before its hint")?;
    let own_keys = |visit: &&Visit| match visit.host.starts_with("spare") {
        true => visit.keys == [visit.host.as_str()],
        false => visit.keys.iter().all(|key| key == "mine"),
    };
    ensure(visits.iter().all(own_keys), "credentials stay with their own endpoint")?;
    let mut uploads =
        visits.iter().filter(|visit| !visit.is_get).filter_map(|visit| visit.upload.as_ref());
    ensure(uploads.all(|upload| upload == call.upload), "a complete upload is exact")?;
    ensure(
        call.reply.as_ref().is_none_or(|reply| [REPLY, EVENTS, ERROR_EVENTS].contains(&&**reply)),
        "a complete reply is exact",
    )?;
    if let Some(attempts) = call.attempts {
        // Only the model's route is generation, and a redirect leads away from it.
        let is_held = setup.waits_for_content
            && call.has_effects
            && call.mark == Some(Repeat::Read)
            && hops == 0;
        let hides_error = call.reply.as_deref() == Some(ERROR_EVENTS)
            && attempts.stop_reason() == StopReason::Success;
        ensure(!(is_held && hides_error), "an error before any content is no success")?;
        let count = attempts.count() as usize;
        ensure(
            (count..=count * copies).contains(&tries.len()),
            "the count is what the server saw",
        )?;
        ensure(attempts.may_have_run() || copies == 2 || ran == 0, "what ran is reported")?;
    }
    Ok(())
}

async fn case(seed: u64) {
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(seed);
    let setup = Setup {
        max_attempts: rng.u32(1..=5),
        budget: ms(pick(&mut rng, [40, 1000, 7000, 400_000])),
        assume_repeatable: rng.u8(..4) == 0,
        waits_for_content: rng.bool(),
        list: pick(&mut rng, [None, None, Some(false), Some(true)]),
        preset: Some(rng.usize(..2 * PRESETS.len())).filter(|&index| index < PRESETS.len()),
        hedged: rng.u8(..6) == 0,
        top: pick(&mut rng, [Top::Nothing, Top::Resume, Top::Retry, Top::Redirects]),
    };
    let (server, limit) = (Chaos::new(rng.fork()), pick(&mut rng, [1, 2, 99]));
    let (permits, memory) = (Arc::new(Semaphore::new(limit)), Arc::<[u8]>::from(UPLOAD.as_bytes()));
    let client = random_stack(
        &mut rng,
        setup,
        boxed(ConcurrencyLimit::with_semaphore(server.clone(), permits.clone())),
    );
    // The server answers a request that has no `call` header well.
    let healthy =
        || client.clone().oneshot(get().map(|_| pieces([])).with(Overrides::new().budget(DAY)));
    for _ in 0..if setup.hedged { 42 } else { 0 } {
        healthy().await.unwrap();
    }

    let calls = (0..rng.usize(1..=4))
        .map(|id| tokio::spawn(call(rng.fork(), id, setup, client.clone(), memory.clone())));
    let calls = futures_util::future::try_join_all(calls).await.unwrap();
    assert_eq!(permits.available_permits(), limit, "seed {seed}: every permit is given back");
    sleep(DAY).await;
    assert!(healthy().await.is_ok(), "seed {seed}: every throttle slot is given back");

    let visits = server.visits.lock().unwrap().clone();
    for (id, call) in calls.iter().enumerate() {
        let visits: Vec<_> = visits.iter().filter(|visit| visit.call == id).collect();
        if let Err(rule) = check(setup, call, &visits) {
            panic!("seed {seed}: {rule}\n{setup:?}\n{call:?}\n{visits:#?}");
        }
    }
    assert_eq!(Arc::strong_count(&memory), 1, "seed {seed}: every recording is given back");
}

#[test]
fn invariants_hold_under_random_faults() {
    let number =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let first: u64 = number("SEED", 0);
    // Seeds that have found a fault.
    let rare = [1_281_824, 1_971_226];
    for seed in rare.into_iter().chain(first..first + number("CASES", 3000)) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(case(seed));
    }
}
