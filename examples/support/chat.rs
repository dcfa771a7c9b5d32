//! A client for an OpenAI-compatible server.

use super::{Client, json, post_json};
use eventsource_stream::Eventsource;
use futures_util::TryStreamExt;
use http::{Request, header::AUTHORIZATION};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::BoxError;

pub struct Chat {
    pub client: Client,
    /// Up to and including `/v1`.
    pub url: String,
    pub model: String,
    pub api_key: Option<String>,
}

impl Chat {
    pub async fn ask(&self, question: &str) -> Result<String, BoxError> {
        let reply = json(self.client.request(self.request(question, false)?).await?).await?;
        Ok(reply["choices"][0]["message"]["content"].as_str().unwrap_or_default().into())
    }

    pub async fn stream(
        &self,
        question: &str,
        mut on_text: impl FnMut(&str),
    ) -> Result<(), BoxError> {
        let response = self.client.request(self.request(question, true)?).await?;
        if !response.status().is_success() {
            return json(response).await.map(drop);
        }
        let mut events = response.into_data_stream().eventsource();
        while let Some(event) = events.try_next().await?.filter(|event| event.data != "[DONE]") {
            let chunk: Value = serde_json::from_str(&event.data)?;
            if let Some(error) = chunk.get("error") {
                return Err(error.to_string().into());
            }
            on_text(chunk["choices"][0]["delta"]["content"].as_str().unwrap_or_default());
        }
        Ok(())
    }

    fn request(&self, question: &str, stream: bool) -> Result<Request<String>, BoxError> {
        let messages = json!([{ "role": "user", "content": question }]);
        let body = json!({ "model": self.model, "messages": messages, "stream": stream });
        let mut request =
            post_json(&format!("{}/chat/completions", self.url.trim_end_matches('/')), &body)?;
        if let Some(key) = &self.api_key {
            request.headers_mut().insert(AUTHORIZATION, format!("Bearer {key}").parse()?);
        }
        Ok(request)
    }
}
