//! A model's file is overwritten, cut short, replaced or removed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use opweave::format::onnx;
use opweave::prelude::*;
use opweave::{ErrorKind, Options, Session};
use opweave_tests::onnx::{GraphParts, Model, NodeParts, graph, node};

use super::{WIDTH, filled, load, write_model};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    /// With other weights of the same size.
    Overwritten,
    /// The same, and its time is set back, as by `cp -p`.
    Backdated,
    Truncated,
    RenamedOver,
    MovedAway,
    Linked,
    Removed,
}

const WRITES: [Change; 3] = [Change::Overwritten, Change::Backdated, Change::Truncated];
const RENAMES: [Change; 4] = [Change::RenamedOver, Change::MovedAway, Change::Linked, Change::Removed];

struct Files {
    folder: tempfile::TempDir,
    weights: PathBuf,
    other_weights: PathBuf,
}

impl Files {
    fn new(external: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let weights = write_model(folder.path(), 1.0, external)?;
        let other_weights = write_model(&folder.path().join("other"), 2.0, external)?;
        Ok(Self { folder, weights, other_weights })
    }

    fn load(&self) -> Result<Graph> {
        load(self.folder.path())
    }

    fn change(&self, change: Change) -> Result<()> {
        let open = || File::options().write(true).open(&self.weights);
        match change {
            Change::Overwritten => open()?.write_all(&fs::read(&self.other_weights)?)?,
            Change::Backdated => {
                let modified = self.weights.metadata()?.modified()?;
                self.change(Change::Overwritten)?;
                open()?.set_modified(modified)?;
            }
            Change::Truncated => open()?.set_len(0)?,
            Change::RenamedOver => fs::rename(&self.other_weights, &self.weights)?,
            Change::MovedAway => fs::rename(&self.weights, self.folder.path().join("moved"))?,
            Change::Linked => fs::hard_link(&self.weights, self.folder.path().join("linked"))?,
            Change::Removed => fs::remove_file(&self.weights)?,
        }
        Ok(())
    }
}

/// Each of the changes, to a model in one file and to external data. Only Unix has a time that cannot be set back.
fn cases(changes: &[Change]) -> impl Iterator<Item = (Change, bool)> {
    let possible = changes.iter().filter(|&&change| cfg!(unix) || change != Change::Backdated);
    possible.flat_map(|&change| [(change, false), (change, true)])
}

/// Runs the model of scale 1, and checks its answers.
fn run(session: &Session, rows: usize, branch: bool) -> Result<()> {
    let outputs = session.run([("x", &filled(&[rows, WIDTH], 1.0)), ("c", &Tensor::scalar(branch))])?;
    assert_eq!(outputs[0], filled(&[rows, 4 * WIDTH], if branch { 131.0 } else { 132.0 }));
    assert_eq!(outputs[1], filled(&[WIDTH, 4 * WIDTH], 1.0));
    Ok(())
}

fn budget(bytes: usize) -> Options {
    Options::default().threads(2).memory(bytes)
}

#[track_caller]
fn assert_changed<T>(result: Result<T>, file: &Path) {
    let Err(error) = result else { panic!("the change to {} went unnoticed", file.display()) };
    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
    let name = file.file_name().unwrap().to_str().unwrap();
    assert!(error.to_string().contains(name) && error.message().contains("after it was opened"), "{error}");
}

