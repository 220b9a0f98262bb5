//! The orders in which the live items and the holes may still be stacked, as a PQ-tree.
//!
//! Items and holes are the tree's *leaves*. A *chain* is a row of disjoint sets of leaves, its
//! *links*, which lie next to each other in that order or its reverse. Inside a link, and outside
//! all chains, the order is free but for the chains nested there.

/// A set of leaves, one bit for each.
pub type Leaves = u64;

/// Each chain is stored as its leaves, its number of links, and its links. A chain comes before
/// those that are nested in it.
#[derive(Clone, Copy)]
pub struct Order<'a>(pub &'a [Leaves]);

#[derive(Clone, Copy)]
struct Chain<'a> {
    leaves: Leaves,
    links: &'a [Leaves],
    /// The chains that are stored after it, which include all that are nested in it.
    later: Order<'a>,
}

impl Chain<'_> {
    fn has_in_one_link(&self, set: Leaves) -> bool {
        self.links.iter().any(|&link| is_subset(set, link))
    }
}

fn is_subset(set: Leaves, of: Leaves) -> bool {
    set & !of == 0
}

/// Each leaf of a set, as a set of its own.
pub fn each_leaf(mut set: Leaves) -> impl Iterator<Item = Leaves> {
    std::iter::from_fn(move || {
        let leaf = set & set.wrapping_neg();
        set ^= leaf;
        (leaf != 0).then_some(leaf)
    })
}

impl<'a> Order<'a> {
    fn chains(self) -> impl Iterator<Item = Chain<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (&[leaves, count], after) = rest.split_first_chunk()?;
            let links;
            (links, rest) = after.split_at(count as usize);
            Some(Chain { leaves, links, later: Order(rest) })
        })
    }

    /// Writes the links of the one chain that makes `set` adjacent, each wholly inside or outside
    /// it. Returns false if no order has them adjacent.
    pub fn gather(self, set: Leaves, links: &mut Vec<Leaves>) -> bool {
        links.clear();
        let (mut around, mut crossing) = (None, 0);
        for chain in self.chains().filter(|chain| chain.leaves & set != 0) {
            if is_subset(chain.leaves, set) || chain.has_in_one_link(set) {
                continue;
            }
            if is_subset(set, chain.leaves) {
                around = Some(chain);
            } else {
                crossing += 1;
            }
        }
        let mut merge = Merge { order: self, set, links, crossing };
        match around {
            Some(chain) => merge.inside_chain(chain),
            None => merge.inside_link(),
        }
        let is_merged = merge.crossing == 0;
        links.retain(|&link| link != 0);
        let after_run = links.iter().skip_while(|&link| link & set == 0);
        is_merged && after_run.skip_while(|&link| link & set != 0).all(|link| link & set == 0)
    }

    /// Writes the order in which `new` has the place of `set`, given the links that gathered it.
    pub fn replace(self, set: Leaves, links: &[Leaves], new: Leaves, out: &mut Vec<Leaves>) {
        out.clear();
        let swap = |leaves: Leaves| if leaves & set == 0 { leaves } else { leaves & !set | new };
        let merged = links.iter().fold(0, |all, link| all | link);
        let is_outer = |chain: &Chain| chain.leaves != merged && is_subset(merged, chain.leaves);
        for chain in self.chains().filter(is_outer) {
            out.extend([swap(chain.leaves), chain.links.len() as Leaves]);
            out.extend(chain.links.iter().map(|&link| swap(link)));
        }
        let header = out.len();
        out.extend([swap(merged), 0]);
        for link in links.iter().map(|&link| swap(link)) {
            if out.last() != Some(&link) || out.len() == header + 2 {
                out.push(link);
            }
        }
        out[header + 1] = (out.len() - header - 2) as Leaves;
        if swap(merged).is_power_of_two() {
            out.truncate(header);
        }
        for chain in self.chains().filter(|chain| chain.leaves & set == 0) {
            out.extend([chain.leaves, chain.links.len() as Leaves]);
            out.extend_from_slice(chain.links);
        }
    }

    /// Visits the leaves of `set` in an allowed order. No chain may cross the set.
    pub fn visit(self, mut set: Leaves, visit: &mut impl FnMut(Leaves)) {
        for chain in self.chains() {
            if is_subset(chain.leaves, set) {
                chain.links.iter().for_each(|&link| chain.later.visit(link, visit));
                set &= !chain.leaves;
            }
        }
        each_leaf(set).for_each(visit);
    }

    /// A hash that depends neither on the order of the chains nor on their directions.
    pub fn hash(self) -> u64 {
        let mut hash = 0u64;
        let mut add = |adjacent: Leaves| hash = hash.wrapping_add(mix(adjacent));
        for Chain { links, .. } in self.chains() {
            links.windows(2).for_each(|pair| add(pair[0] | pair[1]));
            links.iter().filter(|link| !link.is_power_of_two()).for_each(|&link| add(link));
        }
        hash
    }
}

