#![doc = include_str!("../../../docs/presets.md")]

mod layer;
mod service;

pub use layer::Preset;
pub use service::Backstop;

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

/// For a hosted JSON API: 3 attempts of 10 s within 30 s, with replies buffered.
pub fn api() -> Preset {
    Preset::new(secs(30), RetryPolicy::default())
        .attempt_timeout(secs(10))
        .default_max_backoff(secs(5))
        .buffer_response(BUFFER)
}

/// For when a user is waiting: 2 attempts within 3 s, with a short delay.
pub fn interactive() -> Preset {
    Preset::new(secs(3), RetryPolicy::default())
        .max_attempts(2)
        .initial_backoff(Duration::from_millis(100))
}

/// For hosted models: 3 attempts within 30 min. An attempt has 10 min, or 120 s to begin a stream,
/// which then lives as long as it is never silent for 300 s.
pub fn llm() -> Preset {
    Preset::new(secs(1800), RetryPolicy::default())
        .covering(Covers::BodyUnlessStream)
        .model_timeouts()
        .routes(Routes::inference())
        .wait_for_content(true)
        .buffer_response(BUFFER)
        .read_error_bodies(true)
}

/// For Ollama and llama.cpp: waits out a 5-minute model load, then 3 attempts, within 30 min.
pub fn local_llm() -> Preset {
    Preset::new(secs(1800), RetryPolicy::default())
        .startup_wait(secs(300))
        .default_max_backoff(secs(2))
        .read_error_bodies(true)
        .routes(Routes::inference())
        .wait_for_content(true)
}

/// For a vector store: 3 attempts of 5 s within 20 s, on the routes that are safe to repeat.
pub fn vector_store(store: VectorStore) -> Preset {
    Preset::new(secs(20), RetryPolicy::default())
        .attempt_timeout(secs(5))
        .routes(store)
        .buffer_response(BUFFER)
        .read_error_bodies(true)
}

/// For overnight work by many workers: 20 attempts with the timeouts of [`llm`], no budget, and a
/// [`Throttle`] that clones of this preset share. It waits out an outage of up to 6 hours.
pub fn batch() -> Preset {
    Preset::new(Duration::MAX, RetryPolicy::default())
        .max_attempts(20)
        .outage_wait(secs(6 * 3600))
        .model_timeouts()
        .default_max_backoff(secs(60))
        .max_hint(secs(900))
        .throttle(Throttle::new())
        .priority(Priority::Background)
        .read_error_bodies(true)
}
