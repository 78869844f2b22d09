//! Groupings and the shapes that follow from them. The values are those of PopART's tests and manual.

use opweave::prelude::*;
use opweave::replica::{CommGroup, ReplicaGrouping, Retrieval, Shards, VariableSettings};

/// The replicas, the stride and the size of a group.
type Numbers = (usize, usize, usize);
type List = &'static [usize];

fn grouping((replicas, stride, size): Numbers) -> Result<ReplicaGrouping> {
    ReplicaGrouping::new(replicas, stride, size)
}

fn settings(numbers: Numbers, retrieval: Retrieval) -> VariableSettings {
    VariableSettings::new(grouping(numbers).unwrap().into(), retrieval)
}

#[test]
fn groups_have_their_members() -> Result<()> {
    let members: &[(Numbers, &[List])] = &[
        ((1, 1, 1), &[&[0]]),
        ((2, 1, 1), &[&[0], &[1]]),
        ((2, 1, 2), &[&[0, 1]]),
        ((3, 1, 1), &[&[0], &[1], &[2]]),
        ((3, 1, 3), &[&[0, 1, 2]]),
        ((4, 1, 1), &[&[0], &[1], &[2], &[3]]),
        ((4, 4, 1), &[&[0], &[1], &[2], &[3]]),
        ((4, 1, 2), &[&[0, 1], &[2, 3]]),
        ((4, 1, 4), &[&[0, 1, 2, 3]]),
    ];
    for &(numbers, wanted) in members {
        assert_eq!(grouping(numbers)?.groups(), wanted, "{numbers:?}");
    }
    let groups: &[(Numbers, List)] = &[
        ((1, 1, 1), &[0]),
        ((2, 1, 1), &[0, 1]),
        ((2, 1, 2), &[0, 0]),
        ((3, 1, 1), &[0, 1, 2]),
        ((3, 1, 3), &[0, 0, 0]),
        ((4, 1, 1), &[0, 1, 2, 3]),
        ((4, 4, 1), &[0, 1, 2, 3]),
        ((4, 1, 2), &[0, 0, 1, 1]),
        ((4, 1, 4), &[0, 0, 0, 0]),
        ((8, 1, 8), &[0, 0, 0, 0, 0, 0, 0, 0]),
        ((8, 2, 4), &[0, 1, 0, 1, 0, 1, 0, 1]),
        ((8, 1, 4), &[0, 0, 0, 0, 1, 1, 1, 1]),
    ];
    for &(numbers, wanted) in groups {
        let found = (0..numbers.0).map(|replica| grouping(numbers)?.group_of(replica));
        assert_eq!(found.collect::<Result<Vec<_>>>()?, wanted, "{numbers:?}");
    }
    let spaced = grouping((18, 2, 3))?;
    for (replica, index) in [0, 0, 1, 1, 2, 2].repeat(3).into_iter().enumerate() {
        assert_eq!(spaced.index_in_group(replica)?, index);
        assert_eq!(spaced.member(spaced.group_of(replica)?, index)?, replica);
    }
    assert_eq!(grouping((8, 2, 1))?.stride(), 1);
    Ok(())
}

#[test]
fn impossible_groupings_and_indices_are_refused() -> Result<()> {
    for numbers in [(1, 0, 1), (1, 1, 0), (4, 1, 3), (12, 4, 2), (0, 1, 1), (4, usize::MAX, 2)] {
        assert!(grouping(numbers).is_err(), "{numbers:?}");
    }
    let pairs = grouping((4, 1, 2))?;
    assert!(pairs.group_of(4).is_err() && pairs.member(2, 0).is_err() && pairs.member(0, 2).is_err());
    assert!([0, 3, 8].into_iter().all(|size| CommGroup::Orthogonal(size).grouping(4).is_err()));
    Ok(())
}

#[test]
fn a_transpose_joins_the_like_members() -> Result<()> {
    let cases = [
        ((1, 1, 1), Some((1, 1, 1))),
        ((16, 1, 1), Some((16, 1, 16))),
        ((16, 1, 4), Some((16, 4, 4))),
        ((16, 2, 8), Some((16, 1, 2))),
        ((12, 3, 2), None),
    ];
    for (numbers, wanted) in cases {
        assert_eq!(grouping(numbers)?.transpose().ok(), wanted.map(grouping).transpose()?, "{numbers:?}");
    }
    Ok(())
}

