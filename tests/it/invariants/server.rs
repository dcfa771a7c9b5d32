//! A server that does anything at all, and writes down what it did.

use super::{Body, Rng, cut_up, pick};
use crate::support::*;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use tokio::time::{Instant, Sleep, sleep};
use tower::{BoxError, Service};
use tower_backstop::ReplayBody;

pub const REPLY: &str = "the whole reply, byte for byte";
pub const UPLOAD: &str = r#"{"mcp_servers":["the whole upload, byte for byte"]}"#;

pub const EVENTS: &str = ": ping\n\ndata: the whole reply\n\ndata: byte for byte\n\n";
pub const ERROR_EVENTS: &str = ": ping\n\ndata: {\"error\":{\"code\":529}}\n\n";

#[derive(Clone, Debug)]
pub struct Visit {
    pub call: usize,
    pub at: Instant,
    pub host: String,
    pub keys: Vec<String>,
    pub is_resume: bool,
    /// How many redirects led to it.
    pub hop: usize,
    pub is_get: bool,
    /// When it was answered with the head of a stream, or of a download that can be resumed.
    pub began_stream: Option<Instant>,
    pub began_download: bool,
    pub sent_events: bool,
    pub arrived: bool,
    pub ran: bool,
    /// When its hint lets the next attempt come.
    pub not_before: Option<Instant>,
    /// The request body, if it ended cleanly.
    pub upload: Option<Bytes>,
}

pub struct Chaos {
    pub visits: Arc<Mutex<Vec<Visit>>>,
    rng: Arc<Mutex<Rng>>,
    /// Whether it is ready, or else the wait until it is.
    readiness: Result<(), Option<Pin<Box<Sleep>>>>,
}

impl Chaos {
    pub fn new(rng: Rng) -> Self {
        Self { visits: Arc::default(), rng: Arc::new(Mutex::new(rng)), readiness: Err(None) }
    }
}

impl Clone for Chaos {
    fn clone(&self) -> Self {
        Self { visits: self.visits.clone(), rng: self.rng.clone(), readiness: Err(None) }
    }
}

impl Service<Request<ReplayBody>> for Chaos {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if let Err(wait) = &mut self.readiness {
            let millis = pick(&mut self.rng.lock().unwrap(), [0, 0, 0, 0, 0, 0, 5, 700]);
            ready!(wait.get_or_insert_with(|| Box::pin(sleep(ms(millis)))).as_mut().poll(cx));
        }
        self.readiness = Ok(());
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Self::Future {
        assert!(
            std::mem::replace(&mut self.readiness, Err(None)).is_ok(),
            "called before it was ready"
        );
        let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
        let Some(call) = header("call").map(|call| call.parse().unwrap()) else {
            return Box::pin(play(status(200).after(10)));
        };
        let from = header("range").map(|range| range[6..range.len() - 1].parse().unwrap());
        let hop =
            request.uri().host().unwrap().strip_prefix("hop").map_or(0, |n| n.parse().unwrap());
        let redirect =
            move |code| status(code).header("location", format!("http://hop{}/", hop + 1));
        let mut visits = self.visits.lock().unwrap();
        let (index, log, mut rng) =
            (visits.len(), self.visits.clone(), self.rng.lock().unwrap().fork());
        let at = Instant::now();
        visits.push(Visit {
            call,
            at,
            host: request.uri().host().unwrap().into(),
            keys: ["authorization", "api-key"]
                .into_iter()
                .filter_map(header)
                .map(String::from)
                .collect(),
            is_resume: from.is_some(),
            hop,
            is_get: request.method() == "GET",
            began_stream: None,
            began_download: false,
            sent_events: false,
            arrived: false,
            ran: false,
            not_before: None,
            upload: None,
        });
        let note = move |note: &dyn Fn(&mut Visit)| note(&mut log.lock().unwrap()[index]);

        Box::pin(async move {
            let (fate, delay) = (rng.u8(..18), pick(&mut rng, [0, 0, 1, 40, 900, 6000]));
            if fate == 0 {
                return play(refused().after(delay)).await;
            }
            note(&|visit| visit.arrived = true);
            // As in a transport, the upload goes on whether or not anyone awaits the answer.
            let (note_upload, mut body, gap) =
                (note.clone(), request.into_body(), pick(&mut rng, [0, 0, 300]));
            let upload = tokio::spawn(async move {
                let mut bytes = Vec::new();
                while !http_body::Body::is_end_stream(&body)
                    && let Some(frame) = body.frame().await
                {
                    bytes.extend(frame?.into_data().unwrap_or_default());
                    sleep(ms(gap)).await;
                }
                note_upload(&|visit| visit.upload = Some(bytes.clone().into()));
                Ok::<_, BoxError>(())
            });
            if fate <= 3 {
                sleep(ms(delay)).await;
                let hint = pick(&mut rng, [1, 700, 2500, 9_000_000]);
                note(&|visit| visit.not_before = Some(Instant::now() + ms(hint)));
                let refusal = status(pick(&mut rng, [429, 503, 529]))
                    .header("retry-after-ms", hint.to_string());
                return play(refusal.body(reply(&mut rng, 0))).await;
            }
            if fate == 8 && hop < 2 {
                return play(redirect(307).after(delay).body(reply(&mut rng, 0))).await;
            }
            upload.await??;
            note(&|visit| visit.ran = true);
            let step = match (fate, from) {
                (4, _) => reset(),
                (5, _) => return play(hang()).await,
                (6, _) => status(pick(&mut rng, [400, 408, 500, 503])).body(reply(&mut rng, 0)),
                (7, _) => status(504).header("x-should-retry", "true").body(reply(&mut rng, 0)),
                (9, _) if hop < 2 => redirect(303).body(reply(&mut rng, 0)),
                (11 | 12, None) => {
                    note(&|visit| visit.sent_events = true);
                    let events = if fate == 11 { EVENTS } else { ERROR_EVENTS };
                    status(200).header("content-type", "text/event-stream").body(cut_up(
                        &mut rng,
                        events.into(),
                        3,
                    ))
                }
                (10, None) => {
                    sleep(ms(delay)).await;
                    note(&|visit| visit.began_stream = Some(Instant::now()));
                    return play(
                        status(200).header("content-type", "text/plain").body(reply(&mut rng, 0)),
                    )
                    .await;
                }
                (_, None) => {
                    sleep(ms(delay)).await;
                    note(&|visit| visit.began_download = true);
                    let step = status(200).header("etag", "\"1\"").length(REPLY.len() as u64);
                    return play(step.body(reply(&mut rng, 0))).await;
                }
                (_, Some(from)) => {
                    let range = format!("bytes {from}-{}/{}", REPLY.len() - 1, REPLY.len());
                    status(206)
                        .header("etag", "\"1\"")
                        .header("content-range", range)
                        .body(reply(&mut rng, from))
                }
            };
            play(step.after(delay)).await
        })
    }
}

fn reply(rng: &mut Rng, from: usize) -> Vec<Piece> {
    cut_up(rng, Bytes::from(&REPLY[from..]), 3)
}

async fn play(step: Step) -> Result<Response<Body>, BoxError> {
    Ok(step.play().await?.map(|body| body.map_err(BoxError::from).boxed_unsync()))
}
