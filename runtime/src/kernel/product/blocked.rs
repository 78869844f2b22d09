//! Cuts a product into tasks, and a task into blocks that fit the cache.

use std::ops::Range;

use super::gemm::scale_and_add;
use super::micro::{Addend, TILE_ROWS, multiply_within};
use super::{Gemm, Panels, WIDEST_PANEL};
use crate::kernel::Backend;
use crate::kernel::tiles::{Cpu, LINE, Parts, Rect, Tile, Tiling, scratch_for, shares, steps};

// The blocks of both operands and of the output share a level-2 cache of 512 KiB.
const MOST_DEPTH: usize = 384;
const MOST_ROWS: usize = 216;
const MOST_COPIED_ROWS: usize = 132;
const OUTPUT_BLOCK: usize = 24 * 1024;
const PACKED_BLOCK: usize = 24 * 1024;
/// The shortest that a task is made, in rows, for the sake of having more.
const LEAST_ROWS: usize = 4 * TILE_ROWS;
const TASKS_PER_THREAD: usize = 4;
/// Blocks of the inner axis that are summed apart first, which keeps the rounding error of a long one small.
const RUN: usize = 64;

/// The most elements in the result of a task.
const LARGEST_TASK: usize = 2 * OUTPUT_BLOCK + MOST_ROWS * WIDEST_PANEL;

/// Elements of scratch that are enough for a thread of any [`Gemm`], for a contract: under 550 KiB.
pub const GEMM_SCRATCH: usize = MOST_COPIED_ROWS * MOST_DEPTH + PACKED_BLOCK + LARGEST_TASK + LINE;

/// `batch` products of `m` by `k` and `k` by `n` matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GemmShape {
    /// How many products there are.
    pub batch: usize,
    /// The rows of each result.
    pub m: usize,
    /// Its columns.
    pub n: usize,
    /// The inner axis.
    pub k: usize,
}

impl GemmShape {
    /// The elements of scratch that are enough for a [`Gemm`] of any operands of these sizes.
    pub fn scratch_len(&self, threads: usize) -> usize {
        scratch_for(threads, self.left_spare() + self.right_spare() + self.totals_spare())
    }

    fn depth(&self) -> Parts {
        Parts::new(self.k, LINE, MOST_DEPTH)
    }

    /// Parts of the inner axis that end at multiples of `grain`, unless those would be longer or far more.
    fn depth_in(&self, grain: usize) -> Parts {
        let usual = self.depth();
        let aligned = Parts::new(self.k, grain.max(1), usual.longest());
        let has_totals = |parts: Parts| parts.count() > RUN;
        let fits =
            grain > LINE && aligned.longest() <= usual.longest() && has_totals(aligned) == has_totals(usual);
        if fits { aligned } else { usual }
    }

    fn left_spare(&self) -> usize {
        self.m.min(MOST_COPIED_ROWS) * self.depth().longest()
    }

    fn right_spare(&self) -> usize {
        self.packed_cols() * self.depth().longest()
    }

    /// Room for the sums of the earlier runs of any task.
    fn totals_spare(&self) -> usize {
        if self.depth().count() > RUN { self.m.saturating_mul(self.n).min(LARGEST_TASK) } else { 0 }
    }

    /// How many columns are packed at a time.
    fn packed_cols(&self) -> usize {
        Parts::new(self.n, WIDEST_PANEL, PACKED_BLOCK / self.depth().longest().max(1)).longest()
    }

    /// Whether threads do better to take rows than columns. With rows, each reads all of the right operand, and packs it
    /// if need be. With columns, the left one and the result pass between their caches.
    fn divides_rows(&self, is_packed: bool) -> bool {
        let Self { m, n, k, .. } = *self;
        m > n || is_packed && m.saturating_mul(k.saturating_add(n)) > k.saturating_mul(n)
    }

    /// How the rows and the columns of each result are shared among tasks.
    fn tasks(&self, threads: usize, copies_left: bool, divides_rows: bool) -> (Parts, Parts) {
        let most_rows = if copies_left { MOST_COPIED_ROWS } else { MOST_ROWS };
        // Every task of a row of tasks would copy the same rows, so those are made wide.
        let area = if copies_left { 2 * OUTPUT_BLOCK } else { OUTPUT_BLOCK };
        // Small weights stay in cache for the next task, which can then be short and of full width.
        let small = self.k.saturating_mul(self.n) <= 2 * PACKED_BLOCK;
        let most_rows = if small { (area / self.n).clamp(LEAST_ROWS, most_rows) } else { most_rows };
        let mut rows = Parts::new(self.m, TILE_ROWS, most_rows);
        let mut cols =
            Parts::new(self.n, WIDEST_PANEL, (area / rows.longest()).next_multiple_of(WIDEST_PANEL));
        let wanted = if copies_left { threads } else { threads * TASKS_PER_THREAD };
        loop {
            let tasks = self.batch * rows.count() * cols.count();
            if threads == 1
                || tasks >= 4 * TASKS_PER_THREAD * threads
                || tasks >= wanted && tasks.is_multiple_of(threads)
            {
                return (rows, cols);
            }
            match (rows.finer(LEAST_ROWS), cols.finer(WIDEST_PANEL)) {
                (Some(finer), _) if divides_rows => rows = finer,
                (_, Some(finer)) => cols = finer,
                (Some(finer), None) if !tasks.is_multiple_of(threads) => rows = finer,
                _ => return (rows, cols),
            }
        }
    }
}

