use crate::support::{Piece::*, *};
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use std::error::Error as _;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::{BoxError, Layer, service_fn};
use tower_backstop::{
    Error, ErrorKind, ReplayBody, ResponseBody, RetryLayer, RetryPolicy, StopReason::*,
};

fn upload(body: impl IntoIterator<Item = Piece>) -> Request<Pieces> {
    request("PUT /").map(|_| pieces(body))
}

/// A call whose transport is the test, which gets each attempt's body and answers when it likes.
struct ByHand {
    attempts: mpsc::UnboundedReceiver<(ReplayBody, oneshot::Sender<u16>)>,
    call: JoinHandle<Result<Response<ResponseBody<String>>, Error>>,
}

impl ByHand {
    fn start(policy: RetryPolicy, request: Request<Pieces>) -> Self {
        let (sender, attempts) = mpsc::unbounded_channel();
        let transport = service_fn(move |request: Request<ReplayBody>| {
            let (answer, status) = oneshot::channel();
            sender.send((request.into_body(), answer)).unwrap();
            async {
                Ok::<_, BoxError>(Response::builder().status(status.await?).body(String::new())?)
            }
        });
        Self {
            attempts,
            call: tokio::spawn(RetryLayer::new(policy).layer(transport).request(request)),
        }
    }

    /// Reads so many frames of the next attempt, and answers it.
    async fn answer(&mut self, frames: usize, status: u16) -> ReplayBody {
        let (mut body, answer) = self.attempts.recv().await.unwrap();
        for _ in 0..frames {
            next(&mut body).await.unwrap();
        }
        answer.send(status).unwrap();
        sleep(ms(1)).await;
        body
    }
}

/// A frame, and a way to count the handles on its memory.
fn tracked(text: &str) -> (Piece, std::sync::Arc<[u8]>) {
    let memory = std::sync::Arc::<[u8]>::from(text.as_bytes());
    (Data(Bytes::from_owner(memory.clone())), memory)
}

