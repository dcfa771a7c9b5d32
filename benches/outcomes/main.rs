//! What becomes of calls under faults: the real layers and the real peers, on simulated servers.
//!
//! `cargo bench --bench outcomes` prints the tables and draws `docs/outcomes.svg`.

mod chart;
mod clients;
mod limits;
mod load;
#[path = "../support/peers.rs"]
mod peers;
mod scenarios;
mod server;

use chart::Panel;
use clients::Client;
use limits::{KINDS, Limit};
use load::{Load, run};
use server::{Config, Fault};

const SEED: u64 = 7;
const DRAINING: [Client; 5] =
    [Client::Batch, Client::Sdk, Client::SdkBudget, Client::SdkUnlimited, Client::Backon(20)];

/// How a batch went.
#[derive(Clone, Copy)]
struct Drain {
    lost: f64,
    refusals: f64,
    time: f64,
}

impl Drain {
    fn of(client: Client, limit: &Limit, ideal: f64) -> Self {
        let run = run(client, limit.config, limit.load, SEED);
        let lost = 100.0 * run.lost() as f64 / run.calls.len() as f64;
        Self { lost, refusals: run.refusals_per_call(), time: run.seconds / ideal }
    }

    fn is_on_target(&self) -> bool {
        self.lost == 0.0 && self.refusals <= 0.08 && self.time <= 1.15
    }
}

/// The median and the worst.
fn spread(drains: &[Drain], figure: fn(&Drain) -> f64) -> (f64, f64) {
    let mut values = Vec::from_iter(drains.iter().map(figure));
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[values.len() - 1])
}

fn row(name: &str, drains: &[Drain]) {
    let [lost, refusals, time] = [|d: &Drain| d.lost, |d: &Drain| d.refusals, |d: &Drain| d.time]
        .map(|figure| spread(drains, figure));
    let met = drains.iter().filter(|drain| drain.is_on_target()).count();
    println!(
        "| {name} | {:.0}% ({:.0}%) | {:.3} ({:.3}) | {:.2}x ({:.2}x) | {met} of {} |",
        lost.0,
        lost.1,
        refusals.0,
        refusals.1,
        time.0,
        time.1,
        drains.len(),
    );
}

fn faults(panels: &mut Vec<Panel>) {
    let mut columns: &[Client] = &[];
    for scenario in scenarios::scenarios() {
        if std::mem::replace(&mut columns, scenario.clients) != scenario.clients {
            let names = Vec::from_iter(columns.iter().map(|client| client.name()));
            println!("\n| Scenario | {} |\n|---|{}", names.join(" | "), "---|".repeat(names.len()));
        }
        let figure = |&client: &Client| {
            (client.name(), (scenario.measure)(&run(client, scenario.config, scenario.load, SEED)))
        };
        let bars = Vec::from_iter(scenario.clients.iter().map(figure));
        let cells =
            Vec::from_iter(bars.iter().map(|(_, value)| format!("{value:.1}{}", scenario.unit)));
        let missed = if scenario.target.contains(&bars[0].1) { "" } else { " (missed)" };
        println!("| {}{missed} | {} |", scenario.name, cells.join(" | "));
        if bars.iter().any(|bar| bar.1 != bars[0].1) {
            panels.push(Panel { title: scenario.name, unit: scenario.unit, digits: 1, bars });
        }
    }
}

fn rate_limits(panels: &mut Vec<Panel>) {
    let limits = Vec::from_iter(limits::limits().into_iter().chain(limits::unseen()));
    let ideal = |limit: &Limit| run(Client::Oracle, limit.config, limit.load, SEED).seconds;
    let ideals = Vec::from_iter(limits.iter().map(ideal));
    let drains = DRAINING.map(|client| {
        Vec::from_iter(
            limits.iter().zip(&ideals).map(|(limit, &ideal)| Drain::of(client, limit, ideal)),
        )
    });

    let header = |first| {
        println!(
            "\n| {first} | Calls lost | Refusals a call | Time over ideal | On target |\n|---|---|---|---|---|"
        )
    };
    header("Client");
    DRAINING.iter().zip(&drains).for_each(|(client, drains)| row(client.name(), drains));
    header("backstop, by limit");
    let ours = || limits.iter().zip(&drains[0]);
    for kind in KINDS {
        row(
            kind,
            &Vec::from_iter(
                ours().filter(|(limit, _)| limit.kind == kind).map(|(_, &drain)| drain),
            ),
        );
    }
    println!("\nOff target:");
    for (limit, Drain { refusals, time, .. }) in ours().filter(|(_, drain)| !drain.is_on_target()) {
        let Config { fault, hint, latency, network, change } = limit.config;
        println!(
            "  {refusals:.3} refusals, {time:.2}x: {fault:.1?}, hint {hint}, latency {latency:.3}, network {network:.3}, change {change:?}, {:?}",
            limit.load
        );
    }

    let mut panel = |title, unit, digits, figure| {
        let bars = DRAINING
            .iter()
            .zip(&drains)
            .map(|(client, drains)| (client.name(), spread(drains, figure).0));
        panels.push(Panel { title, unit, digits, bars: bars.collect() });
    };
    panel("Rate limits: calls lost (median)", "%", 0, |drain| drain.lost);
    panel("Rate limits: refusals a call (median)", "", 3, |drain| drain.refusals);
}

/// A throttle's weak spot: refusals that slowing down does not cure.
fn fickle() {
    println!("\n429s at random, with no limit behind them:");
    for share in [0.01, 0.1, 0.3] {
        let load = Load::Drain { calls: 20_000, workers: 160, clients: 1 };
        let [ours, unpaced] = [Client::Batch, Client::SdkUnlimited]
            .map(|client| run(client, Config::new(Fault::Fickle(share), 1.0), load, SEED));
        println!(
            "  {:.0}%: {} lost, {:.1}x the time of unlimited attempts",
            share * 100.0,
            ours.lost(),
            ours.seconds / unpaced.seconds
        );
    }
}

fn main() -> Result<(), tower::BoxError> {
    let mut panels = Vec::new();
    faults(&mut panels);
    rate_limits(&mut panels);
    fickle();
    chart::draw(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/outcomes.svg"), &panels)
}
