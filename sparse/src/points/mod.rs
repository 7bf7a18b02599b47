//! The exact nearest neighbours within clouds of points.

mod tree;

use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight_dense::memory::{try_filled, try_with_capacity};
use rushlight_dense::threads::{self, Disjoint};
use rushlight_dense::{Array, DType, Indices, MAX_ENTRIES, Offsets, Real, Result, bail, ensure};

use self::tree::{Candidates, LEAF, Limit, Tree, bits};

/// Leaves per task. Fewer balance better; more serve many tiny clouds better.
const LEAVES_PER_TASK: usize = 4;

/// While the largest coordinate lies here, squared distances fit in `f32`.
const F32_SCALES: Range<f64> = 1e-9..1e15;

/// From here on they may not fit in `f64`.
const TOO_LARGE: f64 = 1e150;

/// Which points count as a point's neighbours.
#[derive(Clone, Copy)]
pub struct Neighborhood {
    /// So many of the nearest at most. Ties go to the lowest id.
    pub count: usize,
    /// Only those nearer than this.
    pub radius: f64,
    /// Whether the point itself is a candidate.
    pub loops: bool,
}

impl Neighborhood {
    /// Each point's neighbours, nearest first. `points` is `[n, width]` on the host, with a width
    /// of at least 1. `clouds` has a label for each, and only points with equal ones meet.
    pub fn search(self, points: &Array, clouds: Option<&[i64]>) -> Result<(Offsets, Indices)> {
        let &[len, width] = points.shape() else { unreachable!("the points are a matrix") };
        Indices::check_len(len)?;
        let (wide, mut largest) = (points.packed(DType::F64)?, 0f64);
        for (at, &x) in wide.as_slice::<f64>().iter().enumerate() {
            if x.is_nan() || x.abs() >= TOO_LARGE {
                let point = at / width;
                bail!(
                    Argument,
                    "point {point} has the coordinate {x:e}, not one below {TOO_LARGE:e}"
                );
            }
            largest = largest.max(x.abs());
        }
        let label = |&id: &u32| clouds.map_or(0, |labels| labels[id as usize]);
        let mut order = try_with_capacity(len)?;
        order.extend(0..len as u32);
        order.sort_unstable_by_key(|id| (label(id), *id));
        let clouds: Vec<_> = order.chunk_by(|a, b| label(a) == label(b)).collect();
        if points.dtype().widened() == DType::F32 && F32_SCALES.contains(&largest) {
            drop(wide);
            return self.among::<f32>(points.packed(DType::F32)?.as_slice(), width, &clouds);
        }
        self.among::<f64>(wide.as_slice(), width, &clouds)
    }

    fn among<T: Real + Into<f64>>(
        self,
        points: &[T],
        width: usize,
        clouds: &[&[u32]],
    ) -> Result<(Offsets, Indices)> {
        let grow = |cloud: Range<usize>| Tree::new(points, width, clouds[cloud.start]);
        let trees = threads::map_ranges(clouds.len(), 1, grow);
        let trees = trees.into_iter().collect::<Result<Vec<_>>>()?;
        let leaves = trees.iter().flat_map(|tree| tree.leaves().map(move |leaf| (tree, leaf)));
        let leaves: Vec<_> = leaves.collect();

        let mut counts = try_filled(0, points.len() / width)?;
        if self.radius == f64::INFINITY {
            for cloud in clouds {
                let count = self.count.min(cloud.len() - usize::from(!self.loops));
                cloud.iter().for_each(|&id| counts[id as usize] = count);
            }
        } else {
            self.count_all(&leaves, &mut counts)?;
        }
        let offsets = Offsets::from_lengths(counts.into_iter())?;
        let neighbors = Indices::build(offsets.total(), |out| {
            let out = Disjoint::new(out);
            for_each_leaf(&leaves, |tree, leaf| {
                let spans = || tree.ids(leaf).iter().map(|&id| offsets.span(id as usize));
                let mut found: Vec<_> = spans().map(|span| Nearest::new(span.len())).collect();
                tree.search(leaf, self.reach(), self.loops, |query, candidates, limit| {
                    found[query].take(candidates, limit);
                });
                // SAFETY: each point is in one leaf, and has a span of its own.
                spans().zip(found).for_each(|(span, found)| found.write(unsafe { out.part(span) }));
            });
        })?;
        Ok((offsets, neighbors))
    }

    fn reach<T: Real>(self) -> T {
        T::of(self.radius * self.radius)
    }

    /// Counting first tells a result that is too large from one that fits, in no memory.
    fn count_all<T: Real>(self, leaves: &[Leaf<'_, T>], counts: &mut [usize]) -> Result<()> {
        let (counts, total) = (Disjoint::new(counts), AtomicUsize::new(0));
        for_each_leaf(leaves, |tree, leaf| {
            if total.load(Relaxed) > MAX_ENTRIES {
                return;
            }
            let mut found = [0; LEAF];
            tree.search(leaf, self.reach(), self.loops, |query, candidates, limit| {
                found[query] = self.count.min(found[query] + candidates.mask.count_ones() as usize);
                if found[query] == self.count {
                    *limit = Limit(T::ZERO, 0);
                }
            });
            for (&id, count) in tree.ids(leaf).iter().zip(found) {
                // SAFETY: each point is in one leaf.
                unsafe { counts.set(id as usize, count) };
            }
            total.fetch_add(found.iter().sum(), Relaxed);
        });
        ensure!(
            total.into_inner() <= MAX_ENTRIES,
            OutOfMemory,
            "more than {MAX_ENTRIES} pairs lie within the radius; lower it, or set \
             `max_num_neighbors`"
        );
        Ok(())
    }
}

type Leaf<'a, T> = (&'a Tree<T>, Range<usize>);

fn for_each_leaf<T: Real>(leaves: &[Leaf<'_, T>], body: impl Fn(&Tree<T>, &Range<usize>) + Sync) {
    threads::for_each_range(leaves.len(), LEAVES_PER_TASK, |part| {
        leaves[part].iter().for_each(|(tree, leaf)| body(tree, leaf));
    });
}

/// The nearest points so far, each as the bits of its squared distance above its id.
struct Nearest {
    heap: BinaryHeap<u128>,
    wanted: usize,
}

impl Nearest {
    fn new(wanted: usize) -> Self {
        Self { heap: BinaryHeap::with_capacity(wanted), wanted }
    }

    fn take<T: Real + Into<f64>>(&mut self, candidates: Candidates<'_, T>, limit: &mut Limit<T>) {
        for lane in bits(candidates.mask) {
            let (distance, id) = (candidates.distances[lane], candidates.ids[lane]);
            if !limit.admits(distance, id) {
                continue;
            }
            let key = u128::from(Into::<f64>::into(distance).to_bits()) << 64 | u128::from(id);
            if self.heap.len() < self.wanted {
                self.heap.push(key);
            } else if let Some(mut farthest) = self.heap.peek_mut() {
                *farthest = key;
            }
            if self.heap.len() == self.wanted {
                let farthest = self.heap.peek().copied().unwrap_or(0);
                *limit = Limit(T::of(f64::from_bits((farthest >> 64) as u64)), farthest as u32);
            }
        }
    }

    fn write(self, out: &mut [i32]) {
        let mut keys = self.heap.into_vec();
        assert_eq!(keys.len(), out.len(), "a search finds what was counted");
        keys.sort_unstable();
        out.iter_mut().zip(keys).for_each(|(out, key)| *out = key as i32);
    }
}
