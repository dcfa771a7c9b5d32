//! The one verdict that means "not here, but perhaps elsewhere".

use super::{Caller, progress::Progress, targets::Targets};
use crate::core::attempts::Cause;
use crate::core::failure::{Failure, Reach};
use crate::layers::endpoints::Mobility;

/// `failure` with what the call's list adds to it: whether another endpoint may serve the request.
/// `is_direct` says that no redirect beneath can have come before it.
pub(super) fn judge(
    caller: &Caller<'_>,
    targets: &Targets,
    progress: &Progress,
    mut failure: Failure,
    is_direct: bool,
) -> Failure {
    let (Some(list), false) = (&targets.list, failure.transient) else { return failure };
    let (home, mobility) = (targets.home, targets.mobility);
    let is_home = progress.latest == Some(home);
    if is_home && failure.denies_credentials() && list.uses_callers_account(home, home) {
        return failure;
    }
    let is_missing =
        matches!(failure.cause, Cause::Status(status) if matches!(status.as_u16(), 404 | 410));
    if is_missing
        && matches!(mobility, Mobility::Generation | Mobility::Continuation | Mobility::SameModel)
    {
        // A model's route lacks only the model, or an object that this call alone has named.
        failure.unserved |= mobility != Mobility::Continuation;
        failure.reach = if is_direct { Reach::Refused } else { failure.reach };
    }
    // A backup's complaint must not end a call that had only a blip at home.
    let can_go_home = || {
        !is_home
            && progress.failure.is_some()
            && progress.has_tried(home)
            && targets.statuses(caller)[home].ejection().is_none()
    };
    let may_suit_another =
        failure.blames_request() && (mobility == Mobility::Continuation || can_go_home());
    Failure { rejected: failure.bars_access() || may_suit_another, ..failure }
}
