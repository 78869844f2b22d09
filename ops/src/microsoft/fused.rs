//! Convolutions and products to which onnxruntime's optimiser has joined what follows them.

use opweave::error;
use opweave::prelude::*;

use super::{FusedMatMul, MICROSOFT};
use crate::compose::layers::{channels_first, channels_last};
use crate::sampling::samples;
use crate::{
    AutoPad, Conv, Elu, Expr, Gemm, HardSigmoid, HardSwish, LeakyRelu, MaxPool, Selu, Softsign,
    ThresholdedRelu,
};

/// The op of this name, with its parameters in the order of the alphabet, or a `Clip`'s limits.
fn activate<T: Float>(x: Expr<T>, name: &str, parameters: [Option<f32>; 3]) -> Result<Expr<T>> {
    let required = |index: usize| {
        parameters[index].ok_or_else(|| error!(Attribute: "the activation {name} lacks a parameter"))
    };
    let any = x.erase();
    Ok(match name {
        "" => x,
        "Relu" => x.relu(),
        "Tanh" => x.tanh(),
        "Sigmoid" => x.sigmoid(),
        "Softplus" => x.softplus(),
        "Softsign" => Softsign.of(any).typed(),
        "HardSwish" => HardSwish.of(any).typed(),
        "Clip" => x.clamp(required(0)?, required(1)?),
        "Elu" => Elu { alpha: required(0)? }.of(any).typed(),
        "LeakyRelu" => LeakyRelu { alpha: required(0)? }.of(any).typed(),
        "ThresholdedRelu" => ThresholdedRelu { alpha: required(0)? }.of(any).typed(),
        "HardSigmoid" => HardSigmoid { alpha: required(0)?, beta: required(1)? }.of(any).typed(),
        "Selu" => Selu { alpha: required(0)?, gamma: required(2)? }.of(any).typed(),
        "ScaledTanh" => (x * required(1)?).tanh() * required(0)?,
        "ParametricSoftplus" => (x * required(1)?).softplus() * required(0)?,
        _ => bail!(Unsupported: "the activation {name:?} is not implemented"),
    })
}

/// An activation of `Conv` plus `z`.
#[op(domain = MICROSOFT, composite, overridable, private, samples = conv_samples)]
fn fused_conv<T: Float>(
    x: Expr<T>,
    w: Expr<T>,
    b: Option<Expr<T>>,
    z: Option<Expr<T>>,
    #[attr(default = "")] activation: &str,
    #[attr(default = &[])] activation_params: &[f32],
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr] dilations: Option<&[usize]>,
    #[attr(default = 1)] group: usize,
    #[attr] kernel_shape: Option<&[usize]>,
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Expr<T>> {
    let [dilations, kernel_shape, pads, strides] =
        [dilations, kernel_shape, pads, strides].map(|list| list.map(<[_]>::to_vec));
    let y = Conv { auto_pad, dilations, group, kernel_shape, pads, strides }.of(x, w, b);
    activate(z.map_or(y, |z| y + z), activation, [0, 1, 2].map(|index| activation_params.get(index).copied()))
}

/// An activation of `Gemm`.
#[op(domain = MICROSOFT, composite, overridable, private, samples = gemm_samples)]
fn fused_gemm<T: Float>(
    a: Expr<T>,
    b: Expr<T>,
    c: Option<Expr<T>>,
    #[attr(default = "")] activation: &str,
    #[attr] activation_alpha: Option<f32>,
    #[attr] activation_beta: Option<f32>,
    #[attr] activation_gamma: Option<f32>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(default = 1.0)] beta: f32,
    #[attr(name = "transA", default = false)] trans_a: bool,
    #[attr(name = "transB", default = false)] trans_b: bool,
) -> Result<Expr<T>> {
    let y = Gemm { alpha, beta, trans_a, trans_b }.of(a, b, c);
    activate(y, activation, [activation_alpha, activation_beta, activation_gamma])
}

/// The older name of `FusedMatMul`.
#[op(domain = MICROSOFT, composite, overridable, private, samples = product_samples)]
fn transpose_mat_mul<T: Float>(
    a: Expr<T>,
    b: Expr<T>,
    #[attr(default = 1.0)] alpha: f32,
    #[attr(name = "transA", default = false)] trans_a: bool,
    #[attr(name = "transB", default = false)] trans_b: bool,
) -> Expr<T> {
    FusedMatMul { alpha, trans_a, trans_b, ..Default::default() }.of(a, b)
}

/// `MaxPool`, with the channels last.
#[op(domain = MICROSOFT, composite, overridable, private, types(T = [u8, i8]), samples = pool_samples)]
fn nhwc_max_pool<T: Int>(
    g: &mut Graph,
    x: Value<T>,
    #[attr(default = AutoPad::NotSet)] auto_pad: AutoPad,
    #[attr(default = false)] ceil_mode: bool,
    #[attr] dilations: Option<&[usize]>,
    #[attr] kernel_shape: &[usize],
    #[attr] pads: Option<&[usize]>,
    #[attr] strides: Option<&[usize]>,
) -> Result<Value<T>> {
    let [dilations, pads, strides] = [dilations, pads, strides].map(|list| list.map(<[_]>::to_vec));
    let kernel_shape = kernel_shape.to_vec();
    let pool = MaxPool { auto_pad, ceil_mode, dilations, kernel_shape, pads, storage_order: false, strides };
    let x = channels_first(g, x.erase())?;
    let y = g.apply(pool, &[Some(x)], 1)?[0];
    Ok(channels_last(g, y)?.assume())
}

fn pool() -> NhwcMaxPool {
    NhwcMaxPool {
        auto_pad: AutoPad::NotSet,
        ceil_mode: false,
        dilations: None,
        kernel_shape: vec![2, 2],
        pads: None,
        strides: None,
    }
}

samples! {
    conv_samples: FusedConv { activation: "Tanh".into(), ..Default::default() } => random([1, 2, 3, 3]).random([2, 2, 2, 2]).random([2]).random([1, 2, 2, 2]);
    gemm_samples: FusedGemm { activation: "Sigmoid".into(), ..Default::default() } => random([2, 3]).random([3, 2]).random([2]);
    product_samples: TransposeMatMul { trans_a: true, ..Default::default() } => random([3, 2]).random([3, 4]);
    pool_samples: pool() => random([1, 3, 3, 2]);
}