#[test]
fn with_no_budget_a_session_keeps_what_it_loaded() -> Result<()> {
    for (change, external) in cases(&WRITES).chain(cases(&RENAMES)) {
        let files = Files::new(external)?;
        let graph = files.load()?;
        let session = Session::new(graph.clone())?;
        files.change(change)?;
        for (rows, branch) in [(1, true), (5, false)] {
            run(&session, rows, branch)?;
        }
        // The graph shares what the session read.
        run(&Session::new(graph)?, 2, false)?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_budget_a_session_holds_no_descriptor_and_no_map() -> Result<()> {
    for external in [false, true] {
        let files = Files::new(external)?;
        let folder = files.folder.path().canonicalize()?;
        let descriptors = || {
            let links = fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| fs::read_link(entry?.path()));
            links.filter(|target| target.starts_with(&folder)).count()
        };
        let graph = files.load()?;
        assert_eq!(descriptors(), 1);
        let _session = Session::new(graph.clone())?;
        assert_eq!(descriptors(), 0);
        assert!(!fs::read_to_string("/proc/self/maps")?.contains(folder.to_str().unwrap()));
    }
    Ok(())
}

#[test]
fn under_a_budget_a_file_that_was_written_to_is_an_error() -> Result<()> {
    for (change, external) in cases(&WRITES) {
        let files = Files::new(external)?;
        let graph = files.load()?;
        let tight = Session::with_options(graph.clone(), budget(400 << 10))?;
        let ample = Session::with_options(graph, budget(64 << 20))?;
        for session in [&tight, &ample] {
            run(session, 1, true)?;
        }
        files.change(change)?;
        for session in [&tight, &ample] {
            assert_changed(run(session, 1, true), &files.weights);
            assert_changed(run(session, 2, false), &files.weights);
        }
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn under_a_budget_a_file_that_only_gains_or_loses_a_name_still_serves() -> Result<()> {
    for (change, external) in cases(&RENAMES) {
        let files = Files::new(external)?;
        let session = Session::with_options(files.load()?, budget(400 << 10))?;
        run(&session, 1, true)?;
        files.change(change)?;
        run(&session, 1, true)?;
        run(&session, 2, false)?;
        if change == Change::Linked {
            files.change(Change::Backdated)?;
            assert_changed(run(&session, 1, true), &files.weights);
        }
    }
    Ok(())
}

/// The file that [`Interfere`] changes, and how.
static INTERFERENCE: Mutex<Option<(Files, Change)>> = Mutex::new(None);

/// Copies its input, and changes a file in the middle of the run.
#[op(domain = "test.files")]
fn interfere(#[shape(m, n)] x: In<f32>, #[shape(m, n)] mut y: Out<f32>) -> Result<()> {
    y.copy_from_slice(&x);
    INTERFERENCE.lock().unwrap().iter().try_for_each(|(files, change)| files.change(*change))
}

#[test]
fn a_change_in_the_middle_of_a_run_is_an_error() -> Result<()> {
    let chain = |scale: f32| {
        let mut nodes = vec![node("test.files.Interfere", "x", "h0")];
        nodes.extend((0..4).map(|at| node("MatMul", &format!("h{at} w{at}"), &format!("h{}", at + 1))));
        let mut chain = graph("x", nodes, "h4");
        for at in 0..4 {
            chain = chain.constant(&format!("w{at}"), filled(&[WIDTH, WIDTH], scale));
        }
        Model::new(13, chain).importing("test.files", 1)
    };
    for (change, _) in cases(&WRITES).step_by(2) {
        let files = Files::new(false)?;
        chain(1.0).write(&files.weights);
        chain(2.0).write(&files.other_weights);
        let session = Session::with_options(files.load()?, budget(150 << 10))?;
        let x = filled(&[1, WIDTH], 1.0);
        assert_eq!(session.run([("x", &x)])?[0], filled(&[1, WIDTH], (WIDTH as f32).powi(4)));
        let weights = files.weights.clone();
        *INTERFERENCE.lock().unwrap() = Some((files, change));
        let result = session.run([("x", &x)]);
        *INTERFERENCE.lock().unwrap() = None;
        assert_changed(result, &weights);
    }
    Ok(())
}

#[test]
fn a_graph_whose_file_changed_before_it_was_read_gives_errors() -> Result<()> {
    for (change, external) in cases(&WRITES) {
        let files = Files::new(external)?;
        let graph = files.load()?;
        // Planning under a budget must leave the weights unread, for the errors below to arise.
        run(&Session::with_options(graph.clone(), budget(400 << 10))?, 1, true)?;
        files.change(change)?;
        let weight = graph.value(graph.resolve("w")?)?;
        assert_changed(weight.data::<f32>(), &files.weights);
        assert_changed(weight.try_tensor(), &files.weights);
        assert_changed(weight.evaluate(), &files.weights);
        assert_changed(graph.constant_of(weight.handle()), &files.weights);
        assert_eq!(weight.tensor(), None);
        assert_eq!(weight.tensor_info().unwrap().shape(), [WIDTH, 4 * WIDTH]);
        assert_changed(Session::new(graph.clone()), &files.weights);
        assert_changed(onnx::to_bytes(&graph), &files.weights);
        let before = fs::read(&files.other_weights)?;
        assert_changed(onnx::save(&graph, &files.other_weights), &files.weights);
        assert!(fs::read(&files.other_weights)? == before);
    }
    Ok(())
}

#[test]
fn a_tensor_that_was_handed_out_needs_no_file() -> Result<()> {
    type Exit = fn(Graph) -> Result<Tensor>;
    let exits: [(&str, Exit); 7] = [
        ("tensor", |g| Ok(g.value(g.resolve("w")?)?.tensor().unwrap().clone())),
        ("constant_of", |g| g.constant_of(g.resolve("w")?).cloned()),
        ("evaluate", |g| g.value(g.resolve("w")?)?.evaluate()),
        ("a default", |g| {
            let session = Session::with_options(g, budget(400 << 10))?;
            session.inputs()[2].default.as_ref().unwrap().to_tensor()
        }),
        ("host_copy", |mut g| {
            g.make_variable(g.resolve("w")?)?;
            Session::with_options(g, budget(1 << 20))?.host_copy("w")
        }),
        ("read_variable", |mut g| {
            g.make_variable(g.resolve("w")?)?;
            Session::with_options(g, budget(1 << 20))?.read_variable("w")
        }),
        ("a pattern's argument", |mut g| {
            let w = g.resolve("w")?;
            let seen = ShowsWeight.apply(&mut g, w)?;
            g.output("seen", seen)?;
            let session = Session::with_options(g, budget(4 << 20))?;
            session.plan([("x", &filled(&[1, WIDTH], 1.0)), ("c", &Tensor::scalar(true))])?;
            Ok(SHOWN.lock().unwrap().take().unwrap())
        }),
    ];
    for (name, exit) in exits {
        for (change, external) in cases(&[Change::Overwritten, Change::Truncated]) {
            let files = Files::new(external)?;
            let tensor = exit(files.load()?)?;
            files.change(change)?;
            assert!(tensor.bytes() == filled(tensor.shape(), 1.0).bytes(), "{name}");
        }
    }
    Ok(())
}

static SHOWN: Mutex<Option<Tensor>> = Mutex::new(None);

#[op(domain = "test.files", elementwise, private)]
fn shows_weight(w: f32) -> f32 {
    w
}

#[pattern(ShowsWeight(w))]
fn keep_weight(_g: &mut Graph, w: &Tensor) -> Result<Option<Value>> {
    *SHOWN.lock().unwrap() = Some(w.clone());
    Ok(None)
}

#[test]
fn an_attribute_needs_no_file() -> Result<()> {
    // The first is read when it is loaded, and the second is copied to another file.
    for len in [1000_u32, 200_000] {
        let weight = Tensor::vector(Vec::from_iter(0..len));
        let file = tempfile::NamedTempFile::new()?;
        let constant = node("Constant", "", "y").with("value", weight.clone());
        Model::new(13, graph("", [constant], "y")).write(file.path());
        let graph = onnx::load(file.path())?;
        File::create(file.path())?;

        assert_eq!(Session::with_options(graph.clone(), budget(4 << 20))?.run([])?[0], weight);
        let constant = graph.nodes().next().unwrap().op().downcast::<opweave_ops::Constant>().unwrap();
        assert!(constant.value.as_ref().unwrap().bytes() == weight.bytes());
    }
    Ok(())
}

#[test]
fn a_model_can_be_saved_over_its_own_files() -> Result<()> {
    for external in [false, true] {
        let files = Files::new(external)?;
        let graph = files.load()?;
        let streaming = Session::with_options(graph.clone(), budget(400 << 10))?;
        let mut export = onnx::Export::default();
        if external {
            export.external_above = 0;
        }
        for _ in 0..2 {
            export.save(&graph, files.folder.path().join("m.onnx"))?;
            run(&Session::new(files.load()?)?, 1, false)?;
            run(&streaming, 1, false)?;
        }
    }
    Ok(())
}

#[test]
fn a_result_that_is_a_weight_needs_no_file() -> Result<()> {
    let files = Files::new(false)?;
    let session = Session::with_options(files.load()?, budget(400 << 10))?;
    let outputs = session.run([("x", &filled(&[1, WIDTH], 1.0)), ("c", &Tensor::scalar(true))])?;
    files.change(Change::Truncated)?;
    assert_eq!(outputs[1].data::<f32>()?, vec![1.0; 4 * WIDTH * WIDTH]);
    Ok(())
}

#[test]
fn weights_of_many_megabytes_are_read_whole_on_any_number_of_threads() -> Result<()> {
    let counting = |len: u32, first: u32| Tensor::vector(Vec::from_iter(first..first + len));
    let weights = [counting(300, 0), counting(4_500_001, 1000), counting(700_003, 7), counting(257, 9)];
    let mut outputs = graph("", [], "a b c d");
    for (name, weight) in ["a", "b", "c", "d"].into_iter().zip(&weights) {
        outputs = outputs.constant(name, weight.clone());
    }
    let file = tempfile::NamedTempFile::new()?;
    Model::new(13, outputs).write(file.path());
    for threads in [1, 3] {
        let session = Session::with_options(onnx::load(file.path())?, Options::default().threads(threads))?;
        assert!(*session.run([])? == weights);
    }
    Ok(())
}

#[test]
fn a_checkpoint_of_a_variable_that_is_still_in_a_changed_file_is_an_error() -> Result<()> {
    let files = Files::new(false)?;
    let mut g = files.load()?;
    let variable = g.resolve("w")?;
    g.make_variable(variable)?;
    let info = g.info(variable)?.clone();
    let mut ir = opweave::Ir::from(g);
    ir.add_remote_buffer(0, info, 1)?;
    ir.set_remote_variable(variable, 0, 0)?;
    let session = Session::with_options(ir, budget(400 << 10))?;
    files.change(Change::Overwritten)?;
    assert_changed(session.save_checkpoint(files.folder.path().join("saved")), &files.weights);
    Ok(())
}
