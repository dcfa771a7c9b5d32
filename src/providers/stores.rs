//! The REST and gRPC routes of vector stores.
//!
//! Unsafe covers three kinds: a repeat duplicates, a repeat reports a conflict with the first run,
//! or which it is depends on the body.

use crate::protocol::repeat::Repeat::{Idempotent, Never, Read, Unsafe};
use crate::protocol::routes::{Data, Routes};

/// A vector store whose routes are built in. It converts into its [`Routes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VectorStore {
    /// Qdrant, over REST and gRPC.
    Qdrant,
    /// Chroma's API v2.
    Chroma,
    /// Pinecone, over REST and gRPC.
    Pinecone,
    /// Weaviate, over REST and gRPC.
    Weaviate,
    /// Milvus, over REST v2 and gRPC.
    Milvus,
}

impl From<VectorStore> for Routes {
    fn from(store: VectorStore) -> Self {
        Self::from_data(match store {
            VectorStore::Qdrant => QDRANT,
            VectorStore::Chroma => CHROMA,
            VectorStore::Pinecone => PINECONE,
            VectorStore::Weaviate => WEAVIATE,
            VectorStore::Milvus => MILVUS,
        })
    }
}

const QDRANT: Data = &[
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

const CHROMA: Data = &[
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
];

const PINECONE: Data = &[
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
];

const WEAVIATE: Data = &[
    (
        Read,
        &[
            "POST /v1/graphql|tokenize",
            "POST /v1/graphql/batch",
            "POST /v1/objects/validate",
            "POST /v1/aggregate/*",
            "POST /v1/search/*/bm25|hybrid|near-object|near-text",
            "POST /weaviate.v1.Weaviate/Search|Aggregate|TenantsGet",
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
];

const MILVUS: Data = &[
    (
        Read,
        &[
            "POST /v2/vectordb/entities/search|hybrid_search|advanced_search|query|get",
            "POST /v2/vectordb/*/list|has|describe|get_stats|get_load_state|get_progress",
            "POST /v2/vectordb/jobs/*/list|describe|get_progress",
            "POST /milvus.proto.milvus.MilvusService/Search|HybridSearch|Query",
            "POST /milvus.proto.milvus.MilvusService/ShowCollections|DescribeCollection|HasCollection",
        ],
    ),
    (
        Idempotent,
        &["POST /v2/vectordb/entities/delete", "POST /milvus.proto.milvus.MilvusService/Delete"],
    ),
    (
        Unsafe,
        &[
            // Under AutoID an upsert makes a new key on each run.
            "POST /v2/vectordb/entities/insert|upsert",
            "POST /v2/vectordb/jobs/import/create",
            "POST /milvus.proto.milvus.MilvusService/Insert|Upsert|Import",
        ],
    ),
];
