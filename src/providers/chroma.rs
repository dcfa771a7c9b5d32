//! Chroma's API v2.

use super::Provider;
use crate::protocol::repeat::Repeat::{Idempotent, Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    routes: &[
        (Read, &["POST /collections/*/get|query|search"]),
        (Idempotent, &["POST /collections/*/add|upsert|update"]),
        (
            Unsafe,
            &[
                // With `where` and `limit`, each run of a delete removes further records.
                "POST /collections/*/delete|fork",
                "POST /databases/*/collections",
                "DELETE /databases/*/collections/*",
                "POST /api/v2/tenants|reset",
                "POST /tenants/*/databases",
                "POST /collections/*/functions/attach",
                "POST /collections/*/attached_functions/*/detach",
            ],
        ),
    ],
    ..Provider::NONE
};
