//! The caller's request, which each attempt sends a copy of.

use crate::core::deadline::Deadline;
use crate::limits::throttle::{Demand, Priority, TokenCost};
use crate::protocol::body::{Replay, ReplayBody, is_stream};
use crate::protocol::grpc::GrpcCall;
use crate::protocol::repeat::{Repeat, TablesAbove};
use crate::protocol::routes::{Content, Routes};
use crate::providers;
use crate::providers::prompt::{self, Prompt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, Request};
use std::mem;
use std::sync::{Arc, OnceLock};

pub(super) struct Original {
    pub(super) head: Parts,
    pub(super) body: Replay,
    pub(super) is_grpc: bool,
    prompt: OnceLock<Prompt>,
    /// Whether the body asks for a stream. It is set once the whole body is in memory.
    body_streams: OnceLock<bool>,
}

impl Original {
    #[inline]
    pub(super) fn new(head: Parts, body: Replay) -> Self {
        let is_grpc = cfg!(feature = "tonic") && head.extensions.get::<GrpcCall>().is_some();
        Self { head, body, is_grpc, prompt: OnceLock::new(), body_streams: OnceLock::new() }
    }

    /// A copy to send, which carries `deadline` and the policy's route `tables`.
    #[inline]
    pub(super) fn copy(
        &mut self,
        deadline: Option<Deadline>,
        tables: &Arc<[Routes]>,
    ) -> Request<ReplayBody> {
        // Every copy is given the deadline, so a map that holds nothing else can be handed over.
        let extensions = &mut self.head.extensions;
        let spare = (extensions.len() == 1 && extensions.get::<Deadline>().is_some())
            .then(|| mem::take(extensions));
        let mut request = Request::from_parts(self.head.clone(), self.body.next_body());
        spare.into_iter().for_each(|spare| *request.extensions_mut() = spare);
        deadline.inspect(|deadline| deadline.stamp(request.extensions_mut()));
        if !tables.is_empty() {
            let all = match request.extensions().get() {
                Some(TablesAbove(above)) => tables.iter().chain(&**above).cloned().collect(),
                None => tables.clone(),
            };
            request.extensions_mut().insert(TablesAbove(all));
        }
        request
    }

    /// What the body asks for, if it is in memory.
    fn prompt(&self) -> Option<&Prompt> {
        self.prompt.get().or_else(|| {
            let body = self.body.bytes()?;
            Some(self.prompt.get_or_init(|| Prompt::read(&body)))
        })
    }

    fn content(&self) -> Content {
        self.prompt().map_or(Content::Effects, |prompt| prompt.content)
    }

    /// What its extensions or one of `tables` say of sending it twice.
    pub(super) fn declared(&self, tables: &[Routes]) -> Option<Repeat> {
        Repeat::declared(&self.head, tables, || self.content())
    }

    /// The model that its path or its body names, if it is on a model's route.
    pub(super) fn model(&self) -> Option<&str> {
        providers::model(&self.head, || self.prompt())
    }

    /// Whether it asks a model to generate text.
    pub(super) fn generates(&self) -> bool {
        providers::generates(&self.head, || self.content())
    }

    pub(super) fn demand(&self, priority: Priority) -> Demand {
        if let Some(&TokenCost(tokens)) = self.head.extensions.get() {
            return Demand::new(tokens as f64, 0.0, priority);
        }
        let input = self.body.bytes().map_or(0.0, |body| prompt::input_tokens(&body));
        Demand::new(input, self.prompt().map_or(0.0, |prompt| prompt.max_output), priority)
    }

    pub(super) fn asks_for_stream(&self) -> bool {
        let Parts { uri, headers, .. } = &self.head;
        let in_query = |pair| matches!(pair, "stream=true" | "watch=true" | "watch=1" | "alt=sse");
        providers::streams(uri.path())
            || uri.query().is_some_and(|query| query.split('&').any(in_query))
            || is_stream(headers.get(ACCEPT))
            || self.body_streams()
    }

    fn body_streams(&self) -> bool {
        let read = || {
            let body = self.body.bytes()?;
            let worth_reading = || self.prompt.get().is_some() || Prompt::may_stream(&body);
            Some(self.body_streams.get_or_init(|| {
                worth_reading() && self.prompt().is_some_and(|prompt| prompt.stream)
            }))
        };
        self.body_streams.get().or_else(read) == Some(&true)
    }

    /// Whether a response with these headers is a stream.
    pub(super) fn gets_stream(&self, response: &HeaderMap) -> bool {
        is_stream(response.get(CONTENT_TYPE)) || self.asks_for_stream()
    }
}
