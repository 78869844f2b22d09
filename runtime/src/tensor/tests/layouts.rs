use super::{Dice, indices};
use crate::ErrorKind;
use crate::tensor::{Layout, copy_strided, scatter_strided};

#[test]
fn views_reach_the_elements_that_indexing_does() {
    for seed in 0..2000 {
        let dice = &mut Dice(seed);
        let parent = dice.shape(6);
        let (layout, offsets) = dice.view(&parent);
        let span = offsets.iter().min().map_or(0..0, |&lowest| lowest..offsets.iter().max().unwrap() + 1);
        let repeats = (0..offsets.len()).any(|at| offsets[..at].contains(&offsets[at]));
        let contiguous = offsets.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        for layout in [layout.coalesced(), layout] {
            assert_eq!(layout.offsets().collect::<Vec<_>>(), offsets, "seed {seed}: {layout:?}");
            let facts = (layout.span(), layout.has_repeats(), layout.is_contiguous());
            assert_eq!(facts, (span.clone(), repeats, contiguous), "seed {seed}: {layout:?}");
        }
    }
}

#[test]
fn reshape_succeeds_exactly_when_strides_can_say_it() {
    for seed in 0..2000 {
        let dice = &mut Dice(seed);
        let parent = dice.shape(6);
        let (layout, offsets) = dice.view(&parent);
        let shape = dice.factors(layout.len());
        let from_first =
            |position: usize| offsets.get(position).map_or(0, |&at| at as isize - offsets[0] as isize);
        let stride = |axis: usize| from_first(shape[axis + 1..].iter().product());
        let possible = indices(&shape).iter().enumerate().all(|(position, index)| {
            from_first(position)
                == index.iter().enumerate().map(|(axis, &at)| at as isize * stride(axis)).sum::<isize>()
        });
        let got = layout.reshape(&shape).ok().map(|reshaped| reshaped.offsets().collect());
        assert_eq!(got, possible.then_some(offsets), "seed {seed}: {layout:?} to {shape}");
    }
}

#[test]
fn overlap_is_exact() {
    for seed in 0..4000 {
        let dice = &mut Dice(seed);
        let (one, other) = (dice.factors(60), dice.factors(60));
        let ((a, in_a), (b, in_b)) = (dice.view(&one), dice.view(&other));
        let shift = dice.below(2) * dice.below(60);
        let (b, want) = (b.shifted(shift as isize), in_b.iter().any(|at| in_a.contains(&(at + shift))));
        assert_eq!((a.overlaps(&b), b.overlaps(&a)), (want, want), "seed {seed}: {a:?} and {b:?}");
    }
}

#[test]
fn large_disjoint_views_are_within_the_work_bound() {
    let whole = Layout::contiguous(&[1000, 1000, 1000]);
    for axis in 0..3 {
        let part = |start, step| whole.slice(axis, start, 500, step).unwrap();
        assert!(!part(0, 1).overlaps(&part(500, 1)));
        assert!(!part(0, 2).overlaps(&part(999, -2).permute(&[2, 0, 1]).unwrap()));
        assert!(part(1, 1).overlaps(&part(500, 1)));
    }
}

#[test]
fn a_view_cannot_leave_its_parent() {
    let layout = Layout::contiguous(&[2, 3]);
    let refused = [
        layout.slice(2, 0, 1, 1),
        layout.slice(1, 3, 1, 1),
        layout.slice(1, 1, 3, 1),
        layout.slice(1, 1, 3, -1),
        layout.slice(1, 0, 2, 0),
        layout.slice(1, 0, usize::MAX, isize::MIN),
        layout.permute(&[0, 0]),
        layout.permute(&[0]),
        layout.broadcast_to(&[2, 6]),
        layout.broadcast_to(&[3]),
        layout.reshape(&[7]),
    ];
    assert_eq!(refused.map(|result| result.unwrap_err().kind()), [ErrorKind::Shape; 11]);
    assert_eq!(layout.broadcast_to(&[usize::MAX, 2, 3]).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(layout.permute(&[1, 0]).unwrap().reshape(&[6]).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(layout.slice(0, 1, 1, isize::MAX).unwrap().span(), 3..6);
}

fn check_copies(layout: &Layout, size: usize, dice: &mut Dice) {
    // The first byte is skipped so that neither side is aligned.
    let storage: Vec<u8> = (0..=layout.span().end * size).map(|_| dice.below(256) as u8).collect();
    let storage = &storage[1..];
    let mut gathered = vec![0; layout.len() * size + 1];
    copy_strided(&mut gathered[1..], storage, layout, size);
    let want: Vec<u8> = layout.offsets().flat_map(|at| &storage[at * size..][..size]).copied().collect();
    assert_eq!(gathered[1..], want, "gathering {size} bytes by {layout:?}");

    gathered.fill_with(|| dice.below(256) as u8);
    let (mut scattered, mut want) = (storage.to_vec(), storage.to_vec());
    scatter_strided(&mut scattered, layout, &gathered[1..], size);
    for (at, element) in layout.offsets().zip(gathered[1..].chunks(size)) {
        want[at * size..][..size].copy_from_slice(element);
    }
    assert_eq!(scattered, want, "scattering {size} bytes by {layout:?}");
}

#[test]
fn copies_move_each_element_of_any_size() {
    for seed in 0..2000 {
        let dice = &mut Dice(seed);
        let parent = dice.shape(9);
        check_copies(&dice.view(&parent).0, [1, 2, 3, 4, 8, 16][seed as usize % 6], dice);
    }
}

#[test]
fn transposes_are_right_across_blocks_and_edges() {
    let dice = &mut Dice(1);
    for size in [1, 2, 4, 8] {
        for shape in [[1, 131, 70], [2, 64, 32], [3, 5, 150], [37, 2, 41]] {
            for perm in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
                check_copies(&Layout::contiguous(&shape).permute(&perm).unwrap(), size, dice);
            }
        }
    }
}
