use crate::support::grpc::{Replies, counted, named, router};
use crate::support::net::closed_port;
use crate::support::{ms, quick, secs};
use futures_util::{StreamExt, TryStreamExt, stream};
use qdrant_client::qdrant::points_client::PointsClient;
use qdrant_client::qdrant::{CountPoints, CountResponse, UpdateBatchPoints};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::metadata::MetadataMap;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};
use tower::ServiceBuilder;
use tower_backstop::integration::{Grpc, GrpcChannel};
use tower_backstop::{
    Backstop, Deadline, Error, HedgeLayer, Preset, RetryLayer, TimeoutBudgetLayer, VectorStore,
    preset,
};

/// Fails as its script says, then answers each message with the length of its name. It hangs where
/// the script has `Ok`, is silent after a message named "stall", and fails after one named "fail".
struct Server {
    channel: Channel,
    seen: Arc<Mutex<Vec<MetadataMap>>>,
    _task: JoinSet<Result<(), tonic::transport::Error>>,
}

impl Server {
    fn start(script: Vec<Status>) -> Self {
        let seen = Arc::<Mutex<Vec<MetadataMap>>>::default();
        let log = seen.clone();
        let routes = router(move |request| {
            let mut log = log.lock().unwrap();
            let step = script.get(log.len()).cloned();
            log.push(request.metadata().clone());
            Box::pin(async move {
                match step {
                    Some(status) if status.code() == Code::Ok => std::future::pending().await,
                    Some(status) => return Err(status),
                    None => {}
                }
                let replies = request.into_inner().and_then(async |message| {
                    match &*message.collection_name {
                        "stall" => std::future::pending().await,
                        "fail" => Err(Status::unavailable("in the trailers")),
                        name => Ok(counted(name.len() as u64)),
                    }
                });
                Ok(Response::new(Box::pin(replies) as Replies))
            })
        });
        let incoming =
            TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap().with_nodelay(Some(true));
        let channel = Endpoint::try_from(format!("http://{}", incoming.local_addr().unwrap()))
            .unwrap()
            .connect_lazy();
        let mut task = JoinSet::new();
        task.spawn(tonic::transport::Server::builder().serve_with_incoming(routes, incoming));
        Self { channel, seen, _task: task }
    }

    fn under(&self, preset: Preset) -> Grpc<Backstop<GrpcChannel<Channel>>> {
        Grpc::new(preset, self.channel.clone())
    }

    fn metadata(&self, name: &str) -> Vec<String> {
        let value = |map: &MetadataMap| map.get(name).map(|value| value.to_str().unwrap().into());
        self.seen.lock().unwrap().iter().map(|map| value(map).unwrap_or_default()).collect()
    }

    /// Each attempt's `grpc-timeout`, which is in microseconds at these lengths.
    fn timeouts(&self) -> Vec<Duration> {
        let micros = |text: &String| text.strip_suffix('u').unwrap().parse().unwrap();
        self.metadata("grpc-timeout").iter().map(micros).map(Duration::from_micros).collect()
    }

    /// Streams `names`, with a gap before each, and gives the replies and how they ended.
    async fn stream(
        &self,
        preset: Preset,
        gap: Duration,
        names: &'static [&str],
    ) -> (Vec<u64>, Code) {
        let mut client = tonic::client::Grpc::new(self.under(preset));
        client.ready().await.unwrap();
        let messages = stream::iter(names).then(move |name| async move {
            sleep(gap).await;
            named(*name)
        });
        let codec = tonic_prost::ProstCodec::<CountPoints, CountResponse>::default();
        let call = client.streaming(
            Request::new(messages.boxed()),
            "/test.Echo/Stream".parse().unwrap(),
            codec,
        );
        let (mut replies, mut counts) = (call.await.unwrap().into_inner(), Vec::new());
        loop {
            match replies.message().await {
                Ok(Some(reply)) => counts.push(reply.result.unwrap().count),
                end => return (counts, end.err().map_or(Code::Ok, |status| status.code())),
            }
        }
    }
}

fn qdrant() -> Preset {
    preset::vector_store(VectorStore::Qdrant).max_backoff(ms(5))
}

fn hinted(code: Code, name: &'static str, value: &str) -> Status {
    let mut status = Status::new(code, "no");
    status.metadata_mut().insert(name, value.parse().unwrap());
    status
}

#[tokio::test]
async fn failures_are_judged_by_grpc_status_and_hints() {
    let pushback = |code, value| hinted(code, "grpc-retry-pushback-ms", value);
    for (failure, reads, writes) in [
        (Status::unavailable("no"), 2, 1),
        (Status::deadline_exceeded("no"), 2, 1),
        (Status::internal("no"), 1, 1),
        (Status::resource_exhausted("no"), 1, 1),
        (Status::resource_exhausted("Too many requests for inference service (429)"), 2, 2),
        (
            <Status as tonic_types::StatusExt>::with_error_details(
                Code::ResourceExhausted,
                "no",
                tonic_types::ErrorDetails::with_retry_info(Some(ms(5))),
            ),
            2,
            2,
        ),
        (pushback(Code::ResourceExhausted, "0"), 2, 2),
        (hinted(Code::ResourceExhausted, "retry-after", "0.01"), 2, 2),
        (pushback(Code::Unavailable, "-1"), 1, 1),
        (pushback(Code::Unavailable, "soon"), 1, 1),
        (pushback(Code::Unavailable, "99000"), 1, 1),
    ] {
        let server = Server::start(vec![failure.clone()]);
        let result = PointsClient::new(server.under(qdrant())).count(named("abc")).await;
        let result = result
            .map(|reply| reply.into_inner().result.unwrap().count)
            .map_err(|status| status.code());
        assert_eq!(result, if reads == 2 { Ok(3) } else { Err(failure.code()) }, "{failure:?}");
        assert_eq!(server.metadata("grpc-previous-rpc-attempts"), ["", "1"][..reads]);

        let server = Server::start(vec![failure.clone(), Status::aborted("second")]);
        PointsClient::new(server.under(Preset::new(secs(20), quick())))
            .update_batch(UpdateBatchPoints::default())
            .await
            .unwrap_err();
        assert_eq!(server.timeouts().len(), writes, "{failure:?}");
    }
}

