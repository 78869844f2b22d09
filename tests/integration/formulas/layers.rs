//! The book's norm, loss and attention, against plain loops.

use opweave::{Session, eval};
use opweave_ops::prelude::*;

use super::listings::{AlibiAttention, GemmaNorm, SmoothedCrossEntropy};
use super::{assert_close, both_ways, open_input, wave};

#[test]
fn the_norm_has_its_values() -> Result<()> {
    // ANCHOR: eval
    let y = eval(GemmaNorm { epsilon: 0.0 }, [[2.0_f32, -2.0], [0.0, 0.5]])?;
    assert_eq!(y, [1.0_f32, -1.5].into());
    // ANCHOR_END: eval

    let (x, w) = (wave(&[3, 5], 0), wave(&[5], 1));
    let scales = w.to_f64s()?;
    let mut wanted = Vec::new();
    for row in x.to_f64s()?.chunks(5) {
        let root = (row.iter().map(|x| x * x).sum::<f64>() / 5.0 + 0.25).sqrt();
        wanted.extend(row.iter().zip(&scales).map(|(x, w)| x / root * (1.0 + w)));
    }
    assert_close(&eval(GemmaNorm { epsilon: 0.25 }, [x, w])?, &wanted, 1e-6);
    Ok(())
}

#[test]
fn the_loss_has_its_values_and_its_gradient() -> Result<()> {
    let (logits, labels) = (wave(&[3, 4], 0), [2_i64, 0, 3]);
    let (mut losses, mut slopes) = (Vec::new(), Vec::new());
    for (row, label) in logits.to_f64s()?.chunks(4).zip(labels) {
        let total: f64 = row.iter().map(|x| x.exp()).sum();
        let share = |class: usize| 0.25 / 4.0 + if class == label as usize { 0.75 } else { 0.0 };
        losses.push((0..4).map(|class| share(class) * (total.ln() - row[class])).sum());
        slopes.extend((0..4).map(|class| row[class].exp() / total - share(class)));
    }

    let g = &mut Graph::new();
    let x = g.input::<f32>("logits", [3, 4])?;
    let classes = g.input::<i64>("labels", [3])?;
    let loss = SmoothedCrossEntropy { smoothing: 0.25 }.apply(g, x, classes)?;
    let gradient = g.gradients(loss, &[x.erase()])?[0];
    g.add_output(loss)?;
    g.add_output(gradient)?;
    for outputs in both_ways(g, &[("logits", logits), ("labels", labels.into())])? {
        assert_eq!(outputs[0].shape(), [3]);
        assert_close(&outputs[0], &losses, 1e-6);
        assert_close(&outputs[1], &slopes, 1e-6);
    }
    Ok(())
}

/// Attention of one batch, with the queries at the end of the keys.
fn attention_by_loops([q, k, v]: [&Tensor; 3], window: usize) -> Result<Vec<f64>> {
    let [heads, queries, d] = q.shape()[1..] else { panic!("there are four axes") };
    let keys = k.shape()[2];
    let [q, k, v] = [q.to_f64s()?, k.to_f64s()?, v.to_f64s()?];
    let mut y = Vec::new();
    for head in 0..heads {
        let slope = 2_f64.powf(-8.0 * (head + 1) as f64 / heads as f64);
        for query in 0..queries {
            let own = query + keys - queries;
            let seen = (own + 1).saturating_sub(window)..own + 1;
            let weight = |key: usize| {
                let term = |i| q[(head * queries + query) * d + i] * k[(head * keys + key) * d + i];
                ((0..d).map(term).sum::<f64>() / (d as f64).sqrt() - slope * (own - key) as f64).exp()
            };
            let total: f64 = seen.clone().map(weight).sum();
            for i in 0..d {
                y.push(seen.clone().map(|key| weight(key) / total * v[(head * keys + key) * d + i]).sum());
            }
        }
    }
    Ok(y)
}

#[test]
fn attention_has_its_values_at_every_length_and_pins_none() -> Result<()> {
    let mut g = Graph::new();
    let [q, k, v] = ["q", "k", "v"].map(|name| open_input(&mut g, name, DataType::F32, &[1, 2, 0, 4]));
    let y = AlibiAttention { window: 3 }.apply(&mut g, q?, k?, v?)?;
    g.output("y", y)?;
    let session = Session::new(g)?;
    for (queries, keys) in [(5, 6), (7, 10), (3, 9), (12, 14), (2, 70)] {
        let [q, k, v] = [wave(&[1, 2, queries, 4], 0), wave(&[1, 2, keys, 4], 1), wave(&[1, 2, keys, 4], 2)];
        let outputs = session.run([("q", &q), ("k", &k), ("v", &v)])?;
        assert_close(&outputs["y"], &attention_by_loops([&q, &k, &v], 3)?, 1e-5);
    }
    assert_eq!(session.compile_counts().templates, 2);
    let infos = ["q", "k", "v"].map(|name| (name, TensorInfo::new(DataType::F32, [1, 2, 6, 4])));
    assert_eq!(session.pins(infos), [""; 0]);
    Ok(())
}

#[test]
fn the_norm_and_the_loss_pin_no_size() -> Result<()> {
    let mut g = Graph::new();
    let x = open_input(&mut g, "x", DataType::F32, &[0, 0])?;
    let w = open_input(&mut g, "w", DataType::F32, &[0])?;
    let labels = open_input(&mut g, "labels", DataType::I64, &[0])?;
    let logits = GemmaNorm::default().apply(&mut g, x, w)?;
    let loss = SmoothedCrossEntropy::default().apply(&mut g, logits, labels)?;
    g.output("loss", loss)?;
    let infos = [
        ("x", TensorInfo::new(DataType::F32, [3, 5])),
        ("w", TensorInfo::new(DataType::F32, [5])),
        ("labels", TensorInfo::new(DataType::I64, [3])),
    ];
    assert_eq!(Session::new(g)?.pins(infos), [""; 0]);
    Ok(())
}

#[test]
fn the_norm_and_the_loss_pass_their_self_test() -> Result<()> {
    opweave::check_ops(&["org.formulas.GemmaNorm", "org.formulas.SmoothedCrossEntropy"])
}

#[test]
fn attention_has_its_gradients() -> Result<()> {
    const STEP: f64 = 1e-6;
    let names = ["q", "k", "v"];
    let shape = [1, 2, 4, 2];
    let values = [0, 1, 2].map(|seed| wave(&shape, seed).to_f64s().unwrap());
    let tensors =
        |values: &[Vec<f64>; 3]| values.each_ref().map(|values| Tensor::new(shape, values).unwrap());
    let total = |input: usize, index: usize, step: f64| -> Result<f64> {
        let mut moved = values.clone();
        moved[input][index] += step;
        Ok(attention_by_loops(tensors(&moved).each_ref(), 3)?.iter().sum())
    };

    let g = &mut Graph::new();
    let [q, k, v] = names.map(|name| g.input::<f64>(name, shape).unwrap().erase());
    let y = AlibiAttention { window: 3 }.apply(g, q, k, v)?;
    for gradient in g.gradients(y, &[q, k, v])? {
        g.add_output(gradient)?;
    }
    let feeds: Vec<_> = names.into_iter().zip(tensors(&values)).collect();
    for outputs in both_ways(g, &feeds)? {
        for (input, gradient) in outputs.iter().enumerate() {
            let slope = |index| Ok((total(input, index, STEP)? - total(input, index, -STEP)?) / (2.0 * STEP));
            assert_close(gradient, &(0..16).map(slope).collect::<Result<Vec<_>>>()?, 1e-7);
        }
    }
    Ok(())
}
