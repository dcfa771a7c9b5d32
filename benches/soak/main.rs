//! Long runs on real sockets, and memory at scale. It fails if a promise is broken.
//!
//! `cargo bench --bench soak`. Open sockets are counted in `/proc`, so this needs Linux.

mod faults;
mod memory;
#[path = "../../tests/support/mod.rs"]
mod support;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const MIB: f64 = (1 << 20) as f64;

/// Runs on a runtime of its own, so that nothing is left of the run before.
fn alone(run: impl Future<Output = String>) -> String {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.unwrap().block_on(run)
}

fn main() {
    for (protocol, http2) in [("HTTP/1.1", false), ("HTTP/2", true)] {
        for calls in [20_000, 200_000] {
            println!("{protocol}, {calls} calls: {}", alone(faults::run(http2, calls)));
        }
        for mib in [102, 1024] {
            println!("{protocol}, {mib} MiB: {}", alone(memory::transfer(http2, mib)));
        }
    }
    for calls in [10_000, 100_000] {
        println!("{calls} calls waiting: {}", alone(memory::waiting(calls)));
    }
}
