//! A k-d tree that is searched for a whole leaf of points at once.
//!
//! A vector's lanes run over the points of a leaf. So where boxes rule little out, as in many
//! dimensions, a search costs what comparing all pairs in cache-sized tiles does.

use std::ops::Range;

use rushlight_dense::memory::{try_filled, try_with_capacity};
use rushlight_dense::{Real, Result, simd};

/// The points of a leaf, one for each bit of a mask. Fewer would rule out more, and keep fewer
/// sums in flight.
pub(super) const LEAF: usize = 64;

type Lanes<T> = [T; LEAF];

pub(super) struct Tree<T> {
    width: usize,
    /// The points' ids leaf by leaf, and a leaf's worth of padding.
    ids: Vec<u32>,
    /// Leaf by leaf and in each dimension by dimension, with the same padding.
    coordinates: Vec<T>,
    nodes: Vec<Node>,
    /// For each node and dimension, the least and the greatest coordinate.
    boxes: Vec<[T; 2]>,
}

struct Node {
    points: Range<usize>,
    least_id: u32,
    /// The first child is the next node.
    second_child: Option<usize>,
}

/// What a neighbour has to come before: by its squared distance, and in a tie by its id.
#[derive(Clone, Copy)]
pub(super) struct Limit<T>(pub(super) T, pub(super) u32);

impl<T: Real> Limit<T> {
    #[inline(always)]
    pub(super) fn admits(self, distance: T, id: u32) -> bool {
        (distance < self.0) | ((distance == self.0) & (id < self.1))
    }
}

/// The points of one leaf as one query sees them.
pub(super) struct Candidates<'a, T> {
    /// The lanes that are within the query's limit.
    pub(super) mask: u64,
    pub(super) distances: &'a Lanes<T>,
    pub(super) ids: &'a Lanes<u32>,
}

impl<T: Real> Tree<T> {
    /// The tree of the rows of `points` that `members` lists, which are at least one.
    pub(super) fn new(points: &[T], width: usize, members: &[u32]) -> Result<Self> {
        let (len, nodes) = (members.len(), 2 * members.len().div_ceil(LEAF));
        let mut tree = Self {
            width,
            ids: try_filled(0, len + LEAF)?,
            coordinates: try_filled(T::ZERO, len * width + LEAF)?,
            nodes: try_with_capacity(nodes)?,
            boxes: try_with_capacity(nodes * width)?,
        };
        tree.ids[..len].copy_from_slice(members);
        tree.grow(points, 0..len);
        Ok(tree)
    }

    fn grow(&mut self, points: &[T], span: Range<usize>) {
        let (node, width, ids) = (self.nodes.len(), self.width, &mut self.ids[span.clone()]);
        let row = |id: u32| &points[id as usize * width..][..width];
        self.boxes.resize((node + 1) * width, [T::HIGHEST, T::LOWEST]);
        let sides = &mut self.boxes[node * width..];
        for &id in &*ids {
            for (side, &x) in sides.iter_mut().zip(row(id)) {
                *side = [lesser(side[0], x), greater(side[1], x)];
            }
        }
        let least_id = ids.iter().copied().min().expect("a node has points");
        self.nodes.push(Node { points: span.clone(), least_id, second_child: None });
        if ids.len() <= LEAF {
            for (lane, &id) in ids.iter().enumerate() {
                for (dim, &x) in row(id).iter().enumerate() {
                    self.coordinates[span.start * width + dim * ids.len() + lane] = x;
                }
            }
            return;
        }
        let extent = |dim: usize| sides[dim][1] - sides[dim][0];
        let widest =
            (1..width).fold(0, |best, dim| if extent(dim) > extent(best) { dim } else { best });
        // Equal points are split by id, so that a search can pass over all but the first few.
        let (half, key) = ((ids.len() / 2).next_multiple_of(LEAF), |id: u32| (row(id)[widest], id));
        ids.select_nth_unstable_by(half, |&a, &b| key(a).partial_cmp(&key(b)).expect("no NaN"));
        self.grow(points, span.start..span.start + half);
        self.nodes[node].second_child = Some(self.nodes.len());
        self.grow(points, span.start + half..span.end);
    }

    /// The points of each leaf.
    pub(super) fn leaves(&self) -> impl Iterator<Item = Range<usize>> {
        self.nodes.iter().filter(|node| node.second_child.is_none()).map(|node| node.points.clone())
    }

