//! Milvus, over REST v2 and gRPC.

use super::Provider;
use crate::protocol::repeat::Repeat::{Idempotent, Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    routes: ROUTES,
    // It reports errors under status 200. This code is its rate limit.
    errors_in_success: &["/v2/vectordb/"],
    inspect: |reply, findings| {
        findings.refused |= reply.status == 200 && reply.json["code"] == 1807
    },
    ..Provider::NONE
};

const ROUTES: super::Table = &[
    (
        Read,
        &[
            "POST /v2/vectordb/entities/search|hybrid_search|advanced_search|query|get",
            "POST /v2/vectordb/*/list|has|describe|get_stats|get_load_state|get_progress",
            "POST /v2/vectordb/jobs/*/list|describe|get_progress",
            "POST /milvus.proto.milvus.MilvusService/Search|HybridSearch|Query",
            "POST /milvus.proto.milvus.MilvusService/ShowCollections|DescribeCollection|HasCollection",
            "POST /milvus.proto.milvus.MilvusService/ShowPartitions|HasPartition|DescribeIndex",
            "POST /milvus.proto.milvus.MilvusService/ListDatabases|DescribeDatabase|ListAliases|DescribeAlias",
            "POST /milvus.proto.milvus.MilvusService/GetCollectionStatistics|GetPartitionStatistics",
            "POST /milvus.proto.milvus.MilvusService/GetLoadState|GetLoadingProgress|GetFlushState|GetFlushAllState",
            "POST /milvus.proto.milvus.MilvusService/GetIndexState|GetIndexBuildProgress|GetIndexStatistics",
            "POST /milvus.proto.milvus.MilvusService/GetImportState|ListImportTasks|GetCompactionState|GetReplicas",
            "POST /milvus.proto.milvus.MilvusService/BatchDescribeCollection|RunAnalyzer|CheckHealth|GetVersion",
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
