//! Sizes that differ from run to run, so that a graph is compiled once for a family of shapes.
//!
//! The compiler always works with the present shapes. Beside them it writes a [`Tape`]: every computation that led
//! from the inputs' axes to another size, and every fact that a decision relied on. Replaying the tape for other
//! inputs gives their sizes, or shows that the decisions do not hold for them.
//!
//! Nothing is proved. Each computation is also run on *samples*, the shapes of earlier runs. A result that is the
//! same for all of them is taken to be fixed, and two that agree on all of them are taken to be one *term*. Those
//! guesses are checked at every replay, so a wrong one costs another compile, and never a wrong answer.
//!
//! An axis that varies is at least 2, so code that tests a size against 0 or 1 needs to record nothing.

mod layout;
mod number;
mod recorder;
mod size;
mod tape;
mod varying;

pub use layout::SizedLayout;
pub(crate) use layout::TrackedLayout;
pub(crate) use number::{Axes, Number, fixed_axes, product, shape_at};
pub(crate) use recorder::{
    Recording, attribute_pins, derive, derive_if_shapes_are_fixed, input, is_recording, record,
};
pub use size::Size;
pub(crate) use tape::{Freedom, Function, Numbers, Results, Tape};
pub(crate) use varying::{Constant, Contents, MOST_ELEMENTS, Varying, elements, has_few_elements};