    pub(super) fn ids(&self, leaf: &Range<usize>) -> &[u32] {
        &self.ids[leaf.clone()]
    }

    /// One coordinate of a leaf's points. The lanes beyond them hold other finite numbers.
    #[inline(always)]
    fn column(&self, leaf: &Range<usize>, dim: usize) -> &Lanes<T> {
        lanes(&self.coordinates[leaf.start * self.width + dim * leaf.len()..])
    }

    /// The squared distance from each of `queries` to the box of `node`. It is rounded in the steps
    /// in which a point's distance is, so it exceeds none in the box.
    #[inline(always)]
    fn gaps(&self, queries: &Range<usize>, node: usize) -> Lanes<T> {
        let mut sums = [T::ZERO; LEAF];
        for (dim, &[low, high]) in self.boxes[node * self.width..][..self.width].iter().enumerate()
        {
            for (sum, &x) in sums.iter_mut().zip(self.column(queries, dim)) {
                let gap = lesser(greater(x, low), high) - x;
                *sum = *sum + gap * gap;
            }
        }
        sums
    }

    #[inline(always)]
    fn distances(&self, queries: &Range<usize>, query: usize, leaf: &Range<usize>) -> Lanes<T> {
        let mut sums = [T::ZERO; LEAF];
        for dim in 0..self.width {
            let own = self.coordinates[queries.start * self.width + dim * queries.len() + query];
            for (sum, &x) in sums.iter_mut().zip(self.column(leaf, dim)) {
                *sum = *sum + (x - own) * (x - own);
            }
        }
        sums
    }

    /// Shows each point of the leaf `queries` all points within `reach`, a leaf at a time and near
    /// ones first. `take` gets the query's lane, and may lower its limit.
    pub(super) fn search(
        &self,
        queries: &Range<usize>,
        reach: T,
        loops: bool,
        mut take: impl FnMut(usize, Candidates<'_, T>, &mut Limit<T>),
    ) {
        simd::vectorized(
            #[inline(always)]
            || {
                let (mut reaches, mut ties) = ([reach; LEAF], [0; LEAF]);
                let mut pending = vec![(0, [T::ZERO; LEAF])];
                while let Some((node, gaps)) = pending.pop() {
                    let Node { ref points, least_id, second_child } = self.nodes[node];
                    let is_open =
                        |lane| Limit(reaches[lane], ties[lane]).admits(gaps[lane], least_id);
                    let open = mask_of(queries.len(), is_open);
                    if open == 0 {
                        continue;
                    }
                    if let Some(second) = second_child {
                        let mut children = [(second, gaps), (node + 1, gaps)];
                        for (child, gaps) in &mut children {
                            *gaps = self.gaps(queries, *child);
                        }
                        let [far, near] = children.each_ref().map(|(child, gaps)| {
                            let total = bits(open).fold(T::ZERO, |total, lane| total + gaps[lane]);
                            (total, self.nodes[*child].least_id)
                        });
                        if far < near {
                            children.reverse();
                        }
                        pending.extend(children);
                        continue;
                    }
                    let ids = lanes(&self.ids[points.start..]);
                    for query in bits(open) {
                        let distances = &self.distances(queries, query, points);
                        let mut limit = Limit(reaches[query], ties[query]);
                        let itself = u64::from(!loops && points == queries) << query;
                        let is_within = |lane| limit.admits(distances[lane], ids[lane]);
                        let mask = mask_of(points.len(), is_within) & !itself;
                        if mask != 0 {
                            take(query, Candidates { mask, distances, ids }, &mut limit);
                            Limit(reaches[query], ties[query]) = limit;
                        }
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn lanes<T>(from: &[T]) -> &Lanes<T> {
    from.first_chunk().expect("the list is padded")
}

#[inline(always)]
fn lesser<T: Real>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater<T: Real>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

/// Which of the first `len` lanes, at least one, pass `test`.
#[inline(always)]
fn mask_of(len: usize, test: impl Fn(usize) -> bool) -> u64 {
    let mut mask = 0;
    for lane in 0..LEAF {
        mask |= u64::from(test(lane)) << lane;
    }
    mask & (u64::MAX >> (LEAF - len))
}

/// The lanes in `mask`.
#[inline(always)]
pub(super) fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
