//! A world that is drawn at random: its servers, accounts and calls, and the feature on trial.

use crate::support::{ms, secs};
use fastrand::Rng;
use std::ops::Range;
use std::time::Duration;

/// What the two runs of a world differ in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    List { is_balanced: bool, has_throttle: bool },
    Throttle(Configured),
    Quota,
    FailFast,
    OutageWait,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Configured {
    Nothing,
    PerSecond(u64),
    InFlight(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    RefusesConnections,
    Status(u16),
    Hangs,
    CutsBodies,
    /// It answers 503 for the second model only.
    OneModelIsDown,
    /// It answers 502 for one item in 100.
    BadItems,
    /// It rejects the key that the list has for it.
    DeadKey,
    /// It answers 429, with a hint of 20 s, to the key that the list has for it.
    RateLimited,
}

/// What sets the first account apart from the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Oddity {
    Nothing,
    /// It makes half of the calls, and may make one in ten seconds.
    OverItsLimit,
    OutOfCredit,
    /// Its deadline is a quarter of what a call takes.
    Impatient,
}

/// What a world may also have, if it is drawn with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hazard {
    /// Calls for embeddings and for stored files, where each backup has a model and a store of its own.
    StoredState,
    /// The first account's key has been revoked.
    RevokedKey,
    /// Bodies that are not in memory, where each backup has a model of its own.
    StreamedPrompts,
    /// Calls with deadlines arrive faster than the limit.
    Overload,
    /// The first account's own calls are compared too, although a throttle paces them.
    RefusedAccount,
    /// The server says that nothing is left of a limit until tomorrow, and goes on serving.
    LyingHeaders,
    /// One item in 100 is once told to wait ten minutes.
    LongHints,
    /// A quarter of all requests get a 429, whatever their rate.
    RandomRefusals,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Api,
    Interactive,
    Llm,
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Workers(usize),
    Every(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Chat,
    Stream,
    Read,
    Write,
    Embedding,
    StoredFile,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub trouble: Option<Trouble>,
    pub during: Range<Duration>,
}

#[derive(Clone, Debug)]
pub struct World {
    pub seed: u64,
    pub feature: Feature,
    pub base: Base,
    pub servers: Vec<Server>,
    /// The server that the calls are addressed to.
    pub home: usize,
    pub latency: Duration,
    pub accounts: usize,
    pub oddity: Oddity,
    pub hazard: Option<Hazard>,
    /// Each account's requests a second for each model, and whether responses announce that.
    pub limit: Option<(f64, bool)>,
    pub models: usize,
    pub kinds: Vec<Kind>,
    pub load: Load,
    pub calls: usize,
}

pub struct Call {
    pub account: usize,
    pub model: usize,
    pub kind: Kind,
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}

const ALWAYS: Range<Duration> = Duration::ZERO..Duration::MAX;
const HEALTHY: Server = Server { trouble: None, during: ALWAYS };

impl World {
    pub fn draw(seed: u64, hazards: &[Hazard]) -> Self {
        use {Kind::*, Oddity::*};
        let rng = &mut Rng::with_seed(seed);
        let base = pick(rng, [Base::Api, Base::Interactive, Base::Llm, Base::Llm, Base::Batch]);
        let longest = match base {
            Base::Interactive => 800,
            Base::Api => 5000,
            Base::Llm | Base::Batch => 90_000,
        };
        let mut world = Self {
            seed,
            feature: Feature::Quota,
            base,
            servers: vec![HEALTHY],
            home: 0,
            latency: ms(pick(rng, [1, 20, 200, 800, 5000, 10_000, 90_000]).min(longest)),
            accounts: pick(rng, [1, 2, 2, 10]),
            oddity: pick(rng, [Nothing, Nothing, OverItsLimit, OutOfCredit, Impatient]),
            hazard: rng.choice(hazards).copied().filter(|_| rng.bool()),
            limit: None,
            models: rng.usize(1..=2),
            kinds: pick(
                rng,
                [&[Chat][..], &[Stream], &[Read], &[Write], &[Chat, Stream, Read, Write]],
            )
            .into(),
            load: match rng.bool() {
                true => Load::Workers(pick(rng, [1, 8, 64, 500])),
                false => Load::Every(ms(pick(rng, [10, 100, 1000, 30_000, 3_600_000]))),
            },
            calls: 600,
        };
        if world.oddity == Impatient {
            // Its deadline must be longer than a tick of the timer.
            world.latency = world.latency.max(ms(20));
        }
        match (world.hazard, rng.u8(..10)) {
            (Some(Hazard::StoredState | Hazard::RevokedKey | Hazard::StreamedPrompts), _)
            | (None, 0..5) => world.add_list(rng),
            (Some(_), _) | (None, 5..7) => world.add_throttle(rng),
            (None, 7) => {
                world.servers[0] = world.blip(rng);
                // The quota is out of play unless more calls fail at once than it has tokens.
                world.load = pick(rng, [Load::Workers(500), Load::Every(ms(1)), world.load]);
            }
            (None, 8) => {
                world.feature = Feature::FailFast;
                world.servers[0].trouble = pick(rng, [None, Some(Trouble::OneModelIsDown)]);
            }
            (None, _) => {
                let trouble =
                    pick(rng, [Trouble::BadItems, Trouble::BadItems, Trouble::RefusesConnections]);
                (world.feature, world.base) = (Feature::OutageWait, Base::Batch);
                (world.servers[0].trouble, world.calls) = (Some(trouble), 2000);
                world.load = Load::Workers(pick(rng, [8, 16, 64]));
            }
        }
        world
    }

