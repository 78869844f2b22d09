//! The ops on sequences, optionals, strings and features, and the optimizer steps.

use super::*;

/// Runs each node on its inputs. In place of the outputs, `! text` expects an error with that text.
#[track_caller]
fn table(cases: Vec<(NodeProto, Vec<Tensor>, &str)>) {
    let failure = |(mut node, inputs, wanted): (NodeProto, Vec<Tensor>, &str)| {
        node.input = (0..inputs.len()).map(|index| format!("x{index}")).collect();
        let main = graph(&node.input.join(" "), [node.clone()], &node.output.join(" "));
        let model = Model::new(24, main).importing("ai.onnx.ml", 4).importing("ai.onnx.preview.training", 1);
        let feeds: Vec<_> = node.input.iter().map(String::as_str).zip(inputs).collect();
        let found = model.import().and_then(|graph| run(&exported(&graph), &feeds));
        let holds = match (&found, wanted.strip_prefix("! ")) {
            (Err(error), Some(text)) => error.to_string().contains(text),
            (found, _) => found.as_ref().is_ok_and(|found| found == wanted),
        };
        (!holds).then(|| format!("{} should give {wanted}, but gave {found:?}", node.op_type))
    };
    let failures: Vec<_> = cases.into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn op(name: &str) -> NodeProto {
    node(name, "", "y")
}

fn int(value: i64) -> Tensor {
    Tensor::scalar(value)
}

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

fn strings(shape: &[usize], texts: &[&str]) -> Tensor {
    Tensor::from_strings(shape, owned(texts)).unwrap()
}

#[test]
fn sequences() {
    let (one, two, none) = (|| vector(&[1.0]), || vector(&[2.0]), || Tensor::sequence(vec![]));
    let (both, square) = (|| Tensor::sequence(vec![one(), two()]), || floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]));
    let (split, join) = (|| op("SplitToSequence"), || op("ConcatFromSequence").with("axis", -1));
    table(vec![
        (op("SequenceEmpty").with("dtype", DataType::I64), vec![], "()"),
        (op("SequenceConstruct"), vec![two(), one()], "([1] 2, [1] 1)"),
        (op("SequenceConstruct"), vec![one(), int(1)], "! a sequence of f32 cannot hold i64"),
        (op("SequenceLength"), vec![both()], "[] 2"),
        (op("SequenceLength"), vec![one()], "! node 0 (SequenceLength)"),
        (op("SequenceAt"), vec![both(), Tensor::scalar(-2_i32)], "[1] 1"),
        (op("SequenceAt"), vec![both(), int(2)], "! position 2 is outside a sequence of 2"),
        (op("SequenceAt"), vec![both(), int(i64::MIN)], "! is outside"),
        (op("SequenceInsert"), vec![both(), one()], "([1] 1, [1] 2, [1] 1)"),
        (op("SequenceInsert"), vec![both(), one(), int(-1)], "([1] 1, [1] 1, [1] 2)"),
        (op("SequenceInsert"), vec![none(), both()], "! expected a tensor"),
        (op("SequenceErase"), vec![both()], "([1] 1)"),
        (op("SequenceErase"), vec![none()], "! is outside"),
        (split().with("axis", 1).with("keepdims", 0), vec![square()], "([2] 1 3, [2] 2 4)"),
        (split().with("keepdims", 0), vec![vector(&[1.0, 2.0, 3.0]), int(2)], "([2] 1 2, [1] 3)"),
        (split(), vec![square(), [2_i64, 0].into()], "([2, 2] 1 2 3 4, [0, 2])"),
        (split(), vec![square(), [1_i64].into()], "! do not add up"),
        (split(), vec![square(), int(0)], "! cannot be 0"),
        (split(), vec![floats(&[1 << 40, 0], &[])], "! but the limit `tensor_bytes` is"),
        (join(), vec![both()], "[2] 1 2"),
        (join().with("new_axis", 1), vec![both()], "[1, 2] 1 2"),
        (join(), vec![Tensor::sequence(vec![strings(&[1], &["a"]), strings(&[1], &["b"])])], "[2] 'a' 'b'"),
        (join(), vec![none()], "! the sequence is empty"),
    ]);
}

