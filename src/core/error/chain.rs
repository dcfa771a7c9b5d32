use std::error::Error;
use std::{io, iter};

/// Ends the walk should a chain be circular.
const MAX_DEPTH: usize = 32;

/// An error and everything inside it, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| inside(error)).take(MAX_DEPTH)
}

/// Like `source()`, but does not skip the error that a transparent wrapper holds.
fn inside<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return error.get_ref().map(|inner| inner as _);
    }
    #[cfg(feature = "reqwest")]
    match error.downcast_ref() {
        Some(reqwest_middleware::Error::Middleware(inner)) => return Some(inner.as_ref()),
        Some(reqwest_middleware::Error::Reqwest(inner)) => return Some(inner),
        None => {}
    }
    #[cfg(feature = "async-openai")]
    if let Some(async_openai::error::OpenAIError::Boxed(inner)) = error.downcast_ref() {
        return Some(&**inner);
    }
    error.source()
}
