//! Graphs as text: what prints, parses back.

use opweave::ir::{Declared, Registry, Update};
use opweave::prelude::*;
use opweave::{ErrorKind, Options, SelfTest, Session};
use opweave_ops::{Relu, Softsign};

use super::refusal;

pub const EVERY_FORM: &str = include_str!("every_form.txt");

/// Parses the text of some graphs, and checks that they are well formed and print as that text.
#[track_caller]
pub fn parsed_back(text: &str) -> Vec<Graph> {
    let graphs = Graph::parse_with_stand_ins(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let printed: String = graphs.iter().map(Graph::to_string).collect();
    assert!(printed == text, "{text}\nprints as\n{printed}");
    for graph in &graphs {
        graph.verify().unwrap_or_else(|error| panic!("{error}\n{text}"));
    }
    graphs
}

#[track_caller]
fn copy_of(graph: &Graph) -> Graph {
    parsed_back(&graph.to_string()).remove(0)
}

fn data_of(graph: &Graph, name: &str) -> Tensor {
    graph.value(graph.find(name).unwrap()).unwrap().tensor().unwrap().clone()
}

#[test]
fn a_graph_written_by_hand_runs() -> Result<()> {
    // ANCHOR: parse
    let graph: Graph = "
        graph(%x: f32[2]) {
          const %half: f32[] = [0.5]
          %0 = Mul(%x, %half)  // The type is inferred.
          %y = LeakyRelu<alpha = 0.25>(%0)
          return %y
        }"
    .parse()?;
    assert!(graph.to_string().contains("%0: f32[2] = Mul(%x, %half)"));

    let outputs = Session::new(graph)?.run([("x", &[-8.0_f32, 6.0].into())])?;
    assert_eq!(outputs["y"].data::<f32>()?, [-1.0, 3.0]);
    // ANCHOR_END: parse
    Ok(())
}

#[test]
fn every_form_parses_back_and_means_what_it_says() -> Result<()> {
    let graph = parsed_back(EVERY_FORM).remove(0);
    let floats = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 0.1, 1e-45, f32::MAX];
    let with_payload = [&floats[..], &[f32::from_bits(0xffc0_0001)]].concat();
    assert_eq!(data_of(&graph, "floats"), Tensor::vector(with_payload));
    assert_eq!(data_of(&graph, "a//b\n").strings()?, ["", "// \"é\"\t\\", "\x7f\0"]);
    let y = graph.find("y").unwrap();
    assert!(graph.producer(y).is_some());
    assert_eq!(graph.value(graph.find("mean").unwrap())?.settings().update, Update::Copy(y));
    let calls: Vec<_> = graph.nodes().flat_map(|node| node.subgraphs()).collect();
    assert_eq!(calls[0], calls[1]);
    assert_eq!(calls[0].captures(), [y]);
    Ok(())
}

#[test]
fn constants_of_every_type_keep_their_bits() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    for &dtype in DataType::ALL {
        let Some(size) = dtype.size() else { continue };
        for _ in 0..10 {
            let mut bytes = vec![0; 8 * size];
            random.fill(&mut bytes);
            let tensor = Tensor::from_bytes(TensorInfo::new(dtype, [8]), &bytes)?;
            let mut g = Graph::new();
            let constant = g.constant(tensor.clone());
            g.set_name(constant, "c")?;
            g.add_output(constant)?;
            assert_eq!(data_of(&copy_of(&g), "c"), tensor, "{g}");
        }
    }
    Ok(())
}

#[test]
fn elements_are_made_up_only_on_request() -> Result<()> {
    let mut g = Graph::new();
    let weight = g.vector([0.5_f32; 9]);
    g.output("w", weight)?;
    for text in [&g.to_string(), "graph() { %y = Constant<value = f32[2000]>() return %y }"] {
        let found = refusal(text.parse::<Graph>());
        assert!(
            found.contains("leaves out the elements") && found.contains("parse_with_stand_ins"),
            "{found}"
        );
    }
    let found = refusal(Graph::parse_with_stand_ins("graph() { const %c: f32[99999999999999] return }"));
    assert!(found.contains("the limit `tensor_bytes`"), "{found}");
    Ok(())
}