    /// A failure that ends before the first retry, as the first calls are made or answered.
    fn blip(&self, rng: &mut Rng) -> Server {
        let trouble =
            pick(rng, [Trouble::RefusesConnections, Trouble::Status(503), Trouble::Status(500)]);
        let from = pick(rng, [Duration::ZERO, self.latency]);
        let length = ms(if self.base == Base::Interactive { 50 } else { 250 });
        Server { trouble: Some(trouble), during: from..from + length }
    }

    fn add_list(&mut self, rng: &mut Rng) {
        use Trouble::*;
        let has_throttle = self.base == Base::Batch || rng.u8(..4) == 0;
        self.feature = Feature::List { is_balanced: rng.bool(), has_throttle };
        self.servers = vec![HEALTHY; pick(rng, [2, 3, 6])];
        let last = self.servers.len() - 1;
        match rng.u8(..8) {
            0 => {}
            1 => {
                self.home = last;
                self.servers[..last].fill(Server { trouble: Some(DeadKey), ..HEALTHY });
            }
            2 => {
                let trouble = Some(pick(rng, [RateLimited, RefusesConnections, DeadKey]));
                self.servers.fill(Server { trouble, ..HEALTHY });
                self.servers[0] = self.blip(rng);
            }
            _ => {
                let troubles = [
                    RefusesConnections,
                    Status(502),
                    Status(404),
                    Hangs,
                    CutsBodies,
                    OneModelIsDown,
                    BadItems,
                ];
                let from = pick(rng, [Duration::ZERO, self.latency * 3]);
                let server =
                    Server { trouble: Some(pick(rng, troubles)), during: from..Duration::MAX };
                self.servers[pick(rng, [0, 0, last])] = server;
            }
        }
        if self.hazard == Some(Hazard::StoredState) {
            self.kinds = vec![Kind::Chat, Kind::Embedding, Kind::StoredFile];
        }
    }

    fn add_throttle(&mut self, rng: &mut Rng) {
        let rate = pick(rng, [2.0, 20.0]);
        let configured =
            [Configured::Nothing, Configured::PerSecond(rate as u64), Configured::InFlight(4)];
        self.feature = Feature::Throttle(pick(rng, configured));
        self.limit = pick(rng, [None, Some((rate, false)), Some((rate, true))]);
        // A limit that meets calls with deadlines is an overload.
        if self.limit.is_some() && self.hazard.is_none() {
            self.base = Base::Batch;
        }
        if self.hazard == Some(Hazard::Overload) {
            (self.base, self.accounts, self.models, self.calls) = (Base::Api, 1, 1, 6000);
            (self.feature, self.oddity) = (Feature::Throttle(Configured::Nothing), Oddity::Nothing);
            (self.limit, self.latency) = (Some((rate, rng.bool())), ms(800));
            self.load = Load::Every(secs(1).div_f64(rate * pick(rng, [1.2, 2.0])));
        }
    }

    /// The call with this number, which is the same in both runs.
    pub fn call(&self, number: usize) -> Call {
        let rng = &mut Rng::with_seed(self.seed << 20 | number as u64);
        let is_busy = self.oddity == Oddity::OverItsLimit && rng.bool();
        Call {
            account: if is_busy { 0 } else { rng.usize(..self.accounts) },
            model: rng.usize(..self.models),
            kind: self.kinds[rng.usize(..self.kinds.len())],
        }
    }

    pub fn is_odd(&self, account: usize) -> bool {
        account == 0 && (self.oddity != Oddity::Nothing || self.hazard == Some(Hazard::RevokedKey))
    }

    /// Whether the backups have models of their own.
    pub fn renames_models(&self) -> bool {
        matches!(self.hazard, Some(Hazard::StoredState | Hazard::StreamedPrompts))
    }
}