#[tokio::test]
async fn each_attempt_is_told_its_time_and_our_timeout_is_deadline_exceeded() {
    let server = Server::start(vec![Status::ok("hang"); 3]);
    let status = PointsClient::new(server.under(qdrant().attempt_timeout(ms(200))))
        .count(named("a"))
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), Error::find(&status).unwrap().attempts().count()),
        (Code::DeadlineExceeded, 3)
    );
    assert_eq!(server.timeouts(), [ms(200); 3]);
}

#[tokio::test]
async fn the_callers_timeout_and_a_scope_are_deadlines() {
    let server =
        Server::start(vec![Status::unavailable("no"), Status::ok("hang"), Status::ok("hang")]);
    let (mut client, mut request) =
        (PointsClient::new(server.under(qdrant())), Request::new(named("a")));
    request.set_timeout(ms(400));
    assert_eq!(client.count(request).await.unwrap_err().code(), Code::DeadlineExceeded);
    let status = Deadline::after(ms(200)).scope(client.count(named("a"))).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    let told = server.timeouts();
    assert!(
        told.len() == 3 && told[1] < told[0] && told[0] <= ms(400) && told[2] <= ms(200),
        "{told:?}"
    );
}

#[tokio::test]
async fn a_refused_connection_is_repeated_even_for_a_write() {
    let (_port, url) = closed_port();
    let channel = Grpc::new(qdrant(), Endpoint::try_from(url).unwrap().connect_lazy());
    let status =
        PointsClient::new(channel).update_batch(UpdateBatchPoints::default()).await.unwrap_err();
    let attempts = Error::find(&status).unwrap().attempts();
    assert_eq!(
        (status.code(), attempts.count(), attempts.may_have_run()),
        (Code::Unavailable, 3, false)
    );
}

#[tokio::test]
async fn a_stack_of_layers_works_with_an_interceptor() {
    let server = Server::start(vec![Status::unavailable("no")]);
    let layers = ServiceBuilder::new()
        .layer(TimeoutBudgetLayer::new(secs(20)))
        .layer(RetryLayer::new(quick().routes(VectorStore::Qdrant)))
        .layer(HedgeLayer::default());
    let mut client = PointsClient::with_interceptor(
        Grpc::new(layers, server.channel.clone()),
        |mut request: Request<()>| {
            request.metadata_mut().insert("api-key", "k".parse().unwrap());
            Ok(request)
        },
    );
    tokio::spawn(async move { client.count(named("a")).await }).await.unwrap().unwrap();
    assert_eq!(server.metadata("api-key"), ["k", "k"]);
}

#[tokio::test]
async fn a_stream_is_replayed_and_loses_no_frame_or_trailer() {
    let server =
        Server::start(vec![hinted(Code::ResourceExhausted, "grpc-retry-pushback-ms", "30")]);
    assert_eq!(
        server.stream(qdrant(), ms(10), &["a", "bb", "ccc"]).await,
        (vec![1, 2, 3], Code::Ok)
    );
    assert_eq!(
        server.stream(qdrant().assume_repeatable(), ms(10), &["a", "fail"]).await,
        (vec![1], Code::Unavailable)
    );
    assert_eq!(server.timeouts().len(), 3);
    assert!(server.timeouts().iter().all(|&told| told > secs(5)), "a stream has the whole budget");
    let stalled = server.stream(qdrant().idle_timeout(ms(500)), ms(10), &["a", "stall"]).await;
    assert_eq!(stalled, (vec![1], Code::DeadlineExceeded));
}

#[tokio::test]
async fn a_budget_that_ends_at_the_head_sets_the_server_no_limit() {
    for preset in [qdrant(), preset::batch()] {
        let server = Server::start(Vec::new());
        PointsClient::new(server.under(preset.until_head())).count(named("a")).await.unwrap();
        assert_eq!(server.metadata("grpc-timeout"), [""]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_cancels_at_our_grpc_timeout_is_our_attempt_timeout() {
    use crate::support::{Mock, status};
    for (after, code, count) in [(5000, Code::DeadlineExceeded, 3), (4999, Code::Cancelled, 1)] {
        let mock = Mock::new([status(200).header("grpc-status", "1").after(after)]);
        let failure = PointsClient::new(Grpc::new(qdrant(), mock.clone()))
            .count(named("a"))
            .await
            .unwrap_err();
        assert_eq!((failure.code(), mock.count()), (code, count));
    }
}

#[tokio::test]
async fn pinecones_rate_limit_needs_no_hint() {
    let server = Server::start(vec![Status::resource_exhausted("no")]);
    let mut client = tonic::client::Grpc::new(
        server.under(preset::vector_store(VectorStore::Pinecone).max_backoff(ms(5))),
    );
    let (path, codec) = (
        "/VectorService/Upsert".parse().unwrap(),
        tonic_prost::ProstCodec::<CountPoints, CountResponse>::default(),
    );
    client.ready().await.unwrap();
    client.unary(Request::new(named("a")), path, codec).await.unwrap();
}
