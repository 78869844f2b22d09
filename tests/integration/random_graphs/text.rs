//! The text of a random program parses back, before and after optimisation, and computes the same.

use super::*;
use crate::ir::text::parsed_back;

#[test]
fn random_graphs_parse_back() -> Result<()> {
    let first = setting("OPWEAVE_RANDOM_SEED", 0);
    let count = setting("OPWEAVE_RANDOM_GRAPHS", 50);
    let options = Options::default().threads(1);
    let mut compared = 0;
    for seed in first..first + count {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut case = Case::new(&mut random)?;
        let feed: Vec<_> = case.inputs.iter().map(|&size| Matrix::random(size, &mut random)).collect();
        let feeds = [tensors(&feed)];
        let session = Session::with_options(case.ir.clone(), options.clone())?;
        parsed_back(
            &session.plan(session.inputs().iter().map(|input| &*input.name).zip(&feeds[0]))?.graph_text(),
        );

        let text = case.ir.graph().to_string();
        let mut graph = parsed_back(&text).remove(0);
        let lacks_data = |line: &str| line.trim_start().starts_with("const ") && !line.contains(" = ");
        if text.lines().any(lacks_data) {
            continue;
        }
        for (index, initial) in case.variables.iter().enumerate() {
            graph.set_data(graph.resolve(&format!("v{index}"))?, initial.tensor())?;
        }
        *case.ir.graph_mut() = graph;
        assert_eq!(
            compiled(&case, options.clone(), &feeds)?,
            interpreted(&case, &[feed]),
            "seed {seed}\n{text}"
        );
        compared += 1;
    }
    assert!(compared >= count / 5, "only {compared} texts held all their data");
    Ok(())
}
