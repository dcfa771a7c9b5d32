//! The connection to Redis or Valkey, which a throttle's lanes share.

use super::message::{Question, Reply};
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

const SCRIPT: &str = include_str!("exchange.lua");

type BoxFuture<T> = Pin<Box<dyn Future<Output = RedisResult<T>> + Send>>;
/// Runs a command on a connection of any type.
type Connection = Arc<dyn Fn(Cmd) -> BoxFuture<Vec<u8>> + Send + Sync>;

pub(crate) struct Store {
    name: String,
    /// What each of its keys begins with.
    pub(super) prefix: String,
    connect: Box<dyn Fn() -> BoxFuture<Connection> + Send + Sync>,
    connection: watch::Sender<Option<Connection>>,
    /// When connecting first began, and when it may begin again.
    attempts: Mutex<Option<(Instant, Instant)>>,
}

pub(super) enum Failed {
    Unreachable,
    /// The script could not read a record, or its reply made no sense.
    Corrupt,
}

impl Store {
    pub(crate) fn new<F, C>(name: &str, connect: impl Fn() -> F + Send + Sync + 'static) -> Self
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
            prefix: format!("backstop:v3:{name}:"),
            connect,
            connection: watch::Sender::new(None),
            attempts: Mutex::default(),
        }
    }

    /// Runs the script on the records with these keys.
    pub(super) async fn ask(
        self: &Arc<Self>,
        keys: &[String],
        question: &Question,
    ) -> Result<Reply, Failed> {
        let mut command = redis::cmd("EVAL");
        let question = serde_json::to_vec(question).or(Err(Failed::Corrupt))?;
        command.arg(SCRIPT).arg(keys.len()).arg(keys).arg(question);
        let connection = self.connection().await.ok_or(Failed::Unreachable)?;
        match alarm::within(Some(Instant::now() + REPLY_TIMEOUT), connection(command)).await {
            Some(Err(error)) if matches!(error.code(), Some("ERR" | "WRONGTYPE")) => {
                Err(Failed::Corrupt)
            }
            reply => {
                let reply = self.checked(reply).ok_or(Failed::Unreachable)?;
                serde_json::from_slice(&reply).or(Err(Failed::Corrupt))
            }
        }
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
            read.arg("return redis.call('TIME')[1]").arg(1).arg(&self.prefix);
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
        match result {
            Some(Ok(output)) => return Some(output),
            Some(Err(error)) => self.disconnect(&format!("{:?}", error.kind())),
            None => self.disconnect("Timeout"),
        }
        None
    }

    pub(super) fn disconnect(&self, error: &str) {
        tracing::warn!(
            name = self.name,
            error,
            "Redis failed; this process keeps to its share until it is back"
        );
        if let Some((_, next)) = &mut *lock(&self.attempts) {
            *next = Instant::now() + RECONNECT_AFTER;
        }
        self.connection.send_replace(None);
    }
}
