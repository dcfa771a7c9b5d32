//! The reqwest client in use, which is replaced when it is due for renewal or one of its connections has gone silent.

use crate::core::{attempts::Cause, error::ErrorKind, sync::lock};
use crate::integration::renewal::Renewal;
use crate::limits::table::Table;
use crate::protocol::connection::Pool;
use http::{Uri, Version};
use reqwest::{Client, ClientBuilder};
use std::sync::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// Building a client loads the root certificates, so it is not done more often than this.
const REBUILD_INTERVAL: Duration = Duration::from_secs(1);

/// How long a server must have been silent for calls that ran out of time to count against its
/// connection. Their deadlines may simply have been too short.
const SILENCE: Duration = Duration::from_secs(2);

pub(super) type Configure = Box<dyn Fn() -> ClientBuilder + Send + Sync>;

pub(super) struct Clients {
    configure: Configure,
    state: Mutex<State>,
}

struct State {
    client: Client,
    replaced: Option<Instant>,
    renewal: Renewal,
    servers: Table<Server>,
}

#[derive(Default)]
struct Server {
    /// The time and the version of its latest response.
    answered: Option<(Instant, Version)>,
    /// When the first request that has timed out since then was sent.
    silent_since: Option<Instant>,
}

impl Clients {
    pub(super) fn new(configure: Configure, first: ClientBuilder) -> reqwest::Result<Self> {
        let state = State {
            client: build(first)?,
            replaced: None,
            renewal: Renewal::new(),
            servers: Table::default(),
        };
        Ok(Self { configure, state: Mutex::new(state) })
    }

    pub(super) fn current(&self) -> Client {
        lock(&self.state).client.clone()
    }

    pub(super) fn answered(&self, uri: &Uri, response: &reqwest::Response) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        *state.server(uri) =
            Server { answered: Some((now, response.version())), silent_since: None };
        if state.renewal.is_due_after(uri, response.status(), now) {
            drop(state);
            self.rebuild();
        }
    }

    /// reqwest cannot drop one connection, so a new client takes over. Calls in flight go on.
    fn rebuild(&self) {
        if let Ok(new) = build((self.configure)()) {
            let _old = std::mem::replace(&mut lock(&self.state).client, new);
        }
    }
}

fn build(builder: ClientBuilder) -> reqwest::Result<Client> {
    // reqwest repeats any request after a graceful GOAWAY, even one that may have run.
    builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never()).build()
}

impl State {
    fn server(&mut self, uri: &Uri) -> &mut Server {
        let id = self.servers.id(uri.authority().map_or("", |authority| authority.as_str()));
        self.servers.entry(id, Server::default)
    }

    /// Whether the caller is to replace the client, which nobody else then does for a while.
    fn claim_rebuild(&mut self, uri: &Uri, heard: Instant, cause: Cause) -> bool {
        let (now, replaced) = (Instant::now(), self.replaced);
        if replaced.is_some_and(|replaced| heard < replaced || now < replaced + REBUILD_INTERVAL) {
            return false;
        }
        if let Cause::Error(kind) = cause {
            let server = self.server(uri);
            // Dropping a request closes an HTTP/1 connection, and a later answer shows one to work.
            if server.answered.is_some_and(|(at, version)| version < Version::HTTP_2 || at > heard)
            {
                return false;
            }
            let since = *server.silent_since.get_or_insert(heard);
            if kind == ErrorKind::DeadlineExceeded && now < since + SILENCE {
                return false;
            }
            server.silent_since = None;
        }
        self.replaced = Some(now);
        true
    }
}

impl Pool for Clients {
    fn retire(&self, uri: &Uri, heard: Instant, cause: Cause) {
        if lock(&self.state).claim_rebuild(uri, heard, cause) {
            self.rebuild();
        }
    }
}
