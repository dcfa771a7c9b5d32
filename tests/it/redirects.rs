use crate::support::*;
use http::Request;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_backstop::{
    Attempts, Overrides, Preset, Repeat, RetryLayer, Routes, StopReason, StopReason::*,
    TimeoutBudgetLayer,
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
async fn a_tables_verdict_follows_a_request_that_keeps_its_method() {
    for location in ["/b?it's", "//me:word@B:80/%7ea/../b#c", "b c", "\\b"] {
        for (code, count) in [(301, 2), (302, 2), (307, 2), (303, 4)] {
            let attempts =
                follow(request("DELETE /once"), &[to(code, location), status(500)]).await;
            assert_eq!(attempts.count(), count, "{code} {location}");
        }
    }
    let moved = follow(request("DELETE /").with(Repeat::Read), &[to(307, "/b"), status(500)]).await;
    assert_eq!(moved.count(), 4);
}

/// How a call to `next` ends, after a repeatable POST was sent to `location` and did not follow.
async fn after_unfollowed(location: &str, next: Request<String>) -> (u32, StopReason) {
    let client = RetryLayer::new(exact()).layer(Mock::new([to(307, location), status(500)]));
    let handler = tower::service_fn(|_| async {
        client.request(post().with(Repeat::Idempotent)).await?;
        client.request(next.clone()).await
    });
    tally(&TimeoutBudgetLayer::new(secs(60)).layer(handler).oneshot(get()).await)
}

#[tokio::test(start_paused = true)]
async fn only_the_exact_target_inherits_and_its_own_repeat_is_kept() {
    let orders = || request("POST /orders");
    for location in ["/moved", "/", "/42", "/order", "../x", "/orders?a", "/ORDERS", "//b/orders"] {
        assert_eq!(after_unfollowed(location, orders()).await, (1, NotRepeatable), "{location}");
    }
    assert_eq!(after_unfollowed("/not a url", orders()).await.1, NotRepeatable);
    assert_eq!(after_unfollowed("/orders", orders()).await, (4, AttemptsUsedUp));
    assert_eq!(after_unfollowed("/orders", orders().with(Repeat::Never)).await, (2, NotRepeatable));
}

#[tokio::test(start_paused = true)]
async fn concurrent_redirects_beneath_one_budget_each_keep_their_own() {
    let mock = Mock::new([to(307, "http://b/1"), to(307, "http://b/2"), status(500)]);
    let client = FollowRedirectLayer::new().layer(RetryLayer::new(exact()).layer(mock.clone()));
    let delete = || client.clone().oneshot(request("DELETE /").with(Repeat::Unsafe));
    let handler = tower::service_fn(|_| async { tokio::join!(delete(), delete()).0 });
    TimeoutBudgetLayer::new(secs(60)).layer(handler).oneshot(get()).await.unwrap();
    assert_eq!(mock.count(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_was_redirected_may_have_run_with_no_retry_layer_too() {
    let mock = || Mock::new([to(303, "http://other/"), refused()]);
    let (budget, follow) = (TimeoutBudgetLayer::new(secs(9)), FollowRedirectLayer::new());
    let alone = budget.layer(follow.layer(mock())).request(post()).await;
    let both = budget.layer(follow.layer(budget.layer(mock()))).request(post()).await;
    assert!(attempts(&alone).may_have_run() && attempts(&both).may_have_run());

    // A retry layer has no redirects beneath it, so it still knows that nothing was sent.
    let retry = RetryLayer::new(exact()).layer(budget.layer(Mock::new([refused()])));
    let unsent = attempts(&retry.request(post()).await);
    assert_eq!((unsent.count(), unsent.may_have_run()), (3, false));
}
