//! Whether, and when, one attempt among many may go out.

mod cycle;
mod lane;
mod noise;
mod pace;
mod quota;
#[cfg(feature = "redis")]
mod redis;
mod slots;
mod table;
mod throttle;
mod ticket;

pub(crate) use lane::Admission;
pub(crate) use quota::{Quota, Token};
pub(crate) use table::{KeyFn, Table, key};
pub use throttle::Throttle;
pub(crate) use ticket::{Report, Ticket};
