//! A throttle's record in Redis, seen by two throttles in one process.

use crate::process::{Process, free_port, scratch};
use crate::shared_throttle::{redis, redis_client};
use crate::support::net::Server;
use crate::support::*;
use futures_util::future::join_all;
use redis::Commands;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tower_backstop::{Backstop, Endpoint, Endpoints, Throttle, preset};

fn over(throttle: Throttle, mock: &Mock) -> Backstop<Mock> {
    preset::batch().throttle(throttle).service(mock.clone())
}

fn shared(port: u16) -> Throttle {
    Throttle::new().redis(redis_client(port), "test")
}

/// A proxy that holds everything that is sent to the server on `port` for so long.
pub async fn distant(port: u16, delay: std::time::Duration) -> Server {
    Server::raw(move |_, mut client| async move {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        server.set_nodelay(true).unwrap();
        let ((mut asked, mut answer), (mut answered, mut ask)) = (client.split(), server.split());
        let (held, mut due) = tokio::sync::mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 65_536];
            while let Ok(len @ 1..) = asked.read(&mut buffer).await {
                held.send((Instant::now() + delay, buffer[..len].to_vec())).unwrap();
            }
        };
        let write = async {
            while let Some((at, bytes)) = due.recv().await {
                tokio::time::sleep_until(at).await;
                ask.write_all(&bytes).await?;
            }
            ask.shutdown().await
        };
        let _ = tokio::join!(read, write, tokio::io::copy(&mut answered, &mut answer));
    })
    .await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_quiet_process_that_loses_redis_takes_no_limit_from_its_idleness() {
    let port = free_port();
    let server = redis(port).await;
    let client = over(shared(port), &Mock::new([status(200)]));
    for _ in 0..3 {
        client.request(get()).await.unwrap();
        sleep(secs(1)).await;
    }
    drop(server);
    timeout(secs(10), join_all((0..200).map(|_| client.request(get())))).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_calls_last_refusal_is_shared_at_once_and_ends_on_time() {
    let port = free_port();
    let _redis = redis(port).await;
    let refusal = status(429).hint("2");
    let mock = Mock::new([refusal.clone(), refusal, status(200)]);
    let refused = preset::batch().max_attempts(1).outage_wait(secs(0)).throttle(shared(port));
    let refused = refused.service(mock.clone());
    for _ in 0..2 {
        refused.request(get()).await.unwrap();
    }
    sleep(ms(500)).await;
    over(shared(port), &mock).request(get()).await.unwrap();
    assert!(mock.times()[2] >= mock.times()[1] + 1990, "{:?}", mock.times());
    let throttle = shared(port);
    refused.request(get()).await.unwrap();
    over(throttle.clone(), &mock).request(get()).await.unwrap();
    assert_eq!(throttle.snapshot()[0].cooldown, None);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn configured_limits_hold_across_processes() {
    let port = free_port();
    let _redis = redis(port).await;
    let requests =
        || Throttle::new().max_requests(5, secs(1)).redis(redis_client(port), "requests");
    let in_flight = || Throttle::new().max_in_flight(5).redis(redis_client(port), "in flight");
    for throttle in [&requests as &dyn Fn() -> Throttle, &in_flight] {
        let mock = Mock::new([status(200).after(1000)]);
        let clients = [(); 3].map(|()| over(throttle(), &mock));
        join_all((0..15).map(|n| clients[n % 3].request(get()))).await;
        assert!(mock.times().windows(6).all(|run| run[5] - run[0] >= 900), "{:?}", mock.times());
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_server_70_ms_away_is_joined() {
    let port = free_port();
    let _redis = redis(port).await;
    let far = distant(port, ms(70)).await;
    let client = over(shared(far.address.port()), &Mock::new([status(200)]));
    for _ in 0..3 {
        client.request(get()).await.unwrap();
    }
    assert_eq!(redis_client(port).keys::<_, Vec<String>>("*").unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn every_key_is_shared_on_a_cluster() {
    let (ports, buses) = ([(); 2].map(|()| free_port()), [(); 2].map(|()| free_port()));
    let mut nodes = Vec::new();
    for (n, slots) in [[0, 8191], [8192, 16_383]].iter().enumerate() {
        let arguments = format!(
            "--bind 127.0.0.1 --port {} --cluster-enabled yes --cluster-port {}",
            ports[n], buses[n]
        );
        let node =
            Process::spawn(&scratch(&format!("cluster-{n}")), "bin/redis-server", &arguments);
        nodes.push(node.listening(ports[n]).await);
        redis::cmd("CLUSTER")
            .arg("ADDSLOTSRANGE")
            .arg(slots)
            .exec(&mut redis_client(ports[n]))
            .unwrap();
    }
    redis::cmd("CLUSTER")
        .arg("MEET")
        .arg("127.0.0.1")
        .arg(ports[1])
        .arg(buses[1])
        .exec(&mut redis_client(ports[0]))
        .unwrap();
    let is_up = |&port: &u16| {
        redis::cmd("CLUSTER")
            .arg("INFO")
            .query::<String>(&mut redis_client(port))
            .unwrap()
            .contains("cluster_state:ok")
    };
    let formed = async {
        while !ports.iter().all(is_up) {
            sleep(ms(100)).await;
        }
    };
    timeout(secs(30), formed).await.unwrap();

    let cluster = redis::cluster::ClusterClient::new([("127.0.0.1", ports[0])]).unwrap();
    let connect = move || {
        let cluster = cluster.clone();
        async move { cluster.get_async_connection().await }
    };
    let client = over(Throttle::new().redis_with(connect, "test"), &Mock::new([status(200)]));
    for n in 0..20 {
        client.request(request(&format!("GET http://server-{n}/"))).await.unwrap();
    }
    let keys = ports.map(|port| redis_client(port).keys::<_, Vec<String>>("*").unwrap().len());
    assert!(keys[0] > 0 && keys[1] > 0 && keys[0] + keys[1] == 40, "{keys:?}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_permissions_that_the_manual_lists_are_enough() {
    let port = free_port();
    let _redis = redis(port).await;
    let manual = include_str!("../../docs/redis.md");
    let rule =
        manual.lines().find(|line| line.starts_with("ACL ")).unwrap().replace("NAME", "test");
    let mut words = rule.split(' ');
    redis::cmd(words.next().unwrap())
        .arg(Vec::from_iter(words))
        .exec(&mut redis_client(port))
        .unwrap();
    let user = redis::Client::open(format!("redis://backstop:PASSWORD@127.0.0.1:{port}")).unwrap();
    let throttle = Throttle::new().max_tokens(9, secs(1)).redis(user, "test");
    over(throttle, &Mock::new([status(429), status(200)])).request(get()).await.unwrap();
    assert_eq!(redis_client(port).keys::<_, Vec<String>>("*").unwrap().len(), 2);
}

fn with_backup(throttle: Throttle, port: u16, mock: &Mock) -> Backstop<Mock> {
    let urls = ["http://server", "http://backup"].map(|url| Endpoint::new(url.parse().unwrap()));
    let preset = preset::batch().throttle(throttle.redis(redis_client(port), "test"));
    preset.endpoints(Endpoints::ordered(urls)).service(mock.clone())
}

fn backups(mock: &Mock) -> usize {
    mock.seen().iter().filter(|seen| seen.head.uri.host() == Some("backup")).count()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_call_that_waits_for_several_endpoints_spends_on_only_one() {
    let port = free_port();
    let _redis = redis(port).await;
    let mock = Mock::new([status(200)]);
    let clients =
        [(); 2].map(|()| with_backup(Throttle::new().max_requests(10, secs(600)), port, &mock));
    let call = |n: usize| clients[n % 2].request(get());
    timeout(secs(30), join_all((0..20).map(call))).await.unwrap();
    timeout(secs(1), join_all((0..2).map(call))).await.unwrap_err();
    assert_eq!((mock.count(), backups(&mock)), (20, 10));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_call_takes_the_backup_if_another_process_took_the_last_of_the_allowance() {
    let port = free_port();
    let _redis = redis(port).await;
    let mock = Mock::new([status(200)]);
    let [first, second] =
        [(); 2].map(|()| with_backup(Throttle::new().max_requests(2, secs(600)), port, &mock));
    // At the last call, the record that `first` has seen still has room.
    for client in [&first, &second, &first] {
        timeout(secs(30), client.request(get())).await.unwrap().unwrap();
    }
    assert_eq!((mock.count(), backups(&mock)), (3, 1));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_backup_gets_no_calls_while_the_first_endpoint_has_allowance() {
    for throttle in [Throttle::new, || Throttle::new().rate(10_000.0)] {
        let port = free_port();
        let _redis = redis(port).await;
        let mock = Mock::new([status(200).after(1)]);
        let clients = [(); 2].map(|()| with_backup(throttle(), port, &mock));
        let worker = async |n: usize| {
            for _ in 0..50 {
                clients[n % 2].request(get()).await.unwrap();
            }
        };
        timeout(secs(30), join_all((0..16).map(worker))).await.unwrap();
        assert_eq!((mock.count(), backups(&mock)), (800, 0));
    }
}
