//! Ops that compute each element of their output from the same position of their inputs.

mod activation;
mod arithmetic;
mod bitwise;
mod by_output;
mod functions;
mod legacy;
mod logic;
mod power;
mod singular;
mod variadic;

pub use activation::{
    Celu, CeluInplace, Elu, EluInplace, GeGlu, Gelu, GeluApproximation, GeluInplace, HardSigmoid,
    HardSigmoidInplace, HardSwish, HardSwishInplace, LeakyRelu, LeakyReluInplace, Mish, MishInplace, PRelu,
    PReluInplace, Relu, ReluInplace, Selu, SeluInplace, Shrink, Sigmoid, SigmoidInplace, Softplus,
    SoftplusInplace, Softsign, SoftsignInplace, SwiGlu, Swish, SwishInplace, ThresholdedRelu,
    ThresholdedReluInplace,
};
pub use arithmetic::{
    Abs, AbsInplace, Add, AddInplace, Clip, ClipInplace, Div, DivInplace, Mod, ModInplace, Mul, MulInplace,
    Neg, NegInplace, Sign, SignInplace, Sub, SubInplace,
};
pub use bitwise::{
    BitShift, BitShiftInplace, BitwiseAnd, BitwiseAndInplace, BitwiseNot, BitwiseNotInplace, BitwiseOr,
    BitwiseOrInplace, BitwiseXor, BitwiseXorInplace, ShiftDirection,
};
pub use functions::{
    Acos, AcosInplace, Acosh, AcoshInplace, Asin, AsinInplace, Asinh, AsinhInplace, Atan, AtanInplace, Atanh,
    AtanhInplace, Ceil, CeilInplace, Cos, CosInplace, Cosh, CoshInplace, Erf, ErfInplace, Exp, ExpInplace,
    Expm1, Expm1Inplace, Floor, FloorInplace, Log, Log1p, Log1pInplace, LogInplace, Reciprocal,
    ReciprocalInplace, Round, RoundInplace, Sin, SinInplace, Sinh, SinhInplace, Sqrt, SqrtInplace, Tan,
    TanInplace, Tanh, TanhInplace,
};
pub use logic::{
    And, AndInplace, Equal, Greater, GreaterOrEqual, IsInf, IsNan, Less, LessOrEqual, Not, NotInplace, Or,
    OrInplace, Where, Xor, XorInplace,
};
pub(crate) use power::HalfPower;
pub use power::Pow;
pub(crate) use singular::{NormRoot, Ties, Weigh};
pub use variadic::{Max, Mean, Min, Sum};
