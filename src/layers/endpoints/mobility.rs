//! Which endpoints a request means the same at.

use super::List;
use crate::layers::request::Original;
use crate::protocol::routes::Routes;
use crate::providers::{self, Task, prompt};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mobility {
    /// Any model can answer it.
    Generation,
    /// The same, but it names something that one server has stored.
    Continuation,
    /// Only the model that it names can answer it.
    SameModel,
    /// It is about what one model server has stored.
    Home,
    /// It is for another kind of API, and must arrive exactly as it is.
    OtherApi,
}

impl Mobility {
    /// The mobility of a request in `list`, under a policy that has these route `tables`.
    pub(crate) fn of(request: &Original, list: &List, tables: &[Routes]) -> Self {
        if !list.has_models() && !tables.iter().any(Routes::has_models) {
            return Self::OtherApi;
        }
        let (head, prompt) = (&request.head, || request.prompt());
        match request.task() {
            Some(Task::Generation) if prompt().is_some_and(|it| it.is_background) => Self::Home,
            Some(Task::Generation) => {
                let continues = prompt().is_some_and(|it| it.is_stored)
                    || request.bytes().is_some_and(|body| prompt::names_stored(body));
                if continues { Self::Continuation } else { Self::Generation }
            }
            Some(Task::Reading) => Self::SameModel,
            _ if tables.iter().any(|table| table.has_other(&head.method, head.uri.path())) => {
                Self::OtherApi
            }
            Some(Task::Storing) | None => Self::Home,
        }
    }
}

impl List {
    /// Whether a request that is addressed to `home` means the same at another endpoint.
    pub(crate) fn suits(
        &self,
        home: usize,
        index: usize,
        mobility: Mobility,
        request: &Original,
    ) -> bool {
        let path = request.head.uri.path();
        let can_rename = || {
            self.all[home].rest(path).and_then(providers::model_in).is_some()
                || request.prompt().is_some_and(|prompt| prompt.is_json)
        };
        let model = &self.all[index].model;
        match mobility {
            Mobility::Home => false,
            Mobility::OtherApi => {
                self.destination(home, index, mobility).check(&request.head).is_ok()
            }
            _ if model.is_none() => true,
            _ => {
                self.renames(home, mobility, path)
                    && (*model == self.all[home].model || can_rename())
            }
        }
    }

    /// Whether a request for `path` takes each endpoint's own model. Beyond generation, the user has
    /// clearly meant that only if the base URL ends in this very route.
    pub(crate) fn renames(&self, home: usize, mobility: Mobility, path: &str) -> bool {
        match mobility {
            Mobility::Generation | Mobility::Continuation => true,
            Mobility::SameModel => matches!(self.all[home].rest(path), Some("" | "/")),
            Mobility::Home | Mobility::OtherApi => false,
        }
    }
}