#[test]
fn optionals() {
    let (some, none) = (|| Tensor::optional(Some(int(4))), || Tensor::optional(None));
    table(vec![
        (op("Optional"), vec![int(4)], "some [] 4"),
        (op("Optional").with("type", open(&["n"])), vec![], "none"),
        (op("Optional"), vec![], "! it needs the attribute `type`"),
        (op("OptionalHasElement"), vec![some()], "[] 1"),
        (op("OptionalHasElement"), vec![none()], "[] 0"),
        (op("OptionalHasElement"), vec![], "[] 0"),
        (op("OptionalGetElement"), vec![some()], "[] 4"),
        (op("OptionalGetElement"), vec![int(4)], "[] 4"),
        (op("OptionalGetElement"), vec![none()], "! the optional is empty"),
    ]);
}

#[test]
fn text() {
    let (split, text) = (|| node("StringSplit", "", "y n"), |text: &str| text.to_owned());
    let normalize = || op("StringNormalizer").with("stopwords", owned(&["The"]));
    let turkish =
        |case| normalize().with("locale", text("tr_TR.UTF-8")).with("case_change_action", text(case));
    let matching = |pattern| op("RegexFullMatch").with("pattern", text(pattern));
    table(vec![
        (
            op("StringConcat"),
            vec![strings(&[2, 1], &["a", "é"]), strings(&[2], &["", "x"])],
            "[2, 2] 'a' 'ax' 'é' 'éx'",
        ),
        (split(), vec![strings(&[2], &[" a  b ", ""])], "[2, 2] 'a' 'b' '' '' | [2] 2 0"),
        (split().with("maxsplit", 1), vec![strings(&[], &["a b c"])], "[2] 'a' 'b c' | [] 2"),
        (split().with("delimiter", text("-")), vec![strings(&[1], &["a--b"])], "[1, 3] 'a' '' 'b' | [1] 3"),
        (split(), vec![strings(&[0], &[])], "[0, 0] | [0]"),
        (
            normalize().with("case_change_action", text("UPPER")),
            vec![strings(&[2], &["the", "é"])],
            "[1] 'É'",
        ),
        (turkish("UPPER"), vec![strings(&[2], &["izmir", "ılık"])], "[2] 'İZMİR' 'ILIK'"),
        (turkish("LOWER"), vec![strings(&[2], &["İZMİR", "ILIK"])], "[2] 'izmir' 'ılık'"),
        (normalize().with("is_case_sensitive", 1), vec![strings(&[2], &["the", "The"])], "[1] 'the'"),
        (normalize(), vec![strings(&[1, 1], &["THE"])], "[1, 1] ''"),
        (normalize(), vec![strings(&[2, 1], &["a", "b"])], "! a vector or a single row"),
        (matching("a|ab"), vec![strings(&[3], &["ab", "abc", "a\n"])], "[3] 1 0 0"),
        (matching("a)|(b"), vec![strings(&[1], &["ax"])], "! cannot be used"),
    ]);
}

