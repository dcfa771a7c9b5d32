use crate::support::refusal;
use tower_backstop::{Repeat, Repeat::*, Routes, VectorStore};

fn check(table: impl Into<Routes>, prefix: &str, expected: &[(Option<Repeat>, &[&str])]) {
    let table = table.into();
    for (repeat, line) in
        expected.iter().flat_map(|(repeat, lines)| lines.iter().map(move |line| (repeat, line)))
    {
        let (method, path) = line.split_once(' ').unwrap_or(("POST", line));
        for mount in ["", "/gateway/team"] {
            assert_eq!(
                table.get(&method.parse().unwrap(), &format!("{mount}{prefix}{path}")),
                *repeat,
                "{line}"
            );
        }
    }
}

#[test]
fn inference() {
    check(
        Routes::inference(),
        "",
        &[
            (
                Some(Read),
                &[
                    "/v1/chat/completions",
                    "/v1/embeddings/",
                    "/openai/deployments/d/chat/completions",
                    "/v1/messages",
                    "/v1/responses",
                    "/model/anthropic.claude-v2%3A1/converse",
                    "/model/m/invoke-with-response-stream",
                    "/v1/projects/p/locations/l/publishers/anthropic/models/c@1:rawPredict",
                    "/v1/projects/p/locations/l/endpoints/7:generateContent",
                    "/v1/publishers/google/models/e:predict",
                    "/v2/chat",
                    "/v2/embed",
                    "/v1/multimodalembeddings",
                    "/v1/fim/completions",
                    "/v1/ocr",
                    "/embed_sparse",
                    "/v1/messages/count_tokens",
                    "/v1beta/models/g-2.5:generateContent",
                    "/v1/audio/speech",
                    "/api/chat",
                    "/v1/projects/p/locations/l/publishers/google/models/g:streamGenerateContent",
                ],
            ),
            (
                Some(Unsafe),
                &[
                    "/v1/files",
                    "/upload/v1beta/files",
                    "/v1/batches",
                    "/v1/messages/batches",
                    "/v1/threads/t/messages",
                    "/v1/uploads/u/complete",
                    "/v1/fine_tuning/jobs",
                    "/v1/agents/completions",
                    "/async-invoke",
                    "/v1/embed-jobs",
                    "/api/create",
                    "/v1beta/models/g:batchGenerateContent",
                ],
            ),
            (
                None,
                &[
                    "/orders",
                    "/reports/generate",
                    "/rooms/1/chat",
                    "/functions/f/invoke",
                    "/chat/messages",
                    "/v1/chat/completions/id",
                    "DELETE /v1/files",
                ],
            ),
        ],
    );
}

#[test]
fn qdrant() {
    check(
        VectorStore::Qdrant,
        "/collections",
        &[
            (
                Some(Read),
                &[
                    "/c/points",
                    "/c/points/query/batch",
                    "/c/points/search/matrix/pairs",
                    "/snapshots/facet",
                ],
            ),
            (
                Some(Idempotent),
                &[
                    "PUT /c/points",
                    "PUT /collections/points",
                    "/c/points/payload/clear",
                    "/c/points/delete",
                ],
            ),
            (
                Some(Unsafe),
                &[
                    "PUT /c",
                    "PUT /points",
                    "/c/snapshots",
                    "/c/shards/1/snapshots",
                    "PUT /c/snapshots/recover",
                    "/aliases",
                ],
            ),
            (Some(Never), &["/c/points/batch"]),
        ],
    );
    check(
        VectorStore::Qdrant,
        "/qdrant.",
        &[
            (Some(Read), &["Points/Query", "Collections/Get", "Snapshots/List"]),
            (Some(Idempotent), &["Points/Upsert"]),
            (Some(Never), &["Points/UpdateBatch"]),
            (Some(Unsafe), &["Snapshots/Create", "Collections/Create"]),
        ],
    );
}

#[test]
fn chroma() {
    check(
        VectorStore::Chroma,
        "/api/v2/tenants/t/databases/d/collections",
        &[
            (Some(Read), &["/c/get", "/c/query"]),
            (Some(Idempotent), &["/c/add", "/c/upsert", "/c/update"]),
            (Some(Unsafe), &["", "/c/delete", "/c/fork", "DELETE /c"]),
        ],
    );
}

