use super::{Dice, indices, position};
use crate::ErrorKind;
use crate::tensor::{Access, Layout, Region};

fn region<const N: usize>(lower: [usize; N], upper: [usize; N]) -> Region {
    Region::new(lower, upper).unwrap()
}

/// The index of every element, sorted, and twice if two boxes overlap. No box may be empty.
fn elements(regions: &[Region]) -> Vec<Vec<usize>> {
    assert!(!regions.iter().any(Region::is_empty), "{regions:?}");
    let mut all: Vec<_> =
        regions.iter().flat_map(|region| (0..region.len()).flat_map(|at| region.index_at(at))).collect();
    all.sort();
    all
}

fn select(shape: &[usize], keep: impl Fn(&[usize]) -> bool) -> Vec<Vec<usize>> {
    indices(shape).into_iter().filter(|index| keep(index)).collect()
}

fn random_region(dice: &mut Dice, shape: &[usize]) -> Region {
    let lower: Vec<_> = shape.iter().map(|&dim| dice.below(dim / 2 + 1)).collect();
    let upper: Vec<_> =
        shape.iter().zip(&lower).map(|(&dim, &lower)| dim - dice.below((dim - lower) / 2 + 1)).collect();
    if dice.below(20) == 0 { Region::empty(shape.len()) } else { Region::new(lower, upper).unwrap() }
}

#[test]
fn accesses_combine() {
    use Access::{None, Read, ReadWrite, Write};
    assert_eq!(
        [Read | Write, None | Write, Read | ReadWrite, Write | ReadWrite],
        [ReadWrite, Write, ReadWrite, ReadWrite]
    );
    let (read, written) = (region([0], [3]).with_access(Read), region([2], [5]).with_access(Write));
    assert_eq!(read.intersect(&written).unwrap().access(), ReadWrite);
    assert_eq!(read, region([0], [3]));
    assert!(read.reshape(&[4], &[2, 2]).unwrap().iter().all(|piece| piece.access() == Read));
}

#[test]
fn rank_zero_has_one_element_or_none() {
    let (full, empty) = (Region::full(&[]), Region::empty(0));
    assert_eq!((full.len(), empty.len(), empty.access()), (1, 0, Access::None));
    assert_ne!(full, empty);
    assert_eq!(full.intersect(&empty).unwrap(), empty);
    assert_eq!(full.subtract(&full).unwrap(), []);
    assert_eq!(full.reshape(&[], &[1, 1]).unwrap(), [Region::full(&[1, 1])]);
}

#[test]
fn worked_single_boxes() {
    let block = region([1, 2, 3], [10, 20, 30]);
    assert_eq!(block.transpose(&[1, 0, 2]).unwrap(), region([2, 1, 3], [20, 10, 30]));
    assert_eq!(block.reverse(&[100, 200, 300], &[2, 1]).unwrap(), region([1, 180, 270], [10, 198, 297]));
    assert_eq!(Region::full(&[1, 2, 3]), region([0, 0, 0], [1, 2, 3]));
    assert!(region([0, 0], [3, 3]).intersect(&region([3, 3], [6, 6])).unwrap().is_empty());
    assert_eq!(region([3, 3], [8, 8]).merge(&region([0, 3], [3, 8])), Some((region([0, 3], [8, 8]), 0)));
    assert_eq!(region([0, 0], [2, 2]).merge(&region([0, 1], [2, 4])), Some((region([0, 0], [2, 4]), 1)));
    let block = region([2, 1, 0], [4, 3, 7]);
    assert_eq!([0, 27].map(|flat| block.index_at(flat).unwrap()), [[2, 1, 0], [3, 2, 6]]);
    assert_eq!(block.flat_index(&[3, 2, 6]).unwrap(), 27);
}

#[test]
fn worked_covers() {
    assert_eq!(region([0, 0], [6, 6]).subtract(&region([0, 0], [3, 6])).unwrap(), [region([3, 0], [6, 6])]);
    let frame =
        [region([0, 0], [1, 4]), region([3, 0], [4, 4]), region([1, 0], [3, 1]), region([1, 3], [3, 4])];
    assert_eq!(
        elements(&region([0, 0], [4, 4]).subtract(&region([1, 1], [3, 3])).unwrap()),
        elements(&frame)
    );

    let pair =
        [region([0, 0], [3, 4]).with_access(Access::Read), region([1, 3], [5, 5]).with_access(Access::Write)];
    let merged = Region::merge_all(&pair).unwrap();
    assert_eq!(
        elements(&merged),
        elements(&[region([0, 0], [3, 4]), region([3, 3], [5, 4]), region([1, 4], [5, 5])])
    );
    assert!(merged.iter().all(|piece| piece.access() == Access::ReadWrite));
    assert_eq!(Region::bounds(&pair).unwrap(), Some(region([0, 0], [5, 5])));

    let quarters = [[2, 1], [3, 1], [2, 2], [3, 2]].map(|[a, b]| region([a, b, 0], [a + 1, b + 1, 7]));
    assert_eq!(region([2, 1, 0], [4, 3, 7]).cut(&[[3], [2]]).unwrap(), quarters);
    assert_eq!(region([2], [4]).cut(&[[9, 3, 3, 2, 0]]).unwrap(), [region([2], [3]), region([3], [4])]);
}

