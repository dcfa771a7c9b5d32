//! The calls that are waiting in one lane, and the order in which they go.
//!
//! Each account has a *line* for each priority. The lines of one priority take turns.

use super::demand::{Cost, Demand, Priority};
use super::ticket::Entry;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Queue {
    lines: BTreeMap<(Priority, u64), Line>,
    /// The accounts, by priority and then by whose turn is next.
    turns: BTreeMap<(Priority, u64), u64>,
    last_turn: u64,
}

#[derive(Default)]
pub(super) struct Line {
    turn: u64,
    waiters: BTreeMap<u64, Arc<Entry>>,
    cost: Cost,
    /// Whether it has grown too long for its calls' deadlines, since it was last empty.
    is_overloaded: bool,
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

    /// The accounts that have calls of this priority and their lines, beginning with whose turn it is.
    pub(super) fn lines(&self, priority: Priority) -> impl Iterator<Item = (u64, &Line)> {
        let accounts = self.turns.range((priority, 0)..=(priority, u64::MAX));
        accounts.map(move |(_, &account)| (account, &self.lines[&(priority, account)]))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.lines.values().flat_map(|line| line.waiters.values())
    }

    /// The calls of one account, in the order in which they go, and whether each has to wait for those before it.
    pub(super) fn of_account(&self, account: u64) -> impl Iterator<Item = (&Arc<Entry>, bool)> {
        let lines = Priority::ALL.into_iter().filter_map(move |it| self.lines.get(&(it, account)));
        lines.flat_map(|line| line.iter().map(|entry| (entry, !line.is_overloaded)))
    }

    /// What the calls of its own account that would go before `demand` cost.
    pub(super) fn ahead_of(&self, demand: &Demand) -> Cost {
        let of_priority = |priority| match self.lines.get(&(priority, demand.account)) {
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
        let Demand { priority, account, place, cost, .. } = entry.demand;
        let line = self.lines.entry((priority, account)).or_insert_with(|| {
            self.last_turn += 1;
            self.turns.insert((priority, self.last_turn), account);
            Line { turn: self.last_turn, ..Line::default() }
        });
        line.cost = line.cost.plus(cost);
        line.waiters.insert(place, entry.clone());
    }

    /// Removes a call, and says whether it was there.
    pub(super) fn remove(&mut self, entry: &Arc<Entry>) -> bool {
        let Demand { priority, account, place, cost, .. } = entry.demand;
        let Some(line) = self.lines.get_mut(&(priority, account)) else { return false };
        if !line.waiters.get(&place).is_some_and(|waiting| Arc::ptr_eq(waiting, entry)) {
            return false;
        }
        line.waiters.remove(&place);
        line.cost = line.cost.plus(cost.times(-1.0));
        if line.waiters.is_empty() {
            self.turns.remove(&(priority, line.turn));
            self.lines.remove(&(priority, account));
        }
        true
    }

    /// Sends the line of `demand` to the back, because it has had its turn.
    pub(super) fn end_turn(&mut self, demand: &Demand) {
        if let Some(line) = self.lines.get_mut(&(demand.priority, demand.account)) {
            self.last_turn += 1;
            self.turns.remove(&(demand.priority, line.turn));
            self.turns.insert((demand.priority, self.last_turn), demand.account);
            line.turn = self.last_turn;
        }
    }

    /// Takes note that a call has no time to wait. A deadline that is shorter than the others' says
    /// nothing about them.
    pub(super) fn note_too_late(&mut self, entry: &Entry) {
        if let Some(line) = self.lines.get_mut(&(entry.demand.priority, entry.demand.account))
            && let Some(oldest) = line.waiters.values().next()
        {
            let (oldest, own) = (oldest.patience.deadline, entry.patience.deadline);
            line.is_overloaded |= oldest.is_some() && oldest <= own;
        }
    }
}
