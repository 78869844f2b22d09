use opweave::prelude::*;
use opweave::system::{AssignInplace, RemoteLoad, RemoteLoadInplace};
use opweave::tensor::{Access, Region};
use opweave_ops::{Add, AddInplace, Neg, SliceInplace, Transpose};

fn rows(g: &mut Graph, x: Value, start: i64, end: i64) -> Result<Value> {
    let (start, end) = (g.vector([start]), g.vector([end]));
    Ok(g.apply(SliceInplace, &[Some(x), Some(start.erase()), Some(end.erase())], 1)?[0])
}

fn region<const N: usize>(lower: [usize; N], upper: [usize; N]) -> Region {
    Region::new(lower, upper).unwrap()
}

#[test]
fn an_inplace_load_overwrites_and_aliases_its_first_input_alone() -> Result<()> {
    let g = &mut Graph::new();
    let (x, row) = (g.variable("x", [0.0_f32; 4])?.typed::<f32>(g)?, g.scalar(0_i32));
    let plain = RemoteLoad { bufferid: 0 }.apply(g, x, Some(row.erase()))?;
    let inplace = RemoteLoadInplace { bufferid: 0 }.apply(g, x, Some(row.erase()))?;
    let [plain, inplace] = [plain, inplace].map(|value| g.node(g.producer(value).unwrap()).unwrap());
    let (whole, part) = (Region::full(&[4]), region([1], [3]));

    assert_eq!((inplace.modifies(0)?, inplace.aliases(0, 0)?), (vec![whole.clone()], vec![whole]));
    assert_eq!(inplace.modifies(0)?[0].access(), Access::Write);
    assert!(inplace.modifies(1)?.is_empty() && inplace.aliases(1, 0)?.is_empty());
    assert_eq!(
        (inplace.forward_regions(0, 0, &part)?, inplace.backward_regions(0, 0, &part)?),
        (vec![part.clone()], vec![part])
    );
    assert!(inplace.forward_regions(1, 0, &Region::full(&[]))?.is_empty());
    assert!(inplace.modifies(2).is_err() && inplace.aliases(0, 1).is_err());
    assert!(plain.modifies(0)?.is_empty() && plain.aliases(0, 0)?.is_empty());
    Ok(())
}

#[test]
fn views_and_broadcasts_map_regions() -> Result<()> {
    let g = &mut Graph::new();
    let (x, bias) = (g.input::<f32>("x", [4, 6])?, g.input::<f32>("bias", [6])?);
    let (transposed, sum) = (Transpose::default().apply(g, x)?, Add.apply(g, x, bias)?);
    let slice = rows(g, x.erase(), 1, 3)?;
    let node = |value: Value| g.node(g.producer(value).unwrap());
    assert_eq!(
        node(transposed.erase())?.forward_regions(0, 0, &region([0, 2], [1, 5]))?,
        [region([2, 0], [5, 1])]
    );
    assert_eq!(node(sum.erase())?.forward_regions(1, 0, &region([2], [4]))?, [region([0, 2], [4, 4])]);
    assert_eq!(node(sum.erase())?.backward_regions(1, 0, &region([1, 2], [3, 4]))?, [region([2], [4])]);
    assert_eq!(
        (node(slice)?.uses(0)?, node(slice)?.aliases(0, 0)?),
        (vec![region([1, 0], [3, 6])], vec![region([1, 0], [3, 6])])
    );
    Ok(())
}

#[test]
fn disjoint_slices_alias_their_parent_and_not_each_other() -> Result<()> {
    // ANCHOR: regions
    let g = &mut Graph::new();
    let cache = g.variable("cache", [0.0_f32; 6])?;
    let (head, tail) = (rows(g, cache, 0, 2)?, rows(g, cache, 2, 6)?);
    let new = g.vector([1.0_f32, 2.0]);
    let written = AssignInplace.apply(g, head, new)?;

    assert_eq!(g.value(tail)?.aliases(), [cache, tail]);
    let regions = g.value(cache)?.modified_regions(&[g.producer(written).unwrap()])?;
    assert_eq!((&regions[..], regions[0].access()), (&[region([0], [2])][..], Access::Write));
    // ANCHOR_END: regions
    assert_eq!(g.value(head)?.aliases(), [cache, head, written]);
    let flags = |value| g.value(value).map(|value| (value.is_aliased(), value.is_modified()));
    assert_eq!((flags(cache)?, flags(head)?, flags(tail)?), ((true, false), (true, true), (false, false)));

    let (read, added) = (Neg.apply(g, head)?, AddInplace.apply(g, written, new)?);
    let [assign, read, add] = [written, read, added].map(|value| g.producer(value).unwrap());
    let access = |nodes: &[_]| g.value(cache)?.modified_regions(nodes).map(|regions| regions[0].access());
    assert_eq!(
        (access(&[read, assign])?, access(&[add])?, access(&[assign, add])?),
        (Access::ReadWrite, Access::ReadWrite, Access::Write)
    );
    assert!(g.value(tail)?.modified_regions(&[assign, add])?.is_empty());
    Ok(())
}
