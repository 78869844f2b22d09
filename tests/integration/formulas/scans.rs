//! Recurrences in formulas.

use super::*;

const DOMAIN: &str = "test.scans";

// ANCHOR: selective_scan
/// Mamba's selective scan. `x` and `dt` are `[batch, length, d]`, `a` is `[d, n]`, and `b` and `c` are `[batch, length, n]`.
#[op(domain = DOMAIN, composite)]
fn selective_scan<T: Float>(x: Expr<T>, dt: Expr<T>, a: Expr<T>, b: Expr<T>, c: Expr<T>) -> Expr<T> {
    let inputs = [x.unsqueeze(3), dt.unsqueeze(3), b.unsqueeze(2), c.unsqueeze(2)];
    let (_, y) = scan(Expr::<T>::scalar(0.0), inputs, 1, |h, [x, dt, b, c]| {
        let h = (dt * a).exp() * h + dt * x * b;
        (h, (h * c).sum(-1).squeeze(-1))
    });
    y
}
// ANCHOR_END: selective_scan

/// Its inputs for a batch of 2, `d` of 3 and `n` of 2.
fn operands(length: usize) -> [(&'static str, Tensor); 5] {
    [
        ("x", wave(&[2, length, 3], 0)),
        ("dt", wave(&[2, length, 3], 1)),
        ("a", wave(&[3, 2], 2)),
        ("b", wave(&[2, length, 2], 3)),
        ("c", wave(&[2, length, 2], 4)),
    ]
}

fn by_hand(length: usize) -> Result<Vec<f64>> {
    let [x, dt, a, b, c] = operands(length).map(|(_, tensor)| tensor.to_f64s().unwrap());
    let mut y = Vec::new();
    for item in 0..2 {
        let mut h = [0.0; 6];
        for token in item * length..(item + 1) * length {
            for d in 0..3 {
                let (x, dt) = (x[token * 3 + d], dt[token * 3 + d]);
                let mut total = 0.0;
                for n in 0..2 {
                    h[d * 2 + n] = (dt * a[d * 2 + n]).exp() * h[d * 2 + n] + dt * x * b[token * 2 + n];
                    total += h[d * 2 + n] * c[token * 2 + n];
                }
                y.push(total);
            }
        }
    }
    Ok(y)
}

#[test]
fn a_selective_scan_serves_every_length() -> Result<()> {
    let mut g = Graph::new();
    let inputs = operands(1).map(|(name, _)| g.add_input(name, DataType::F32).ok());
    let y = g.apply(SelectiveScan, &inputs, 1)?[0];
    g.add_output(y)?;
    let session = Session::new(g)?;
    for length in [4, 6, 5, 1, 0] {
        let inputs = operands(length);
        let outputs = session.run(inputs.iter().map(|(name, tensor)| (*name, tensor)))?.into_vec();
        assert_eq!(outputs[0].shape(), [2, length, 3]);
        assert_close(&outputs[0], &by_hand(length)?, 1e-5);
    }
    Ok(())
}

#[test]
fn a_selective_scan_trains() -> Result<()> {
    let (x, target) = (wave(&[2, 12, 3], 0), wave(&[2, 12, 3], 5));
    // ANCHOR: train
    let mut g = Graph::new();
    let [input, wanted] = ["x", "target"].map(|name| g.input::<f32>(name, [2, 12, 3]).map(Expr::from));
    let (input, wanted) = (input?, wanted?);
    let mut weight =
        |name, shape: &[usize], seed| g.variable(name, wave(shape, seed))?.typed::<f32>(&g).map(Expr::from);
    let (to_dt, log_a) = (weight("to_dt", &[3, 3], 1)?, weight("log_a", &[3, 4], 2)?);
    let (to_b, to_c) = (weight("to_b", &[3, 4], 3)?, weight("to_c", &[3, 4], 4)?);
    let loss = formula(&mut g, || {
        let dt = Softplus.of(input.matmul(to_dt));
        let y = SelectiveScan.of(input, dt, -log_a.exp(), input.matmul(to_b), input.matmul(to_c));
        (y - wanted).square().mean(..)
    })?;
    let mut trainer = Training::new(Optimizer::adam(0.05)).start(g, loss)?;
    let losses =
        (0..60).map(|_| trainer.step([("x", &x), ("target", &target)])).collect::<Result<Vec<_>>>()?;
    // ANCHOR_END: train
    assert!(losses[59] < 0.5 * losses[0], "{losses:?}");
    for (name, first) in [("to_dt", wave(&[3, 3], 1)), ("log_a", wave(&[3, 4], 2))] {
        assert_ne!(trainer.session().read_variable(name)?, first);
    }
    Ok(())
}

#[test]
fn scans_nest_and_capture_constants_that_have_gradients() -> Result<()> {
    let mut g = Graph::new();
    let x = Expr::from(g.input::<f32>("x", [2, 2])?);
    let factor = g.scalar(10.0_f32);
    let (digits, counts) = formula(&mut g, || {
        let first = (Expr::<f32>::scalar(0.0), Expr::<i64>::scalar(0));
        let ((digits, _), counts) = scan(first, x, 0, |(digits, count), row| {
            let (digits, ()) =
                scan(digits, row, -1, |digits, digit| (digits * Expr::from(factor) + digit, ()));
            ((digits, count + 1), count)
        });
        (digits, counts)
    })?;
    let slope = g.gradients(digits, &[factor])?[0];
    for value in [digits.erase(), counts.erase(), slope.erase()] {
        g.add_output(value)?;
    }
    for outputs in both_ways(&g, &[("x", Tensor::from([[1.0_f32, 2.0], [3.0, 4.0]]))])? {
        assert_eq!(
            outputs,
            [Tensor::scalar(1234.0_f32), Tensor::from([0_i64, 1]), Tensor::scalar(343.0_f32)]
        );
    }
    Ok(())
}

#[test]
fn a_half_state_is_carried_in_f32() -> Result<()> {
    let mut g = Graph::new();
    let x = Expr::from(g.input::<f32>("x", [512])?);
    let total = formula(&mut g, || {
        let x = x.cast::<bf16>();
        scan(Expr::<bf16>::scalar(0.0), x, 0, |total, x| (total + x, ())).0.cast::<f32>()
    })?;
    g.add_output(total)?;
    // Adding ones in `bf16` stops at 256.
    for outputs in both_ways(&g, &[("x", Tensor::from([1.0_f32; 512]))])? {
        assert_eq!(outputs, [Tensor::scalar(512.0_f32)]);
    }
    Ok(())
}

#[test]
fn a_mistake_in_a_scan_names_its_line() -> Result<()> {
    type Build = fn(Expr<f32>) -> Expr<f32>;
    let cases: [(Build, u32, &str); 4] = [
        (|x| scan((), x, 2, |(), row| ((), row)).1, line!(), "axis"),
        (|x| scan((), x, 0, |(), row| ((), row.matmul(x))).1, line!(), "inner axis"),
        (|x| scan(x, x, 0, |_, row| (row, ())).0, line!(), "turns a state"),
        (|x| scan(x, x, 0, |state, _| (state.unsqueeze(0), ())).0, line!(), "turns a state"),
    ];
    for (build, line, words) in cases {
        let mut g = Graph::new();
        let x = Expr::from(g.input::<f32>("x", [2, 3])?);
        let error = formula(&mut g, || build(x)).unwrap_err().to_string();
        assert!(error.contains(&format!("scans.rs:{line}")) && error.contains(words), "{error}");
    }
    Ok(())
}
