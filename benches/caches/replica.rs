//! A model server that keeps the prompts that it has read. It reads one prompt at a time, and its streams
//! share the decoding.

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::sleep;

/// A request extension: the blocks of its prompt, each with its identity and its tokens, and its reply.
#[derive(Clone)]
pub struct Work {
    pub prompt: Vec<(u64, f64)>,
    pub reply: (u64, f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Speed {
    /// Prompt tokens a second.
    pub reading: f64,
    /// Seconds for a token when there is one stream, and the streams at which that has doubled.
    pub token: f64,
    pub batch: f64,
    /// The tokens that its cache holds.
    pub cache: f64,
}

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone)]
pub struct Replica {
    speed: Speed,
    /// Its lock is the queue of prompts. The most recently used block is last.
    cache: Arc<tokio::sync::Mutex<VecDeque<(u64, f64)>>>,
    streams: Arc<Mutex<f64>>,
}

impl Replica {
    pub fn new(speed: Speed) -> Self {
        Self { speed, cache: Arc::default(), streams: Arc::default() }
    }

    pub fn answer<B>(
        &self,
        request: Request<B>,
    ) -> BoxFuture<'static, Result<Response<Body>, Infallible>> {
        let (this, work) = (self.clone(), request.extensions().get::<Work>().unwrap().clone());
        Box::pin(async move {
            this.read(&work).await;
            *this.streams.lock().unwrap() += 1.0;
            let event = || Frame::data(Bytes::from_static(b"data: {\"text\":\"a\"}\n\n"));
            let rest = stream::unfold((this, work.reply.1), move |(this, left)| async move {
                if left <= 0.0 {
                    *this.streams.lock().unwrap() -= 1.0;
                    return None;
                }
                let slowdown = 1.0 + *this.streams.lock().unwrap() / this.speed.batch;
                sleep(Duration::from_secs_f64(left.min(25.0) * this.speed.token * slowdown)).await;
                Some((event(), (this, left - 25.0)))
            });
            let body = StreamBody::new(stream::iter([event()]).chain(rest).map(Ok)).boxed_unsync();
            Ok(Response::builder().header("content-type", "text/event-stream").body(body).unwrap())
        })
    }

    async fn read(&self, work: &Work) {
        let mut cache = self.cache.lock().await;
        let known = work.prompt.iter().take_while(|block| cache.contains(block)).count();
        let tokens: f64 = work.prompt[known..].iter().map(|block| block.1).sum();
        sleep(Duration::from_secs_f64(self.speed.token + tokens / self.speed.reading)).await;
        cache.retain(|block| !work.prompt.contains(block));
        cache.extend(work.prompt.iter().chain([&work.reply]).rev());
        let mut excess = cache.iter().map(|block| block.1).sum::<f64>() - self.speed.cache;
        while excess > 0.0 {
            excess -= cache.pop_front().unwrap().1;
        }
    }
}