#[tokio::test(start_paused = true)]
async fn a_streaming_body_is_replayed_with_its_trailers() {
    let mock = Mock::new([status(503), reset(), status(200)]);
    let request = upload([data("ab"), Wait(5), data(""), data("cd"), Trailers]);
    stack(secs(60), exact(), mock.clone()).request(request).await.unwrap();
    let bodies: Vec<_> = mock.seen().into_iter().map(|seen| seen.body.unwrap()).collect();
    assert_eq!(bodies, vec![(Bytes::from("abcd"), Some(trailers())); 3]);
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_a_body_is_sent_whole_and_once() {
    for (body, expected) in [
        (vec![data("ab"), data("cd")], (3, AttemptsUsedUp)),
        (vec![data("ab"), data("cde"), data("f")], (1, BodyNotReplayable)),
        (vec![data("one frame has no limit")], (3, AttemptsUsedUp)),
    ] {
        let (mock, whole) = (Mock::new([status(503)]), text(pieces(body.clone())).await.unwrap());
        let outcome =
            stack(secs(60), exact().replay_limit(4), mock.clone()).request(upload(body)).await;
        assert_eq!(tally(&outcome), expected);
        assert!(mock.seen().into_iter().all(|seen| seen.body.unwrap().0 == whole));
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_limit_is_16_mib_and_the_number_of_frames_is_bounded_too() {
    let mib = Data(vec![0; 1 << 20].into());
    for (policy, body, count) in [
        (exact(), vec![mib.clone(); 16], 3),
        (exact(), vec![mib; 17], 1),
        (exact().replay_limit(2 << 20), vec![data("a"); 131_072], 3),
        (exact().replay_limit(2 << 20), vec![data("a"); 131_073], 1),
    ] {
        let outcome = stack(secs(60), policy, Mock::new([status(503)])).request(upload(body)).await;
        assert_eq!(attempts(&outcome).count(), count);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_read_ahead_or_copied_and_the_size_hint_is_kept() {
    let (frame, memory) = tracked("ab");
    let mut hand =
        ByHand::start(exact(), upload([frame, data("c"), Cut]).map(|body| body.sized(9)));
    let stale = hand.answer(1, 429).await;
    let mut body = hand.answer(0, 200).await;
    assert_eq!((stale.size_hint().exact(), body.size_hint().exact()), (Some(7), Some(9)));
    assert_eq!(next(&mut body).await.unwrap().as_ptr(), memory.as_ptr());
    assert_eq!(body.size_hint().exact(), Some(7));
    assert_eq!(tally(&hand.call.await.unwrap()), (2, Success));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_attempt_stalls_at_the_limit_and_fails_when_the_next_takes_over() {
    let mut hand =
        ByHand::start(exact().replay_limit(4), upload(["ab", "cd", "ef", "gh"].map(data)));
    let mut stale = hand.answer(1, 429).await;
    assert_eq!(next(&mut stale).await.unwrap(), "cd");
    assert!(stale.frame().now_or_never().is_none());
    let stale =
        tokio::spawn(async move { (stale.frame().await.unwrap().is_err(), stale.is_end_stream()) });

    let body = hand.answer(0, 200).await;
    assert_eq!(stale.await.unwrap(), (true, false));
    assert_eq!(text(body).await.unwrap(), "abcdefgh");
}

#[tokio::test(start_paused = true)]
async fn a_final_outcome_frees_the_recording_and_lets_the_upload_finish() {
    let (frame, memory) = tracked("ab");
    let mut hand = ByHand::start(exact().replay_limit(2), upload([frame, data("cd"), Trailers]));
    let stale = hand.answer(1, 429).await;
    assert_eq!(std::sync::Arc::strong_count(&memory), 2);
    let body = hand.answer(1, 200).await;
    assert_eq!(std::sync::Arc::strong_count(&memory), 1);
    let rest = body.collect().await.unwrap();
    assert_eq!(rest.trailers(), Some(&trailers()));
    assert_eq!(rest.to_bytes(), "cd");
    drop(stale);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_or_a_failed_attempt_stops_its_upload() {
    for cancel in [true, false] {
        let mut hand = ByHand::start(exact(), upload([data("a"), data("b")]));
        let (mut body, answer) = hand.attempts.recv().await.unwrap();
        next(&mut body).await.unwrap();
        if cancel {
            hand.call.abort()
        } else {
            drop(answer)
        }
        sleep(ms(1)).await;
        assert!(next(&mut body).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_body_failing_is_permanent() {
    let client = stack(secs(60), exact(), Mock::new([status(200)]));
    let error = client.request(upload([data("a"), Cut])).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.source().unwrap().to_string()),
        (ErrorKind::RequestBody, "cut".into())
    );
    assert_eq!(tally::<()>(&Err(error)), (1, NotTransient));

    let mut hand = ByHand::start(exact(), upload([data("a"), Cut]));
    next(&mut hand.answer(1, 429).await).await.unwrap_err();
    assert_eq!(tally(&hand.call.await.unwrap()), (1, BodyNotReplayable));
}

#[tokio::test(start_paused = true)]
async fn a_retry_has_the_very_same_head() {
    let mut request =
        request("PUT /a?b").header("x-list", "1").header("accept", "").header("x-list", "2");
    let mut secret = http::HeaderValue::from_bytes(b"caf\xe9\t").unwrap();
    secret.set_sensitive(true);
    request.headers_mut().insert("authorization", secret);
    *request.version_mut() = http::Version::HTTP_2;
    let (mock, sent) = (Mock::new([status(503)]), request.clone());
    stack(secs(60), exact(), mock.clone()).request(request).await.unwrap();
    for Seen { head, .. } in mock.seen() {
        assert_eq!(
            (&head.method, &head.uri, head.version),
            (sent.method(), sent.uri(), sent.version())
        );
        assert!(
            head.headers.iter().eq(sent.headers()) && head.headers["authorization"].is_sensitive()
        );
    }
    assert_eq!(mock.count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_replay_says_that_it_has_ended_only_after_its_last_frame() {
    for body in [vec![data("a"), data("b")], vec![data("a"), Trailers]] {
        let mut hand = ByHand::start(exact(), upload(body));
        hand.answer(0, 429).await.collect().await.unwrap();
        let mut replay = hand.answer(0, 200).await;
        for _ in 0..2 {
            assert!(!replay.is_end_stream());
            replay.frame().await.unwrap().unwrap();
        }
        assert!(replay.is_end_stream());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_body_that_blocks_its_transport_does_not_block_the_call() {
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let (entered, mut has_entered) = mpsc::unbounded_channel();
    let frames = futures_util::stream::poll_fn(move |_| {
        entered.send(()).unwrap();
        let _ = blocked.recv_timeout(secs(30));
        std::task::Poll::Ready(None::<Result<http_body::Frame<Bytes>, BoxError>>)
    });
    let (uploads, mut upload) = mpsc::unbounded_channel();
    let transport = service_fn(move |request: Request<ReplayBody>| {
        let runtime = tokio::runtime::Handle::current();
        let read = move || runtime.block_on(request.into_body().collect()).is_ok();
        uploads.send(tokio::task::spawn_blocking(read)).unwrap();
        hang().play()
    });
    let request = request("PUT /").map(|_| http_body_util::StreamBody::new(frames));
    let call = tokio::spawn(stack(ms(200), exact(), transport).request(request));
    has_entered.recv().await.unwrap();
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    let upload = upload.recv().await.unwrap();
    assert!(!upload.is_finished());
    drop(unblock);
    assert!(!upload.await.unwrap());
}
