//! The self-test's calls as graphs, for tests of what takes any graph.

use super::routes::Rig;
use super::{SelfTest, cases};
use crate::Result;
use crate::ir::Graph;

impl SelfTest {
    /// A graph for each sample of the selected ops, or for a few guessed calls of one that has none.
    #[doc(hidden)]
    pub fn graphs(self) -> Result<Vec<Graph>> {
        let mut graphs = Vec::new();
        for definition in self.definitions {
            for case in &cases::few(definition)? {
                let mut rig = Rig::plain(case)?;
                for output in rig.outputs {
                    rig.graph.add_output(output)?;
                }
                graphs.push(rig.graph);
            }
        }
        Ok(graphs)
    }
}
