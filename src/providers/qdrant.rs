//! Qdrant, over REST and gRPC.

use super::{ErrorReply, Provider};
use crate::protocol::classify::Findings;
use crate::protocol::repeat::Repeat::{Idempotent, Never, Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    routes: ROUTES,
    inspect,
    is_grpc_rate_limit: |path, message| path.contains("/qdrant.") && is_relayed(message),
    ..Provider::NONE
};

/// Qdrant gives its own meaning to two statuses. A proxy in front of it does not.
fn inspect(reply: &ErrorReply<'_>, findings: &mut Findings) {
    let ErrorReply { path, status, has_hint, json } = *reply;
    let is_qdrant = path.contains("/collections/")
        && json["status"]["error"].is_string()
        && json["time"].is_number();
    // Its limiter leaves out the delay when a request can never fit.
    findings.permanent |= is_qdrant
        && !json["status"]["error"].as_str().is_some_and(is_relayed)
        && matches!((status, has_hint), (429, false) | (507, _));
}

/// Whether Qdrant is passing on an inference provider's rate limit. Only its words say so.
fn is_relayed(message: &str) -> bool {
    message.replace("%20", " ").contains("for inference service")
}

const ROUTES: super::Table = &[
    (
        Read,
        &[
            "POST /collections/*/points|facet",
            "POST /collections/*/points/scroll|count|query|search|recommend|discover",
            "POST /collections/*/points/query|search|recommend|discover/batch|groups",
            "POST /collections/*/points/search/matrix/pairs|offsets",
            "POST /qdrant.Points/Get|Scroll|Count|Facet|Query|QueryBatch|QueryGroups",
            "POST /qdrant.Points/Search|SearchBatch|SearchGroups|SearchMatrixPairs|SearchMatrixOffsets",
            "POST /qdrant.Points/Recommend|RecommendBatch|RecommendGroups|Discover|DiscoverBatch",
            "POST /qdrant.Collections/Get|List|CollectionExists|CollectionClusterInfo",
            "POST /qdrant.Collections/ListAliases|ListCollectionAliases|ListShardKeys",
            "POST /qdrant.Snapshots/List|ListFull",
            "POST /qdrant.Qdrant/HealthCheck",
        ],
    ),
    (
        Idempotent,
        &[
            "PUT /collections/*/points|index",
            "PUT /collections/*/points/vectors|payload",
            "POST /collections/*/points/delete|payload",
            "POST /collections/*/points/vectors/delete",
            "POST /collections/*/points/payload/delete|clear",
            "POST /qdrant.Points/Upsert|UpdateVectors|Delete|DeleteVectors",
            "POST /qdrant.Points/SetPayload|OverwritePayload|DeletePayload|ClearPayload",
            "POST /qdrant.Points/CreateFieldIndex|DeleteFieldIndex",
        ],
    ),
    (
        Unsafe,
        &[
            "PUT /collections/*",
            "PUT /collections/*/shards",
            "POST /snapshots",
            "POST /snapshots/upload",
            "PUT /snapshots/recover",
            "POST /collections/aliases",
            "POST /collections/*/cluster",
            "POST /qdrant.Collections/Create|CreateShardKey|UpdateAliases|UpdateCollectionClusterSetup",
            "POST /qdrant.Snapshots/Create|CreateFull",
        ],
    ),
    // Writes of points are limited shard by shard, so one that is refused may be partly applied.
    (Never, &["POST /collections/*/points/batch", "POST /qdrant.Points/UpdateBatch"]),
];
