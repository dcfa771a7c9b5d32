//! Weaviate, over REST and gRPC.

use super::{Code, Provider};
use crate::protocol::repeat::Repeat::{Idempotent, Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    codes: &[("USAGE_LIMIT_EXCEEDED", Code::QuotaSpent)],
    routes: &[
        (
            Read,
            &[
                "POST /v1/graphql|tokenize",
                "POST /v1/graphql/batch",
                "POST /v1/objects/validate",
                "POST /v1/aggregate/*",
                "POST /v1/search/*/bm25|hybrid|near-object|near-text",
                "POST /weaviate.v1.Weaviate/Search|Aggregate|TenantsGet",
                "POST /grpc.health.v1.Health/Check",
            ],
        ),
        (
            Idempotent,
            &[
                "PUT /v1/objects/*/*",
                "PATCH /v1/objects/*/*",
                "DELETE /v1/objects/*/*",
                "PUT /v1/objects/*/*/references/*",
                "DELETE /v1/batch/objects",
                "POST /weaviate.v1.Weaviate/BatchDelete",
            ],
        ),
        (
            Unsafe,
            &[
                // An object with no id gets a new one on each run.
                "POST /v1/objects|schema|classifications",
                "POST /v1/batch/objects|references",
                "POST /references/*",
                "POST /v1/backups|export/*",
                "POST /v1/backups/*/*/restore",
                "POST /weaviate.v1.Weaviate/BatchObjects|BatchReferences|BatchStream",
            ],
        ),
    ],
    ..Provider::NONE
};
