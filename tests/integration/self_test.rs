//! The self-test finds each fault that it promises to, and accuses no correct op.

mod command_line;
mod faulty;
mod inaccurate;
mod patterns;
mod sound;

use opweave::{FaultKind, SelfTest, Verdict, check_ops};

fn verdict(name: &str) -> Verdict {
    SelfTest::of(&[name]).unwrap().next().unwrap()
}

#[test]
fn each_fault_is_found_and_no_other() {
    use FaultKind::*;
    let cases = [
        ("FirstOf", Panic, "index out of bounds"),
        ("PanicsOnBytes", Panic, "divide by zero"),
        ("AddsToOutput", OldContents, "of `y` is NaN"),
        ("TrustsScratch", OldContents, "of `y` is 51015.277"),
        ("SkipsTheLast", OldContents, "of `x` is NaN"),
        ("ExceedsBound", Shape, "exceeds its bound"),
        ("BreaksPromise", Shape, "but was inferred as"),
        ("NeedsConstant", Planned, "is not a constant"),
        ("Threshold", Inplace, "of `x`"),
        ("SkipsEpilogue", Fused, "of `y`"),
        ("RepeatsEpilogue", Fused, "of `y`"),
        ("MisplacesEpilogue", Fused, "of `y`"),
        ("PacksBackwards", Prepared, "of `y`"),
        ("IgnoresStrides", Strided, "of `y`"),
        ("ViewIgnoresStrides", Strided, "of `output`"),
        ("RunningSum", Independence, "of `x`"),
        ("CountsRows", Independence, "of `x`"),
        ("MixesInnerRows", Independence, "of `x`"),
        ("IgnoresFirstRow", Threads, "of `y`"),
        ("HalfGradient", Gradient, "finite differences give"),
        ("NearlyRightGradient", Gradient, "finite differences give"),
        ("WrongBySign", Gradient, "finite differences give"),
        ("MisshapenGradient", Gradient, "not a broadcast of the input"),
        ("WrongFrom32", Gradient, "finite differences give"),
        ("WrongAt96", Gradient, "finite differences give"),
        ("WrongFarAlong", Gradient, "for element 15"),
        ("CompositeWrongFrom32", Gradient, "finite differences give"),
        ("LargeAndWrong", Gradient, "finite differences give"),
        ("UndefinedGradient", Gradient, "it is NaN"),
        ("ForgetsBias", MissingGradient, "none for `bias`"),
        ("SavesNothing", Saved, "of `kept` is NaN"),
        ("Overflows", Formula, "of `x` is NaN"),
        ("StallsWithFormula", Formula, "of `y`"),
        ("HasNoFormula", Formula, "it is not written yet"),
        ("Stalls", Precision, "of `y`"),
        ("SquaresOverflow", Precision, "of `y` is inf"),
        ("DropsTheTail", Formula, "of `y`"),
    ];
    let wrong = |&(name, kind, words): &(&str, FaultKind, &str)| {
        let verdict = verdict(&format!("test.faulty.{name}"));
        let is_found =
            matches!(&verdict.faults[..], [only] if only.kind == kind && only.detail.contains(words));
        (!is_found).then(|| format!("expected {kind:?} with {words:?}, but got:\n{verdict}\n"))
    };
    let report: String = cases.iter().filter_map(wrong).collect();
    assert!(report.is_empty(), "{report}");
}

#[test]
fn the_report_shows_the_smallest_failing_sample() {
    let report = format!("{}\n", verdict("test.faulty.AddsToOutput"));
    assert_eq!(report, include_str!("self_test/report.txt"));
}

// ANCHOR: one_line
#[test]
fn my_ops_pass() -> opweave::Result<()> {
    opweave::check_ops(&["test.sound"])
}
// ANCHOR_END: one_line

#[test]
fn gradients_are_really_compared() {
    for name in ["Leaky", "Silu", "Cube", "Staircase"] {
        assert!(verdict(&format!("test.sound.{name}")).gradients > 20, "{name}");
    }
}

#[test]
fn an_input_that_has_no_gradient_on_purpose_is_named() {
    let report = verdict("test.sound.Masked").to_string();
    assert!(report.starts_with("ok") && report.contains("no gradient for `mask`"), "{report}");
}

#[test]
fn the_system_ops_pass() {
    check_ops(&["opweave"]).unwrap();
}

#[test]
fn an_op_that_accepts_nothing_is_untested() {
    let verdict = verdict("test.faulty.Picky");
    assert!(verdict.faults.is_empty() && !verdict.passed());
    let error = check_ops(&["test.faulty.Picky"]).unwrap_err().to_string();
    assert!(
        error.contains("untested") && error.contains("must be 42") && error.contains("samples ="),
        "{error}"
    );
}

#[test]
fn ops_are_selected_by_name_domain_or_module() {
    let count = |name: &str| SelfTest::of(&[name]).map(Iterator::count);
    assert_eq!(count("test.sound.LeakyInplace").unwrap(), 1);
    assert_eq!(count("integration::self_test::sound::by_module").unwrap(), 1);
    assert_eq!(count("AddsToOutpot").unwrap_err().help(), Some("did you mean `AddsToOutput`?"));
}
