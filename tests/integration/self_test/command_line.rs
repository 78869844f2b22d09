//! `opweave check`.

use std::process::Command;

#[test]
fn the_exit_status_follows_the_verdicts() {
    let cases: [(&[&str], i32, &str); 6] = [
        (&["Neg"], 0, "1 passed, 0 failed, 0 untested"),
        (&["Neg", "LeavesOutput"], 1, "FAILED    test.program.LeavesOutput:1"),
        (&["Refuses"], 0, "untested  test.program.Refuses:1"),
        (&["Refuses", "--strict"], 1, "it never agrees"),
        (&["test.program"], 1, "0 passed, 1 failed, 1 untested"),
        (&["Nge"], 1, ""),
    ];
    for (arguments, status, words) in cases {
        let output =
            Command::new(env!("CARGO_BIN_EXE_with_faults")).arg("check").args(arguments).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.code() == Some(status) && printed.contains(words), "{arguments:?}: {output:?}");
    }
}
