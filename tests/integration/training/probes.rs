//! Ops that call a test back from the middle of a run, in the forward pass and in the backward pass.

use std::sync::{Arc, Mutex};

use opweave::prelude::*;

type Hook = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// By the `id` of the ops that call them.
static HOOKS: Mutex<Vec<Option<Hook>>> = Mutex::new(Vec::new());

fn call(id: usize) -> Result<()> {
    let hook = HOOKS.lock().unwrap()[id].clone();
    hook.map_or(Ok(()), |hook| hook())
}

/// `x` itself. It declares no error, so its hook can only cancel, watch or panic.
#[op(domain = "test.training", private, grad = watch_gradient)]
fn watch(_x: InOut<f32>, #[attr] id: usize) {
    call(id).unwrap();
}

fn watch_gradient(op: &Watch, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", op.clone().apply(g, node.gradient("x")?)?)
}

/// `x` itself, or the error of its hook.
#[op(domain = "test.training", private, grad = refuse_gradient)]
fn refuse(_x: InOut<f32>, #[attr] id: usize) -> Result<()> {
    call(id)
}

fn refuse_gradient(op: &Refuse, g: &mut Graph, node: &mut Backward) -> Result<()> {
    node.set("x", op.clone().apply(g, node.gradient("x")?)?)
}

/// The nodes of one test.
#[derive(Clone, Copy)]
pub struct Probe {
    id: usize,
    can_fail: bool,
}

impl Probe {
    pub fn new(can_fail: bool) -> Self {
        let mut hooks = HOOKS.lock().unwrap();
        hooks.push(None);
        Self { id: hooks.len() - 1, can_fail }
    }

    pub fn apply(self, g: &mut Graph, x: Value) -> Result<Value> {
        let Self { id, can_fail } = self;
        let op: Operator = if can_fail { Refuse { id }.into() } else { Watch { id }.into() };
        Ok(g.apply(op, &[Some(x)], 1)?[0])
    }

    /// Does `work`, during which each of the nodes calls `hook` with the number of calls so far.
    pub fn during<R>(
        self,
        hook: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
        work: impl FnOnce() -> R,
    ) -> (R, usize) {
        let calls = Arc::new(Mutex::new(0));
        let counter = calls.clone();
        HOOKS.lock().unwrap()[self.id] = Some(Arc::new(move || {
            let number = {
                let mut calls = counter.lock().unwrap();
                *calls += 1;
                *calls - 1
            };
            hook(number)
        }));
        let result = work();
        HOOKS.lock().unwrap()[self.id] = None;
        (result, *calls.lock().unwrap())
    }
}
