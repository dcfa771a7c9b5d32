//! What becomes of calls under faults: the real layers and the real peers, on simulated servers.
//!
//! `cargo bench --bench outcomes` prints the tables and draws `docs/outcomes.svg`. With a number after
//! `--`, it runs only the throttle, against other servers drawn with that seed. With `replicas`,
//! it runs only those.

#![allow(dead_code, reason = "`tests/outcomes.rs` uses the rest")]

mod aws;
mod chart;
mod clients;
mod limits;
mod load;
#[path = "../support/peers.rs"]
mod peers;
mod provider;
mod replicas;
mod scenarios;
mod server;

use chart::Panel;
use clients::Client;
use limits::{ANNOUNCING, CONDITIONS, KINDS, Limit};
use load::run;
use provider::Form;
use server::Config;

const SEED: u64 = 7;
const DRAINING: [Client; 7] = [
    Client::Batch,
    Client::Aws,
    Client::Aimd,
    Client::Told,
    Client::Unthrottled,
    Client::SdkUnlimited,
    Client::Sdk,
];

/// The most refusals a call, and time over the ideal.
type Target = (f64, f64);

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

    fn is_within(&self, (refusals, time): Target) -> bool {
        self.lost == 0.0 && self.refusals <= refusals && self.time <= time
    }
}

/// The median and the worst.
fn spread(drains: &[Drain], figure: fn(&Drain) -> f64) -> (f64, f64) {
    let mut values = Vec::from_iter(drains.iter().map(figure));
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[values.len() - 1])
}

fn row(name: &str, drains: &[Drain], target: Target) {
    let [lost, refusals, time] = [|d: &Drain| d.lost, |d: &Drain| d.refusals, |d: &Drain| d.time]
        .map(|figure| spread(drains, figure));
    let met = drains.iter().filter(|drain| drain.is_within(target)).count();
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

/// Prints how each client drains each batch, and gives that. Ours is the first client.
fn batches(title: &str, limits: &[Limit], clients: &[Client], target: Target) -> Vec<Vec<Drain>> {
    let ideal = |limit: &Limit| run(Client::Oracle, limit.config, limit.load, SEED).seconds;
    let ideals = Vec::from_iter(limits.iter().map(ideal));
    let drain = |client| {
        Vec::from_iter(
            limits.iter().zip(&ideals).map(|(limit, &ideal)| Drain::of(client, limit, ideal)),
        )
    };
    let drains = Vec::from_iter(clients.iter().copied().map(drain));

    println!(
        "\n| {title} | Calls lost | Refusals a call | Time over ideal | On target |\n|---|---|---|---|---|"
    );
    clients.iter().zip(&drains).for_each(|(client, drains)| row(client.name(), drains, target));
    let ours = || limits.iter().zip(&drains[0]);
    for kind in KINDS.iter().chain(&CONDITIONS) {
        let drains = Vec::from_iter(
            ours().filter(|(limit, _)| limit.kind == *kind).map(|(_, &drain)| drain),
        );
        if !drains.is_empty() {
            row(&format!("backstop: {kind}"), &drains, target);
        }
    }
    for (limit, Drain { lost, refusals, time }) in
        ours().filter(|(_, drain)| !drain.is_within(target))
    {
        let Config { fault, hint, latency, network, change, .. } = limit.config;
        println!(
            "  off target: {lost:.0}% lost, {refusals:.3}, {time:.2}x: {fault:.1?}, hint {hint}, latency {latency:.3}, network {network:.3}, {change:?}, {:?}",
            limit.load
        );
    }
    drains
}

/// Prints how much longer the throttle takes than none, where refusals mislead it.
fn harm(seed: u64) {
    println!(
        "\n| Misleading refusals | Calls lost | Refusals a call | Time over no throttle | On target |\n|---|---|---|---|---|"
    );
    let limits = limits::misleading(seed);
    for kind in limits::MISLEADING {
        let drain = |limit: &Limit| {
            let [ours, none] = [Client::Batch, Client::Unthrottled]
                .map(|it| run(it, limit.config, limit.load, SEED));
            let time = ours.finish(&limit.config) / none.finish(&limit.config);
            let lost =
                ours.calls.iter().filter(|call| !call.ok && !limit.config.is_poison(call.item));
            Drain {
                lost: 100.0 * lost.count() as f64 / ours.calls.len() as f64,
                refusals: ours.refusals_per_call(),
                time,
            }
        };
        row(
            kind,
            &Vec::from_iter(limits.iter().filter(|it| it.kind == kind).map(drain)),
            (f64::MAX, 2.0),
        );
    }
}

fn rate_limits(panels: &mut Vec<Panel>, clients: &[Client], seed: u64) {
    harm(seed);
    let announcing = limits::providers(&ANNOUNCING, seed);
    batches("Announced limits", &announcing, clients, (0.02, 1.10));
    let silent = || limits::providers(&[Form::SilentBucket, Form::SilentWindow], seed);
    batches("Configured limits", &silent(), &[Client::Configured], (0.02, 1.10));
    batches("Unannounced limits, listed", &limits::limits(), clients, (0.08, 1.15));

    let by_tokens = silent().into_iter().map(|limit| Limit { kind: KINDS[7], ..limit });
    let drawn = Vec::from_iter(limits::drawn(seed).into_iter().chain(by_tokens));
    let drains = batches("Unannounced limits, drawn at random", &drawn, clients, (0.08, 1.15));
    let mut panel = |title, unit, digits, figure| {
        let bars = clients
            .iter()
            .zip(&drains)
            .map(|(client, drains)| (client.name(), spread(drains, figure).0));
        panels.push(Panel { title, unit, digits, bars: bars.collect() });
    };
    panel("Unannounced limits: time over ideal (median)", "x", 2, |drain| drain.time);
    panel("Unannounced limits: refusals a call (median)", "", 3, |drain| drain.refusals);
}

fn main() -> Result<(), tower::BoxError> {
    let mut panels = Vec::new();
    if let Some(seed) = std::env::args().find_map(|arg| arg.parse().ok()) {
        rate_limits(&mut panels, &[Client::Batch], seed);
        return Ok(());
    }
    replicas::print(SEED);
    if std::env::args().any(|arg| arg == "replicas") {
        return Ok(());
    }
    faults(&mut panels);
    rate_limits(&mut panels, &DRAINING, 2027);
    chart::draw(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/outcomes.svg"), &panels)
}
