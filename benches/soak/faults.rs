//! Many calls through resets, stalls, cut bodies, early refusals and restarts.

use crate::support::net::{Server, client, serve};
use crate::support::*;
use crate::{HEAP, MIB};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, service_fn};
use tower_backstop::{RetryPolicy, StopReason};

const AT_ONCE: usize = 500;
const BUDGET: Duration = secs(10);
const RESTART_EVERY: usize = 10_000;

/// What the server has done with each call, and the requests that it found corrupt.
struct Ledger {
    runs: Vec<AtomicU8>,
    corrupt: AtomicUsize,
}

fn content(id: usize) -> Bytes {
    format!("{id:08}").repeat(256).into()
}

fn halves(id: usize, between: Option<Piece>) -> Vec<Piece> {
    let (start, end) = (content(id).slice(..1000), content(id).slice(1000..));
    [Piece::Data(start)].into_iter().chain(between).chain([Piece::Data(end)]).collect()
}

async fn handle(
    ledger: Arc<Ledger>,
    request: Request<Incoming>,
) -> Result<Response<Pieces>, BoxError> {
    let (id, fate) = (request.uri().path()[1..].parse()?, fastrand::u16(..1000));
    match fate {
        0..20 => return status(429).play().await,
        20..30 => return reset().play().await,
        _ => {}
    }
    if request.collect().await?.to_bytes() != content(id) {
        ledger.corrupt.fetch_add(1, Relaxed);
    }
    ledger.runs[id].fetch_add(1, Relaxed);
    // Only a reply of known length, or JSON, is buffered.
    let whole = || status(200).length(content(id).len() as u64);
    let step = match fate {
        30..40 => reset(),
        40..50 => status(503),
        50..52 => hang(),
        52..54 => whole().body(halves(id, Some(Piece::Stall))),
        54..64 => whole().body([halves(id, None).remove(0), Piece::Wait(1), Piece::Cut]),
        _ => whole().body(halves(id, None)),
    };
    step.play().await
}

async fn start(address: SocketAddr, ledger: &Arc<Ledger>) -> Server {
    let ledger = ledger.clone();
    let service = service_fn(move |request| handle(ledger.clone(), request));
    Server::on(TcpListener::bind(address).await.unwrap(), move |_, stream| {
        serve(stream, service.clone())
    })
}

pub async fn run(http2: bool, calls: usize) -> String {
    let runs = (0..calls).map(|_| AtomicU8::new(0)).collect();
    let ledger = Arc::new(Ledger { runs, corrupt: AtomicUsize::new(0) });
    let mut server = start("127.0.0.1:0".parse().unwrap(), &ledger).await;
    let (address, heap_before, started) = (server.address, HEAP.current_usage(), Instant::now());

    let policy =
        RetryPolicy::default().max_attempts(6).initial_backoff(ms(20)).attempt_timeout(ms(500));
    let client = stack(BUDGET, policy.buffer_response(4096), client(http2));
    let next = Arc::new(AtomicUsize::new(0));
    let worker = |_| {
        let (client, next, ledger) = (client.clone(), next.clone(), ledger.clone());
        async move {
            let mut failed = [0, 0];
            while let id = next.fetch_add(1, Relaxed)
                && id < calls
            {
                // Odd calls are writes.
                let request =
                    request(&format!("{} http://{address}/{id}", ["PUT", "POST"][id % 2]));
                let call = client.request(request.map(|_| pieces(halves(id, None))));
                let outcome = timeout(BUDGET + secs(2), call).await.expect("no call hangs");
                let counted = attempts(&outcome);
                assert!(
                    counted.may_have_run() || ledger.runs[id].load(Relaxed) == 0,
                    "what ran is reported"
                );
                if counted.stop_reason() == StopReason::Success {
                    assert_eq!(text(outcome.unwrap()).await.unwrap(), content(id));
                } else {
                    failed[id % 2] += 1;
                }
            }
            failed
        }
    };
    let workers = JoinSet::from_iter((0..AT_ONCE).map(worker));

    // The most heap and open files in each half of the run.
    let (mut most, mut restarts) = ([(0, 0); 2], 0);
    while let done = next.load(Relaxed)
        && done < calls
    {
        let (heap, files) = &mut most[done * 2 / calls];
        *heap = HEAP.current_usage().saturating_sub(heap_before).max(*heap);
        *files = std::fs::read_dir("/proc/self/fd").unwrap().count().max(*files);
        if done / RESTART_EVERY > restarts {
            drop(server);
            sleep(ms(50)).await;
            (server, restarts) = (start(address, &ledger).await, restarts + 1);
        }
        sleep(ms(20)).await;
    }
    let [reads, writes] = workers
        .join_all()
        .await
        .iter()
        .fold([0, 0], |sum, failed| [sum[0] + failed[0], sum[1] + failed[1]]);

    assert!(
        ledger.runs.iter().skip(1).step_by(2).all(|runs| runs.load(Relaxed) <= 1),
        "no write runs twice"
    );
    assert_eq!(ledger.corrupt.load(Relaxed), 0, "no body is corrupt");
    let [(heap, files), (heap_later, files_later)] = most;
    assert!(
        heap_later < heap * 3 / 2 && files_later < files * 3 / 2 + 8,
        "memory and sockets stay flat: {most:?}"
    );
    format!(
        "{:.1?}, {restarts} restarts; failed: {reads} repeatable, {writes} writes; \
         peak heap by half {:.0} and {:.0} MiB, open files {files} and {files_later}",
        started.elapsed(),
        heap as f64 / MIB,
        heap_later as f64 / MIB,
    )
}
