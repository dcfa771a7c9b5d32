use super::*;
use crate::core::attempts::Cause;
use crate::core::failure::{Failure, Reach};

/// The tables count seconds from an origin, and it is now this second.
const NOW: u64 = 100;

struct Clock(Instant);

impl Clock {
    fn at(&self, second: u64) -> Instant {
        self.0 + Duration::from_secs(second)
    }

    /// Reads a word of a table: `ok`, `flaky`, `cool:<end>`, or `out`, `slow` or `busy` with the second
    /// of the ejection and of its latest probe, and the calls that have passed it by.
    fn status(&self, word: &str) -> Status {
        let numbers = Vec::from_iter(word.split(':').filter_map(|it| it.parse().ok()));
        let (kind, failure) = (
            word.split(':').next().unwrap(),
            Failure::new(Cause::Grpc(14), true, Reach::MayHaveRun),
        );
        let condition = match numbers[..] {
            [end] => Condition::Cooldown(self.at(end)),
            [since, probed, passed] => {
                let (at, sent) = (self.at(probed), self.at(probed - u64::from(kind == "slow")));
                Condition::Ejected(Ejection {
                    since: self.at(since),
                    latest: Fault { failure, sent, at, patience: Duration::MAX, is_in_body: false },
                    is_down: true,
                    probed: at,
                    is_probing: kind == "busy",
                    passed: passed as u32,
                    cooldown_end: None,
                })
            }
            _ => Condition::Healthy,
        };
        Status { condition, failures: if kind == "flaky" { 0.5 } else { 0.0 }, ..Status::UNKNOWN }
    }

    /// Reads `new`, `closed`, or the second at which the call may retry there.
    fn standing(&self, word: &str) -> Standing {
        let retry_at = word.parse().ok().map(|second| self.at(second));
        Standing { is_closed: word == "closed", failed: retry_at.map(|_| self.0), retry_at }
    }

    /// The choice in words: the ready endpoints in order, or else the time to wait until.
    fn choose(&self, health: &str, call: &str, adjust: impl FnOnce(&mut Situation<'_>)) -> String {
        let statuses = Vec::from_iter(health.split(' ').map(|word| self.status(word)));
        let standings = Vec::from_iter(call.split(' ').map(|word| self.standing(word)));
        let mut situation = Situation {
            standings: &standings,
            statuses: &statuses,
            home: 0,
            is_balanced: false,
            now: self.at(NOW),
            deadline: Some(self.at(NOW + 60)),
            has_retry: true,
            has_failover: true,
            probing: None,
            is_prompt: false,
            affinity: None,
            survives: &|_| true,
            outage: None,
        };
        adjust(&mut situation);
        let name = |it: &Candidate| match (it.is_probe, it.is_last_resort) {
            (true, _) => format!("probe {}", it.index),
            (_, true) => format!("last resort {}", it.index),
            _ => it.index.to_string(),
        };
        match choose(&situation) {
            Choice::Go { ready, next } if ready.is_empty() => {
                format!("wait {}", (next.unwrap() - self.0).as_secs())
            }
            Choice::Go { ready, .. } => Vec::from_iter(ready.iter().map(name)).join(", "),
            Choice::Stop => "stop".into(),
            Choice::CircuitOpen => "circuit open".into(),
        }
    }
}

#[test]
fn a_call_takes_the_most_preferred_endpoint_that_is_ready() {
    let clock = Clock(Instant::now());
    for (health, call, expected) in [
        ("ok ok", "new new", "0, 1"),
        ("flaky ok", "new new", "1, 0"),
        ("ok ok", "101 new", "1"),
        ("ok ok", "99 new", "1, 0"),
        ("ok ok", "105 103", "wait 103"),
        ("ok ok", "closed 160", "stop"),
        ("cool:110 ok", "new new", "1"),
        ("ok cool:110", "101 new", "wait 101"),
        // A cooldown or an ejection holds no call back unless there is somewhere better.
        ("cool:110 cool:120", "new new", "0, 1"),
        ("ok cool:110", "closed new", "1"),
        ("ok out:99:100:0", "closed new", "last resort 1"),
        ("out:90:99:0 out:90:95:0", "new new", "last resort 1, last resort 0"),
        // The time between probes is as long as the ejection had lasted, up to a bound.
        ("out:90:96:0 ok", "new new", "1"),
        ("out:90:95:0 ok", "new new", "probe 0, 1"),
        ("out:0:80:0 ok", "new new", "probe 0, 1"),
        ("out:0:80:0 ok", "new 99", "1"),
        ("busy:0:80:0 ok", "new new", "1"),
        // A slow probe waits for enough calls too.
        ("slow:1:50:49 ok", "new new", "1"),
        ("slow:1:50:50 ok", "new new", "probe 0, 1"),
    ] {
        assert_eq!(clock.choose(health, call, |_| {}), expected, "{health}; {call}");
    }
}

#[test]
fn a_probe_that_can_cost_the_answer_is_spaced_by_calls() {
    let clock = Clock(Instant::now());
    for (health, expected) in [("out:0:50:49 ok", "1"), ("out:0:50:50 ok", "probe 0, 1")] {
        assert_eq!(clock.choose(health, "new new", |it| it.survives = &|_| false), expected);
    }
}

#[test]
fn a_call_goes_only_where_its_attempts_allow() {
    let clock = Clock(Instant::now());
    for (has_retry, has_failover, call, expected) in [
        (false, true, "99 new", "1"),
        (false, true, "99 99", "stop"),
        (true, false, "99 new", "1, 0"),
        (false, false, "99 new", "stop"),
    ] {
        let adjust =
            |it: &mut Situation<'_>| (it.has_retry, it.has_failover) = (has_retry, has_failover);
        assert_eq!(
            clock.choose("ok ok", call, adjust),
            expected,
            "{has_retry}, {has_failover}, {call}"
        );
    }
}

#[test]
fn in_an_outage_a_call_is_sent_waits_or_fails_fast() {
    let clock = Clock(Instant::now());
    let wait = |second| OnOutage::Wait(clock.at(second));
    for (health, call, answer, expected) in [
        ("out:0:95:0", "new", OnOutage::Send, "last resort 0"),
        ("out:0:95:0", "new", OnOutage::FailFast, "circuit open"),
        ("out:0:90:0", "new", OnOutage::FailFast, "probe 0"),
        ("out:0:95:0", "new", wait(900), "wait 105"),
        // A call that has failed lets a fresh one probe first.
        ("out:0:95:0", "99", wait(900), "wait 106"),
        ("out:0:95:0", "new", wait(102), "wait 102"),
        ("busy:0:99:0", "new", wait(900), "wait 159"),
        // Probes go on when the wait has run out.
        ("out:0:95:0", "new", wait(50), "circuit open"),
        ("out:0:90:0", "new", wait(50), "probe 0"),
    ] {
        let adjust = |it: &mut Situation<'_>| it.outage = Some((answer, Duration::from_secs(10)));
        assert_eq!(clock.choose(health, call, adjust), expected, "{health}; {call}; {answer:?}");
    }
}
