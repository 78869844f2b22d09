//! Classical machine learning: the domain `ai.onnx.ml`.

mod categories;
mod features;
mod linear;
mod maps;
mod scores;
mod svm;
mod trees;

pub use categories::{CategoryMapper, LabelEncoder, OneHotEncoder};
pub use features::{
    ArrayFeatureExtractor, Binarizer, FeatureVectorizer, Imputer, Normalizer, RowNormKind, Scaler,
};
pub use linear::{LinearClassifier, LinearRegressor};
pub use maps::{CastMap, CastMapType, DictVectorizer, MapForm, ZipMap};
pub use scores::PostTransform;
pub use svm::{SvmClassifier, SvmKernel, SvmRegressor};
pub use trees::{Aggregate, TreeEnsemble, TreeEnsembleClassifier, TreeEnsembleRegressor};

const ML: &str = "ai.onnx.ml";
