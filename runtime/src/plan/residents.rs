//! A plan as it is run while some of the weights that it streams are resident.

use super::{Home, Plan};
use crate::Result;
use crate::tensor::{Tensor, TensorInfo};

impl Plan {
    /// The plan without these loads, which are in ascending order. What they would have filled are constants.
    /// It is for a user to read, and cannot be run.
    pub(crate) fn without_loads(&self, loads: &[usize]) -> Result<Self> {
        let mut plan = self.clone();
        for &load in loads {
            for target in self.steps[load].work.written() {
                let buffer = &mut plan.buffers[target.buffer];
                let info = TensorInfo::new(target.dtype, target.layout.shape());
                buffer.home = Home::Constant(Tensor::placeholder(info)?);
            }
        }
        let is_kept = |step: &usize| loads.binary_search(step).is_err();
        plan.steps = (0..self.steps.len()).filter(is_kept).map(|step| self.steps[step].clone()).collect();
        // A load's place goes to the step after it.
        let moved = |step: usize| step - loads.partition_point(|&load| load < step);
        for life in plan.buffers.values_mut().filter_map(|buffer| buffer.life.as_mut()) {
            *life = (moved(life.0), moved(life.1));
        }
        plan.floor_bytes = plan.live_bytes().into_iter().max().unwrap_or(0);
        Ok(plan)
    }
}
