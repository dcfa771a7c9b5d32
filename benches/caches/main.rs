//! How soon the first token comes from replicas that cache prompts, beside other balancers. All time is
//! simulated. An argument sets the first seed.

mod replica;
mod routers;
mod world;

use routers::Router;
use world::{Traffic, World};

const PEERS: [Router; 3] = [Router::LeastRequest, Router::PeakEwma, Router::RoundRobin];
const WORLDS: u64 = 9;

/// The median and the worst.
fn spread(mut ratios: Vec<f64>) -> String {
    ratios.sort_by(f64::total_cmp);
    format!("{:.2}x ({:.2}x)", ratios[ratios.len() / 2], ratios[ratios.len() - 1])
}

fn main() {
    let first = std::env::args().find_map(|arg| arg.parse().ok()).unwrap_or(2027);
    println!(
        "| Traffic | Clients | Load | First token, over the best peer | Over least-request | Last token, over least-request |"
    );
    println!("|---|---|---|---|---|---|");
    for traffic in
        [Traffic::Conversations, Traffic::OnePrompt, Traffic::NoSharing, Traffic::HeavyTail]
    {
        for (clients, load) in [(1, 0.5), (1, 0.9), (8, 0.5), (8, 0.9)] {
            let ratios = Vec::from_iter((first..first + WORLDS).map(|seed| {
                let world = World::draw(seed, traffic, load, clients);
                let (ours, peers) =
                    (world.run(Router::Backstop), PEERS.map(|peer| world.run(peer)));
                let best = peers.iter().map(|peer| peer[0]).fold(f64::MAX, f64::min);
                [ours[0] / best, ours[0] / peers[0][0], ours[1] / peers[0][1]]
            }));
            let cells = [0, 1, 2].map(|n| spread(ratios.iter().map(|ratio| ratio[n]).collect()));
            println!("| {traffic:?} | {clients} | {load} | {} |", cells.join(" | "));
        }
    }
}