#[test]
fn stand_ins_are_repeatable_and_differ_from_each_other() -> Result<()> {
    for own_type in ["bool[9]", "f32[10, 10]", "String[9]", "I2[3, 3]"] {
        let lines: String = (0..40).map(|index| format!("const %c{index}: {own_type}\n")).collect();
        let text = format!("graph() {{ {lines} return }}");
        let graph = Graph::parse_with_stand_ins(&text)?.remove(0);
        let tensors: Vec<_> = (0..40).map(|index| data_of(&graph, &format!("c{index}"))).collect();
        for (index, tensor) in tensors.iter().enumerate() {
            assert!(!tensors[..index].contains(tensor), "{own_type}");
        }
        assert_eq!(data_of(&Graph::parse_with_stand_ins(&text)?[0], "c39"), tensors[39]);
    }
    Ok(())
}

/// `x` plus a number that needs all of an `f64`.
#[op(domain = "text-test", name = "Softsign", elementwise, grad = auto)]
fn namesake<T: Real>(x: T, #[attr] by: f64) -> T {
    x + T::of(by)
}

#[test]
fn a_namesake_has_its_domain_and_a_wide_float_its_digits() -> Result<()> {
    let mut g = Graph::new();
    let x = g.input::<f64>("x", [2])?;
    let y = Namesake { by: f64::from(0.1_f32) }.apply(&mut g, x)?;
    Softsign.apply(&mut g, y)?;
    let text = copy_of(&g).to_string();
    assert!(text.contains("= text-test.Softsign<by = 0.10000000149011612>(%x)"), "{text}");
    assert!(text.contains("= Softsign(%0)"), "{text}");
    parsed_back(
        &text
            .replace("test.Softsign<", "test.SoftsignDerivative<")
            .replace(">(", ", \"with respect to\" = 0>("),
    );
    Ok(())
}

#[test]
fn a_backward_pass_parses_back_and_computes_the_same() -> Result<()> {
    let mut g: Graph = "graph(%x: f32[3]) { %0 = Elu<alpha = 0.3>(%x) %y = Mul(%0, %x) return }".parse()?;
    let gradient = g.gradients(g.resolve("y")?, &[g.resolve("x")?])?[0];
    g.add_output(gradient)?;
    assert!(g.to_string().contains("EluDerivative<alpha = 0.3, \"with respect to\" = 0>"), "{g}");
    parsed_back(&Session::new(g.clone())?.plan_shapes([])?.graph_text());
    let run = |graph: Graph| Session::new(graph)?.run([("x", &[-1.0_f32, 0.5, 2.0].into())]);
    assert_eq!(run(copy_of(&g))?.into_vec(), run(g)?.into_vec());
    Ok(())
}

#[test]
fn what_has_not_been_inferred_stays_open() -> Result<()> {
    let mut g = Graph::new();
    let x = g.add_input("x", Declared::default())?;
    let y = g.apply(Relu, &[Some(x)], 1)?[0];
    g.output("y", y)?;
    g.make_constant(x, [1.0_f32])?;
    assert!(copy_of(&g).to_string().contains("%y: ? = Relu(%x)"));
    Ok(())
}

#[test]
fn a_random_node_that_has_moved_draws_the_same() -> Result<()> {
    let mut g: Graph = "graph(%x: f32[4]) { %a = Neg(%x) %y = RandomUniformLike(%x) return %y }".parse()?;
    g.erase_node(g.producer(g.find("a").unwrap()).unwrap())?;
    let run = |graph: Graph| Session::new(graph)?.run([("x", &[0.0_f32; 4].into())]);
    assert_eq!(run(copy_of(&g))?.into_vec(), run(g)?.into_vec());
    Ok(())
}

