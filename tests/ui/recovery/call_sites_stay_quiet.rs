use opweave::prelude::*;

#[op(domain = "com.example", elementwise, gard = auto)]
fn leaky<T: Real>(x: T, #[attr(default = 0.1)] alpha: f32) -> T {
    x.maximum(x * T::of(alpha))
}

#[op(domain = "com.example", composite)]
fn leak_more<T: Float>(g: &mut Graph, x: Value<T>) -> Result<Value<T>> {
    let x = Leaky { alpha: leaky(0.5, 1.0) }.apply(g, x)?;
    let x = LeakyInplace::default().apply(g, x)?;
    opweave::eval(Leaky::default(), [[1.0f32]])?;
    Leaky.apply(g, x)
}

fn leaky_infer(op: &Leaky, infer: &mut Infer) -> Result<()> {
    infer.set_shape("y", [op.alpha as usize])
}

fn main() {}
