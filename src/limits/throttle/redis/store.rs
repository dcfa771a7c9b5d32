//! The connection to Redis or Valkey, which a throttle's lanes share.

use crate::core::{alarm, sync::lock};
use redis::aio::ConnectionLike;
use redis::{Cmd, RedisResult};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;

/// The longest that calls wait for a reply, or for the first connection.
const REPLY_TIMEOUT: Duration = Duration::from_millis(500);
/// Connecting takes several round trips, and goes on while calls do.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server is left alone after a failure.
const RECONNECT_AFTER: Duration = Duration::from_secs(2);

/// Sets the value to `ARGV[2]`, unless that is empty, if it still is `ARGV[1]`.
const SWAP: &str = r"
local value = redis.call('GET', KEYS[1]) or ''
local same = value == ARGV[1]
if same and ARGV[2] ~= '' then redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3]) end
local time = redis.call('TIME')
return {same and 1 or 0, same and '' or value, time[1], time[2]}";

type BoxFuture<T> = Pin<Box<dyn Future<Output = RedisResult<T>> + Send>>;
/// Runs [`SWAP`] on a connection of any type.
type Connection = Arc<dyn Fn(Cmd) -> BoxFuture<(bool, Vec<u8>, f64, f64)> + Send + Sync>;

pub(super) struct Store {
    pub(super) name: String,
    connect: Box<dyn Fn() -> BoxFuture<Connection> + Send + Sync>,
    connection: watch::Sender<Option<Connection>>,
    /// When connecting first began, and when it may begin again.
    attempts: Mutex<Option<(Instant, Instant)>>,
}

/// A record as it was last seen.
pub(super) struct View {
    pub(super) value: Vec<u8>,
    pub(super) server_time: f64,
    pub(super) at: Instant,
}

impl Store {
    pub(super) fn new<F, C>(name: &str, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = RedisResult<C>> + Send + 'static,
        C: ConnectionLike + Clone + Send + Sync + 'static,
    {
        let erase = |connection: C| -> Connection {
            Arc::new(move |command| {
                let mut connection = connection.clone();
                Box::pin(async move { command.query_async(&mut connection).await })
            })
        };
        let connect = Box::new(move || -> BoxFuture<_> {
            let connecting = connect();
            Box::pin(async move { connecting.await.map(erase) })
        });
        Self {
            name: name.into(),
            connect,
            connection: watch::Sender::new(None),
            attempts: Mutex::default(),
        }
    }

    /// Writes `new`, unless it is empty, for `keep` seconds if the value is still `old`. Gives the
    /// value, and whether it was `old`.
    pub(super) async fn swap(
        self: &Arc<Self>,
        key: &str,
        old: &[u8],
        new: &[u8],
        keep: f64,
    ) -> Option<(View, bool)> {
        let mut command = redis::cmd("EVAL");
        command.arg(SWAP).arg(1).arg(key).arg(old).arg(new).arg(keep as u32);
        let (connection, asked) = (self.connection().await?, Instant::now());
        let reply = alarm::within(Some(asked + REPLY_TIMEOUT), connection(command)).await;
        let (same, value, seconds, micros) = self.checked(reply)?;
        let value = if !same {
            value
        } else if new.is_empty() {
            old.into()
        } else {
            new.into()
        };
        Some((
            View { value, server_time: seconds + micros / 1e6, at: asked + asked.elapsed() / 2 },
            same,
        ))
    }

    /// The connection, if there is one. Otherwise it sees to it that one is being made.
    async fn connection(self: &Arc<Self>) -> Option<Connection> {
        let (now, mut connection) = (Instant::now(), self.connection.subscribe());
        let first = {
            let mut attempts = lock(&self.attempts);
            let (first, next) = attempts.get_or_insert((now, now));
            if connection.borrow().is_none() && now >= *next {
                *next = now + CONNECT_TIMEOUT;
                tokio::spawn(self.clone().reconnect());
            }
            *first
        };
        if connection.borrow().is_none() {
            alarm::within(Some(first + REPLY_TIMEOUT), connection.changed()).await;
        }
        connection.borrow().clone()
    }

    async fn reconnect(self: Arc<Self>) {
        let connecting = async {
            let connection = (self.connect)().await?;
            // Calls come to depend on it only once it has answered.
            let mut read = redis::cmd("EVAL");
            read.arg(SWAP).arg(1).arg(format!("backstop:v3:{}:", self.name)).arg("").arg("");
            connection(read).await.map(|_| connection)
        };
        let connected = alarm::within(Some(Instant::now() + CONNECT_TIMEOUT), connecting).await;
        if let Some(connection) = self.checked(connected) {
            tracing::info!(name = self.name, "the throttle is shared through Redis");
            self.connection.send_replace(Some(connection));
        }
    }

    /// The output of an operation that succeeded in time. Any other drops the connection.
    fn checked<T>(&self, result: Option<RedisResult<T>>) -> Option<T> {
        // The error's own text may hold the server's address and password.
        let error = match result {
            Some(Ok(output)) => return Some(output),
            Some(Err(error)) => format!("{:?}", error.kind()),
            None => "Timeout".into(),
        };
        tracing::warn!(
            name = self.name,
            error,
            "Redis failed; this process goes on alone until it is back"
        );
        lock(&self.attempts)
            .iter_mut()
            .for_each(|(_, next)| *next = Instant::now() + RECONNECT_AFTER);
        self.connection.send_replace(None);
        None
    }
}
