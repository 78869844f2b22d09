//! Improves an order by moving a task later or earlier, together with those that it runs into and cannot pass.
//!
//! A move is a series of swaps of neighbours. A swap changes the memory of those two places only, so its effect
//! on the cost is known exactly, at once.

use std::ops::Range;

use super::problem::{Bytes, Problem};

/// The most tasks that move together, and the most that they pass.
const MAX_RUN: usize = 12;
const MAX_DISTANCE: usize = 24;
/// The work that the search may do, in swaps: for any graph, and for each of its tasks.
const BUDGET: (usize, usize) = (4000, 16);

/// A change in cost. The fields are in order of importance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    tie_distance: isize,
    steps_above_peak: isize,
    steps_at_peak: isize,
    liveness: Bytes,
}

/// An order, with the memory that is live along it.
pub(super) struct Timeline<'a> {
    problem: &'a Problem,
    order: Vec<usize>,
    /// The last task to touch each buffer, and the bytes that each task frees by being so.
    last: Vec<usize>,
    frees: Vec<Bytes>,
    /// The bytes that are live on entering each place.
    held: Vec<Bytes>,
    peak: Bytes,
    steps_at_peak: isize,
    budget: usize,
    /// The swaps of the move that is being tried.
    swaps: Vec<usize>,
}

impl<'a> Timeline<'a> {
    pub(super) fn new(problem: &'a Problem, order: Vec<usize>) -> Self {
        let (mut last, mut frees) = (vec![0; problem.sizes.len()], vec![0; order.len()]);
        for &task in &order {
            problem.tasks[task].buffers.iter().for_each(|&buffer| last[buffer] = task);
        }
        last.iter().zip(&problem.sizes).for_each(|(&task, size)| frees[task] += size);
        let entering = |held: &mut Bytes, &task: &usize| {
            Some(std::mem::replace(held, *held + problem.tasks[task].allocates - frees[task]))
        };
        let held = order.iter().scan(0, entering).collect();
        let budget = BUDGET.0 + BUDGET.1 * order.len();
        let mut timeline =
            Self { problem, order, last, frees, held, peak: 0, steps_at_peak: 0, budget, swaps: Vec::new() };
        timeline.find_peak();
        timeline
    }

    /// The distance between tied tasks, the peak of memory, and its sum over the steps.
    pub(super) fn cost(&self) -> (isize, Bytes, Bytes) {
        let ties = self.order.iter().zip(0..).map(|(&task, place)| -self.problem.tasks[task].pull * place);
        (ties.sum(), self.peak, (0..self.order.len()).map(|place| self.live(place)).sum())
    }

    pub(super) fn improve(mut self) -> Vec<usize> {
        // What is near the peak goes first, so that a small budget is spent where it matters most.
        while self.sweep(true) || self.sweep(false) {}
        self.order
    }

    /// Tries to move each task; returns whether any moved.
    fn sweep(&mut self, only_near_peak: bool) -> bool {
        let (count, mut moved, mut next) = (self.order.len(), false, 0);
        self.spend(count / 8);
        for centre in 0..count {
            if self.budget == 0 {
                return false;
            }
            if !only_near_peak || (self.peak > 0 && self.live(centre) == self.peak) {
                let reach = if only_near_peak { MAX_RUN } else { 0 };
                for place in centre.saturating_sub(reach).max(next)..count.min(centre + reach + 1) {
                    moved |= self.try_move(place, true) || self.try_move(place, false);
                    next = place + 1;
                }
            }
        }
        moved
    }

    /// Takes the task at a place as far in one direction as does most good, if any.
    fn try_move(&mut self, place: usize, later: bool) -> bool {
        let (mut run, mut passed) = (place..place + 1, 0);
        let (mut change, mut best) = (Change::default(), (Change::default(), 0));
        self.swaps.clear();
        while run.len() <= MAX_RUN && passed < MAX_DISTANCE && self.budget > 0 {
            let next = if later {
                Some(run.end).filter(|&end| end < self.order.len())
            } else {
                run.start.checked_sub(1)
            };
            let Some(next) = next else { break };
            self.spend(1);
            if self.is_blocked(run.clone(), next) {
                run = run.start.min(next)..run.end.max(next + 1);
                continue;
            }
            for step in 0..run.len() {
                let place = if later { next - 1 - step } else { next + step };
                self.count(place, -1, &mut change);
                change.tie_distance += self.swap(place);
                self.count(place, 1, &mut change);
                self.swaps.push(place);
            }
            run = if later { run.start + 1..run.end + 1 } else { run.start - 1..run.end - 1 };
            passed += 1;
            best = best.min((change, self.swaps.len()));
        }
        let (change, kept) = best;
        for index in (kept..self.swaps.len()).rev() {
            self.swap(self.swaps[index]);
        }
        self.steps_at_peak += change.steps_at_peak;
        if change.steps_above_peak > 0 || (change.steps_at_peak < 0 && self.steps_at_peak == 0) {
            self.spend(self.order.len() / 8);
            self.find_peak();
        }
        kept > 0
    }

    /// Whether a run of places cannot pass the one beside it. Priorities are settled, so those must be equal.
    fn is_blocked(&self, run: Range<usize>, next: usize) -> bool {
        let other = &self.problem.tasks[self.order[next]];
        let edges = if next < run.start { &other.afters } else { &other.befores };
        self.order[run].iter().any(|task| {
            edges.binary_search(task).is_ok() || self.problem.tasks[*task].priority != other.priority
        })
    }

    /// Exchanges the tasks at a place and the next. Returns the change in the distance between tied tasks.
    fn swap(&mut self, place: usize) -> isize {
        let (first, second) = (self.order[place], self.order[place + 1]);
        let (one, other) = (&self.problem.tasks[first], &self.problem.tasks[second]);
        let (few, many) = if one.buffers.len() < other.buffers.len() { (one, other) } else { (other, one) };
        for &buffer in &few.buffers {
            if self.last[buffer] == second && many.buffers.binary_search(&buffer).is_ok() {
                self.last[buffer] = first;
                self.frees[first] += self.problem.sizes[buffer];
                self.frees[second] -= self.problem.sizes[buffer];
            }
        }
        self.spend(1 + few.buffers.len() / 4);
        self.order.swap(place, place + 1);
        self.held[place + 1] = self.held[place] + other.allocates - self.frees[second];
        other.pull - one.pull
    }

    /// Adds the cost of a place and the next to a change, or with a sign of -1 takes it away.
    fn count(&self, place: usize, sign: isize, change: &mut Change) {
        for live in [self.live(place), self.live(place + 1)] {
            change.steps_above_peak += sign * isize::from(live > self.peak);
            change.steps_at_peak += sign * isize::from(live == self.peak);
            change.liveness += if sign < 0 { -live } else { live };
        }
    }

    fn live(&self, place: usize) -> Bytes {
        let task = &self.problem.tasks[self.order[place]];
        if task.is_step { self.held[place] + task.allocates + task.scratch } else { 0 }
    }

    fn find_peak(&mut self) {
        let places = 0..self.order.len();
        self.peak = places.clone().map(|place| self.live(place)).max().unwrap_or(0);
        self.steps_at_peak = places.filter(|&place| self.live(place) == self.peak).count().cast_signed();
    }

    fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work);
    }
}