#[test]
fn worked_reshapes() {
    let want = [
        region([0, 2, 0, 2], [1, 3, 1, 3]),
        region([0, 2, 1, 0], [1, 3, 2, 2]),
        region([1, 0, 0, 2], [2, 1, 1, 3]),
        region([1, 0, 1, 0], [2, 1, 2, 2]),
    ];
    assert_eq!(elements(&region([2, 2], [4, 5]).reshape(&[6, 6], &[2, 3, 2, 3]).unwrap()), elements(&want));
    for (from, to) in [(&[1024, 2], &[1, 1024, 2][..]), (&[2, 80], &[2, 5, 4, 4])] {
        assert_eq!(Region::full(from).reshape(from, to).unwrap(), [Region::full(to)]);
    }
    let (flat, folded) = ([region([0, 16], [2, 64])], [region([0, 1, 0, 0], [2, 4, 4, 4])]);
    assert_eq!(flat[0].reshape(&[2, 80], &[2, 5, 4, 4]).unwrap(), folded);
    assert_eq!(folded[0].reshape(&[2, 5, 4, 4], &[2, 80]).unwrap(), flat);
}

#[test]
fn mismatches_are_refused() {
    let square = Region::full(&[2, 2]);
    assert!(Region::new([0], [1, 1]).is_err() && Region::new([2], [1]).is_err());
    assert!(square.intersect(&Region::empty(1)).is_err() && square.subtract(&Region::full(&[2])).is_err());
    assert!(square.reshape(&[2, 2], &[5]).is_err() && square.reshape(&[1, 4], &[4]).is_err());
    assert!(square.reverse(&[2, 2], &[2]).is_err() && square.transpose(&[1, 1]).is_err());
    assert!(square.index_at(4).is_err() && square.flat_index(&[0, 2]).is_err());
    assert_eq!(square.merge(&Region::full(&[3])), None);
}

#[test]
fn set_operations_agree_with_brute_force() {
    for seed in 0..500 {
        let dice = &mut Dice(seed);
        let shape = dice.shape(6);
        let all = [(); 3].map(|()| random_region(dice, &shape));
        let [a, b, c] = all.each_ref().map(|region| |index: &[usize]| region.contains_index(index));
        let both = all[0].intersect(&all[1]).unwrap();
        assert_eq!(select(&shape, |at| both.contains_index(at)), select(&shape, |at| a(at) && b(at)));
        assert_eq!(
            elements(&all[0].subtract_all(&all[1..]).unwrap()),
            select(&shape, |at| a(at) && !b(at) && !c(at))
        );
        assert_eq!(elements(&Region::merge_all(&all).unwrap()), select(&shape, |at| a(at) || b(at) || c(at)));
        let bounds = Region::bounds(&all[..2]).unwrap().unwrap();
        let is_box = select(&shape, |at| a(at) || b(at)).len() == bounds.len();
        assert_eq!(all[0].merge(&all[1]).map(|(merged, _)| merged), is_box.then_some(bounds), "seed {seed}");
    }
}

#[test]
fn regions_map_through_views_exactly() {
    for seed in 0..2000 {
        let dice = &mut Dice(seed);
        let len = [1, 24, 60, 72, 210][dice.below(5)];
        let (parent, reshaped) = (dice.factors(len), dice.factors(len));
        let (view, offsets) = dice.view(&reshaped);
        let offset = |index: &[usize]| offsets[position(index, view.shape())];
        let of_parent = indices(&parent);
        let case = format!("seed {seed}: {view:?} of {parent}");

        let want = select(&parent, |index| offsets.contains(&position(index, &parent)));
        assert_eq!(elements(&view.regions(&parent).unwrap()), want, "{case}");

        let part = random_region(dice, view.shape());
        let held: Vec<_> =
            select(view.shape(), |at| part.contains_index(at)).iter().map(|at| offset(at)).collect();
        let want = select(&parent, |index| held.contains(&position(index, &parent)));
        assert_eq!(elements(&view.map_backward(&parent, &part).unwrap()), want, "{case}");

        let part = random_region(dice, &parent);
        let want = select(view.shape(), |index| part.contains_index(&of_parent[offset(index)]));
        assert_eq!(elements(&view.map_forward(&parent, &part).unwrap()), want, "{case}");
    }
}

#[test]
fn large_views_map_without_visiting_their_rows() {
    const ROWS: usize = 1 << 24;
    let parent = [ROWS, 12];
    let heads = Layout::contiguous(&[ROWS, 3, 4]).permute(&[1, 2, 0]).unwrap();
    let (columns, head) = ([region([0, 4], [ROWS, 8])], [region([1, 0, 0], [2, 4, ROWS])]);
    assert_eq!(heads.map_forward(&parent, &columns[0]).unwrap(), head);
    assert_eq!(heads.map_backward(&parent, &head[0]).unwrap(), columns);
    assert_eq!(columns[0].reshape(&parent, &[ROWS / 2, 24]).unwrap().len(), 2);
    assert_eq!(columns[0].reshape(&parent, &[ROWS * 12]).unwrap_err().kind(), ErrorKind::Limit);
}