#[test]
fn ngrams() {
    // The pool is 7, then (7, 9) and (9, 7).
    let count = |mode: &str, skip: i64, starts: Vec<i64>| {
        let op = op("TfIdfVectorizer").with("mode", mode.to_owned()).with("max_skip_count", skip);
        let op =
            op.with("min_gram_length", 1).with("max_gram_length", 2).with("weights", vec![0.5, 2.0, 3.0]);
        op.with("pool_int64s", vec![7, 7, 9, 9, 7])
            .with("ngram_counts", starts)
            .with("ngram_indexes", vec![2, 0, 1])
    };
    let rows = || vec![Tensor::new([2, 3], [7_i32, 7, 9, 9, 1, 7]).unwrap()];
    table(vec![
        (count("TF", 0, vec![0, 1]), rows(), "[2, 3] 1 0 2 0 0 1"),
        (count("TF", i64::MAX, vec![0, 1]), rows(), "[2, 3] 2 0 2 0 1 1"),
        (count("IDF", 1, vec![0, 1]), rows(), "[2, 3] 0.5 0 3 0 2 3"),
        (count("TFIDF", 1, vec![0, 1]), rows(), "[2, 3] 1 0 6 0 2 3"),
        (count("TF", 0, vec![0, 1]), vec![Tensor::vector::<i64>([])], "[3] 0 0 0"),
        (count("TF", 0, vec![0, 2]), rows(), "! does not mark out whole 2-grams"),
        (count("TF", 0, vec![0, 1]), vec![strings(&[1], &["a"])], "! no pool of that type"),
    ]);
}

#[test]
fn features() {
    let encode = || op("ai.onnx.ml.LabelEncoder").with("keys_floats", vec![f32::NAN, 1.0, 1.0]);
    let x = || vec![vector(&[1.0, -f32::NAN, 2.0])];
    table(vec![
        (op("ai.onnx.ml.ArrayFeatureExtractor"), vec![vector(&[5.0, 6.0]), [1_i64, 0].into()], "[1, 2] 6 5"),
        (op("ai.onnx.ml.Binarizer").with("threshold", -0.5), vec![[-1_i32, 0].into()], "[2] 0 1"),
        (encode().with("values_int64s", vec![4, 5, 6]), x(), "[3] 6 4 -1"),
        (encode().with("values_strings", owned(&["a", "b", "c"])), x(), "[3] 'c' 'a' '_Unused'"),
        (encode().with("values_int64s", vec![4]), x(), "! there are 3 keys, but 1 values"),
        (encode(), x(), "! exactly one `values_` attribute"),
    ]);
    let first = node("ai.onnx.ml.LabelEncoder", "x", "y").with("classes_strings", owned(&["a", "b"]));
    let first = Model::new(13, graph("x", [first], "y"));
    gives(&first, &[("x", strings(&[2], &["b", "z"]))], "[2] 1 -1");
    gives(&first, &[("x", [0_i64, 2].into())], "[2] 'a' '_Unused'");
}

#[test]
fn optimizer_steps() {
    let step = |name, outputs| node(&format!("ai.onnx.preview.training.{name}"), "", outputs);
    let inputs = |count, tensors: &[f32]| {
        [Tensor::scalar(0.5_f64), int(count)]
            .into_iter()
            .chain(tensors.iter().map(|&x| vector(&[x])))
            .collect()
    };
    let momentum = |mode: &str| {
        let op = step("Momentum", "x v").with("alpha", 0.5).with("beta", 0.25).with("norm_coefficient", 1.0);
        op.with("mode", mode.to_owned())
    };
    let adagrad = || step("Adagrad", "x h").with("decay_factor", 1.0).with("epsilon", 0.0);
    let adam = || step("Adam", "x v h").with("alpha", 0.5).with("beta", 0.75).with("epsilon", 0.0);
    table(vec![
        (momentum("standard"), inputs(0, &[1.0, 3.0, 2.0]), "[1] -1.5 | [1] 5"),
        (momentum("nesterov"), inputs(1, &[1.0, 3.0, 2.0]), "[1] -1.5 | [1] 2"),
        (adagrad(), inputs(1, &[1.0, 2.0, 12.0]), "[1] 0.875 | [1] 16"),
        (adagrad(), inputs(1, &[1.0, 2.0]), "! it takes 3 tensors for each weight"),
        (adam(), inputs(1, &[1.0, 4.0, 0.0, 0.0]), "[1] 0.5 | [1] 2 | [1] 4"),
        (
            adam().with("norm_coefficient_post", 0.5),
            inputs(0, &[1.0, 4.0, 2.0, 0.0]),
            "[1] 0.125 | [1] 3 | [1] 4",
        ),
    ]);
}
