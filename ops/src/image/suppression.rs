//! Choosing among boxes that overlap.

use std::cmp::Reverse;

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::single;
use crate::index::sort_key;

/// For each image and class, takes boxes from the best score down, skipping those that overlap one taken.
///
/// Each row of the result names an image, a class and a box.
#[op(domain = ONNX, since = [10, 11], grad = none, samples = samples::non_max_suppression)]
pub fn non_max_suppression(
    #[shape(batch, n, 4)] boxes: In<f32>,
    #[shape(batch, classes, n)] scores: In<f32>,
    /// By default, none.
    max_output_boxes_per_class: Option<In<i64>>,
    /// The largest ratio of intersection to union that two boxes may have; by default, 0.
    iou_threshold: Option<In<f32>>,
    /// The score that a box must exceed.
    score_threshold: Option<In<f32>>,
    /// Whether a box is a centre and a size, and not two opposite corners.
    #[attr(default = false)]
    center_point_box: bool,
    #[shape(n)] mut order: Scratch<u64>,
    #[shape(batch * classes * n, 3)] mut selected: DynOut<i64>,
    #[dim] classes: usize,
    #[dim] n: usize,
) -> Result<()> {
    let most =
        max_output_boxes_per_class.map_or(Ok(0), |most| single("max_output_boxes_per_class", &most))?;
    let limit = iou_threshold.map_or(Ok(0.0), |limit| single("iou_threshold", &limit))?;
    ensure!((0.0..=1.0).contains(&limit), "`iou_threshold` is {limit}, but it must be from 0 to 1");
    let floor = score_threshold.map(|floor| single("score_threshold", &floor)).transpose()?;

    let (mut rows, mut taken) = (Vec::new(), Vec::new());
    for (i, scores) in interruptible(scores.chunks_exact(n.max(1)).enumerate()) {
        let (image, class) = (i / classes, i % classes);
        let eligible = (0..n).filter(|&at| floor.is_none_or(|floor| scores[at] > floor));
        let count = order.iter_mut().zip(eligible).map(|(slot, at)| *slot = at as u64).count();
        order[..count].sort_unstable_by_key(|&at| (Reverse(sort_key(scores[at as usize])), at));
        taken.clear();
        for &at in interruptible(&order[..count]) {
            if taken.len() as i64 >= most {
                break;
            }
            let candidate = Rectangle::new(boxes.as_chunks().0[image * n + at as usize], center_point_box);
            if !taken.iter().any(|other| candidate.overlap(other) > limit) {
                taken.push(candidate);
                rows.push([image as i64, class as i64, at as i64]);
            }
        }
    }
    selected.alloc(&[rows.len(), 3])?.copy_from_slice(rows.as_flattened());
    Ok(())
}

/// The low and the high edge on each of two axes.
struct Rectangle([[f32; 2]; 2]);

impl Rectangle {
    fn new([a, b, c, d]: [f32; 4], is_centred: bool) -> Self {
        let edges =
            |[p, q]: [f32; 2]| if is_centred { [p - q / 2.0, p + q / 2.0] } else { [p.min(q), p.max(q)] };
        Self([[a, c], [b, d]].map(edges))
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.0)).product()
    }

    /// The ratio of the intersection to the union; NaN, which exceeds no limit, if both are empty.
    fn overlap(&self, other: &Self) -> f32 {
        let shared =
            |axis: usize| [self.0[axis][0].max(other.0[axis][0]), self.0[axis][1].min(other.0[axis][1])];
        let intersection = Self([shared(0), shared(1)]).area();
        intersection / (self.area() + other.area() - intersection)
    }
}
