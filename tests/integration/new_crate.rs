//! `opweave new` and `opweave completions`. What `new` makes is built by `tests/outside`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

/// The exit status, and all that was printed.
fn opweave(folder: &Path, arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_with_faults")).args(arguments).current_dir(folder).output();
    let output = output.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The crate's dependencies as cargo reads them.
fn dependencies(folder: &Path) -> Vec<Json> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version", "1"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Json = serde_json::from_slice(&output.stdout).unwrap();
    metadata["packages"][0]["dependencies"].as_array().unwrap().clone()
}

#[test]
fn a_crate_depends_on_the_source_of_the_program() {
    let scratch = tempfile::tempdir().unwrap();
    assert_eq!(opweave(scratch.path(), &["new", "my-ops"]).0, 0);
    let (made, root) = (scratch.path().join("my-ops"), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    for (dependency, part) in dependencies(&made).iter().zip(["runtime", "ops"]) {
        assert_eq!(dependency["path"].as_str(), root.join(part).canonicalize().unwrap().to_str());
    }
    for file in ["Cargo.toml", "pyproject.toml", "README.md", "src/lib.rs", "src/main.rs", "train.py"] {
        let text = fs::read_to_string(made.join(file)).unwrap();
        assert!(!text.contains("{{") && (text.contains("my-ops") || text.contains("my_ops")), "{file}");
    }
}

#[test]
#[cfg(unix)]
fn paths_and_urls_stay_text() {
    let scratch = tempfile::tempdir().unwrap();
    let odd = "a \"b\" 'c' {{name}} \\n #\n[d]";
    for (part, name) in [("runtime", "opweave"), ("ops", "opweave-ops")] {
        let folder = scratch.path().join(odd).join(part);
        fs::create_dir_all(folder.join("src")).unwrap();
        fs::write(folder.join("src/lib.rs"), "").unwrap();
        fs::write(folder.join("Cargo.toml"), format!("package.name = '{name}'")).unwrap();
    }
    assert_eq!(opweave(scratch.path(), &["new", "by_path", "--path", odd]).0, 0);
    let path = &dependencies(&scratch.path().join("by_path"))[0]["path"];
    assert!(path.as_str().unwrap().ends_with(&format!("{odd}/runtime")), "{path}");

    assert_eq!(opweave(scratch.path(), &["new", "by_git", "--git", "file:///a b/\", rev = \"c"]).0, 0);
    let source = &dependencies(&scratch.path().join("by_git"))[0]["source"];
    assert_eq!(source, "git+file:///a%20b/%22,%20rev%20=%20%22c");
}

#[test]
fn mistakes_are_refused_and_change_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    fs::create_dir(scratch.path().join("taken")).unwrap();
    fs::write(scratch.path().join("taken/Cargo.toml"), "mine").unwrap();
    let long = "a".repeat(65);
    let cases: [(&[&str], i32, &str); 19] = [
        (&["taken"], 1, "`taken`: it exists already"),
        (&["nowhere/ops"], 1, "does not exist"),
        (&["MyOps"], 1, "lower-case words"),
        (&["my ops"], 1, "lower-case words"),
        (&["a\"b"], 1, "lower-case words"),
        (&["2fast"], 1, "start with a letter"),
        (&["ops-"], 1, "between words"),
        (&[".."], 1, "cannot name a crate"),
        (&[&long], 1, "longer than 64"),
        (&["match"], 1, "keyword of Rust"),
        (&["lambda"], 1, "keyword of Python"),
        (&["test"], 1, "try `my-test`"),
        (&["opweave-ops"], 1, "works with"),
        (&["ops", "--path", "taken"], 1, "opweave is not in this folder"),
        (&["ops", "--path", "nowhere"], 1, "`nowhere`"),
        (&["ops", "--git", "user@host:ops"], 1, "ssh://"),
        (&["ops", "--git", "file:///a\nb"], 1, "not a URL"),
        (&["ops", "--git", "file:///a", "--path", "."], 2, "cannot be used with"),
        (&[], 2, "NAME"),
    ];
    for (arguments, status, message) in cases {
        let (found, printed) = opweave(scratch.path(), &[&["new"], arguments].concat());
        assert!(found == status && printed.contains(message), "{arguments:?}: {found}, {printed}");
    }
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(scratch.path().join("taken/Cargo.toml")).unwrap(), "mine");
}

#[test]
fn completions_are_for_the_program_that_prints_them() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let (status, script) = opweave(Path::new("."), &["completions", shell]);
        assert!(status == 0 && script.contains("with_faults") && script.contains("random-inputs"), "{shell}");
    }
    assert_eq!(opweave(Path::new("."), &["completions", "cmd"]).0, 2);
}

#[test]
#[cfg(target_os = "linux")]
fn bash_completes_a_flag_of_a_program_with_a_hyphen() {
    let script = r#"source <(exec -a my-ops "$0" completions bash)
        COMP_WORDS=(my-ops run --ra) COMP_CWORD=2
        complete -p my-ops | grep -q _my_ops && _my_ops my-ops --ra run && echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_with_faults")]).output();
    assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout), "--random-inputs\n");
}

#[test]
fn ops_says_what_cannot_go_to_onnxruntime() {
    let (_, listing) = opweave(Path::new("."), &["ops", "--onnxruntime"]);
    let verdict = |name| listing.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    assert_eq!(verdict("test.program.Refuses "), Some("with_faults      yes, from opset 1"));
    assert!(verdict("ai.graphcore.RemoteLoad ").is_some_and(|verdict| verdict.contains("remote buffers")));
    assert_eq!(verdict("ai.onnx.Add "), None);
    assert!(opweave(Path::new("."), &["ops", "Add"]).1.contains("to onnxruntime: no: the standard domains"));
}
