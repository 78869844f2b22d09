//! The verbs of the command line, on a small model.

use std::process::Command;

use opweave::format::{read_npz, read_pb, write_npy, write_npz, write_pb};
use opweave::ir::{Declared, Extent};
use opweave::prelude::*;
use opweave_ops::{MatMul, Relu};
use opweave_tests::onnx::{Model, NodeParts, graph, node};
use serde_json::Value as Json;

struct Folder(tempfile::TempDir);

impl Folder {
    /// `m.onnx` is `y = Relu(x w)`, for any number of rows; `in.npz` has one.
    fn new() -> Result<Self> {
        let mut g = Graph::new();
        let x = g.add_input("x", Declared::new(DataType::F32, [Extent::from("rows"), 2.into()]))?;
        let w = g.constant([[1.0_f32, -1.0], [2.0, -2.0]]);
        let product = MatMul.apply(&mut g, x, w)?;
        let y = Relu.apply(&mut g, product)?;
        g.output("y", y)?;
        g.declare_output(y, Declared::new(DataType::F32, [Extent::from("rows"), 2.into()]))?;
        let folder = Self(tempfile::tempdir()?);
        opweave::format::onnx::save(&g, folder.path("m.onnx"))?;
        write_npz(folder.path("in.npz"), &[("x", &[[1.0_f32, 2.0]].into())])?;
        Ok(folder)
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    /// The exit status, standard output and standard error.
    fn opweave(&self, line: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_with_faults"));
        let output = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), out, err)
    }

    #[track_caller]
    fn printed(&self, line: &str) -> String {
        let (status, out, err) = self.opweave(line);
        assert_eq!((status, &*err), (0, ""), "{line}");
        out
    }

    #[track_caller]
    fn json(&self, line: &str) -> Json {
        serde_json::from_str(&self.printed(line)).unwrap()
    }
}

#[test]
fn run_reads_and_writes_each_form() -> Result<()> {
    let (folder, x, y) = (Folder::new()?, Tensor::from([[1.0_f32, 2.0]]), Tensor::from([[5.0_f32, 0.0]]));
    std::fs::create_dir(folder.path("data"))?;
    write_pb(folder.path("data/input_0.pb"), "anything", &x)?;
    write_npy(folder.path("x.npy"), &x)?;
    folder.printed("run m.onnx --inputs in.npz --output out.npz");
    assert_eq!(read_npz(folder.path("out.npz"))?, [("y".to_owned(), y.clone())]);
    folder.printed("run m.onnx --inputs data --output out --opt none --threads 1");
    assert_eq!(read_pb(folder.path("out/output_0.pb"), None)?, y);
    assert_eq!(folder.printed("run m.onnx --input x=x.npy"), format!("y: {y:?}\n"));
    assert!(folder.printed("run m.onnx --dim rows=9 --random-inputs").starts_with("y: f32[9, 2] ["));
    Ok(())
}

#[test]
fn plan_bench_and_report_describe_the_model() -> Result<()> {
    let folder = Folder::new()?;
    let plan = folder.json("plan m.onnx --dim rows=3 --json");
    assert_eq!(
        [&plan["steps"], &plan["weight_bytes"], &plan["stream_bytes"], &plan["remote_bytes"]],
        [1, 16, 48, 0]
    );
    assert_eq!(folder.json("plan m.onnx --dim rows=3 --json --opt none")["steps"], 2);
    assert!(folder.printed("plan m.onnx --inputs in.npz").contains("Linear+Relu"));
    assert!(folder.printed("plan m.onnx --inputs in.npz --dot").starts_with("digraph plan {"));
    let bench = folder.json("bench m.onnx --inputs in.npz --runs 3 --profile --json");
    assert!(
        bench["load_ms"].is_f64() && bench["median_ms"].is_f64() && bench["ops"][0]["op"] == "Linear+Relu"
    );
    folder.printed("report m.onnx --dim rows=3 --device ipu-mk2 --output r.html");
    let page = std::fs::read_to_string(folder.path("r.html"))?;
    assert!(page.contains("on ipu-mk2") && !page.contains("measured on the host"));
    Ok(())
}

