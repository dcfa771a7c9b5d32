#![no_main]

use http::Method;
use std::sync::LazyLock;
use tower_backstop::{Repeat, Routes, VectorStore::*};

static TABLES: LazyLock<[Routes; 6]> = LazyLock::new(|| {
    // A route that is refused panics, which the fuzzer's own hook would take for a crash.
    std::panic::set_hook(Box::new(|_| {}));
    [
        Routes::inference(),
        Qdrant.into(),
        Chroma.into(),
        Pinecone.into(),
        Weaviate.into(),
        Milvus.into(),
    ]
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    // A prefix never takes a route out of its table.
    for table in &*TABLES {
        let known = table.get(&Method::POST, text).is_some();
        assert!(!known || table.get(&Method::POST, &format!("/prefix/{text}")).is_some());
    }
    // A route that is accepted matches a path made from it.
    if let Ok(table) = std::panic::catch_unwind(|| Routes::new().with(Repeat::Read, [text])) {
        let (method, path) = text.trim().split_once(' ').unwrap();
        let first_choices = Vec::from_iter(
            path.trim_start().split('/').filter_map(|segment| segment.split('|').next()),
        );
        assert_eq!(
            table.get(&method.parse().unwrap(), &first_choices.join("/")),
            Some(Repeat::Read)
        );
    }
});
