//! Each target feeds one parser through the public API, and checks what a caller relies on.

use std::time::Duration;
use tokio::time::Instant;

pub const BUDGET: Duration = Duration::from_secs(100);

/// Runs a call on a paused clock. It must end within [`BUDGET`].
pub fn on_time(call: impl Future<Output = ()>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let start = Instant::now();
        call.await;
        assert!(start.elapsed() <= BUDGET);
    });
}
