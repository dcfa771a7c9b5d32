//! The twin test: no list, throttle or quota may cost a caller an answer that it would have had
//! without it, or give it a different one.
//!
//! It draws a world at random, makes the same calls in it with and without one feature, and compares
//! what each caller got. `CASES` sets how many seeds run, and `SEED` the first.

mod run;
mod servers;
#[path = "../support/mod.rs"]
mod support;
mod world;

use crate::support::*;
use run::{Run, preset_of, run};
use servers::Visit;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use world::{Base, Configured, Feature, Hazard, Kind, Load, Oddity, Trouble, World};

const HAZARDS: &[Hazard] = &[
    Hazard::StoredState,
    Hazard::RevokedKey,
    Hazard::StreamedPrompts,
    Hazard::Overload,
    Hazard::RefusedAccount,
    Hazard::LyingHeaders,
    Hazard::LongHints,
    Hazard::RandomRefusals,
];

type Verdict = Result<(), String>;

fn ensure(holds: bool, rule: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(rule()) }
}

fn answers_are_right(world: &World, with: &Run) -> Verdict {
    let is_home_sound = world.servers[world.home].trouble.is_none() && world.home == 0;
    let is_ordered = matches!(world.feature, Feature::List { is_balanced: false, .. });
    for (number, answer) in with.answers.iter().enumerate() {
        let (call, Some(answer)) = (world.call(number), answer) else { continue };
        let is_revoked = world.hazard == Some(Hazard::RevokedKey) && call.account == 0;
        // Exempt: only home can tell that a key is revoked, so it must be there to ask.
        ensure(!is_revoked || world.servers[world.home].trouble.is_some(), || {
            "answers: a revoked key was served".into()
        })?;
        let is_same_model = answer.model == format!("m{}", call.model);
        ensure(call.kind != Kind::Embedding || is_same_model, || {
            "answers: an embedding came from another model".into()
        })?;
        let must_stay = is_ordered && is_home_sound && !world.is_odd(call.account);
        ensure(!must_stay || answer.server == world.home, || {
            format!("answers: call {number} was moved for another account's trouble")
        })?;
    }
    let mut written = BTreeSet::new();
    let mut writes =
        with.visits.iter().filter(|it| it.ran && world.call(it.call).kind == Kind::Write);
    ensure(writes.all(|visit| written.insert(visit.call)), || "answers: a write ran twice".into())
}

fn secrets_stay_with_their_servers(world: &World, with: &Run) -> Verdict {
    with.visits.iter().try_for_each(|visit| {
        let own = match visit.server == world.home {
            true => format!("tenant-{}", world.call(visit.call).account),
            false => format!("operator-{}", visit.server),
        };
        ensure(visit.key == own, || format!("secrets: {visit:?}"))
    })
}

fn configured_limits_hold(world: &World, with: &Run) -> Verdict {
    let mut by_model = BTreeMap::<_, Vec<&Visit>>::new();
    for visit in &with.visits {
        by_model.entry(&visit.model).or_default().push(visit);
    }
    for (visits, visit) in by_model.values().flat_map(|all| all.iter().map(move |it| (all, it))) {
        let earlier = visits.iter().filter(|other| other.began <= visit.began);
        let (count, limit) = match world.feature {
            Feature::Throttle(Configured::PerSecond(limit)) => (
                earlier.filter(|other| other.began + secs(1) > visit.began).count(),
                limit as usize,
            ),
            Feature::Throttle(Configured::InFlight(limit)) => {
                (earlier.filter(|other| other.ended > visit.began).count(), limit)
            }
            _ => return Ok(()),
        };
        ensure(count <= limit, || format!("configured limits: {count} at {visit:?}"))?;
    }
    Ok(())
}

/// Exempt: the calls that reached a troubled server before it had failed five like them. Nothing can
/// be known of a server until then.
fn first_lessons(world: &World, with: &Run) -> BTreeSet<usize> {
    let mut failures = BTreeMap::<_, Vec<&Visit>>::new();
    for visit in with.visits.iter().filter(|visit| visit.met_trouble) {
        let call = world.call(visit.call);
        let model = matches!(call.kind, Kind::Chat | Kind::Stream).then_some(call.model);
        failures.entry((visit.server, model, world.is_odd(call.account))).or_default().push(visit);
    }
    let lessons = failures.into_values().flat_map(|mut visits| {
        visits.sort_by_key(|visit| visit.ended);
        let known_at = visits.get(4).map_or(Duration::MAX, |fifth| fifth.ended);
        visits.into_iter().filter(move |visit| visit.began <= known_at).map(|visit| visit.call)
    });
    if matches!(world.feature, Feature::List { .. }) { lessons.collect() } else { BTreeSet::new() }
}

/// Exempt: a configured limit is the user's own choice, and may be lower than what the server allows.
fn is_limited_by_the_user(world: &World) -> bool {
    matches!(world.feature, Feature::Throttle(configured) if configured != Configured::Nothing)
}

/// Exempt: a 404 is an answer, so the calls that get one are lost. Its server must not attract them.
fn answers_404(world: &World) -> Option<usize> {
    world.servers.iter().position(|server| server.trouble == Some(Trouble::Status(404)))
}

/// What a throttle does to an account that is always being refused is a hazard of its own.
fn is_excused(world: &World, account: usize) -> bool {
    matches!(world.feature, Feature::Throttle(_))
        && world.is_odd(account)
        && world.hazard != Some(Hazard::RefusedAccount)
}