#[test]
fn the_samples_of_every_op_parse_back_before_and_after_optimisation() -> Result<()> {
    let graphs = SelfTest::of(&["opweave", "opweave_ops"])?.graphs()?;
    let selected =
        Registry::global()?.entries().filter(|entry| entry.definition.module.starts_with("opweave"));
    assert!(graphs.len() > selected.count());
    let mut planned = 0;
    for graph in graphs {
        let copy = copy_of(&graph);
        for (original, parsed) in graph.nodes().zip(copy.nodes()) {
            assert!(std::ptr::eq(original.op().definition(), parsed.op().definition()), "{graph}");
            if original.subgraphs().is_empty() {
                assert_eq!(original.op().attributes(), parsed.op().attributes(), "{graph}");
            }
        }
        // Some need a remote buffer to be planned.
        if let Ok(session) = Session::with_options(graph, Options::default().threads(1))
            && let Ok(plan) = session.plan_shapes([])
        {
            parsed_back(&plan.graph_text());
            planned += 1;
        }
    }
    assert!(planned > 500, "{planned}");
    Ok(())
}

#[test]
fn an_error_says_where_what_and_what_to_do() {
    let cases = [
        ("%y = Rellu(%input)", "line 2, column 6: there is no op `Rellu`\nhelp: did you mean `Relu`?"),
        ("%y = Relu(%inptu)", "line 2, column 11: there is no value `%inptu`\nhelp: did you mean `%input`?"),
        ("%y = Relu(%input %input)", "line 2, column 18: expected `,` or `)`, but found `%input`"),
        (
            "%y = Elu<alpah = 1>(%input)",
            "column 10: Elu has no attribute `alpah`\nhelp: did you mean `alpha`?",
        ),
        ("%y = Elu<alpha = x>(%input)", "line 2, column 18: expected a float, but found `x`"),
        ("%y: f32[3] = Relu(%input)", "column 1: Relu gives f32[2], which is not the type written for `%y`"),
        ("%y: f23 = Relu(%input)", "found `f23`\nhelp: did you mean `f32`?"),
        ("%y = Add(%input)", "line 2, column 6: Add: the required input 1"),
        ("%y = Gelu:3(%input)", "line 2, column 6: `Gelu` is not in opset 3"),
        ("%input = Relu(%input)", "line 2, column 1: `%input` is defined twice"),
        ("%y = Relu(%input) after @a", "line 2, column 25: no other node has the tag `@a`"),
        ("%y = Relu(%input) {tileset = Io}", "found `tileset`\nhelp: did you mean `tile_set`?"),
        ("const %c: u8[1] = [256]", "line 2, column 20: expected an element of u8, but found `256`"),
        ("const %c: u8[2] = [1]", "line 2, column 19: u8[2] has 2 elements, but 1 were given"),
        ("const %c: f32[n]", "line 2, column 7: expected `%c` to have a type and a fixed shape"),
        ("const %\"c", "line 2, column 8: expected a `\"` to close this string"),
        ("Call<callee = subgraph>()", "line 3, column 1: expected `graph`, but found `return`"),
        ("return } graph() {", "read several graphs with `Graph::parse_with_stand_ins`"),
    ];
    let mut failures = Vec::new();
    for (line, wanted) in cases {
        let found = refusal(format!("graph(%input: f32[2]) {{\n{line}\nreturn }}").parse::<Graph>());
        if !found.contains(wanted) {
            failures.push(format!("{line}\n{found}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn deep_nesting_is_refused_before_the_stack_ends() {
    let level = "graph() { Call<callee = subgraph>() ";
    for (start, repeated) in [("", level), ("graph(%x: ", "Sequence<"), ("graph(%x = ", "Sequence[] [")] {
        let error = format!("{start}{}", repeated.repeat(10_000)).parse::<Graph>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    }
    let deepest = format!("{}graph() {{ {}", level.repeat(64), "return } ".repeat(65));
    copy_of(&deepest.parse().unwrap());
}
