//! The redirect policy of the ready client, which is reqwest's own default.

use crate::protocol::body::ReplayBody;
use crate::protocol::origin::origin_of;
use http::Request;
use tower::BoxError;
use tower_http::follow_redirect::policy::{Action, Attempt, Policy};

const MAX_REDIRECTS: u8 = 10;

/// A request extension: the call has left its first origin, so it must carry no credentials.
#[derive(Clone, Copy)]
pub(super) struct LeftOrigin;

#[derive(Clone, Default)]
pub(super) struct Redirects {
    followed: u8,
    left_origin: bool,
}

impl Policy<ReplayBody, BoxError> for Redirects {
    fn redirect(&mut self, attempt: &Attempt<'_>) -> Result<Action, BoxError> {
        self.followed += 1;
        self.left_origin |= origin_of(attempt.previous()) != origin_of(attempt.location());
        if self.followed > MAX_REDIRECTS {
            return Err("too many redirects".into());
        }
        Ok(Action::Follow)
    }

    fn on_request(&mut self, request: &mut Request<ReplayBody>) {
        if self.left_origin {
            request.extensions_mut().insert(LeftOrigin);
        }
    }

    fn clone_body(&self, body: &ReplayBody) -> Option<ReplayBody> {
        body.as_bytes().cloned().map(ReplayBody::from)
    }
}