fn calls_are_served(world: &World, with: &Run, without: &Run) -> Verdict {
    if let Some(server) = answers_404(world) {
        // Exempt: a caller's key must pass at home first, so a home that accepts none keeps its calls.
        if server == world.home {
            return Ok(());
        }
        let visits = with.visits.iter().filter(|it| !world.is_odd(world.call(it.call).account));
        let lost = visits.filter(|it| with.answers[it.call].is_none());
        let share = lost.filter(|it| it.server == server && it.met_trouble).count();
        let is_balanced = matches!(world.feature, Feature::List { is_balanced: true, .. });
        let most = world.calls / world.servers.len() + world.calls / 12;
        return ensure(!is_balanced || share <= most, || {
            format!("served: {share} calls got a 404")
        });
    }
    let exempt = first_lessons(world, with);
    (0..world.accounts).filter(|&account| !is_excused(world, account)).try_for_each(|account| {
        let calls = || (0..world.calls).filter(|&it| world.call(it).account == account);
        let had = calls().filter(|&it| without.answers[it].is_some()).count();
        let got = calls().filter(|it| with.answers[*it].is_some() || exempt.contains(it)).count();
        // Exempt: an account that is over its limit is served at a rate, so a shorter run serves it less.
        let is_over = account == 0 && world.oddity == Oddity::OverItsLimit;
        let length = if is_over { with.took.div_duration_f64(without.took).min(1.0) } else { 1.0 };
        // An account with few calls can have more than its share of the probes by chance.
        let allowed = 0.95 * length * had as f64 - 3.0;
        ensure(got as f64 >= allowed, || format!("served: account {account} got {got} of {had}"))
    })
}

fn a_batch_ends_in_time(world: &World, with: &Run, without: &Run) -> Verdict {
    // Exempt: a twin that gives up on calls has done less, so its time is no measure.
    let served = |run: &Run| run.answers.iter().flatten().count();
    let is_comparable = served(without) as f64 >= 0.99 * served(with) as f64;
    // Exempt: only a timeout shows that a server hangs, and each probe of it takes another.
    let waits = with.visits.iter().filter(|visit| visit.met_trouble && visit.ran);
    let (mut lost, mut until) = (Duration::ZERO, Duration::ZERO);
    for visit in waits {
        lost += visit.ended.saturating_sub(visit.began.max(until));
        until = until.max(visit.ended);
    }
    // Exempt: a call whose own key is spent fails at once without a list, and waits for a backup with one.
    let awaits_backup = world.oddity == Oddity::OutOfCredit
        && world.servers.iter().skip(1).any(|server| server.trouble.is_some());
    let is_batch = matches!(world.load, Load::Workers(_))
        && is_comparable
        && !awaits_backup
        && !is_excused(world, 0);
    ensure(!is_batch || with.took <= 2 * without.took + secs(30) + lost, || {
        format!("time: {:?} against {:?}", with.took, without.took)
    })
}

fn is_safe(world: &World, with: &Run) -> Verdict {
    answers_are_right(world, with)?;
    secrets_stay_with_their_servers(world, with)
}

fn paused(world: &World, has_feature: bool) -> Run {
    fastrand::seed(world.seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async { run(world.clone(), preset_of(world, has_feature)).await })
}

fn case(world: &World) -> Verdict {
    let with = paused(world, true);
    is_safe(world, &with)?;
    configured_limits_hold(world, &with)?;
    if is_limited_by_the_user(world) {
        return Ok(());
    }
    let without = paused(world, false);
    calls_are_served(world, &with, &without)?;
    a_batch_ends_in_time(world, &with, &without)?;
    // A list must also do as well as its sound servers would do alone.
    let sound = world.servers.iter().position(|server| server.trouble.is_none());
    match sound.filter(|_| world.servers[world.home].trouble.is_some()) {
        Some(_) if world.hazard == Some(Hazard::StoredState) => Ok(()),
        Some(home) => {
            calls_are_served(world, &with, &paused(&World { home, ..world.clone() }, false))
        }
        None => Ok(()),
    }
}

#[test]
fn no_feature_does_harm() {
    let number =
        |name, default| std::env::var(name).map_or(default, |it: String| it.parse().unwrap());
    let first: u64 = number("SEED", 0);
    let worlds = (first..first + number("CASES", 48)).map(|seed| World::draw(seed, HAZARDS));
    let harms = worlds.filter_map(|world| Some(format!("{}\n  {world:?}", case(&world).err()?)));
    let harms = Vec::from_iter(harms);
    assert!(harms.is_empty(), "{} worlds are harmed:\n{}", harms.len(), harms.join("\n"));
}

/// The clock is real here, so the worlds are made quick, and no rule depends on time.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_call_ends_safely_on_several_threads() {
    for seed in 0..40 {
        let mut world = World::draw(seed, HAZARDS);
        (world.latency, world.load, world.calls) = (ms(1), Load::Workers(32), 200);
        (world.base, world.oddity, world.limit) = (Base::Api, Oddity::Nothing, None);
        if let Feature::Throttle(Configured::PerSecond(requests)) = &mut world.feature {
            *requests = 1000;
        }
        let preset =
            preset_of(&world, true).max_backoff(ms(5)).attempt_timeout(ms(200)).budget(secs(2));
        let with = tokio::time::timeout(secs(120), run(world.clone(), preset)).await.unwrap();
        assert_eq!(with.answers.len(), world.calls);
        // On a busy machine a sound server can time out, so a call may move without cause.
        world.servers[world.home].trouble = Some(Trouble::Hangs);
        assert_eq!(is_safe(&world, &with), Ok(()), "{world:?}");
    }
}
