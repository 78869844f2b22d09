//! Prints the book's table of estimates for 1 to 64 replicas. It plans, and runs nothing.

use opweave::prelude::*;
use opweave::{Options, Profile};
use opweave_ops::{Optimizer, Training};
use opweave_tests::network::Network;

const NETWORK: Network = Network { widths: &[1024; 9], batch: 1024 };

fn main() -> Result<()> {
    println!("| Replicas | Stored | Peak | Step | Stored, sharded | Peak, sharded | Step, sharded |");
    println!("|---|---|---|---|---|---|---|");
    for replicas in (0..=6).map(|power| 1 << power) {
        let x = Tensor::zeros(TensorInfo::new(DataType::F32, [NETWORK.batch * replicas, NETWORK.widths[0]]))?;
        let adam = || Training::new(Optimizer::adam(1e-3));
        print!("| {replicas} |");
        for training in [adam(), adam().shard()] {
            let options = Options::default().threads(1).device(Profile::ipu_mk2()).replicas(replicas);
            let plan = NETWORK.start(training.session(options))?.plan([("x", &x), ("y", &x)])?;
            let (memory, mib) = (plan.memory(), |bytes: usize| bytes as f64 / f64::from(1 << 20));
            let (stored, peak) = (mib(memory.weight_bytes + memory.remote_bytes), mib(memory.peak_bytes()));
            print!(" {stored:.1} | {peak:.0} | {:.1} |", 1e3 * plan.estimated_seconds());
        }
        println!();
    }
    Ok(())
}