#[test]
fn ops_lists_and_describes_the_registry() -> Result<()> {
    let folder = Folder::new()?;
    let load = &folder.json("ops RemoteLoad --json")[0];
    assert_eq!(
        (&load["domain"], &load["since"], &load["inplace"][0]),
        (&"ai.graphcore".into(), &1.into(), &"RemoteLoadInplace".into())
    );
    let text = folder.printed("ops ai.graphcore.RemoteLoad");
    for line in ["offset: O[], optional", "bufferid: an integer, required", "O: i32, u32", "Reads one row"] {
        assert!(text.contains(line), "{text}");
    }
    let listed = folder.printed("ops");
    assert!(listed.contains("ai.onnx.Relu ") && !listed.contains("ai.opweave.Fused"));
    Ok(())
}

#[test]
fn remote_nodes_of_a_model_share_a_buffer_in_order() -> Result<()> {
    let remote =
        |op, inputs, outputs| node(&format!("ai.graphcore.{op}"), inputs, outputs).with("bufferid", 3_i64);
    let nodes = [
        remote("RemoteStore", "x", ""),
        node("ai.graphcore.Init", "", "room").with("shape", vec![1_i64, 2]).with("data_type", 1_i64),
        remote("RemoteLoadInplace", "room", "first"),
        node("Neg", "x", "negated"),
        remote("RemoteStore", "negated", ""),
        remote("RemoteLoad", "x", "second"),
    ];
    let folder = Folder::new()?;
    Model::new(13, graph("x", nodes, "second first")).write(folder.path("remote.onnx"));
    folder.printed("run remote.onnx --inputs in.npz --output out.npz");
    let want =
        [("second".to_owned(), [[-1.0_f32, -2.0]].into()), ("first".to_owned(), [[1.0_f32, 2.0]].into())];
    assert_eq!(read_npz(folder.path("out.npz"))?, want);
    assert_eq!(folder.json("plan remote.onnx --inputs in.npz --json")["remote_bytes"], 8);
    Ok(())
}

#[test]
fn each_refusal_names_its_cause_on_standard_error() -> Result<()> {
    let folder = Folder::new()?;
    Model::new(13, graph("x", [node("Rellu", "x", "a"), node("Frobnicate", "a", "y")], "y"))
        .write(folder.path("unknown.onnx"));
    write_npz(folder.path("wide.npz"), &[("x", &[[1.0_f64, 2.0]].into())])?;
    let cases: [(&str, i32, &[&str]); 9] = [
        ("run absent.onnx", 1, &["absent.onnx"]),
        ("run in.npz", 1, &["in.npz"]),
        ("run unknown.onnx", 1, &["unknown.onnx", "Rellu", "Frobnicate"]),
        ("run m.onnx", 1, &["input `x`", "--inputs"]),
        ("run m.onnx --inputs wide.npz", 1, &["input `x`", "float64", "astype"]),
        ("plan m.onnx", 1, &["--dim rows=N"]),
        ("plan m.onnx --dim row=1", 1, &["did you mean `rows`?"]),
        ("ops Rellu", 1, &["did you mean `Relu`?"]),
        ("run m.onnx --threads 0", 2, &["--threads"]),
    ];
    for (line, want, words) in cases {
        let (status, out, err) = folder.opweave(line);
        assert!(
            status == want && out.is_empty() && words.iter().all(|word| err.contains(word)),
            "{line}: {status} {err}"
        );
    }
    Ok(())
}

#[test]
fn replicas_and_micro_batches_add_a_leading_axis() -> Result<()> {
    let folder = Folder::new()?;
    write_npy(folder.path("x.npy"), &Tensor::new([2, 1, 2], [1.0_f32, 2.0, -3.0, 0.0])?)?;
    for flags in ["--replicas 2", "--pipeline 2 --devices 2"] {
        folder.printed(&format!("run m.onnx --input x=x.npy --output y.npz {flags}"));
        assert_eq!(read_npz(folder.path("y.npz"))?[0].1, Tensor::new([2, 1, 2], [5.0_f32, 0.0, 0.0, 3.0])?);
        assert!(folder.printed(&format!("run m.onnx --dim rows=3 {flags}")).starts_with("y: f32[2, 3, 2]"));
        assert!(folder.json(&format!("plan m.onnx --dim rows=3 --json {flags}"))["steps"].as_u64() > Some(0));
    }
    folder.printed("run m.onnx --input x=x.npy --replicas 2 --grad x --output y.npz");
    assert_eq!(read_npz(folder.path("y.npz"))?[1].1, Tensor::new([2, 1, 2], [1.0_f32, 2.0, -1.0, -2.0])?);
    let (status, _, err) = folder.opweave("run m.onnx --inputs in.npz --replicas 3");
    assert!(status == 1 && err.contains("input `x`: expected the leading axes [3]"), "{err}");
    Ok(())
}