impl Gemm<'_> {
    pub(super) fn run_blocks(
        &self,
        shape: GemmShape,
        cpu: Cpu<'_>,
        c: &mut [f32],
        stride: usize,
        scratch: &mut [f32],
    ) {
        let GemmShape { batch, m, n, k } = shape;
        // With few rows the time goes in reading the right operand, not in multiplying.
        let cpu = cpu.for_work(&[batch, m.max(TILE_ROWS), n, k]);
        let left_spare = if self.a.copies() { shape.left_spare() } else { 0 };
        let is_packed = self.b.packed(cpu.backend, 0).is_some();
        let right_spare = if is_packed { 0 } else { shape.right_spare() };
        let shares_rows = shape.divides_rows(is_packed);
        let (rows, cols) = shape.tasks(cpu.pool.threads(), self.a.copies(), shares_rows);
        let tiling = Tiling { matrices: [1, batch], rows, cols, shares_rows };
        let [apart, bias_apart] = self.distances(shape, stride);

        let spare = shares(scratch, left_spare + right_spare + shape.totals_spare());
        tiling.for_each(cpu.pool, (c, [0, apart, stride]), spare, |spare, task, block, mut tile| {
            let bias = self.bias.map(|bias| &bias[block.matrix * bias_apart + block.cols.start..]);
            let next = tiling.after(task);
            let (left, rest) = spare.split_at_mut(left_spare);
            let (right, totals) = rest.split_at_mut(right_spare);
            self.compute(cpu.backend, &block, &next, bias, &mut tile, [left, right, totals]);
            tile.finish(self.epilogue);
        });
    }

    fn compute(
        &self,
        backend: Backend,
        &Rect { matrix, ref rows, ref cols }: &Rect,
        next: &Rect,
        bias: Option<&[f32]>,
        c: &mut Tile<'_>,
        [left_spare, right_spare, totals]: [&mut [f32]; 3],
    ) {
        let shape = self.shape();
        let packed = self.b.packed(backend, matrix);
        // A few rows fit the cache at any depth, and whole panels are then read as one stream.
        let streams = packed.is_some() && !self.a.copies() && rows.len() <= TILE_ROWS;
        let depths =
            if streams { Parts::new(shape.k, LINE, 8 * MOST_DEPTH) } else { shape.depth_in(self.b.grain()) };
        // The factor and the bias wait for the whole sum, or a large bias would round each part of it away.
        let is_one_step = depths.count() == 1;
        let finish = if is_one_step { (self.alpha, self.limits) } else { (1.0, None) };
        let totals = &mut totals[..if depths.count() > RUN { rows.len() * cols.len() } else { 0 }];
        totals.fill(0.0);
        for (step, depth) in depths.iter().enumerate() {
            if step > 0 && step % RUN == 0 {
                for (totals, run) in totals.chunks_exact_mut(cols.len()).zip(c.rows()) {
                    scale_and_add(totals, 1.0, Some(run));
                }
            }
            let a =
                self.a.read(backend, Rect { matrix, rows: rows.clone(), cols: depth.clone() }, left_spare);
            let at_once = if packed.is_some() { cols.len() } else { shape.packed_cols() };
            for part in steps(0..cols.len(), at_once) {
                let right = |matrix, step, cols: &Range<usize>, skip: usize| Rect {
                    matrix,
                    rows: depths.part(step),
                    cols: cols.start + skip..cols.end.min(cols.start + skip + at_once),
                };
                let following = if part.end < cols.len() {
                    right(matrix, step, cols, part.end)
                } else if step + 1 < depths.count() {
                    right(matrix, step + 1, cols, 0)
                } else {
                    right(next.matrix, 0, &next.cols, 0)
                };
                let upcoming;
                let b = match packed.zip(self.b.packed(backend, following.matrix)) {
                    Some((all, next)) => all.at(backend, depth.start, cols.start).followed_by(next.at(
                        backend,
                        following.rows.start,
                        following.cols.start,
                    )),
                    None => {
                        self.b.pack(backend, right(matrix, step, cols, part.start), right_spare);
                        upcoming = self.b.upcoming(following);
                        Panels {
                            upcoming: Some(&upcoming),
                            ..Panels::new(right_spare, depth.len() * backend.panel_width())
                        }
                    }
                };
                let addend = match bias {
                    Some(bias) if is_one_step => Addend::Bias(&bias[part.clone()]),
                    _ if step % RUN > 0 => Addend::Output,
                    _ => Addend::Nothing,
                };
                multiply_within(backend, finish, a, b, addend, c.block(0..rows.len(), part));
            }
        }
        for (run, totals) in c.rows().zip(totals.chunks_exact(cols.len())) {
            scale_and_add(run, 1.0, Some(totals));
        }
        if !is_one_step && (self.alpha != 1.0 || bias.is_some() || self.limits.is_some()) {
            self.finish_sums(backend, bias, c);
        }
    }
}
