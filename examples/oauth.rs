//! An inner layer that refreshes an expired OAuth token once, however many calls are refused.
//!
//! `cargo run --example oauth`

mod support;

use axum::{Router, routing::post};
use futures_util::future::try_join_all;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Uri};
use serde_json::json;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use tokio::sync::Mutex;
use tower::{BoxError, service_fn};
use tower_backstop::integration::{HyperClient, hyper_client};
use tower_backstop::{Error, ReplayBody, Verdict, preset};

static TOKENS_ISSUED: AtomicU32 = AtomicU32::new(0);
static ORDERS: AtomicU32 = AtomicU32::new(0);

struct Auth {
    client: HyperClient,
    /// The only server that may be sent the token.
    api: Uri,
    token_url: String,
    token: Mutex<Option<HeaderValue>>,
}

impl Auth {
    /// The current token. The lock makes concurrent calls wait for one refresh.
    async fn token(&self) -> Result<HeaderValue, BoxError> {
        let mut token = self.token.lock().await;
        if let Some(token) = &*token {
            return Ok(token.clone());
        }
        let request = Request::post(&self.token_url).body(ReplayBody::default())?;
        let reply =
            support::json(preset::api().service(self.client.clone()).request(request).await?)
                .await?;
        let mut fresh = HeaderValue::try_from(format!("Bearer {}", reply["access_token"]))?;
        fresh.set_sensitive(true);
        Ok(token.insert(fresh).clone())
    }

    async fn send(
        &self,
        mut request: Request<ReplayBody>,
    ) -> Result<http::Response<hyper::body::Incoming>, BoxError> {
        // A failover goes to another server, which has a key of its own.
        let uri = request.uri();
        if (uri.scheme(), uri.authority()) != (self.api.scheme(), self.api.authority()) {
            return self.client.request(request).await;
        }
        let token = self.token().await.map_err(Error::not_sent)?;
        request.headers_mut().insert(AUTHORIZATION, token.clone());
        let response = self.client.request(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            // Another call may have replaced it already.
            self.token.lock().await.take_if(|current| *current == token);
        }
        Ok(response)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = support::serve(server()).await?;
    let expired = Some(HeaderValue::from_static("Bearer expired"));
    let auth = Auth {
        client: hyper_client(),
        api: url.parse()?,
        token_url: format!("{url}/token"),
        token: Mutex::new(expired),
    };
    let client = preset::api()
        .retry_if(|outcome| match outcome.status() {
            Some(StatusCode::UNAUTHORIZED) => Verdict::Refused,
            _ => outcome.verdict(),
        })
        .service(service_fn(|request| auth.send(request)));

    let order = async |number| {
        let request = support::post_json(&format!("{url}/orders"), &json!({ "number": number }))?;
        support::json(client.request(request).await?).await
    };
    try_join_all((0..50).map(order)).await?;
    println!("{} orders placed, {} token refresh", ORDERS.load(SeqCst), TOKENS_ISSUED.load(SeqCst));
    Ok(())
}

fn server() -> Router {
    let token =
        async || json!({ "access_token": TOKENS_ISSUED.fetch_add(1, SeqCst) + 1 }).to_string();
    let order = async |headers: HeaderMap, _: String| {
        let is_valid = headers[AUTHORIZATION] == format!("Bearer {}", TOKENS_ISSUED.load(SeqCst));
        is_valid.then(|| ORDERS.fetch_add(1, SeqCst).to_string()).ok_or(StatusCode::UNAUTHORIZED)
    };
    Router::new().route("/token", post(token)).route("/orders", post(order))
}
