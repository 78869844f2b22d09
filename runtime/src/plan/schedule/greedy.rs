//! First orders, each made in one pass.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::problem::{Bytes, Problem, Set};

/// Always runs the ready task with the lowest key.
pub(super) fn by_key<K: Ord>(problem: &Problem, key: impl Fn(usize) -> K) -> Vec<usize> {
    let mut waiting: Vec<_> = problem.tasks.iter().map(|task| task.befores.len()).collect();
    let entry = |task| Reverse((key(task), task));
    let mut ready: BinaryHeap<_> = (0..waiting.len()).filter(|&task| waiting[task] == 0).map(entry).collect();
    let mut order = Vec::with_capacity(waiting.len());
    while let Some(Reverse((_, task))) = ready.pop() {
        order.push(task);
        for &after in &problem.tasks[task].afters {
            waiting[after] -= 1;
            ready.extend((waiting[after] == 0).then(|| entry(after)));
        }
    }
    order
}

/// Orders that follow the priorities. The first is the graph's own, so a well written graph loses nothing.
pub(super) fn candidates(problem: &Problem) -> [Vec<usize>; 3] {
    let demanded = demand_ranks(problem);
    [
        by_key(problem, |task| Reverse(problem.tasks[task].priority)),
        eager(problem, |task| task),
        eager(problem, |task| demanded[task]),
    ]
}

/// Goes by rank, but first runs a task that completes a tie, and then one that frees as much as it takes.
fn eager(problem: &Problem, rank: impl Fn(usize) -> usize) -> Vec<usize> {
    let tasks = &problem.tasks;
    // For each buffer, how many tasks have yet to touch it, and their indices folded so that the last one shows.
    let mut users = vec![(0_usize, 0_usize); problem.sizes.len()];
    for (index, task) in tasks.iter().enumerate() {
        task.buffers
            .iter()
            .for_each(|&buffer| users[buffer] = (users[buffer].0 + 1, users[buffer].1 ^ index));
    }
    let mut growth: Vec<_> = tasks.iter().map(|task| task.allocates).collect();
    let mut waiting: Vec<_> = tasks.iter().map(|task| task.befores.len()).collect();
    let entry = |index: usize, growth: &[Bytes]| {
        let task = &tasks[index];
        let urgency = match task.pull {
            ..0 => 0,
            0 if growth[index] <= 0 => 1,
            _ => 2,
        };
        Reverse((Reverse(task.priority), urgency, rank(index), index))
    };
    let mut ready: BinaryHeap<_> =
        (0..tasks.len()).filter(|&task| waiting[task] == 0).map(|task| entry(task, &growth)).collect();
    let mut order = Vec::with_capacity(tasks.len());
    const DONE: usize = usize::MAX;
    while let Some(Reverse((.., task))) = ready.pop() {
        // A task is queued again when it becomes more urgent.
        if std::mem::replace(&mut waiting[task], DONE) == DONE {
            continue;
        }
        order.push(task);
        for &buffer in &tasks[task].buffers {
            users[buffer] = (users[buffer].0 - 1, users[buffer].1 ^ task);
            if let (1, last) = users[buffer] {
                growth[last] -= problem.sizes[buffer];
                ready.extend((waiting[last] == 0).then(|| entry(last, &growth)));
            }
        }
        for &after in &tasks[task].afters {
            waiting[after] -= 1;
            ready.extend((waiting[after] == 0).then(|| entry(after, &growth)));
        }
    }
    order
}

/// The position of each task if none runs before something needs it.
///
/// Of a task's predecessors, the one that needs most beyond its result goes first, as in Sethi and Ullman's
/// numbering, and a tied one goes last.
fn demand_ranks(problem: &Problem) -> Vec<usize> {
    let tasks = &problem.tasks;
    // The most that computing each task takes, and what it then holds, as if the graph were a tree.
    let mut needs: Vec<(Bytes, Bytes)> = Vec::with_capacity(tasks.len());
    let mut visits: Vec<Set> = Vec::with_capacity(tasks.len());
    // What an earlier phase made is there already, and so costs nothing.
    let mut phase_start = 0;
    for (index, task) in tasks.iter().enumerate() {
        if task.node.is_none() {
            phase_start = index + 1;
        }
        let need_of = |before: usize| if before < phase_start { (0, 0) } else { needs[before] };
        let mut befores = task.befores.clone();
        befores.sort_by_key(|&before| {
            (task.tied.binary_search(&before).is_ok(), need_of(before).1 - need_of(before).0)
        });
        let (mut most, mut held, mut largest) = (0, 0, 0);
        for (need, result) in befores.iter().map(|&before| need_of(before)) {
            (most, held, largest) = (most.max(held + need), held + result, largest.max(result));
        }
        let result = if task.allocates > 0 { task.allocates } else { largest };
        needs.push((most.max(held + task.allocates + task.scratch), result));
        befores.reverse();
        visits.push(befores);
    }
    let (mut ranks, mut next) = (vec![None; tasks.len()], 0..);
    let mut stack: Vec<_> = (0..tasks.len()).rev().filter(|&task| tasks[task].afters.is_empty()).collect();
    while let Some(&task) = stack.last() {
        match visits[task].pop() {
            Some(before) => stack.extend(ranks[before].is_none().then_some(before)),
            None => {
                ranks[task] = next.next();
                stack.pop();
            }
        }
    }
    ranks.into_iter().flatten().collect()
}
