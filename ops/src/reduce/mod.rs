//! Ops that combine the elements along axes: reductions, running totals, softmax and the losses.

mod cumulative;
mod export;
mod kernel;
mod lanes;
mod loss;
mod position;
mod softmax;
mod standard;
mod sum;

pub use cumulative::{CumProd, CumProdInplace, CumSum, CumSumInplace, LogCumSumExp, LogCumSumExpInplace};
pub(crate) use kernel::{Fold, ReduceRun, reduce};
pub(crate) use lanes::{Lanes, declare_rows};
pub use loss::{LossReduction, NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss};
pub use position::{ArgMax, ArgMin, Hardmax, HardmaxInplace};
pub use softmax::{LogSoftmax, LogSoftmaxInplace, Softmax, SoftmaxInplace};
pub use standard::{
    ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ReduceMax, ReduceMean, ReduceMin, ReduceProd,
    ReduceSum, ReduceSumSquare,
};
pub(crate) use sum::means;
