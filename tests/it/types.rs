//! Shapes that must keep compiling.

use crate::support::net::{Server, client};
use crate::support::*;
use axum::extract::State;
use http::{Request, Response};
use hyper::body::Incoming;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_backstop::integration::HyperClient;
use tower_backstop::*;

const fn shareable<T: Clone + Send + Sync>() {}
const fn plain_body<T: http_body::Body + Default + Unpin + Send + Sync>() {}

const _: () = {
    shareable::<Stack<HyperClient>>();
    shareable::<Backstop<Hedge<HyperClient>>>();
    shareable::<Resume<Backstop<HyperClient>>>();
    shareable::<(Error, Preset, Overrides, Throttle)>();
    plain_body::<ReplayBody>();
    plain_body::<ResponseBody<Incoming>>();
    plain_body::<ResumeBody<Incoming>>();
};

#[tokio::test]
async fn the_inner_service_may_borrow_and_a_preset_wraps_the_body_once() {
    let local = String::from("borrowed");
    let inner = service_fn(|_| async { Ok::<_, &'static str>(Response::new(local.clone())) });
    let response: Response<ResponseBody<String>> =
        preset::api().layer(inner).oneshot(get()).await.unwrap();
    assert_eq!(text(response).await.unwrap(), local);
    assert_eq!(
        text(stack(secs(9), exact(), inner).oneshot(get()).await.unwrap()).await.unwrap(),
        local
    );
}

#[tokio::test]
async fn an_axum_handler_can_proxy_through_a_stack_over_boxed_types() {
    type Boxed = BoxCloneSyncService<Request<ReplayBody>, Response<axum::body::Body>, BoxError>;

    async fn proxy(
        State(client): State<Stack<Boxed>>,
        request: axum::extract::Request,
    ) -> Response<axum::body::Body> {
        client.request(request).await.unwrap().map(axum::body::Body::new)
    }

    let mock = Mock::new([status(429), status(200).text("ok")]);
    let boxed = tower::util::MapResponse::new(mock.clone(), |response: Response<Pieces>| {
        response.map(axum::body::Body::new)
    });
    let state = stack(secs(20), quick(), Boxed::new(boxed));
    let server = Server::router(axum::Router::new().fallback(proxy).with_state(state)).await;
    let request =
        request(&format!("POST {}", server.url("/"))).map(|body| bytes::Bytes::from(body).into());
    assert_eq!(text(client(false).request(request).await.unwrap()).await.unwrap(), "ok");
    assert!(mock.seen().into_iter().all(|seen| seen.body.unwrap().0 == "payload"));
}

#[test]
fn each_service_gives_its_inner_one_back() {
    let layers = tower::ServiceBuilder::new()
        .layer(TimeoutBudgetLayer::new(secs(1)))
        .layer(ResumeLayer::default())
        .layer(RetryLayer::default())
        .layer(preset::api())
        .layer(HedgeLayer::default());
    let mut service = layers.service(1);
    *service.get_mut().get_mut().get_mut().get_mut().get_mut() += 1;
    assert_eq!(*service.get_ref().get_ref().get_ref().get_ref().get_ref(), 2);
    assert_eq!(service.into_inner().into_inner().into_inner().into_inner().into_inner(), 2);
}