#[test]
fn pinecone() {
    check(
        VectorStore::Pinecone,
        "",
        &[
            (
                Some(Read),
                &["/query", "/records/namespaces/n/search", "/embed", "/VectorService/Query"],
            ),
            (
                Some(Idempotent),
                &["/vectors/upsert", "/namespaces/n/documents/delete", "/VectorService/Upsert"],
            ),
            (Some(Unsafe), &["/indexes", "/bulk/imports", "/indexes/i/backups"]),
        ],
    );
}

#[test]
fn weaviate() {
    check(
        VectorStore::Weaviate,
        "",
        &[
            (
                Some(Read),
                &[
                    "/v1/graphql",
                    "/v1/objects/validate",
                    "/v1/search/C/bm25",
                    "/weaviate.v1.Weaviate/Search",
                ],
            ),
            (
                Some(Idempotent),
                &[
                    "PATCH /v1/objects/C/1",
                    "DELETE /v1/batch/objects",
                    "PUT /v1/objects/C/1/references/p",
                ],
            ),
            (
                Some(Unsafe),
                &[
                    "/v1/objects",
                    "/v1/batch/objects",
                    "/v1/objects/C/1/references/p",
                    "/v1/backups/s3",
                    "/weaviate.v1.Weaviate/BatchObjects",
                ],
            ),
        ],
    );
}

#[test]
fn milvus() {
    check(
        VectorStore::Milvus,
        "",
        &[
            (
                Some(Read),
                &[
                    "/v2/vectordb/entities/search",
                    "/v2/vectordb/collections/list",
                    "/milvus.proto.milvus.MilvusService/Query",
                ],
            ),
            (Some(Idempotent), &["/v2/vectordb/entities/delete"]),
            (
                Some(Unsafe),
                &[
                    "/v2/vectordb/entities/upsert",
                    "/v2/vectordb/jobs/import/create",
                    "/milvus.proto.milvus.MilvusService/Insert",
                ],
            ),
        ],
    );
}

#[test]
fn the_longest_route_holds_then_the_most_literal_then_the_last() {
    let table = Routes::new()
        .with(Read, ["POST /a/b", "POST /c"])
        .with(Unsafe, ["POST /b", "POST /a/*"])
        .with(Never, ["POST /c"]);
    check(
        table,
        "",
        &[
            (Some(Read), &["/a/b"]),
            (Some(Unsafe), &["/a/c", "/b"]),
            (Some(Never), &["/c"]),
            (None, &["/ab", "/"]),
        ],
    );
}

#[test]
fn a_route_that_could_never_match_is_refused() {
    for route in [
        "/a",
        "POST a",
        "POST /",
        "post /a",
        "* /a",
        "POST /a/{*rest}",
        "POST /a/**",
        "POST /a/<path:rest>",
        "POST /a/{id:[0-9]+}",
        "POST /a/[...rest]",
        "POST /a/:id?",
        "POST /a/:rest+",
        "POST /a/%s",
        "POST /a/(.+)",
        "POST /a/x{id}",
        "POST /a#b",
        "POST /é",
        "POST /a?b",
        "POST /a*",
        "POST /a|",
    ] {
        assert!(refusal(|| Routes::new().with(Read, [route])).contains(route));
    }
}

#[test]
fn milvuss_reads_of_metadata() {
    let reads = ["GetLoadState", "DescribeIndex", "ShowPartitions", "ListDatabases"];
    check(VectorStore::Milvus, "/milvus.proto.milvus.MilvusService/", &[(Some(Read), &reads)]);
}

#[test]
fn the_usual_spellings_of_a_wildcard_match_one_segment() {
    for id in ["*", ":id", ":counter-id", "{id}", "{}", "${id}", "<id>", "[id]"] {
        let routes = [format!(" PUT  /counters/{id}/ "), format!("PUT /jobs/{id}:run")];
        let matched = ["PUT /counters/7", "PUT /jobs/7:run"];
        let missed = ["PUT /counters", "PUT /counters/7/x", "PUT /jobs/7"];
        check(Routes::new().with(Unsafe, routes), "", &[(Some(Unsafe), &matched), (None, &missed)]);
    }
}
