use super::*;
use tokio::time::advance;

const DOWN: Fault = Fault::Unavailable { starting_up: false };
const UNTRIED: [Standing; 3] = [Standing::Untried; 3];

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn failure(fault: Fault, hint: Option<u64>) -> Report {
    Report::Failure { fault, hint: hint.map(secs) }
}

/// Ends `lease` now, as the first attempt of a call of its own.
fn end(lease: Lease, report: Report) -> Option<bool> {
    lease.report(report, CallId::new(), true, Instant::now())
}

fn attempt(health: &Arc<Health>, index: usize, report: Report) -> Option<bool> {
    end(health.lease(index, Instant::now()), report)
}

fn eject(health: &Arc<Health>, index: usize, fault: Fault) {
    let changes = [(); 6].map(|()| attempt(health, index, failure(fault, None)));
    assert_eq!(changes, [None, None, None, None, Some(true), None]);
}

fn criteria(standings: &[Standing]) -> Criteria<'_> {
    Criteria {
        standings,
        can_fail_over: &|| true,
        overflows: false,
        outage_probes: (secs(3), secs(7)),
    }
}

fn chosen(health: &Arc<Health>, criteria: &Criteria<'_>) -> String {
    match health.choose(criteria, Instant::now()) {
        Choice::Healthy(ranked) => format!("{ranked:?}"),
        Choice::Probe(lease) => format!("probe {}", lease.index),
        Choice::LeastBad(index) => format!("least bad {index}"),
    }
}

fn is_healthy(health: &Health) -> bool {
    health.is_healthy(0, Instant::now())
}

#[tokio::test(start_paused = true)]
async fn only_recent_failures_of_different_calls_in_a_row_eject_a_server() {
    let (health, call) = (Health::new(1, false), CallId::new());
    let old = [(); 5].map(|()| health.lease(0, Instant::now()));
    advance(secs(1)).await;
    for _ in 0..3 {
        (0..4).for_each(|_| assert_eq!(attempt(&health, 0, failure(DOWN, None)), None));
        assert_eq!(attempt(&health, 0, Report::Answer), None);
    }
    assert_eq!(old.map(|lease| end(lease, failure(DOWN, None))), [None; 5]);
    for _ in 0..9 {
        health.lease(0, Instant::now()).report(failure(DOWN, None), call, false, Instant::now());
    }
    assert!(is_healthy(&health));
    attempt(&health, 0, Report::Success);
    eject(&health, 0, DOWN);
    assert_eq!(attempt(&health, 0, Report::Success), Some(false));
}

