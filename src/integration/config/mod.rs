//! A preset from a configuration file.

mod sections;
mod values;

use crate::layers::preset::{Preset, ready as preset};
use crate::limits::throttle::{Priority, Throttle};
use crate::protocol::routes::Routes;
use crate::providers::VectorStore;
use sections::{Limits, List, Table};
use serde::de::{Deserialize, Deserializer, Error};
use std::num::NonZeroU32;
use values::{Factor, Fraction, Status, Time, Timeout, Url};

#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Name {
    Api,
    Interactive,
    Llm,
    LocalLlm,
    VectorStore,
    Batch,
}

#[derive(serde::Deserialize)]
#[serde(remote = "VectorStore", rename_all = "snake_case")]
enum StoreName {
    Qdrant,
    Chroma,
    Pinecone,
    Weaviate,
    Milvus,
}

#[derive(serde::Deserialize)]
struct Store(#[serde(with = "StoreName")] VectorStore);

#[derive(serde::Deserialize)]
#[serde(remote = "Priority", rename_all = "snake_case")]
enum PriorityName {
    Normal,
    Background,
}

#[derive(serde::Deserialize)]
struct Class(#[serde(with = "PriorityName")] Priority);

/// Declares `Config`, with an optional key for each setting and the way that it is applied.
macro_rules! config {
    ($($key:ident: $type:ty => $apply:expr,)*) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Config {
            preset: Name,
            store: Option<Store>,
            routes: Option<Table>,
            #[serde(default)]
            endpoints: Vec<List>,
            $($key: Option<$type>,)*
        }

        impl Config {
            fn apply_settings(&mut self, mut preset: Preset) -> Preset {
                $(preset = self.$key.take().into_iter().fold(preset, $apply);)*
                preset
            }
        }
    };
}

config! {
    budget: Timeout => |p, time| p.budget(time.0.0),
    until_head: bool => |p, on| if on { p.until_head() } else { p },
    max_attempts: NonZeroU32 => |p, attempts| p.max_attempts(attempts.get()),
    startup_wait: Time => |p, time| p.startup_wait(time.0),
    outage_wait: Time => |p, time| p.outage_wait(time.0),
    fail_fast: bool => Preset::fail_fast,
    initial_backoff: Time => |p, time| p.initial_backoff(time.0),
    max_backoff: Time => |p, time| p.max_backoff(time.0),
    backoff_factor: Factor => |p, factor| p.backoff_factor(factor.0),
    jitter: Fraction => |p, fraction| p.jitter(fraction.0),
    retry_statuses: Vec<Status> => |p, all| p.retry_statuses(all.iter().map(|status| status.0)),
    obey_hints: bool => Preset::obey_hints,
    max_hint: Time => |p, time| p.max_hint(time.0),
    ignore_long_hints: bool => Preset::ignore_long_hints,
    attempt_timeout: Timeout => |p, time| p.attempt_timeout(time.0.0),
    idle_timeout: Timeout => |p, time| p.idle_timeout(time.0.0),
    wait_for_content: bool => Preset::wait_for_content,
    first_content_timeout: Timeout => |p, time| p.first_content_timeout(time.0.0),
    forward_deadline: bool => Preset::forward_deadline,
    replay_limit: usize => Preset::replay_limit,
    buffer_response: usize => Preset::buffer_response,
    read_error_bodies: bool => Preset::read_error_bodies,
    assume_repeatable: bool => |p, on| if on { p.assume_repeatable() } else { p },
    assume_no_redirects: bool => |p, on| if on { p.assume_no_redirects() } else { p },
    inference_routes: bool => |p, on| if on { p.routes(Routes::inference()) } else { p },
    upstream: Url => |p, url| p.upstream(url.0),
    retry_quota: bool => Preset::retry_quota,
    priority: Class => |p, class| p.priority(class.0),
    throttle: Limits => |p, limits| p.throttle(Throttle::from(limits)),
}

impl Config {
    fn build(mut self) -> Result<Preset, String> {
        let mut store = self.store.take().map(|store| store.0);
        let preset = match self.preset {
            Name::Api => preset::api(),
            Name::Interactive => preset::interactive(),
            Name::Llm => preset::llm(),
            Name::LocalLlm => preset::local_llm(),
            Name::VectorStore => {
                preset::vector_store(store.take().ok_or("store: this preset needs one")?)
            }
            Name::Batch => preset::batch(),
        };
        let mut preset = self.apply_settings(store.into_iter().fold(preset, Preset::routes));
        if let Some(table) = self.routes {
            preset = preset.routes(table.build().map_err(|error| format!("routes: {error}"))?);
        }
        for (index, list) in self.endpoints.into_iter().enumerate() {
            preset = preset
                .endpoints(list.build().map_err(|error| format!("endpoints[{index}]: {error}"))?);
        }
        Ok(preset)
    }
}

/// Reads a preset from a [configuration file](crate::guide::configuration).
impl<'de> Deserialize<'de> for Preset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config: Config =
            serde_path_to_error::deserialize(deserializer).map_err(D::Error::custom)?;
        config.build().map_err(D::Error::custom)
    }
}
