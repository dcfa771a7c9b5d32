//! Pinecone, over REST and gRPC.

use super::{Code, Provider};
use crate::protocol::repeat::Repeat::{Idempotent, Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    codes: &[("MONTHLY_LIMIT_EXCEEDED", Code::QuotaSpent)],
    routes: &[
        (
            Read,
            &[
                "POST /query|describe_index_stats|embed|rerank",
                "POST /vectors/fetch_by_metadata",
                "POST /records/namespaces/*/search",
                "POST /namespaces/*/documents/search|fetch|list",
                "POST /VectorService/Query|Fetch|List|DescribeIndexStats",
            ],
        ),
        (
            Idempotent,
            &[
                "POST /vectors/upsert|update|delete",
                "POST /records/namespaces/*/upsert",
                "POST /namespaces/*/documents/upsert|update|delete",
                "POST /VectorService/Upsert|Update|Delete",
            ],
        ),
        (
            Unsafe,
            &[
                "POST /indexes|collections|namespaces",
                "POST /indexes/create-for-model",
                "POST /indexes/*/backups",
                "POST /backups/*/create-index",
                "POST /bulk/imports",
            ],
        ),
    ],
    is_grpc_rate_limit: |path, _| path.contains("/VectorService/"),
    ..Provider::NONE
};