#[tokio::test(start_paused = true)]
async fn probes_grow_rarer_up_to_a_limit_and_prefer_calls_that_can_fail_over() {
    // The servers, of which the first is down; whether the calls can fail over; whether probes hang.
    for (servers, can_fail_over, hangs, expected) in [
        (2, true, false, &[1, 2, 4, 8, 16, 32, 52][..]),
        (2, false, false, &[2, 5, 11, 23, 44]),
        (2, true, true, &[1, 21, 41]),
        (1, true, false, &[1, 2, 4, 7, 10, 13, 16]),
        (1, false, false, &[2, 5, 9, 13, 17, 21, 25]),
        (1, true, true, &[1, 8, 15, 22, 29, 36, 43]),
    ] {
        let (health, mut probes, mut hanging) = (Health::new(servers, false), vec![], vec![]);
        eject(&health, 0, DOWN);
        let criteria =
            Criteria { can_fail_over: &|| can_fail_over, ..criteria(&UNTRIED[..servers]) };
        for second in 1..60 {
            advance(secs(1)).await;
            if let Choice::Probe(lease) = health.choose(&criteria, Instant::now()) {
                probes.push(second);
                // Dropping an earlier probe must not end this one.
                hanging.splice(.., hangs.then_some(lease));
            }
        }
        probes.truncate(7);
        assert_eq!(probes, expected, "{servers} {can_fail_over} {hangs}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_is_probed_only_if_it_would_be_used_and_only_by_a_first_attempt() {
    let retry = [Standing::Untried, Standing::Untried, Standing::From(Instant::now())];
    for (down, balanced, overflows, standings, is_probed) in [
        (0, false, false, UNTRIED, true),
        (1, false, false, UNTRIED, false),
        (1, false, true, UNTRIED, true),
        (1, true, false, UNTRIED, true),
        (0, false, false, retry, false),
        (0, false, false, [Standing::Untried, Standing::Closed, retry[2]], true),
    ] {
        let health = Health::new(3, balanced);
        eject(&health, down, DOWN);
        advance(secs(1)).await;
        let choice = chosen(&health, &Criteria { overflows, ..criteria(&standings) });
        assert_eq!(choice == format!("probe {down}"), is_probed, "{choice} {standings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn untried_and_reliable_servers_come_first() {
    let (health, now) = (Health::new(3, false), Instant::now());
    let (due, later) = (Standing::From(now), Standing::From(now + secs(1)));
    assert_eq!(chosen(&health, &criteria(&[due, Standing::Untried, Standing::Untried])), "[1, 2]");
    assert_eq!(chosen(&health, &criteria(&[later, Standing::Closed, due])), "[2]");
    for round in 1..=9 {
        attempt(&health, 0, failure(Fault::Failing, None));
        attempt(&health, 0, Report::Success);
        let order = if round <= 5 { "[0, 1, 2]" } else { "[1, 2, 0]" };
        assert_eq!(chosen(&health, &criteria(&UNTRIED)), order, "{round}");
        assert_eq!(health.is_failing(0, now), round > 1);
    }
}

#[tokio::test(start_paused = true)]
async fn with_none_healthy_the_least_bad_is_up_and_then_out_of_its_cooldown_soonest() {
    let health = Health::new(3, false);
    eject(&health, 0, DOWN);
    attempt(&health, 1, failure(Fault::Refusing, Some(20)));
    attempt(&health, 2, failure(Fault::Refusing, Some(10)));
    assert_eq!(chosen(&health, &criteria(&UNTRIED)), "least bad 2");
}

#[tokio::test(start_paused = true)]
async fn a_cooldown_ends_on_time_or_with_a_success_that_was_sent_during_it() {
    let health = Health::new(1, false);
    for (hint, lasts) in [(10, 10), (999, 30)] {
        let earlier = health.lease(0, Instant::now());
        attempt(&health, 0, failure(Fault::Refusing, Some(hint)));
        advance(secs(lasts - 1)).await;
        end(earlier, Report::Success);
        assert!(!is_healthy(&health));
        advance(secs(1)).await;
        assert!(is_healthy(&health));
    }
    attempt(&health, 0, failure(Fault::Refusing, Some(10)));
    advance(secs(1)).await;
    attempt(&health, 0, Report::Success);
    assert!(is_healthy(&health));
}

#[tokio::test(start_paused = true)]
async fn an_outage_begins_when_the_last_server_goes_down() {
    let starting = Fault::Unavailable { starting_up: true };
    for (last, expected) in [(DOWN, Some(false)), (starting, Some(true)), (Fault::Refusing, None)] {
        let health = Health::new(2, false);
        eject(&health, 0, Fault::Failing);
        assert!(health.outage().is_none());
        advance(secs(5)).await;
        eject(&health, 1, last);
        let found = health.outage().map(|outage| (outage.since, outage.starting_up));
        assert_eq!(found, expected.map(|starting_up| (Instant::now(), starting_up)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_looks_again_just_after_the_next_probe_is_due() {
    let (health, now) = (Health::new(1, false), Instant::now());
    eject(&health, 0, DOWN);
    for _ in 0..100 {
        let wait = health.watch((secs(3), secs(7)), now).0 - now;
        assert!((1000..=1100).contains(&wait.as_millis()), "{wait:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_attempt_is_the_soonest_at_a_server_that_is_up() {
    let (health, now) = (Health::new(3, false), Instant::now());
    attempt(&health, 1, failure(Fault::Refusing, Some(10)));
    eject(&health, 2, DOWN);
    let (from, closed, untried) =
        (|at| Standing::From(now + secs(at)), Standing::Closed, Standing::Untried);
    // The backoff is 2 s, and the deadline 15 s.
    for (standings, after, expected) in [
        (UNTRIED, 0, Some(0)),
        ([from(5), untried, untried], 0, Some(5)),
        ([from(12), untried, untried], 0, Some(10)),
        ([from(15), closed, untried], 0, Some(2)),
        ([from(5), closed, untried], 1, Some(1)),
        ([from(15), closed, closed], 0, None),
    ] {
        let next =
            health.next_attempt(&standings, now + secs(after), now + secs(2), Some(now + secs(15)));
        assert_eq!(next.map(|at| (at - now).as_secs()), expected, "{standings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_less_loaded_server_is_preferred_only_in_a_balanced_group() {
    for (balanced, order, spare) in [(true, "[1, 0]", 1), (false, "[0, 1]", 0)] {
        let (health, now) = (Health::new(3, balanced), Instant::now());
        eject(&health, 2, DOWN);
        let _busy = health.lease(0, now);
        for _ in 0..20 {
            assert_eq!(chosen(&health, &criteria(&UNTRIED)), order);
            assert_eq!(health.lease_spare(&UNTRIED, now).unwrap().index, spare);
        }
        assert!(
            health
                .lease_spare(&[Standing::Closed, Standing::Closed, Standing::Untried], now)
                .is_none()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_counts_only_if_it_allowed_four_times_the_usual_latency() {
    for (allowed, ejects) in [(7, false), (8, true)] {
        let health = Health::new(1, false);
        let usual = health.lease(0, Instant::now());
        advance(secs(2)).await;
        end(usual, Report::Success);
        let late = [(); 5].map(|()| health.lease(0, Instant::now()));
        advance(secs(allowed)).await;
        assert_eq!(late.map(|lease| end(lease, Report::OutOfTime)).contains(&Some(true)), ejects);
    }
}

#[tokio::test(start_paused = true)]
async fn a_balanced_group_prefers_the_faster_server() {
    let health = Health::new(2, true);
    for (index, latency) in [(1, 10), (0, 160)] {
        let lease = health.lease(index, Instant::now());
        advance(Duration::from_millis(latency)).await;
        end(lease, Report::Success);
    }
    (0..20).for_each(|_| assert_eq!(chosen(&health, &criteria(&UNTRIED[..2])), "[1, 0]"));
}

#[tokio::test(start_paused = true)]
async fn cooldowns_are_cancelled_only_where_few_calls_have_confirmed_them() {
    let health = Health::new(2, false);
    attempt(&health, 0, failure(Fault::Refusing, Some(10)));
    (0..5).for_each(|_| _ = attempt(&health, 1, failure(Fault::Refusing, Some(10))));
    health.cancel_cooldowns();
    assert!(is_healthy(&health));
    // A call that has nowhere else to go is a probe as soon as the cooldown allows.
    let standings = [Standing::Closed, Standing::Untried];
    let criteria = Criteria { can_fail_over: &|| false, ..criteria(&standings) };
    for expected in ["least bad 1", "probe 1"] {
        advance(secs(5)).await;
        assert_eq!(chosen(&health, &criteria), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn any_call_with_no_healthy_server_left_may_be_a_probe() {
    let health = Health::new(1, false);
    eject(&health, 0, Fault::Refusing);
    advance(secs(1)).await;
    let criteria = Criteria { can_fail_over: &|| false, ..criteria(&UNTRIED[..1]) };
    assert_eq!(chosen(&health, &criteria), "probe 0");
}
