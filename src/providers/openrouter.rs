//! OpenRouter, beyond OpenAI's API.

use super::{Code, Provider};

pub(super) const PROVIDER: Provider = Provider {
    codes: &[
        ("provider_unavailable", Code::Status(502)),
        ("provider_overloaded", Code::Status(529)),
    ],
    ..Provider::NONE
};