#[test]
fn a_comm_group_counts_members() -> Result<()> {
    let cases = [
        (CommGroup::All, (4, 1, 4)),
        (CommGroup::Consecutive(2), (4, 1, 2)),
        (CommGroup::None, (4, 1, 1)),
        (CommGroup::Orthogonal(2), (8, 4, 2)),
    ];
    for (group, numbers) in cases {
        assert_eq!(group.grouping(numbers.0)?, grouping(numbers)?);
        assert_eq!(CommGroup::from_value(&group.to_value().unwrap())?, group);
    }
    let quarters = CommGroup::Consecutive(4).grouping(16)?.groups();
    assert_eq!(quarters, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14, 15]]);
    Ok(())
}

#[test]
fn the_host_has_an_axis_for_several_groups() -> Result<()> {
    let on_host: &[(Numbers, List, List)] = &[
        ((8, 1, 8), &[], &[]),
        ((8, 1, 8), &[1], &[1]),
        ((8, 1, 8), &[4, 2], &[4, 2]),
        ((8, 1, 4), &[3], &[2, 3]),
        ((256, 64, 4), &[5, 3, 7, 7], &[64, 5, 3, 7, 7]),
        ((4, 2, 2), &[5, 3, 7, 7], &[2, 5, 3, 7, 7]),
    ];
    for &(numbers, shape, wanted) in on_host {
        assert_eq!(*settings(numbers, Retrieval::OnePerGroup).shape_on_host(shape, numbers.0)?, *wanted);
    }
    let on_replica: &[(Numbers, List, Option<List>)] = &[
        ((8, 1, 8), &[], Some(&[])),
        ((8, 1, 8), &[1], Some(&[1])),
        ((8, 1, 4), &[2], Some(&[])),
        ((8, 1, 4), &[2, 3], Some(&[3])),
        ((8, 1, 4), &[3], None),
        ((8, 1, 4), &[], None),
    ];
    for &(numbers, shape, wanted) in on_replica {
        let found = settings(numbers, Retrieval::OnePerGroup).shape_on_replica(shape, numbers.0);
        assert_eq!(found.ok().as_deref(), wanted, "{numbers:?} {shape:?}");
    }
    Ok(())
}

#[test]
fn retrieval_decides_the_returned_shape() -> Result<()> {
    use Retrieval::{AllReduceReplicas, AllReplicas, OnePerGroup};
    for (retrieval, of_eight, of_four) in
        [(OnePerGroup, 4, 2), (AllReplicas, 8, 4), (AllReduceReplicas, 4, 2)]
    {
        assert_eq!(settings((8, 4, 2), retrieval).replicas_returning(8)?, of_eight);
        assert_eq!(*settings((4, 1, 2), retrieval).returned_shape(&[2, 3, 4], 4)?, [of_four, 2, 3, 4]);
    }
    assert_eq!(*VariableSettings::default().returned_shape(&[2, 3], 4)?, [2, 3]);
    Ok(())
}

#[test]
fn a_shard_is_a_padded_vector_with_a_meta_shape() -> Result<()> {
    let cases: &[(List, usize, usize)] = &[
        (&[2], 2, 1),
        (&[2, 5, 7], 2, 35),
        (&[12], 4, 3),
        (&[5, 3, 7, 7], 2, 368),
        (&[5, 3, 7, 7], 4, 184),
        (&[4, 4], 4, 4),
        (&[4, 4], 8, 2),
    ];
    for &(shape, count, len) in cases {
        let whole = super::counting(shape);
        let shards = Shards::new(whole.info(), count)?;
        assert_eq!((shards.info().shape(), shards.info().meta_shape()), (&[len][..], Some(shape)));
        let pieces = (0..count).map(|index| shards.split(&whole, index)).collect::<Result<Vec<_>>>()?;
        let padded: Vec<_> = pieces.iter().flat_map(|piece| piece.to_f64s().unwrap()).collect();
        assert!(padded[whole.len()..].iter().all(|&padding| padding == 0.0));
        assert_eq!(shards.join(&pieces)?, whole);
    }
    for (group, over) in [(8, 16), (4, 8)] {
        let settings = settings((16, 1, group), Retrieval::OnePerGroup);
        super::assert_refused(settings.shard_grouping(CommGroup::Consecutive(over), 16), "cannot shard");
    }
    Ok(())
}
