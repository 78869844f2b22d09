//! The settings of an op, as the keywords of `OpSettings`.

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error;
use crate::ir::NodeSettings;
use crate::python::convert::enums::Member;
use crate::python::errors::Placed;

macro_rules! keywords {
    ($($plain:ident),*; $($keyword:ident = $member:ident),*) => {
        const KEYWORDS: &[&str] = &[$(stringify!($plain),)* $(stringify!($keyword)),*];

        fn set(settings: &mut NodeSettings, keyword: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
            match keyword {
                $(stringify!($plain) => settings.$plain = value.extract()?,)*
                $(stringify!($keyword) => settings.$member = value.extract::<Member<_>>()?.0,)*
                _ => {
                    let help = format!("the settings are {}", KEYWORDS.join(", "));
                    let error = error!("there is no such setting").with_help(help);
                    return Err(error.suggest(keyword, KEYWORDS.iter().copied()).into());
                }
            }
            Ok(())
        }

        pub(super) fn to_dict(py: Python<'_>, settings: NodeSettings) -> PyResult<Bound<'_, PyDict>> {
            let dict = PyDict::new(py);
            $(dict.set_item(stringify!($plain), settings.$plain)?;)*
            $(dict.set_item(stringify!($keyword), Member(settings.$member))?;)*
            Ok(dict)
        }
    };
}

keywords! {
    schedule_priority, inplace_priority, excluded_patterns, virtual_graph, execution_phase, pipeline_stage;
    tile_set = tile_set, execution_context = context, recompute = recompute
}

pub(super) fn change(settings: &mut NodeSettings, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
    keywords.into_iter().flatten().try_for_each(|(keyword, value)| {
        set(settings, keyword.extract()?, &value).of(value.py(), || format!("the setting `{keyword}`"))
    })
}
