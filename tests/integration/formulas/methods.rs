//! Each operator and method, against values worked out by hand or by the standard library.

use opweave_ops::prelude::*;

use super::both_ways;

type Body = fn(Expr<f64>) -> Expr<f64>;

const X: [[f64; 3]; 2] = [[0.5, -1.0, 2.0], [4.0, 0.0, -2.5]];

fn computed(body: Body) -> Result<[Vec<Tensor>; 2]> {
    let g = &mut Graph::new();
    let x = Expr::from(g.input::<f64>("x", [2, 3])?);
    let y = formula(g, || body(x))?;
    g.add_output(y)?;
    both_ways(g, &[("x", X.into())])
}

/// What is wrong with a row of a table, if anything.
fn fault(body: Body, shape: &[usize], wanted: &[f64]) -> Option<String> {
    let is_close = |(found, wanted): (&f64, &f64)| {
        (found - wanted).abs() < 1e-9 || found == wanted || (found.is_nan() && wanted.is_nan())
    };
    let is_right = |y: &Tensor| y.shape() == shape && y.to_f64s().unwrap().iter().zip(wanted).all(is_close);
    match computed(body) {
        Ok(runs) => {
            runs.iter().find(|outputs| !is_right(&outputs[0])).map(|outputs| format!("{:?}", outputs[0]))
        }
        Err(error) => Some(error.to_string()),
    }
}

fn bit(flag: bool) -> f64 {
    f64::from(u8::from(flag))
}

