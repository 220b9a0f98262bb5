use super::order::{Leaves, Order, each_leaf};
use crate::plan::model::rng::Rng;

/// Every way to stack the leaves of `set`.
fn stacks(set: Leaves) -> Vec<Vec<Leaves>> {
    if set == 0 {
        return vec![Vec::new()];
    }
    let with_top = |top| stacks(set ^ top).into_iter().map(move |rest| [rest, vec![top]].concat());
    each_leaf(set).flat_map(with_top).collect()
}

/// The stack with `new` in the place of `set`, if its leaves are adjacent.
fn replaced(stack: &[Leaves], set: Leaves, new: &[Leaves]) -> Option<Vec<Leaves>> {
    let (below, rest) = stack.split_at(stack.iter().position(|leaf| leaf & set != 0)?);
    let (run, above) = rest.split_at(set.count_ones() as usize);
    (run.iter().sum::<Leaves>() == set).then(|| [below, new, above].concat())
}

#[test]
fn the_tree_allows_exactly_the_stacks_that_a_list_of_all_does() {
    const ALL: Leaves = 0b11_1111;
    let mut rng = Rng::new(1);
    let (mut links, mut next) = (Vec::new(), Vec::new());
    for _ in 0..150 {
        let (mut allowed, mut tree) = (stacks(ALL), Vec::new());
        for _ in 0..12 {
            let set = 1 + rng.below(ALL);
            let orders = stacks(set);
            let mut places: Vec<_> =
                allowed.iter().filter_map(|stack| replaced(stack, set, &orders[0])).collect();
            assert_eq!(Order(&tree).gather(set, &mut links), !places.is_empty());
            if places.is_empty() || set.count_ones() > 3 {
                continue;
            }
            places.sort();
            places.dedup();
            let fillings = |place| orders.iter().filter_map(move |new| replaced(place, set, new));
            allowed = places.iter().map(Vec::as_slice).flat_map(fillings).collect();
            Order(&tree).replace(set, &links, set, &mut next);
            std::mem::swap(&mut tree, &mut next);
            let mut visited = Vec::new();
            Order(&tree).visit(ALL, &mut |leaf| visited.push(leaf));
            assert!(allowed.contains(&visited));
        }
    }
}
