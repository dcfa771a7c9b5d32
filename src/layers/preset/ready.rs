//! Ready timeouts and retry rules for common kinds of server.
//!
//! Each function returns a [`Preset`], which is a layer. You can change any of its settings.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_backstop::preset;
//!
//! let layers = ServiceBuilder::new().layer(preset::llm().budget(Duration::from_secs(120)));
//! ```
//!
//! [Presets](crate::guide::presets) compares them.

#[doc(no_inline)]
pub use super::{Backstop, Preset};

use crate::layers::policy::{Covers, RetryPolicy};
use crate::limits::throttle::{Priority, Throttle};
use crate::protocol::routes::Routes;
use crate::providers::VectorStore;
use std::time::Duration;

/// The longest reply that presets buffer.
const BUFFER: usize = 8 * 1024 * 1024;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A preset for a hosted JSON API.
///
/// It makes up to 3 attempts of 10 s each within 30 s, and buffers responses so that it can retry
/// one that is cut short.
pub fn api() -> Preset {
    Preset::new(secs(30), RetryPolicy::default())
        .attempt_timeout(secs(10))
        .default_max_backoff(secs(5))
        .buffer_response(BUFFER)
}

/// A preset for a call that a user is waiting for.
///
/// It makes up to 2 attempts, 100 ms apart, within 3 s.
pub fn interactive() -> Preset {
    Preset::new(secs(3), RetryPolicy::default())
        .default_attempts(2)
        .initial_backoff(Duration::from_millis(100))
}

/// A preset for hosted model APIs.
///
/// It makes up to 3 attempts within 30 minutes. Each attempt has 10 minutes, or 120 s to begin a
/// stream. A stream may then run for any length of time, as long as it is never silent for 300 s.
pub fn llm() -> Preset {
    Preset::new(secs(1800), RetryPolicy::default())
        .covering(Covers::BodyUnlessStream)
        .model_timeouts()
        .routes(Routes::inference())
        .wait_for_content(true)
        .buffer_response(BUFFER)
        .read_error_bodies(true)
}

/// A preset for local model servers, such as Ollama and llama.cpp.
///
/// It waits up to 5 minutes for a model to load, and then makes up to 3 attempts. The whole call
/// has 30 minutes.
pub fn local_llm() -> Preset {
    Preset::new(secs(1800), RetryPolicy::default())
        .startup_wait(secs(300))
        .default_max_backoff(secs(2))
        .read_error_bodies(true)
        .routes(Routes::inference())
        .wait_for_content(true)
}

/// A preset for a vector store, which knows which of its routes are safe to retry.
///
/// It makes up to 3 attempts of 5 s each within 20 s.
pub fn vector_store(store: VectorStore) -> Preset {
    Preset::new(secs(20), RetryPolicy::default())
        .attempt_timeout(secs(5))
        .routes(store)
        .buffer_response(BUFFER)
        .read_error_bodies(true)
}

/// A preset for long jobs with many workers, where losing an item is worse than waiting.
///
/// It makes up to 20 attempts with the timeouts of [`llm`] and no budget, and waits up to 6 hours
/// for a server that is down. Clones of the preset share a [`Throttle`]. It has no route table, so
/// add one with [`routes`](Preset::routes) if your POST requests are safe to retry.
pub fn batch() -> Preset {
    Preset::new(Duration::MAX, RetryPolicy::default())
        .default_attempts(20)
        .outage_wait(secs(6 * 3600))
        .model_timeouts()
        .default_max_backoff(secs(60))
        .max_hint(secs(900))
        .throttle(Throttle::new())
        .priority(Priority::Background)
        .read_error_bodies(true)
}