#[test]
fn each_function_does_what_it_does_to_a_number() {
    type Plain = fn(f64) -> f64;
    let cases: &[(Body, Plain)] = &[
        (|x| (x + 1) * (x - 0.5) / 4_usize, |x| (x + 1.0) * (x - 0.5) / 4.0),
        (|x| 0.1 - x * (2_i64 / (0.5_f32 + x * x)), |x| 0.1 - x * (2.0 / (0.5 + x * x))),
        (|x| -x % 1.5, |x| -x % 1.5),
        (|x| x.abs() + x.sign() + x.relu(), |x| x.abs() + bit(x > 0.0) - bit(x < 0.0) + x.max(0.0)),
        (Expr::square, |x| x * x),
        (Expr::sqrt, f64::sqrt),
        (Expr::rsqrt, |x| 1.0 / x.sqrt()),
        (Expr::recip, f64::recip),
        (Expr::exp, f64::exp),
        (Expr::exp2, f64::exp2),
        (Expr::exp_m1, f64::exp_m1),
        (Expr::ln, f64::ln),
        (Expr::ln_1p, f64::ln_1p),
        (Expr::sin, f64::sin),
        (Expr::cos, f64::cos),
        (Expr::tan, f64::tan),
        (Expr::tanh, f64::tanh),
        (Expr::erf, Real::erf),
        (Expr::sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Expr::silu, |x| x / (1.0 + (-x).exp())),
        (Expr::softplus, |x| x.exp().ln_1p()),
        (Expr::gelu, |x| x * 0.5 * (1.0 + Real::erf(x / 2_f64.sqrt()))),
        (Expr::floor, f64::floor),
        (Expr::ceil, f64::ceil),
        (Expr::round, f64::round_ties_even),
        (|x| x.pow(3) + x.abs().pow(x), |x| x.powi(3) + x.abs().powf(x)),
        (|x| x.maximum(1) + x.minimum(-x), |x| x.max(1.0) + x.min(-x)),
        (|x| x.clamp(-1, 1.5), |x| x.clamp(-1.0, 1.5)),
        (|x| x.clamp(x * 0.5, 3), |x| x.max(x * 0.5).min(3.0)),
        (|x| (x.gt(0) & x.le(2)).cast(), |x| bit(x > 0.0 && x <= 2.0)),
        (|x| (x.lt(-1) | x.ge(4)).cast(), |x| bit(!(-1.0..4.0).contains(&x))),
        (|x| (x.eq(2) ^ !x.ne(0) ^ true).cast(), |x| bit(x != 2.0 && x != 0.0)),
        (
            |x| x.ln().is_nan().select(1, x.ln().is_infinite().select(2.0, x)),
            |x| {
                if x < 0.0 {
                    1.0
                } else if x == 0.0 {
                    2.0
                } else {
                    x
                }
            },
        ),
        (
            |x| (x.cast::<i32>() / 2 + 7 % (x.cast::<i32>() + 5)).cast_like(x),
            |x| f64::from(x as i32 / 2 + 7 % (x as i32 + 5)),
        ),
        (|x| x.erase().exp().typed(), f64::exp),
        (|x| Clip.of(x, None, Some(Expr::scalar(1))), |x| x.min(1.0)),
    ];
    let mut faults = Vec::new();
    for (row, &(body, function)) in cases.iter().enumerate() {
        let wanted: Vec<_> = X.as_flattened().iter().copied().map(function).collect();
        faults.extend(fault(body, &[2, 3], &wanted).map(|fault| format!("row {row}: {fault}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn each_method_along_axes_has_its_values() {
    let total = 0.5_f64.exp() + 4_f64.exp();
    let cases: &[(Body, &[usize], &[f64])] = &[
        (|x| x.sum(-1), &[2, 1], &[1.5, 1.5]),
        (|x| x.sum([0, 1]), &[1, 1], &[3.0]),
        (|x| x.sum([]), &[2, 3], X.as_flattened()),
        (|x| x.mean(..).squeeze(..), &[], &[0.5]),
        (|x| x.prod(0), &[1, 3], &[2.0, 0.0, -5.0]),
        (|x| x.max(1) - x.min(1), &[2, 1], &[3.0, 6.5]),
        (|x| x.var(1), &[2, 1], &[1.5, 21.5 / 3.0]),
        (|x| x.norm(1).square(), &[2, 1], &[5.25, 22.25]),
        (|x| x.logsumexp(0).slice(1, ..1), &[1, 1], &[total.ln()]),
        (|x| x.softmax(0).slice(1, ..=0), &[2, 1], &[0.5_f64.exp() / total, 4_f64.exp() / total]),
        (|x| x.log_softmax(0).slice(1, 0..1), &[2, 1], &[0.5 - total.ln(), 4.0 - total.ln()]),
        (|x| (x.argmax(1) * 10 + x.argmin(1)).cast(), &[2, 1], &[21.0, 2.0]),
        (|x| x.cumsum(-1), &[2, 3], &[0.5, -0.5, 1.5, 4.0, 4.0, 1.5]),
        (|x| x.gt(1).any(0).cast(), &[1, 3], &[1.0, 0.0, 1.0]),
        (|x| x.gt(0).all(0).cast(), &[1, 3], &[1.0, 0.0, 0.0]),
        (|x| x.matmul(x.t()), &[2, 2], &[5.25, -3.0, -3.0, 22.25]),
        (|x| einsum("ij,ij->i", &[x, x]), &[2], &[5.25, 22.25]),
        (|x| x.unsqueeze(0).permute([-1, 0, 1]), &[3, 1, 2], &[0.5, 4.0, -1.0, 0.0, 2.0, -2.5]),
        (|x| x.reshape([3, -1]), &[3, 2], X.as_flattened()),
        (|x| x.reshape_like(x.t()), &[3, 2], X.as_flattened()),
        (|x| x.flatten(0, -1).unflatten(0, [-1, 1, 2]), &[3, 1, 2], X.as_flattened()),
        (|x| x.max(1).expand([1, 2]), &[2, 2], &[2.0, 2.0, 4.0, 4.0]),
        (|x| x.max(0).expand_like(x), &[2, 3], &[4.0, 0.0, 2.0, 4.0, 0.0, 2.0]),
        (|x| x.slice(-1, -2..=-1), &[2, 2], &[-1.0, 2.0, 0.0, -2.5]),
        (|x| x.slice(-1, 5..), &[2, 0], &[]),
        (|x| x.slice_by(1, .., 2), &[2, 2], &[0.5, 2.0, 4.0, -2.5]),
        (|x| x.halves(0).1, &[1, 3], &X[1]),
        (|x| concat(&[x.chunks::<3>(1)[2], x.sum(1)], -1), &[2, 2], &[2.0, 1.5, -2.5, 1.5]),
        (|x| x.pick(1, Expr::<i64>::constant([2_i64, 0])), &[2, 1], &[2.0, 4.0]),
        (|x| x.pick(0, Expr::<i32>::constant([[1, 0, -1]])), &[1, 3], &[4.0, -1.0, -2.5]),
        (|x| x.take(1, Expr::<i64>::scalar(2)), &[2], &[2.0, -2.5]),
        (
            |x| (x.positions(0) * x.size(-1) + x.positions(-1)).cast(),
            &[2, 3],
            &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0],
        ),
    ];
    let mut faults = Vec::new();
    for (row, &(body, shape, wanted)) in cases.iter().enumerate() {
        faults.extend(fault(body, shape, wanted).map(|fault| format!("row {row}: {fault}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
