use crate::support::net::Server;
use crate::support::*;
use async_openai::config::OpenAIConfig;
use async_openai::error::OpenAIError;
use async_openai::types::chat::CreateChatCompletionRequest as Chat;
use async_openai::types::files::{CreateFileRequestArgs, FileInput, FilePurpose};
use futures_util::TryStreamExt;
use tower_backstop::integration::OpenAi;
use tower_backstop::{Deadline, Error, preset};

async fn openai(mock: &Mock) -> (Server, async_openai::Client<OpenAIConfig>) {
    let server = Server::mock(mock).await;
    let config = OpenAIConfig::new().with_api_base(server.url("/v1")).with_api_key("key");
    (
        server,
        async_openai::Client::with_config(config)
            .with_http_service(OpenAi::new(preset::llm().max_backoff(ms(5)))),
    )
}

fn completion(part: &str, word: &str) -> String {
    format!(
        r#"{{"id":"1","object":"o","created":1,"model":"m","choices":[{{"index":0,"{part}":{{"role":"assistant","content":"{word}"}}}}]}}"#
    )
}

#[tokio::test]
async fn a_plain_call_survives_an_error_and_a_cut_reply() {
    let cut = status(200).body([data("{"), Piece::Wait(5), Piece::Cut]);
    let mock = Mock::new([status(500), cut, status(200).text(&completion("message", "hi"))]);
    let (_server, client) = openai(&mock).await;
    let reply = client.chat().create(Chat::default()).await.unwrap();
    assert_eq!(reply.choices[0].message.content.as_deref(), Some("hi"));
    assert_eq!(mock.headers("authorization"), ["Bearer key"; 3]);
}

#[tokio::test]
async fn a_streamed_call_is_retried_before_its_first_token() {
    let event = |word| data(format!("data: {}\n\n", completion("delta", word)));
    let events = [event("a"), Piece::Wait(5), event("b"), data("data: [DONE]\n\n")];
    let mock = Mock::new([
        status(529),
        status(200).header("content-type", "text/event-stream").body(events),
    ]);
    let (_server, client) = openai(&mock).await;
    let stream = client.chat().create_stream(Chat::default()).await.unwrap();
    let words: String = stream
        .map_ok(|chunk| chunk.choices[0].delta.content.clone().unwrap())
        .try_collect()
        .await
        .unwrap();
    assert_eq!((&*words, mock.count()), ("ab", 2));
}

#[tokio::test]
async fn a_spent_quota_is_the_apis_own_error_after_one_attempt() {
    let mock =
        Mock::new([status(429).text(r#"{"error":{"message":"m","type":"insufficient_quota"}}"#)]);
    let (_server, client) = openai(&mock).await;
    let error = client.chat().create(Chat::default()).await.unwrap_err();
    assert!(matches!(error, OpenAIError::ApiError(_)) && mock.count() == 1, "{error}");
}

#[tokio::test]
async fn an_upload_is_repeated_after_a_refusal_but_not_after_doubt() {
    let mock = Mock::new([status(429), status(500)]);
    let (_server, client) = openai(&mock).await;
    let file = FileInput::from_vec_u8("a.jsonl".into(), b"{}".into());
    client
        .files()
        .create(
            CreateFileRequestArgs::default()
                .file(file)
                .purpose(FilePurpose::Batch)
                .build()
                .unwrap(),
        )
        .await
        .unwrap_err();
    let seen = mock.seen();
    assert!(seen.len() == 2 && seen[0].body == seen[1].body);
}

#[tokio::test]
async fn a_scopes_deadline_is_inherited_and_its_error_can_be_found() {
    let (_server, client) = openai(&Mock::new([hang()])).await;
    let error =
        Deadline::after(ms(50)).scope(client.chat().create(Chat::default())).await.unwrap_err();
    assert!(Error::find(&error).unwrap().is_timeout());
}

#[tokio::test]
async fn an_error_event_before_the_first_token_is_retried() {
    let stream =
        |events: String| status(200).header("content-type", "text/event-stream").text(&events);
    let event = |word| format!("data: {}\n\n", completion("delta", word));
    let failed = stream(event("") + "data: {\"error\":{\"type\":\"server_error\"}}\n\n");
    let mock = Mock::new([failed, stream(event("") + &event("a") + "data: [DONE]\n\n")]);
    let (_server, client) = openai(&mock).await;
    let chunks: Vec<_> =
        client.chat().create_stream(Chat::default()).await.unwrap().try_collect().await.unwrap();
    assert_eq!((chunks.len(), mock.count()), (2, 2));
}
