//! The calls that are waiting in one lane, and the order in which they go.
//!
//! Each tenant of an account has a *line* for each priority. The lines of one priority take turns.

use super::demand::{Cost, Demand, Priority};
use super::ticket::Entry;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Queue {
    lines: BTreeMap<Key, Line>,
    /// The lines, by priority and then by whose turn is next.
    turns: BTreeMap<(Priority, u64), Key>,
    last_turn: u64,
}

/// An account, a priority and a tenant.
type Key = (u64, Priority, u64);

fn key(demand: &Demand) -> Key {
    (demand.account, demand.priority, demand.tenant)
}

#[derive(Default)]
pub(super) struct Line {
    turn: u64,
    waiters: BTreeMap<u64, Arc<Entry>>,
    cost: Cost,
    /// Whether it has grown too long for its calls' deadlines, since it was last empty.
    pub(super) is_overloaded: bool,
}

impl Line {
    /// Its calls, in the order in which they go. That is the oldest first. But in an overload the oldest
    /// would be served just before their deadlines, so the newest go before any that have one.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Entry>> {
        let mut waiters = self.waiters.values().peekable();
        std::iter::from_fn(move || {
            match self.is_overloaded && waiters.peek()?.patience.deadline.is_some() {
                true => waiters.next_back(),
                false => waiters.next(),
            }
        })
    }
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn len(&self, priority: Priority) -> usize {
        self.lines(priority).map(|(_, line)| line.waiters.len()).sum()
    }

    /// The lines of this priority and their accounts, beginning with whose turn it is.
    pub(super) fn lines(&self, priority: Priority) -> impl Iterator<Item = (u64, &Line)> {
        let keys = self.turns.range((priority, 0)..=(priority, u64::MAX));
        keys.map(|(_, key)| (key.0, &self.lines[key]))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.lines.values().flat_map(|line| line.waiters.values())
    }

    /// The lines of one account.
    pub(super) fn of_account(&self, account: u64) -> impl Iterator<Item = &Line> {
        let keys = (account, Priority::Normal, 0)..=(account, Priority::Background, u64::MAX);
        self.lines.range(keys).map(|(_, line)| line)
    }

    /// What the calls of its own tenant that would go before `demand` cost.
    pub(super) fn ahead_of(&self, demand: &Demand) -> Cost {
        let of_priority = |priority| match self.lines.get(&key(&Demand { priority, ..*demand })) {
            Some(line) if priority < demand.priority => line.cost,
            // A retry keeps its place, which is near the front.
            Some(line) if priority == demand.priority && !line.is_overloaded => {
                let is_newest = line.waiters.keys().next_back() < Some(&demand.place);
                if is_newest { line.cost } else { Cost::default() }
            }
            _ => Cost::default(),
        };
        Priority::ALL.map(of_priority).into_iter().fold(Cost::default(), Cost::plus)
    }

    pub(super) fn insert(&mut self, entry: &Arc<Entry>) {
        let (Demand { priority, place, cost, .. }, key) = (entry.demand, key(&entry.demand));
        let line = self.lines.entry(key).or_insert_with(|| {
            self.last_turn += 1;
            self.turns.insert((priority, self.last_turn), key);
            Line { turn: self.last_turn, ..Line::default() }
        });
        line.cost = line.cost.plus(cost);
        line.waiters.insert(place, entry.clone());
    }

    /// Removes a call, and says whether it was there.
    pub(super) fn remove(&mut self, entry: &Arc<Entry>) -> bool {
        let (Demand { priority, place, cost, .. }, key) = (entry.demand, key(&entry.demand));
        let Some(line) = self.lines.get_mut(&key) else { return false };
        if !line.waiters.get(&place).is_some_and(|waiting| Arc::ptr_eq(waiting, entry)) {
            return false;
        }
        line.waiters.remove(&place);
        line.cost = line.cost.plus(cost.times(-1.0));
        if line.waiters.is_empty() {
            self.turns.remove(&(priority, line.turn));
            self.lines.remove(&key);
        }
        true
    }

    /// Sends the line of `demand` to the back, because it has had its turn.
    pub(super) fn end_turn(&mut self, demand: &Demand) {
        if let Some(line) = self.lines.get_mut(&key(demand)) {
            self.last_turn += 1;
            self.turns.remove(&(demand.priority, line.turn));
            self.turns.insert((demand.priority, self.last_turn), key(demand));
            line.turn = self.last_turn;
        }
    }

    /// Takes note that a call has no time to wait. A deadline that is shorter than the others' says
    /// nothing about them.
    pub(super) fn note_too_late(&mut self, entry: &Entry) {
        if let Some(line) = self.lines.get_mut(&key(&entry.demand))
            && let Some(oldest) = line.waiters.values().next()
        {
            let (oldest, own) = (oldest.patience.deadline, entry.patience.deadline);
            line.is_overloaded |= oldest.is_some() && oldest <= own;
        }
    }
}
