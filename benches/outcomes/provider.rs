//! A model provider's limits on requests and tokens, and the headers in which it announces them.

use http::response::Builder;
use std::time::{Duration, UNIX_EPOCH};

/// The simulation's zero, in Unix time.
const EPOCH: f64 = 1_800_000_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    OpenAi,
    Azure,
    Anthropic,
    Groq,
    Mistral,
    /// Fixed windows, of requests alone.
    GitHub,
    Ietf,
    /// Announces nothing.
    SilentBucket,
    SilentWindow,
}

/// Limits a minute.
#[derive(Clone, Copy, Debug)]
pub struct Provider {
    pub form: Form,
    pub requests: f64,
    pub tokens: f64,
    /// A request's true tokens over a quarter of its bytes. Each is also up to 15% off that.
    pub error: f64,
    /// The share of each limit that another client uses.
    pub foreign: f64,
}

impl Provider {
    pub const fn new(form: Form, requests: f64, tokens: f64) -> Self {
        Self { form, requests, tokens, error: 1.0, foreign: 0.0 }
    }

    /// Brings what is used of each limit from `before` to `now`, and takes `bytes` from it. Or says
    /// how long until that could succeed.
    pub fn admit(
        &self,
        used: &mut [f64; 2],
        before: f64,
        now: f64,
        bytes: usize,
    ) -> Result<(), f64> {
        let is_window = matches!(self.form, Form::GitHub | Form::Ietf | Form::SilentWindow);
        let spread = if self.error == 1.0 {
            1.0
        } else {
            0.85 + 0.3 * fastrand::Rng::with_seed(bytes as u64).f64()
        };
        let (limits, costs) =
            ([self.requests, self.tokens], [1.0, bytes as f64 / 4.0 * self.error * spread]);
        let mut wait = 0.0f64;
        for ((used, limit), cost) in
            used.iter_mut().zip(limits).zip(costs).filter(|((_, limit), _)| limit.is_finite())
        {
            let since = (now - before).min(if is_window { now % 60.0 } else { f64::MAX });
            *used = match is_window {
                true if since < now - before => self.foreign * limit * since / 60.0,
                true => (*used + self.foreign * limit * since / 60.0).min(limit),
                false => (*used - (1.0 - self.foreign) * limit * since / 60.0).max(0.0),
            };
            if *used + cost > limit + 1e-6 {
                wait = wait.max(if is_window {
                    60.0 - now % 60.0
                } else {
                    (*used + cost - limit) * 60.0 / limit
                });
            }
        }
        (wait == 0.0).then(|| *used = [used[0] + costs[0], used[1] + costs[1]]).ok_or(wait)
    }

    /// Announces what was `used` at the time `at`, in a response that is sent `now`.
    pub fn announce(&self, mut response: Builder, used: [f64; 2], at: f64, now: f64) -> Builder {
        let time = |seconds: f64| UNIX_EPOCH + Duration::from_secs_f64(EPOCH + seconds);
        response = response.header("date", httpdate::fmt_http_date(time(now)));
        let window_left = (60.0 - at % 60.0).ceil();
        for (unit, limit, used) in
            [("requests", self.requests, used[0]), ("tokens", self.tokens, used[1])]
        {
            let (left, full_in) = ((limit - used).floor(), used * 60.0 / limit);
            let triple = |form: String, left: f64, reset: String| {
                let values = [
                    ("limit", limit.to_string()),
                    ("remaining", left.to_string()),
                    ("reset", reset),
                ];
                Vec::from(values.map(|(word, value)| (form.replace('*', word), value)))
            };
            let usual = format!("x-ratelimit-*-{unit}");
            let headers = match (self.form, unit) {
                // Its limit on requests is for a day, and the one for a minute is not shown.
                (Form::Groq, "requests") => {
                    [("limit", "500000"), ("remaining", "499000"), ("reset", "2m52.8s")]
                        .map(|(word, value)| (usual.replace('*', word), value.into()))
                        .into()
                }
                (Form::OpenAi | Form::Groq, _) if full_in < 1.0 => {
                    triple(usual, left, format!("{:.0}ms", full_in * 1000.0))
                }
                (Form::OpenAi | Form::Groq, _) => triple(usual, left, format!("{full_in:.3}s")),
                (Form::Azure, _) => [
                    triple(usual, left, full_in.ceil().to_string()),
                    vec![(format!("x-ratelimit-renewalperiod-{unit}"), "60".into())],
                ]
                .concat(),
                (Form::Anthropic, _) => {
                    let (name, step) =
                        if unit == "tokens" { ("input-tokens", 1000.0) } else { (unit, 1.0) };
                    let reset = humantime::format_rfc3339_seconds(time(at + full_in)).to_string();
                    triple(
                        format!("anthropic-ratelimit-{name}-*"),
                        ((left / step).round() * step).min(limit),
                        reset,
                    )
                }
                (Form::Mistral, _) => triple(
                    format!("x-ratelimit-*-{}-minute", unit.replace("requests", "req")),
                    left,
                    String::new(),
                )[..2]
                    .into(),
                (Form::GitHub, "requests") => triple(
                    "x-ratelimit-*".into(),
                    left,
                    (EPOCH + (at / 60.0).floor() * 60.0 + 60.0).to_string(),
                ),
                (Form::Ietf, "requests") => vec![
                    ("ratelimit".into(), format!("\"api\";r={left};t={window_left}")),
                    ("ratelimit-policy".into(), format!("\"api\";q={limit};w=60")),
                ],
                _ => Vec::new(),
            };
            response = headers
                .into_iter()
                .fold(response, |response, (name, value)| response.header(name, value));
        }
        response
    }
}
