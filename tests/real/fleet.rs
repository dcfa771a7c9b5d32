//! Many throttles that share one Redis. Each has its own connection, as a process would.

use crate::process::free_port;
use crate::redis_faults::distant;
use crate::shared_throttle::{redis, redis_client};
use crate::support::*;
use futures_util::future::join_all;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};
use tower_backstop::{Preset, Throttle, preset};

type Sent = Arc<Mutex<Vec<(usize, Instant)>>>;

/// Keeps each of `presets` busy with so many workers for a time, and notes which one sent each request.
async fn work(presets: &[Preset], workers: usize, time: Duration, sent: &Sent) {
    let end = Instant::now() + time;
    let worker = |number: usize| {
        let (process, sent) = (number % presets.len(), sent.clone());
        let client = presets[process].clone().service(tower::service_fn(move |_| {
            sent.lock().unwrap().push((process, Instant::now()));
            status(200).after(200).play()
        }));
        tokio::spawn(timeout_at(end, async move {
            loop {
                client.request(get()).await.unwrap();
            }
        }))
    };
    for ended in join_all((0..workers * presets.len()).map(worker)).await {
        ended.unwrap().unwrap_err();
    }
}

fn fleet(processes: usize, port: u16, name: &str, throttle: Throttle) -> Vec<Preset> {
    let process = |_| preset::batch().throttle(throttle.clone().redis(redis_client(port), name));
    (0..processes).map(process).collect()
}

/// The requests a second once the fleet has got going, and the most in any second.
async fn rates(presets: &[Preset], workers: usize) -> (f64, usize) {
    let (sent, start) = (Sent::default(), Instant::now());
    work(presets, workers, secs(12), &sent).await;
    let times = Vec::from_iter(sent.lock().unwrap().iter().map(|&(_, at)| at - start));
    let from = |time| times.partition_point(|&at| at < time);
    let most = times.iter().map(|&at| from(at + secs(1)) - from(at)).max().unwrap();
    ((times.len() - from(secs(2))) as f64 / 10.0, most)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn sixty_four_distant_processes_reach_their_limit_or_their_full_speed() {
    let port = free_port();
    let _redis = redis(port).await;
    let far = distant(port, ms(20)).await;
    let far = far.address.port();
    let (unthrottled, _) = rates(&vec![preset::batch().throttle(None); 64], 2).await;
    let (unlimited, _) = rates(&fleet(64, far, "none", Throttle::new()), 2).await;
    println!("{unlimited} calls a second with no limit, against {unthrottled} with no throttle");
    assert!(unlimited >= 0.9 * unthrottled);
    for (limit, workers) in [(20, 1), (200, 2), (500, 8)] {
        let throttle = Throttle::new().max_requests(limit, secs(1));
        let (rate, most) = rates(&fleet(64, far, &limit.to_string(), throttle), workers).await;
        println!("{rate} calls a second against a limit of {limit}, and at most {most}");
        assert!(rate >= 0.9 * limit as f64 && most as u64 <= limit);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_process_keeps_to_its_share_without_redis_and_that_counts_afterwards() {
    let port = free_port();
    let server = redis(port).await;
    let presets = fleet(4, port, "test", Throttle::new().max_requests(100, secs(3600)));
    let (sent, mock) = (Sent::default(), Mock::new([status(200)]));
    for preset in presets.iter().cycle().take(20) {
        preset.clone().service(mock.clone()).request(get()).await.unwrap();
    }
    sleep(secs(1)).await;

    server.freeze();
    work(&presets[..2], 50, secs(3), &sent).await;
    let alone = sent.lock().unwrap().len();
    assert!((38..=42).contains(&alone), "{alone}");

    server.thaw();
    sleep(secs(4)).await;
    work(&presets[2..], 50, secs(2), &sent).await;
    // Requests that Redis granted after their process had stopped waiting are counted too.
    assert!(sent.lock().unwrap().len() <= 80, "{}", sent.lock().unwrap().len());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn what_has_been_spent_survives_a_restart_of_redis() {
    let port = free_port();
    let server = redis(port).await;
    let throttle = || Throttle::new().max_requests(10, secs(3600));
    let (sent, mock, first) =
        (Sent::default(), Mock::new([status(200)]), fleet(1, port, "test", throttle()));
    for _ in 0..6 {
        first[0].clone().service(mock.clone()).request(get()).await.unwrap();
    }
    drop(server);
    let _server = redis(port).await;
    work(&first, 1, ms(100), &sent).await;
    sleep(secs(4)).await;
    work(&fleet(1, port, "test", throttle()), 10, secs(1), &sent).await;
    assert_eq!(sent.lock().unwrap().len(), 4);
}
