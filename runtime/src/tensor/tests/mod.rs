//! Worked values, and seeded comparisons with brute force.

mod hosts;
mod layouts;
mod regions;
mod shapes;
mod types;

use super::{Layout, Shape};

/// A reproducible stream of choices.
pub(crate) struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn shape(&mut self, largest: usize) -> Shape {
        (0..self.below(4)).map(|_| 1 + self.below(largest)).collect()
    }

    fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut perm: Vec<_> = (0..rank).collect();
        (1..rank).for_each(|axis| perm.swap(axis, self.below(axis + 1)));
        perm
    }

    /// A shape of `len` elements.
    fn factors(&mut self, mut len: usize) -> Shape {
        let mut shape = Shape::new();
        for _ in 0..self.below(4) {
            let divisors: Vec<_> = (1..=len.max(1)).filter(|&divisor| len.is_multiple_of(divisor)).collect();
            shape.push(divisors[self.below(divisors.len())]);
            len /= shape[shape.len() - 1];
        }
        shape.push(len);
        shape
    }

    /// A view of `parent` by a few random steps, and where its elements lie, worked out without strides.
    fn view(&mut self, parent: &[usize]) -> (Layout, Vec<usize>) {
        let mut layout = Layout::contiguous(parent);
        let mut offsets: Vec<usize> = (0..layout.len()).collect();
        for _ in 0..self.below(6) {
            let old = Shape::from(layout.shape());
            let pick = |new: &Layout, source: &dyn Fn(&[usize]) -> Vec<usize>| {
                indices(new.shape()).iter().map(|index| offsets[position(&source(index), &old)]).collect()
            };
            match self.below(7) {
                0 | 1 => {
                    let perm = self.permutation(old.len());
                    layout = layout.permute(&perm).unwrap();
                    let inverse: Vec<_> =
                        (0..old.len()).flat_map(|axis| perm.iter().position(|&at| at == axis)).collect();
                    offsets = pick(&layout, &|index| inverse.iter().map(|&axis| index[axis]).collect());
                }
                2..=4 if !old.is_empty() && !layout.is_empty() => {
                    let axis = self.below(old.len());
                    let (start, step) = (self.below(old[axis]), [1, 1, 1, -1, 2, -2, 3isize][self.below(7)]);
                    let room =
                        if step > 0 { old[axis] - start } else { start + 1 }.div_ceil(step.unsigned_abs());
                    let len = room - usize::from(self.below(8) == 0);
                    layout = layout.slice(axis, start, len, step).unwrap();
                    offsets = pick(&layout, &|index| {
                        let mut source = index.to_vec();
                        source[axis] = start.strict_add_signed(index[axis] as isize * step);
                        source
                    });
                }
                5 if old.len() < 4 => {
                    let mut shape: Shape =
                        old.iter().map(|&dim| if dim == 1 { 1 + self.below(3) } else { dim }).collect();
                    shape.insert(0, 1 + self.below(2));
                    layout = layout.broadcast_to(&shape).unwrap();
                    offsets = pick(&layout, &|index| {
                        index[1..].iter().zip(&old).map(|(at, dim)| at % dim).collect()
                    });
                }
                _ => layout = layout.reshape(&self.factors(layout.len())).unwrap_or(layout),
            }
        }
        (layout, offsets)
    }
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |prefixes, &dim| {
        prefixes.iter().flat_map(|prefix| (0..dim).map(move |at| [prefix, &[at][..]].concat())).collect()
    })
}

fn position(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |position, (at, dim)| position * dim + at)
}
