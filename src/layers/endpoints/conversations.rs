//! Keeps a conversation with the model server that has its prompt cached.
//!
//! A turn goes where the one before it went, if this process sent that. Otherwise rendezvous hashing gives
//! every process the same answer, which changes only for the share of an endpoint that comes or goes.

use crate::core::{digest::digest, sync::lock};
use crate::limits::table::Table;
use crate::providers::conversation::Turn;
use std::sync::Mutex;

const MAX_CONVERSATIONS: usize = 65_536;

/// For each conversation: the number of its latest turn, and the identity of the endpoint that it went to.
#[derive(Default)]
pub(crate) struct Conversations(Mutex<Table<(u32, u64), MAX_CONVERSATIONS>>);

/// The endpoint that a call would rather go to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Affinity {
    pub(crate) index: usize,
    /// Whether it is worth a longer queue. It is not if many calls seem to share the conversation, as they
    /// do a common prompt, because every endpoint then has it cached.
    pub(crate) is_strong: bool,
}

impl Conversations {
    /// Where a turn would rather go, among the endpoints with these identities that `is_usable` allows.
    pub(crate) fn affinity(
        &self,
        turn: Turn,
        ids: &[u64],
        is_usable: impl Fn(usize) -> bool,
    ) -> Option<Affinity> {
        let latest = lock(&self.0).get(turn.conversation).copied();
        if turn.number == 0 && !turn.is_named {
            return None;
        }
        let usable = || (0..ids.len()).filter(|&index| is_usable(index));
        let previous = latest.filter(|&(number, _)| number.saturating_add(1) >= turn.number);
        let remembered = previous.and_then(|(_, id)| usable().find(|&index| ids[index] == id));
        let rank = |&index: &usize| digest([turn.conversation, ids[index]].map(u64::to_le_bytes));
        Some(Affinity {
            index: remembered.or_else(|| usable().max_by_key(rank))?,
            is_strong: turn.is_named || latest.is_none_or(|(number, _)| number < turn.number),
        })
    }

    pub(crate) fn sent(&self, turn: Turn, endpoint: u64) {
        let latest = (turn.number, endpoint);
        *lock(&self.0).entry(turn.conversation, || latest) = latest;
    }
}