pub fn mix(bits: u64) -> u64 {
    let product = u128::from(bits ^ 0x94d0_49bb_1331_11eb) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Puts `new` wherever a stored order has the leaf `old`.
pub fn substitute(mut order: &mut [Leaves], old: Leaves, new: Leaves) {
    while let [leaves, count, after @ ..] = order {
        let links;
        (links, order) = after.split_at_mut(*count as usize);
        for set in links.iter_mut().chain([leaves]).filter(|set| **set & old != 0) {
            *set = *set & !old | new;
        }
    }
}

/// Joins the chains that *cross* a set, having leaves in it and outside it but not all of it.
struct Merge<'a, 'b> {
    order: Order<'a>,
    set: Leaves,
    links: &'b mut Vec<Leaves>,
    /// The number of crossing chains that are not yet in `links`.
    crossing: usize,
}

impl<'a> Merge<'a, '_> {
    /// The set spans several links of `chain`.
    fn inside_chain(&mut self, chain: Chain<'a>) {
        let mut has_begun = false;
        for &link in chain.links {
            let from = self.links.len();
            self.add_link(link, chain);
            if has_begun {
                self.links[from..].reverse();
            }
            has_begun |= link & self.set != 0;
        }
    }

    /// The set lies in one link, so one crossing chain can go on each side of it.
    fn inside_link(&mut self) {
        let Some(below) = self.take_crossing(self.order, Leaves::MAX) else {
            return self.links.push(self.set);
        };
        self.add_chain(below);
        let above = self.take_crossing(self.order, !below.leaves);
        self.links.push(self.set & !below.leaves & !above.map_or(0, |chain| chain.leaves));
        if let Some(above) = above {
            let from = self.links.len();
            self.add_chain(above);
            self.links[from..].reverse();
        }
    }

    /// Adds a crossing chain, with the set's leaves last.
    fn add_chain(&mut self, chain: Chain<'a>) {
        let share = |link: Leaves| (link & self.set != 0, is_subset(link, self.set));
        if share(chain.links[0]) > share(chain.links[chain.links.len() - 1]) {
            chain.links.iter().rev().for_each(|&link| self.add_link(link, chain));
        } else {
            chain.links.iter().for_each(|&link| self.add_link(link, chain));
        }
    }

    /// Adds a link of `parent`, divided so that the set's leaves come last.
    fn add_link(&mut self, link: Leaves, parent: Chain<'a>) {
        if link & self.set == 0 || is_subset(link, self.set) {
            return self.links.push(link);
        }
        let nested = self.take_crossing(parent.later, link);
        let loose = link & !nested.map_or(0, |chain| chain.leaves);
        self.links.push(loose & !self.set);
        if let Some(chain) = nested {
            self.add_chain(chain);
        }
        self.links.push(loose & self.set);
    }

    /// The outermost crossing chain of `order` that lies `within` these leaves.
    fn take_crossing(&mut self, order: Order<'a>, within: Leaves) -> Option<Chain<'a>> {
        let left = self.crossing.checked_sub(1)?;
        let crosses = |leaves: Leaves| {
            leaves & self.set != 0 && !is_subset(leaves, self.set) && !is_subset(self.set, leaves)
        };
        let chain = order
            .chains()
            .find(|chain| is_subset(chain.leaves, within) && crosses(chain.leaves))?;
        self.crossing = left;
        Some(chain)
    }
}
