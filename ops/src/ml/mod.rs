//! ONNX's two lesser domains: feature preparation, and one step of an optimizer.

mod features;
mod training;

pub use features::{ArrayFeatureExtractor, Binarizer, LabelEncoder};

const ML: &str = "ai.onnx.ml";
const TRAINING: &str = "ai.onnx.preview.training";
