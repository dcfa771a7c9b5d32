use crate::support::*;
use http::Request;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_backstop::{
    Attempts, Overrides, Preset, Repeat, RetryLayer, Routes, StopReason::*, TimeoutBudgetLayer,
};
use tower_http::follow_redirect::FollowRedirectLayer;

fn to(code: u16, location: &str) -> Step {
    status(code).header("location", location)
}

/// The attempts of a call, which are the same whether a preset or two layers lie beneath the redirects.
async fn follow(request: Request<String>, steps: &[Step]) -> Attempts {
    let policy = || exact().routes(Routes::new().with(Repeat::Unsafe, ["DELETE /once"]));
    let top = ServiceBuilder::new()
        .layer(TimeoutBudgetLayer::new(secs(60)))
        .layer(FollowRedirectLayer::new());
    let mock = || Mock::new(steps);
    let [a, b, c] = [
        attempts(
            &top.service(RetryLayer::new(policy()).layer(mock())).request(request.clone()).await,
        ),
        attempts(
            &top.service(Preset::new(secs(60), policy()).layer(mock()))
                .request(request.clone())
                .await,
        ),
        attempts(&top.service(stack(secs(60), policy(), mock())).request(request).await),
    ];
    assert_eq!([b.to_string(), c.to_string()], [a.to_string(), a.to_string()]);
    assert_eq!([b.may_have_run(), c.may_have_run()], [a.may_have_run(); 2]);
    a
}

#[tokio::test(start_paused = true)]
async fn the_account_covers_every_hop() {
    for location in ["/", "done?id=1", "../a b", "http://Other:81/done", "//other/é"] {
        let attempts = follow(post(), &[status(429), to(303, location), status(429)]).await;
        assert_eq!((attempts.count(), attempts.elapsed()), (4, ms(1500)), "{location}");
        assert!(attempts.may_have_run());
    }
    let attempts = follow(post(), &[to(303, "http://other/"), refused()]).await;
    assert!(attempts.may_have_run());
}

#[tokio::test(start_paused = true)]
async fn marks_and_overrides_reach_another_origin() {
    let steps = [to(307, "http://b/1"), to(308, "http://c/2"), status(500)];
    let delete = || request("DELETE /");
    for (request, expected) in [
        (delete(), (5, AttemptsUsedUp)),
        (delete().with(Repeat::Never), (3, NotRepeatable)),
        (delete().with(Overrides::new().max_attempts(1)), (3, AttemptsUsedUp)),
        (request("DELETE /once"), (3, NotRepeatable)),
        (delete().with(Overrides::new().budget(ms(400))), (3, Deadline)),
    ] {
        let attempts = follow(request, &steps).await;
        assert_eq!((attempts.count(), attempts.stop_reason()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_does_not_follow_the_redirect_inherits_nothing() {
    let client = RetryLayer::new(exact()).layer(Mock::new([to(307, "/moved"), status(500)]));
    let handler = tower::service_fn(|_| async {
        client.request(post().with(Repeat::Idempotent)).await?;
        client.request(request("POST /orders")).await
    });
    let outcome = TimeoutBudgetLayer::new(secs(60)).layer(handler).oneshot(get()).await;
    assert_eq!(tally(&outcome), (1, NotRepeatable));
}
