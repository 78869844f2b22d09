//! The functions that a recurrent layer's attributes can name.

use opweave::error;
use opweave::ir::{AttrKind, AttrValue};
use opweave::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Relu,
    Tanh,
    Sigmoid,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus,
}

/// Each function's name, and the defaults of the parameters that it takes: none, alpha, or alpha and beta.
const FUNCTIONS: [(&str, Function, &[f32]); 11] = [
    ("Relu", Function::Relu, &[]),
    ("Tanh", Function::Tanh, &[]),
    ("Sigmoid", Function::Sigmoid, &[]),
    ("Affine", Function::Affine, &[1.0, 0.0]),
    ("LeakyRelu", Function::LeakyRelu, &[0.01]),
    ("ThresholdedRelu", Function::ThresholdedRelu, &[1.0]),
    ("ScaledTanh", Function::ScaledTanh, &[1.0, 1.0]),
    ("HardSigmoid", Function::HardSigmoid, &[0.2, 0.5]),
    ("Elu", Function::Elu, &[1.0]),
    ("Softsign", Function::Softsign, &[]),
    ("Softplus", Function::Softplus, &[]),
];

/// A function with its alpha and beta.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Activation(Function, [f32; 2]);

/// The activations of one direction of a layer. As an attribute, each is its number, alpha and beta.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Activations(pub(super) Vec<Activation>);

impl Activation {
    /// Reads a layer's attributes. Each function that has a parameter takes the next from that list.
    pub(super) fn list<'a>(
        names: impl Iterator<Item = &'a str>,
        [alphas, betas]: [&[f32]; 2],
    ) -> Result<Vec<Self>> {
        let mut given = [alphas.iter(), betas.iter()];
        let read = |name: &str| {
            let known = FUNCTIONS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
            let &(_, function, defaults) = known.ok_or_else(|| {
                let help = format!("choose from {}", FUNCTIONS.map(|(name, ..)| name).join(", "));
                error!(Attribute: "there is no activation {name:?}").with_help(help)
            })?;
            let mut parameters = [0.0; 2];
            for ((parameter, default), given) in parameters.iter_mut().zip(defaults).zip(&mut given) {
                *parameter = *given.next().unwrap_or(default);
            }
            Ok(Self(function, parameters))
        };
        names.map(read).collect()
    }

    /// Applies the function to each value, after limiting its magnitude to `clip`.
    pub(super) fn apply<T: Float>(self, values: &mut [T], clip: Option<f32>) {
        #[inline(always)]
        fn map<T: Copy>(values: &mut [T], function: impl Fn(T) -> T) {
            values.iter_mut().for_each(|value| *value = function(*value));
        }
        if let Some(limit) = clip.map(T::of) {
            map(values, |x| x.clip(-limit, limit));
        }
        let [alpha, beta] = self.1.map(T::of);
        match self.0 {
            Function::Tanh => vectorize(
                #[inline(always)]
                || map(values, T::tanh),
            ),
            Function::Sigmoid => vectorize(
                #[inline(always)]
                || map(values, T::sigmoid),
            ),
            Function::Relu => map(values, |x| x.maximum(T::ZERO)),
            Function::Affine => map(values, |x| alpha * x + beta),
            Function::LeakyRelu => map(values, |x| if x < T::ZERO { alpha * x } else { x }),
            Function::ThresholdedRelu => map(values, |x| if x > alpha { x } else { T::ZERO }),
            Function::ScaledTanh => map(values, |x| alpha * (beta * x).tanh()),
            Function::HardSigmoid => map(values, |x| (alpha * x + beta).clip(T::ZERO, T::ONE)),
            Function::Elu => map(values, |x| if x < T::ZERO { alpha * x.exp_m1() } else { x }),
            Function::Softsign => map(values, |x| x / (T::ONE + x.abs())),
            Function::Softplus => map(values, |x| x.maximum(T::ZERO) + (-x.abs()).exp().ln_1p()),
        }
    }

    /// Multiplies each gradient by the slope at `x`, where [`apply`](Self::apply) gives `y`.
    pub(super) fn chain<T: Float>(self, x: &[T], y: &[T], clip: Option<f32>, gradients: &mut [T]) {
        #[inline(always)]
        fn scale<T: Float>(gradients: &mut [T], x: &[T], y: &[T], limit: T, slope: impl Fn(T, T) -> T) {
            for ((gradient, &x), &y) in gradients.iter_mut().zip(x).zip(y) {
                *gradient = if x.abs() > limit { T::ZERO } else { *gradient * slope(x, y) };
            }
        }
        let limit = T::of(clip.unwrap_or(f32::INFINITY));
        let [alpha, beta] = self.1.map(T::of);
        let only_if = |is_sloped: bool, slope: T| if is_sloped { slope } else { T::ZERO };
        match self.0 {
            Function::Tanh => scale(gradients, x, y, limit, |_, y| T::ONE - y * y),
            Function::Sigmoid => scale(gradients, x, y, limit, |_, y| y * (T::ONE - y)),
            Function::Relu => scale(gradients, x, y, limit, |x, _| only_if(x > T::ZERO, T::ONE)),
            Function::Affine => scale(gradients, x, y, limit, |_, _| alpha),
            Function::LeakyRelu => {
                scale(gradients, x, y, limit, |x, _| if x < T::ZERO { alpha } else { T::ONE })
            }
            Function::ThresholdedRelu => scale(gradients, x, y, limit, |x, _| only_if(x > alpha, T::ONE)),
            Function::ScaledTanh => scale(gradients, x, y, limit, |x, _| {
                let tanh = (beta * x).tanh();
                alpha * beta * (T::ONE - tanh * tanh)
            }),
            Function::HardSigmoid => {
                scale(gradients, x, y, limit, |_, y| only_if(T::ZERO < y && y < T::ONE, alpha))
            }
            Function::Elu => {
                scale(gradients, x, y, limit, |x, y| if x < T::ZERO { y + alpha } else { T::ONE })
            }
            Function::Softsign => scale(gradients, x, y, limit, |x, _| {
                let root = (T::ONE + x.abs()).recip();
                root * root
            }),
            Function::Softplus => scale(gradients, x, y, limit, |x, _| x.sigmoid()),
        }
    }
}

impl Attr for Activations {
    const KIND: AttrKind = AttrKind::Floats;

    fn from_value(value: &AttrValue) -> Result<Self> {
        let numbers = Vec::<f32>::from_value(value)?;
        let read = |triple: &[f32]| match (FUNCTIONS.get(triple[0] as usize), triple) {
            (Some(&(_, function, _)), &[_, alpha, beta]) => Ok(Activation(function, [alpha, beta])),
            _ => bail!(Attribute: "{triple:?} is not an activation's number, alpha and beta"),
        };
        numbers.chunks(3).map(read).collect::<Result<_>>().map(Self)
    }

    fn to_value(&self) -> Option<AttrValue> {
        let numbers =
            |&Activation(function, [alpha, beta]): &Activation| [function as u8 as f32, alpha, beta];
        self.0.iter().flat_map(numbers).collect::<Vec<_>>().to_value()
    }
}
