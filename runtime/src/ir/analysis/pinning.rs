//! Keeps remote accesses in their order of creation, in a graph where some node must run before one made earlier.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::hazard::{Footprint, Hazards};
use crate::Result;
use crate::ir::{Graph, NodeId, Precedence};
use crate::watch::Watch;

type Edges = SecondaryMap<NodeId, Vec<NodeId>>;

impl Graph {
    /// Makes each access follow the earlier ones that it conflicts with, but for those that must follow it.
    ///
    /// Only an access that must precede an earlier one needs the graph searched. The others are settled in one pass.
    pub(in crate::ir) fn pin_remote_accesses(&mut self) -> Result<()> {
        let access = |(id, _)| Some((id, self.remote_access(id)?, self[id].effects.writes_remote));
        let accesses: Vec<_> = self.iter_nodes().filter_map(access).collect();
        let precedence = Precedence::of(self);
        let (mut befores, mut afters) = (Edges::new(), Edges::new());
        // For each node, the first access among itself and those that must follow it.
        let mut first = SecondaryMap::with_default(usize::MAX);
        accesses.iter().enumerate().for_each(|(index, (id, ..))| first[*id] = index);
        for id in precedence.order()?.into_iter().rev() {
            for before in precedence.befores(id) {
                first[before] = first[before].min(first[id]);
                befores[id].push(before);
                afters[before].push(id);
            }
        }

        let (mut hazards, mut pairs) = (Hazards::default(), Vec::new());
        for (index, (id, access, writes)) in accesses.iter().enumerate() {
            if first[*id] == index {
                hazards.access(*id, access.clone(), *writes, &mut pairs);
            } else {
                Watch::current().check()?;
                let mut settled = EntitySet::new();
                reach(*id, &afters, &mut settled);
                reach(*id, &befores, &mut settled);
                for (earlier, other, other_writes) in accesses[..index].iter().rev() {
                    if (*writes || *other_writes) && !settled.contains(*earlier) && other.overlaps(access) {
                        pairs.push((*earlier, *id));
                        reach(*earlier, &befores, &mut settled);
                    }
                }
                hazards.record(*id, access.clone(), *writes);
            }
            for (before, after) in pairs.drain(..) {
                befores[after].push(before);
                afters[before].push(after);
                self.topo_cons.insert(before, after, false);
            }
        }
        Ok(())
    }
}

/// Adds all that the edges lead to, going no further than what has been found already.
fn reach(start: NodeId, edges: &Edges, found: &mut EntitySet<NodeId>) {
    let mut stack = vec![start];
    while let Some(id) = stack.pop() {
        stack.extend(edges[id].iter().filter(|&&next| found.insert(next)));
    }
}
