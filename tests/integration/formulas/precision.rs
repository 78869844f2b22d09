//! Formulas of 16-bit floats compute in `f32`, and round only where a value leaves or is cast.

use opweave_ops::prelude::*;

use super::both_ways;
use super::listings::GemmaNorm;

const DOMAIN: &str = "test.formula_precision";

#[op(domain = DOMAIN, elementwise)]
fn cubed<T: Real>(x: T) -> T {
    x * x * x
}

/// Shows the value that it was given.
#[op(domain = DOMAIN, elementwise)]
fn only_halves(x: f16) -> f32 {
    x.to_f32()
}

fn halves<const N: usize>(values: [f32; N]) -> Tensor {
    values.map(f16::from_f32).into()
}

#[test]
fn nothing_overflows_or_rounds_inside() -> Result<()> {
    type Body = fn(Expr<f16>) -> Expr<f16>;
    let cases: &[(Body, [f32; 2])] = &[
        (|x| GemmaNorm::default().of(x, Expr::scalar(0)), [1.0, -1.0]),
        (|x| x * x / x, [1000.0, -1000.0]),
        (|x| x * 1e-9 * 1e9, [1000.0, -1000.0]),
        (|x| x + 0.125 - x, [0.125, 0.125]),
        (|x| Cubed.of(x) / x / x, [1000.0, -1000.0]),
        (|x| x.matmul(x) / x, [2000.0, -2000.0]),
        (|x| concat(&[(x * x).slice(0, ..1), x.slice(0, 1..)], 0) / x, [1000.0, 1.0]),
        (|x| (x * x).take(0, x.positions(0)) / x, [1000.0, -1000.0]),
        (|x| x.gt(0).select(x * x, x) / x, [1000.0, 1.0]),
        (|x| (x.positions(0) + 4096).cast::<f16>() - 4096, [0.0, 1.0]),
        (|x| ((x * x).cast::<f32>() / 1e6).cast(), [1.0, 1.0]),
        // These round on purpose.
        (|x| (x + 0.125).cast::<f16>() - x, [0.0, 0.0]),
        (|x| OnlyHalves.of(x + 0.125).cast::<f16>() - x, [0.0, 0.0]),
        (|x| x * x, [f32::INFINITY; 2]),
    ];
    for (row, &(body, wanted)) in cases.iter().enumerate() {
        let g = &mut Graph::new();
        let x = Expr::from(g.input::<f16>("x", [2])?);
        let y = formula(g, || body(x))?;
        g.output("y", y)?;
        for outputs in both_ways(g, &[("x", halves([1000.0, -1000.0]))])? {
            assert_eq!(outputs[0], halves(wanted), "row {row}");
        }
    }
    Ok(())
}

#[test]
fn a_pick_from_a_table_does_not_widen_the_table() -> Result<()> {
    let g = &mut Graph::new();
    let table = Expr::from(g.input::<bf16>("table", [100, 4])?);
    let ids = Expr::from(g.input::<i64>("ids", [2])?);
    formula(g, || table.slice(1, 1..).take(0, ids) * 2)?;
    for value in g.values().filter(|value| value.dtype() == Some(DataType::F32)) {
        assert!(g.info(value.handle())?.len() <= 6);
    }
    Ok(())
}
