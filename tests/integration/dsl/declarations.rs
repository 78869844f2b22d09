//! What the macro tells the runtime: definitions, attributes and registration.

use opweave::ir::{Arity, AttrValue, Attributes, Form, Gradient, Op, PortKind, Registry};
use opweave::prelude::*;

use super::elementwise::{Choose, Convert, Leaky, Plus};
use super::kernels::{Affine, Noise, Repeat, Restore, Save, Weigh};
use super::structure::{Deal, LeakTwice};
use super::{DOMAIN, check, strings};

#[derive(Attr, Clone, Copy, Debug, PartialEq)]
enum Padding {
    SameUpper,
    #[attr(name = "NOTSET")]
    Explicit,
}

/// Describes its attributes.
///
/// In one string.
#[op(domain = DOMAIN, name = "Describe", since = [3, 5], until = 6, private, grad = no_gradient, samples = samples)]
fn describe_v3(
    /// How to pad.
    #[attr(default = Padding::SameUpper)]
    padding: Padding,
    #[attr(default = true, name = "transA")] transpose: bool,
    #[attr(default = -1)] axis: i64,
    #[attr(default = &[1, 2])] sizes: &[usize],
    #[attr(default = &[])] weights: &[f32],
    #[attr(default = "x")] label: &str,
    #[attr(default = &["a"])] words: &[String],
    #[attr(default = DataType::U8)] dtype: DataType,
    #[attr] hint: Option<&str>,
    #[attr] table: Option<&Tensor>,
    #[attr] seed: Option<f64>,
    mut text: HostOut<String>,
) -> Result<()> {
    let all =
        (padding, transpose, axis, sizes, weights, label, words, dtype, hint, table.map(Tensor::len), seed);
    text.set([1], vec![format!("{all:?}")])
}

fn no_gradient(_: &DescribeV3, _: &mut Graph, _: &mut Backward) -> Result<()> {
    Ok(())
}

fn samples() -> Result<Vec<Sample>> {
    Ok(vec![Sample::new(DescribeV3::default())])
}

/// Declares an op from inside another macro, whose fragments arrive in invisible groups.
macro_rules! unary {
    ($(#[$doc:meta])* $name:ident, $since:expr, $ty:ty, |$x:ident| $body:block) => {
        $(#[$doc])*
        #[doc = concat!("Its function is `", stringify!($name), "`.")]
        #[op(domain = DOMAIN, since = $since, elementwise, types(T = [$ty]))]
        fn $name<T: Int>($x: T) -> T $body
    };
}

unary!(
    /// Flips bits.
    flip, 4, u8, |x| { !x }
);

#[test]
fn defaults_reach_the_function() {
    check(
        DescribeV3::default(),
        [],
        strings(&[r#"(SameUpper, true, -1, [1, 2], [], "x", ["a"], U8, None, None, None)"#]),
    );
}

#[test]
fn attributes_survive_the_trip_through_a_node() -> Result<()> {
    let op = DescribeV3 {
        padding: Padding::Explicit,
        hint: Some("h".to_owned()),
        table: Some([1, 2].into()),
        ..DescribeV3::default()
    };
    let attributes = op.attributes();
    assert_eq!(attributes.get("padding"), Some(&AttrValue::String("NOTSET".to_owned())));
    assert_eq!((attributes.get("transA"), attributes.get("seed")), (Some(&AttrValue::Int(1)), None));

    let entry = Registry::global()?.find(DOMAIN, "Describe", 6)?;
    assert_eq!(entry.create(&attributes)?.attributes(), attributes);
    assert_eq!(entry.create(&Attributes::new())?.attributes(), DescribeV3::default().attributes());
    let misspelt = Attributes::new().with("padding", &"same_uper".to_owned());
    assert_eq!(entry.create(&misspelt).unwrap_err().help(), Some("did you mean `same_upper`?"));
    Ok(())
}

#[test]
fn the_header_reaches_the_definition() {
    let definition = DescribeV3::default().definition();
    assert_eq!((definition.name, definition.since, definition.until), ("Describe", &[3, 5][..], Some(6)));
    assert_eq!(definition.doc, "Describes its attributes.\n\nIn one string.");
    assert!(definition.private && definition.samples.is_some() && Plus.definition().commutative);
    let padding = &definition.attributes[0];
    assert_eq!((padding.doc, padding.required), ("How to pad.", false));
    assert_eq!(
        padding.default.and_then(|default| default()),
        Some(AttrValue::String("same_upper".to_owned()))
    );

    let gradients =
        [definition, Plus.definition(), Affine.definition()].map(|definition| definition.gradient);
    assert_eq!(gradients, [Gradient::Custom, Gradient::Auto, Gradient::Missing]);
    let forms = [Affine.definition(), Deal.definition(), LeakTwice { alpha: 1.0 }.definition()];
    assert_eq!(forms.map(|op| op.form), [Form::Kernel, Form::View, Form::Composite]);
}

#[test]
fn the_parameters_reach_the_definition() {
    let affine = Affine.definition();
    let inputs: Vec<_> = affine.inputs.iter().map(|port| (port.name, port.kind, port.arity)).collect();
    assert_eq!(
        inputs[..2],
        [("x", PortKind::InOut, Arity::Required), ("bias", PortKind::In, Arity::Optional)]
    );
    assert_eq!((affine.outputs[0].doc, affine.inplace[0].priority), ("The rows.", 3.0));
    assert_eq!((affine.dims, Affine.flops(&[5, 3])), (&["d", "rows"][..], Some(30)));
    assert_eq!([Repeat { times: 4 }.flops(&[3]), Repeat { times: -1 }.flops(&[3])], [Some(12), None]);
    assert!(Choose.definition().inplace.is_empty() && Noise { n: 0 }.definition().random);
    assert!(Weigh.definition().epilogue && Weigh.definition().prepared_from == Some(1));

    let uses = [Save { id: 0 }.definition(), Restore.definition()].map(|op| op.remote.unwrap());
    let uses = uses.map(|remote| (remote.writes, remote.id, remote.row, remote.like));
    assert_eq!(uses, [(true, Some("buffer"), Some(1), Some(0)), (false, None, None, None)]);
}

#[test]
fn a_bound_gives_the_default_table() {
    let sizes = [Leaky::default().definition(), Plus.definition()].map(|op| op.types[0].allowed.len());
    assert_eq!(sizes, [4, 12]);
    assert_eq!(Convert::default().definition().types[1].attribute, Some("to"));

    #[op(domain = DOMAIN, elementwise)]
    fn every<T: Element>(x: T) -> T {
        x
    }
    let mut allowed = Every.definition().types[0].allowed.to_vec();
    allowed.sort();
    assert_eq!(
        allowed,
        DataType::ALL.iter().copied().filter(|dtype| dtype.size().is_some()).collect::<Vec<_>>()
    );
}

#[test]
fn an_op_can_come_from_another_macro() {
    check(Flip, [[1u8].into()], [254u8]);
    assert_eq!(
        (Flip.definition().since, Flip.definition().doc),
        (&[4][..], "Flips bits.\nIts function is `flip`.")
    );
}

#[test]
fn a_struct_prints_as_its_node_does() {
    assert_eq!(format!("{:?}", Leaky::default()), "Leaky<alpha = 0.25>");
}
