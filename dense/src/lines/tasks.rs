//! Cuts lines into blocks, and shares those out among threads.

use bytemuck::cast_slice_mut;

use super::Lines;
use super::block::{Block, Layout};
use super::pass::Plane;
use super::staging::{Output, Scratch};
use super::tiling::WINDOW;
use crate::dtype::with_bits;
use crate::memory::FirstError;
use crate::pointwise::Convert;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Device, Fold, Real, Result, Segments};

/// The bytes of one array in a block. Those of three arrays should fit in the L1 cache.
const BLOCK_BYTES: usize = 8 << 10;

/// From this length on, a line is worth the merge of a window's lanes that ends its fold.
const LONG: usize = 2 * WINDOW;

/// The fewest columns to cut from a wide matrix. Shorter rows defeat the hardware's prefetching.
const WIDE: usize = 1024;

/// The fewest lines in a task that keeps sums for each place, so that merging those is little work.
const SUMMED_LINES: usize = 32;

/// The writable arrays that a kernel fills.
#[derive(Default)]
pub(super) struct Results<'a> {
    /// One with the shape of the inputs.
    pub(super) elements: Option<&'a mut Array>,
    /// Vectors with a number for each line.
    pub(super) of_lines: &'a mut [Array],
    /// Vectors with a sum for each place.
    pub(super) of_places: &'a mut [Array],
}

/// Gets a block, its part of each input, and the sums of places. Gives a vector over the slots for
/// each result of lines.
type Kernel<'k, T> =
    dyn for<'a> Fn(&Block<'a, T>, &[Plane<'a, T>], &mut [T]) -> Result<Vec<Vec<T>>> + Sync + 'k;

impl Lines {
    /// The layout, and a block's extent in the dimensions `outer` and `inner`.
    fn cut(self, block: usize) -> (Layout, [usize; 2]) {
        let Self { len, inner, run, .. } = self;
        let (width, fitting) = (inner * run, (block / (len * inner * run)).max(1));
        match width {
            1 if len >= LONG => (Layout::Rows, [fitting, 1]),
            // An odd number of windows, so that the rows start in different sets of the cache.
            _ if len * width <= 512 => (Layout::Short, [((fitting / WINDOW) | 1) * WINDOW, inner]),
            ..WINDOW => (Layout::Narrow, [fitting, inner]),
            _ if run >= LONG => (Layout::Runs, [1, 1]),
            _ => {
                let parts = (width / (block / len).max(WIDE)).max(1);
                (Layout::Columns, [1, inner.div_ceil(parts).next_multiple_of(WINDOW).min(inner)])
            }
        }
    }

    /// Runs `kernel` on blocks of all lines of `inputs`, which are not empty.
    pub(super) fn run<T: Real + Convert>(
        self,
        inputs: &[&Array],
        Results { elements, of_lines, of_places }: Results<'_>,
        kernel: &Kernel<'_, T>,
    ) -> Result<()> {
        let numel = self.count() * self.size();
        assert!(inputs.iter().copied().chain(elements.as_deref()).all(|x| x.numel() == numel));
        let (layout, extent) = self.cut(BLOCK_BYTES / size_of::<T>());
        let across = self.inner.div_ceil(extent[1]);
        let blocks = self.outer.div_ceil(extent[0]) * across;
        let lines = extent[0].min(self.outer) * extent[1];
        let least = if of_places.is_empty() { 1 } else { SUMMED_LINES.div_ceil(lines) };
        let per_task = (GRAIN / 2 / (lines * self.size())).max(least);
        let (tasks, is_large) = (blocks.div_ceil(per_task), lines * self.size() > 2 * GRAIN);
        // With too few tasks to go round, the threads share each pass. No sum changes its order.
        let is_shared = is_large && tasks < 4 * rayon::current_num_threads();

        // Converting a large block would take one thread, and as much memory.
        let prepare = |&x: &&Array| match is_large {
            true => Ok(x.packed(T::DTYPE)?.into_owned()),
            false => x.clone().readable(),
        };
        let inputs = inputs.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let out = elements.map(|out| Output {
            dtype: out.dtype(),
            bytes: Disjoint::new(
                with_bits!(out.dtype(), Bits => cast_slice_mut(out.as_mut_slice::<Bits>())),
            ),
        });
        let of_lines: Vec<_> =
            of_lines.iter_mut().map(|all| Disjoint::new(all.as_mut_slice::<T>())).collect();
        let width = of_places.len() * self.len;
        let mut partial = Array::empty(&[tasks, width], T::DTYPE, Device::Cpu)?;
        let (sums, failure) = (Disjoint::new(partial.as_mut_slice::<T>()), FirstError::default());

        let run_task = |task: usize| -> Result<()> {
            // SAFETY: each task has its own row.
            let sums = unsafe { sums.part(task * width..(task + 1) * width) };
            sums.fill(T::ZERO);
            let (mut rooms, mut out_room) =
                (Vec::from_iter(inputs.iter().map(|_| Scratch::new())), Scratch::new());
            for nth in task * per_task..blocks.min((task + 1) * per_task) {
                let span = |first: usize, len: usize, end: usize| [first, len.min(end - first)];
                let outer = span(nth / across * extent[0], extent[0], self.outer);
                let inner = span(nth % across * extent[1], extent[1], self.inner);
                let mut block = Block { lines: self, layout, outer, inner, is_shared, out: None };
                block.out = out.as_ref().map(|out| block.target(out, &mut out_room)).transpose()?;
                let planes = inputs.iter().zip(&mut rooms).map(|(x, room)| block.load(x, room));
                let found = kernel(&block, &planes.collect::<Result<Vec<_>>>()?, sums)?;
                for (all, own) in of_lines.iter().zip(&found) {
                    // SAFETY: each line belongs to one block.
                    block.for_each_line(|slot, line| unsafe { all.set(line, own[slot]) });
                }
                out.iter().try_for_each(|out| block.store(out, &mut out_room))?;
            }
            Ok(())
        };
        let work = if is_shared { 0 } else { 4 * numel };
        threads::for_each_sized(tasks, work, |task| failure.note(run_task(task)).unwrap_or(()));
        failure.check()?;

        if width > 0 && tasks > 1 {
            partial = Segments::Even { count: 1, len: tasks }.fold(&partial, Fold::Sum)?;
        }
        for (all, sums) in of_places.iter_mut().zip(partial.as_slice::<T>().chunks(self.len)) {
            all.as_mut_slice().copy_from_slice(sums);
        }
        Ok(())
    }
}
