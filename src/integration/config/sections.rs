//! The sections of a configuration: the throttle, route tables and endpoints.

use super::values::{Literal, Rate, Timeout};
use crate::layers::endpoints::{Endpoint, Endpoints};
use crate::limits::throttle::Throttle;
use crate::protocol::{repeat::Repeat, routes::Routes};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Limits {
    #[serde(default)]
    max_requests: Vec<Quantity>,
    #[serde(default)]
    max_tokens: Vec<Quantity>,
    max_in_flight: Option<NonZeroUsize>,
    rate: Option<Rate>,
    concurrency: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Quantity {
    limit: NonZeroU64,
    per: Timeout,
}

/// Reads the limits, in the form that they have in a [preset's file](crate::guide::configuration).
impl<'de> Deserialize<'de> for Throttle {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Limits::deserialize(deserializer).map(Self::from)
    }
}

impl From<Limits> for Throttle {
    fn from(limits: Limits) -> Self {
        let mut throttle = Self::new();
        for Quantity { limit, per } in limits.max_requests {
            throttle = throttle.max_requests(limit.get(), per.0.0);
        }
        for Quantity { limit, per } in limits.max_tokens {
            throttle = throttle.max_tokens(limit.get(), per.0.0);
        }
        if let Some(calls) = limits.max_in_flight {
            throttle = throttle.max_in_flight(calls.get());
        }
        if let Some(Rate(rate)) = limits.rate {
            throttle = throttle.rate(rate);
        }
        if let Some(calls) = limits.concurrency {
            throttle = throttle.concurrency(calls.get());
        }
        throttle
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Table {
    read: Vec<String>,
    idempotent: Vec<String>,
    r#unsafe: Vec<String>,
    never: Vec<String>,
}

impl Table {
    pub(super) fn build(self) -> Result<Routes, String> {
        let routes = Routes::new()
            .try_with(Repeat::Read, self.read)?
            .try_with(Repeat::Idempotent, self.idempotent)?;
        routes.try_with(Repeat::Unsafe, self.r#unsafe)?.try_with(Repeat::Never, self.never)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    ordered: Option<Vec<Server>>,
    balanced: Option<Vec<Server>>,
    #[serde(default)]
    share_credentials: bool,
}

/// Reads one list, in the form that it has in a [preset's file](crate::guide::configuration).
impl<'de> Deserialize<'de> for Endpoints {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        List::deserialize(deserializer)?.build().map_err(serde::de::Error::custom)
    }
}

impl List {
    pub(super) fn build(self) -> Result<Endpoints, String> {
        let (servers, balanced) = match (self.ordered, self.balanced) {
            (Some(servers), None) => (servers, false),
            (None, Some(servers)) => (servers, true),
            _ => return Err("needs either `ordered` or `balanced`".into()),
        };
        let build = |(index, server): (usize, Server)| {
            server.build().map_err(|error| format!("entry {index}: {error}"))
        };
        let list = Endpoints::try_new(
            servers.into_iter().enumerate().map(build).collect::<Result<_, _>>()?,
            balanced,
        )?;
        Ok(if self.share_credentials { list.share_credentials() } else { list })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    url: Literal,
    name: Option<Literal>,
    model: Option<Literal>,
    #[serde(default)]
    headers: BTreeMap<String, Header>,
}

/// Untagged, so that an error never quotes the value.
#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "must be a string, or a table of `env` and an optional `prefix`"
)]
enum Header {
    Text(String),
    Variable {
        env: String,
        #[serde(default)]
        prefix: String,
    },
}

impl Server {
    fn build(self) -> Result<Endpoint, String> {
        let mut endpoint =
            Endpoint::try_new(self.url.0.parse().map_err(|error| format!("url: {error}"))?)?;
        if let Some(name) = self.name {
            endpoint = endpoint.name(name.0);
        }
        for (name, header) in self.headers {
            let literal =
                |text| Literal::try_from(text).map_err(|why| format!("headers.{name}: {why}"));
            let value = match header {
                Header::Text(text) => literal(text)?.0,
                Header::Variable { env, prefix } => {
                    // Neither is printed, in case a key has been written where its variable belongs.
                    let value = std::env::var(env).ok().filter(|value| !value.is_empty());
                    literal(prefix)?.0
                        + &value.ok_or_else(|| {
                            format!("the environment variable for header {name} is not set")
                        })?
                }
            };
            endpoint = endpoint.try_header(&name, value.as_bytes())?;
        }
        Ok(self
            .model
            .into_iter()
            .try_fold(endpoint, |endpoint, model| endpoint.try_model(model.0))?)
    }
}
