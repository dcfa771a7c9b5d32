//! Tests against real servers, which `tests/real/run` installs.

#[path = "../support/mod.rs"]
mod support;

mod chroma;
mod fleet;
mod large;
mod nginx;
mod process;
mod proxy;
mod redis_faults;
mod replicas;
mod shared_throttle;
