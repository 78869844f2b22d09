//! Choosing among boxes that overlap.

use opweave::prelude::*;

use super::samples;
use crate::ONNX;
use crate::compose::arguments::single;
use crate::index::sort_key;

const NUMBER: u64 = (1 << 29) - 1;
/// The boxes that a candidate is compared with at once.
const GROUP: usize = 32;

/// For each image and class, takes boxes from the best score down, skipping those that overlap one taken.
///
/// Each row of the result names an image, a class and a box.
#[op(domain = ONNX, since = [10, 11], grad = none, vectorize, samples = samples::non_max_suppression)]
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
    ensure!(n as u64 <= NUMBER, Limit: "there are {n} boxes, but the most is {NUMBER}");
    let floor = score_threshold.map(|floor| single("score_threshold", &floor)).transpose()?;

    let (mut rows, mut taken) = (Vec::new(), Taken::default());
    for (i, scores) in interruptible(scores.chunks_exact(n.max(1)).enumerate()) {
        let (image, class) = (i / classes, i % classes);
        let eligible = (0..n).filter(|&at| floor.is_none_or(|floor| scores[at] > floor));
        // The key of an `f32` ends in 29 bits that say nothing, so a box's number can stand there.
        let keyed = eligible.map(|at| !sort_key(scores[at]) & !NUMBER | at as u64);
        let count = order.iter_mut().zip(keyed).map(|(slot, key)| *slot = key).count();
        order[..count].sort_unstable();
        taken.clear();
        for &key in interruptible(&order[..count]) {
            if taken.len as i64 >= most {
                break;
            }
            let at = (key & NUMBER) as usize;
            let candidate = Rectangle::new(boxes.as_chunks().0[image * n + at], center_point_box);
            if !taken.suppresses(&candidate, limit) {
                taken.push(&candidate);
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

    #[inline(always)]
    fn area(&self) -> f32 {
        let [height, width] = self.0.map(|[low, high]| greater(high - low, 0.0));
        height * width
    }
}

/// Unlike `max`, this is one vector instruction. A NaN gives `b`.
#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// The boxes that are taken so far. The last group is filled up with empty ones.
#[derive(Default)]
struct Taken {
    groups: Vec<Group>,
    len: usize,
}

#[derive(Default)]
struct Group {
    /// By axis, and then low and high.
    edges: [[[f32; GROUP]; 2]; 2],
    areas: [f32; GROUP],
}

impl Taken {
    fn clear(&mut self) {
        self.groups.clear();
        self.len = 0;
    }

    fn push(&mut self, new: &Rectangle) {
        self.groups.resize_with(self.len / GROUP + 1, Group::default);
        let (group, slot) = (&mut self.groups[self.len / GROUP], self.len % GROUP);
        for (edges, &edge) in group.edges.as_flattened_mut().iter_mut().zip(new.0.as_flattened()) {
            edges[slot] = edge;
        }
        group.areas[slot] = new.area();
        self.len += 1;
    }

    /// Whether the ratio of its intersection with any of them to their union is above a limit.
    #[inline(always)]
    fn suppresses(&self, candidate: &Rectangle, limit: f32) -> bool {
        let ([[top, bottom], [left, right]], area) = (candidate.0, candidate.area());
        for Group { edges: [[tops, bottoms], [lefts, rights]], areas } in &self.groups {
            let mut overlaps = 0;
            for i in 0..GROUP {
                let height = greater(lesser(bottom, bottoms[i]) - greater(top, tops[i]), 0.0);
                let shared = height * greater(lesser(right, rights[i]) - greater(left, lefts[i]), 0.0);
                // Two empty boxes give NaN, which exceeds no limit.
                overlaps |= u32::from(shared / (area + areas[i] - shared) > limit);
            }
            if overlaps != 0 {
                return true;
            }
        }
        false
    }
}
