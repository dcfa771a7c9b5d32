//! The manual.
//!
//! Start with the [`tutorial`], or choose one of the [`presets`]. The [crate's front page](crate)
//! lists the pages by task.
#![cfg_attr(docsrs, doc(auto_cfg = false))]

/// Makes a module of each page. The pages link to each other's files by reference, and because the
/// first definition of a reference wins, the ones that are put before them link to the modules.
macro_rules! pages {
    ($($(#[$attribute:meta])* $name:ident = $file:literal;)*) => {
        macro_rules! links {
            () => { concat!($("[", stringify!($name), "]: crate::guide::", stringify!($name), "\n"),*) };
        }
        $(
            $(#[$attribute])*
            #[doc = links!()]
            #[doc = include_str!(concat!("../docs/", $file))]
            pub mod $name {}
        )*
    };
}

pages! {
    architecture = "architecture.md";
    // Its examples are tested in the `recipes` crate.
    #[cfg(not(doctest))]
    clients = "clients.md";
    composing = "composing.md";
    #[cfg(any(not(doctest), feature = "serde"))]
    configuration = "configuration.md";
    failover = "failover.md";
    gateway = "gateway.md";
    #[cfg(any(not(doctest), all(feature = "async-openai", feature = "tonic", feature = "axum")))]
    integrations = "integrations.md";
    many_callers = "many-callers.md";
    migrating = "migrating.md";
    observability = "observability.md";
    performance = "performance.md";
    policy = "policy.md";
    presets = "presets.md";
    providers = "providers.md";
    redis = "redis.md";
    repeating = "repeating.md";
    streams = "streams.md";
    testing = "testing.md";
    throttle = "throttle.md";
    time_limits = "time-limits.md";
    #[cfg(any(not(doctest), all(feature = "axum", feature = "reqwest")))]
    tutorial = "tutorial.md";
}
