//! What must hold of each parser, whatever it is given. The fuzz targets and the integration tests share these.
//!
//! Each returns whether the input was accepted, and panics at a fault.

use std::path::PathBuf;

use opweave::format::{read_npy, read_npz, read_pb, write_npy, write_pb};
use opweave::prelude::*;
use opweave::profile::parse_size;
use opweave::{ErrorKind, Profile, Session};

/// The value, unless there is an error that a user may rightly meet.
pub fn accepted<T>(result: Result<T>) -> Option<T> {
    let error =
        result.as_ref().err().filter(|error| matches!(error.kind(), ErrorKind::Panic | ErrorKind::Internal));
    error.inspect(|error| panic!("{error}"));
    result.ok()
}

fn in_file(bytes: &[u8]) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("given");
    std::fs::write(&path, bytes).unwrap();
    (folder, path)
}

/// A tensor that is read can be shown, and is the same when it is written and read again.
pub fn tensor_file(bytes: &[u8]) -> bool {
    let (folder, path) = in_file(bytes);
    let (copy, mut found) = (folder.path().join("copy"), Vec::new());
    if let Some(tensor) = accepted(read_npy(&path)) {
        write_npy(&copy, &tensor).unwrap();
        assert_eq!(read_npy(&copy).unwrap(), tensor);
        found.push(tensor);
    }
    for kind in [None, Some(DataType::Sequence), Some(DataType::Optional), Some(DataType::Map)] {
        let Some(tensor) = accepted(read_pb(&path, kind)) else { continue };
        if accepted(write_pb(&copy, "x", &tensor)).is_some() {
            assert_eq!(read_pb(&copy, kind).unwrap(), tensor);
        }
        found.push(tensor);
    }
    found.extend(accepted(read_npz(&path)).into_iter().flatten().map(|(_, tensor)| tensor));
    found.iter().for_each(|tensor| assert!(!format!("{tensor:?}").is_empty()));
    !found.is_empty()
}

/// The session that [`checkpoint`] loads into.
pub fn trained() -> Session {
    let mut g = Graph::new();
    let weight = g.variable("weight", [[1.0_f32, 2.0], [3.0, 4.0]]).unwrap();
    g.variable("step", Tensor::scalar(7_i64)).unwrap();
    g.add_output(weight).unwrap();
    Session::new(g).unwrap()
}

/// A checkpoint that is refused changes nothing, and either way the session still runs.
pub fn checkpoint(bytes: &[u8]) -> bool {
    let ((_folder, path), session) = (in_file(bytes), trained());
    let variables = || ["weight", "step"].map(|name| session.read_variable(name).unwrap());
    let before = variables();
    let is_loaded = accepted(session.load_checkpoint(path)).is_some();
    assert!(is_loaded || variables() == before);
    assert_eq!(session.run([]).unwrap()[0], variables()[0]);
    is_loaded
}

/// A profile that is read is valid, prints as it parses, and can be planned for.
pub fn profile(bytes: &[u8]) -> bool {
    let Some(profile) = accepted(String::from_utf8_lossy(bytes).parse::<Profile>()) else { return false };
    profile.validate().unwrap();
    assert_eq!(profile.to_string().parse::<Profile>().unwrap(), profile);
    let mut g = Graph::new();
    let x = g.input::<f32>("x", [64]).unwrap();
    let copy = g.apply(opweave::system::Duplicate, &[Some(x.erase())], 1).unwrap();
    g.add_output(copy[0]).unwrap();
    let session = Session::with_options(g, opweave::Options::default().threads(1).device(profile));
    if let Some(plan) = accepted(session.and_then(|session| session.plan_shapes([]))) {
        assert!(plan.estimated_seconds().is_finite(), "{plan}");
    }
    true
}

/// A shape, a data type or a size that is read prints as text that means the same.
pub fn shape(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let shape = accepted(text.parse::<Shape>()).inspect(|shape| {
        let dims: Vec<_> = shape.iter().map(usize::to_string).collect();
        assert_eq!(format!("({})", dims.join(",")).parse::<Shape>().unwrap(), *shape);
        accepted(TensorInfo::new(DataType::F64, shape).byte_strides());
    });
    let dtype = accepted(text.parse::<DataType>());
    dtype.inspect(|dtype| assert_eq!(dtype.name().parse::<DataType>().unwrap(), *dtype));
    let size = accepted(parse_size(&text));
    size.inspect(|size| assert_eq!(parse_size(&size.to_string()).unwrap(), *size));
    shape.is_some() || dtype.is_some() || size.is_some()
}

/// A graph that is read prints as text that parses back, and is planned or refused cleanly.
pub fn graph_text(bytes: &[u8]) -> bool {
    let mut limits = opweave::Limits::default();
    limits.tensor_bytes = 1 << 20;
    limits.folding_work = 1 << 22;
    limits.scope(|| {
        let graphs = accepted(Graph::parse_with_stand_ins(&String::from_utf8_lossy(bytes)));
        let Some(graph) = graphs.and_then(|mut graphs| graphs.pop()) else { return false };
        // Constraints may form a cycle, which shows only when the nodes are put in order.
        if accepted(graph.verify()).is_some() {
            let text = graph.to_string();
            assert_eq!(Graph::parse_with_stand_ins(&text).unwrap()[0].to_string(), text);
        }
        let session = Session::with_options(graph, opweave::Options::default().threads(1).limits(limits));
        accepted(session.and_then(|session| session.plan_shapes([])));
        true
    })
}
