//! State that many calls share, which decides whether and when an attempt may go out. It is given
//! keys and outcomes, and knows nothing of HTTP.

pub(crate) mod health;
pub(crate) mod permit;
pub(crate) mod quota;
pub(crate) mod table;
pub(crate) mod throttle;
