//! The caller's request, which each attempt sends a copy of. What kind of request it is, is worked
//! out here when it is first needed, and then kept.

use crate::core::{deadline::Deadline, failure::Reach};
use crate::layers::policy::Values;
use crate::limits::throttle::{Demand, Priority, TokenCost};
use crate::protocol::body::{Replay, ReplayBody, has_type, is_stream};
use crate::protocol::grpc::GrpcCall;
use crate::protocol::repeat::{self, Repeat, TablesAbove};
use crate::protocol::routes::{Content, Routes};
use crate::providers::prompt::{self, Prompt};
use crate::providers::{self, Task};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, Method, Request};
use std::mem;
use std::sync::{Arc, OnceLock};

pub(crate) struct Original {
    pub(crate) head: Parts,
    pub(crate) body: Replay,
    pub(crate) is_grpc: bool,
    /// These are set once the whole body is in memory.
    bytes: OnceLock<Bytes>,
    prompt: OnceLock<Prompt>,
    declared: OnceLock<Option<Repeat>>,
    streams: OnceLock<bool>,
    task: OnceLock<Option<Task>>,
}

impl Original {
    #[inline]
    pub(crate) fn new(head: Parts, body: Replay) -> Self {
        let is_grpc = cfg!(feature = "tonic") && head.extensions.get::<GrpcCall>().is_some();
        let (bytes, prompt, declared, streams, task) = Default::default();
        Self { head, body, is_grpc, bytes, prompt, declared, streams, task }
    }

    /// A copy to send, which carries `deadline` and the policy's route `tables`.
    #[inline]
    pub(crate) fn copy(
        &mut self,
        deadline: Option<Deadline>,
        tables: &Arc<[Routes]>,
    ) -> Request<ReplayBody> {
        // Every copy is given the deadline, so a map that holds nothing else can be handed over.
        let extensions = &mut self.head.extensions;
        let spare = (extensions.len() == 1 && extensions.get::<Deadline>().is_some())
            .then(|| mem::take(extensions));
        let mut request = Request::from_parts(self.head.clone(), self.body.next_body());
        if let Some(spare) = spare {
            *request.extensions_mut() = spare;
        }
        if let Some(deadline) = deadline {
            deadline.stamp(request.extensions_mut());
        }
        if !tables.is_empty() {
            let all = match request.extensions().get() {
                Some(TablesAbove(above)) => tables.iter().chain(&**above).cloned().collect(),
                None => tables.clone(),
            };
            request.extensions_mut().insert(TablesAbove(all));
        }
        request
    }

    /// The whole body, once it is in memory.
    pub(crate) fn bytes(&self) -> Option<&Bytes> {
        self.bytes.get().or_else(|| {
            let bytes = self.body.bytes()?;
            Some(self.bytes.get_or_init(|| bytes))
        })
    }

    /// What `work` gives, which is kept in `cell` unless the rest of the body could change it.
    fn kept<T: Copy>(&self, cell: &OnceLock<T>, work: impl FnOnce() -> T) -> T {
        if self.bytes().is_some() { *cell.get_or_init(work) } else { work() }
    }

    /// What the body asks for, if it is in memory.
    pub(crate) fn prompt(&self) -> Option<&Prompt> {
        self.bytes().map(|body| self.prompt.get_or_init(|| Prompt::read(body)))
    }

    fn content(&self) -> Content {
        self.prompt().map_or(Content::Effects, |prompt| prompt.content)
    }

    /// What its extensions or one of `tables` say of sending it twice.
    pub(crate) fn declared(&self, tables: &[Routes]) -> Option<Repeat> {
        self.kept(&self.declared, || Repeat::declared(&self.head, tables, || self.content()))
    }

    /// Whether it may be sent again, after an attempt that got so far.
    pub(crate) fn may_repeat(&self, values: &Values, reach: Reach) -> bool {
        repeat::may_repeat(
            &self.head,
            self.declared(&values.routes),
            values.assume_repeatable,
            reach,
        )
    }

    pub(crate) fn task(&self) -> Option<Task> {
        self.kept(&self.task, || providers::task(&self.head, || self.content()))
    }

    /// The model that its path or its body names, if it is on a model's route.
    pub(crate) fn model(&self) -> Option<&str> {
        self.task().filter(|&task| task != Task::Storing)?;
        providers::model(self.head.uri.path(), || self.prompt())
    }

    /// Whether it asks a model to generate text: on a known route, or else with a prompt.
    pub(crate) fn generates(&self) -> bool {
        match self.task() {
            Some(task) => task == Task::Generation,
            None => self.head.method == Method::POST && self.content() == Content::Prompt,
        }
    }

    /// The length of a body that is not in memory yet, but should be read before the first attempt. That is
    /// one that can be a prompt, and whose known length is within `limit`.
    pub(crate) fn length_to_read(&self, limit: usize) -> Option<usize> {
        let headers = &self.head.headers;
        let stated = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let length = usize::try_from(self.body.length().or_else(stated)?).ok()?;
        let is_form = has_type(headers.get(CONTENT_TYPE), "multipart/form-data");
        (self.head.method == Method::POST && !is_form && length <= limit).then_some(length)
    }

    pub(crate) fn demand(&self, priority: Priority) -> Demand {
        if let Some(&cost) = self.head.extensions.get::<TokenCost>() {
            return Demand::stated(cost, priority);
        }
        if providers::counts_tokens(self.head.uri.path()) {
            return Demand::new(0.0, 0.0, priority);
        }
        let input = self.bytes().map_or(0.0, |body| prompt::input_tokens(body));
        Demand::new(input, self.prompt().map_or(0.0, |prompt| prompt.max_output), priority)
    }

    pub(crate) fn asks_for_stream(&self) -> bool {
        let Parts { uri, headers, .. } = &self.head;
        let in_query = |pair| matches!(pair, "stream=true" | "watch=true" | "watch=1" | "alt=sse");
        let in_body = |body: &Bytes| {
            (self.prompt.get().is_some() || Prompt::may_stream(body))
                && self.prompt().is_some_and(|prompt| prompt.stream)
        };
        self.kept(&self.streams, || {
            providers::streams(uri.path())
                || uri.query().is_some_and(|query| query.split('&').any(in_query))
                || is_stream(headers.get(ACCEPT))
                || self.bytes().is_some_and(in_body)
        })
    }

    /// Whether a response with these headers is a stream.
    pub(crate) fn gets_stream(&self, response: &HeaderMap) -> bool {
        is_stream(response.get(CONTENT_TYPE)) || self.asks_for_stream()
    }
}
