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

#[tokio::main(worker_threads = 2)]
async fn main() {
    for (protocol, http2) in [("HTTP/1.1", false), ("HTTP/2", true)] {
        for calls in [20_000, 200_000] {
            println!("{protocol}, {calls} calls: {}", faults::run(http2, calls).await);
        }
        for mib in [102, 1024] {
            println!("{protocol}, {mib} MiB: {}", memory::transfer(http2, mib).await);
        }
    }
    for calls in [10_000, 100_000] {
        println!("{calls} calls paused: {}", memory::paused(calls).await);
    }
}
