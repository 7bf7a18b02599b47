//! Repeating, reversing, rolling and padding.

use rushlight_dense::Extent::Below;
use rushlight_dense::{Dims, IndexMap, Indices, Kernel, Offsets, bail, ensure, rule, shape};
use rushlight_sparse::circuit::Step;

use crate::args::{dim_of, dims_of, shape_of};
use crate::tensor::{Derivative, Record, is_tracing, op};
use crate::{Int, IntList, Operand, Result, Scalar, Tensor};

impl Tensor {
    /// The whole tensor, `times[i]` times along each dimension. More counts add leading dimensions.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([1i64, 2], Device::Cpu)?;
    /// assert_eq!(x.repeat(2)?.to_vec::<i64>()?, [1, 2, 1, 2]);
    /// assert_eq!(x.repeat_interleave(2, 0)?.to_vec::<i64>()?, [1, 1, 2, 2]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn repeat(&self, times: impl IntList) -> Result<Self> {
        op("repeat", "RepeatBackward0", &[self], || {
            let (times, rank) = (shape_of(times)?, self.dim());
            ensure!(
                times.len() >= rank,
                Shape,
                "needs a count for each of {rank} dimensions, got {times:?}"
            );
            let sizes = shape::join(&[&vec![1; times.len() - rank], self.shape()]);
            let mut result = self.reshape(&sizes)?;
            for (dim, &times) in times.iter().enumerate().filter(|(_, times)| **times != 1) {
                result = result.repeated(dim, dim, times)?;
            }
            Ok(result)
        })
    }

    /// Merges dimension `dim` with a new one at `at`, along which the tensor repeats.
    fn repeated(&self, dim: usize, at: usize, times: usize) -> Result<Self> {
        let wider = self.unsqueeze(at)?;
        let result =
            wider.expand_to(&shape::resized(wider.shape(), at, times))?.flatten(dim, dim + 1)?;
        // On the way, the layout may have had to fall back to COO.
        let Some(sparse) = self.as_sparse() else { return Ok(result) };
        let (layout, index_dtype) = (self.layout().unblocked(), sparse.pattern.index_dtype());
        result.parts()?.apply(|pattern| pattern.fit_to(layout, index_dtype))?.build()
    }

    /// Each slice along `dim` several times in a row: one number of times, or a vector with a
    /// count for each slice.
    #[track_caller]
    pub fn repeat_interleave(&self, times: impl Into<Operand>, dim: impl Int) -> Result<Self> {
        let times = &times.into().0;
        let node =
            if times.as_number().is_some() { "ViewBackward0" } else { "IndexSelectBackward0" };
        op("repeat_interleave", node, &[self], || {
            let dim = dim_of(dim, self.dim())?;
            ensure!(
                !times.dtype().is_float(),
                DType,
                "the counts must be integers, got {}",
                times.dtype()
            );
            let counts = times.to_vec::<i64>()?;
            ensure!(counts.iter().all(|&count| count >= 0), Argument, "a count is negative");
            if let [count] = counts[..] {
                return self.repeated(dim, dim + 1, count as usize);
            }
            let size = self.shape()[dim];
            ensure!(
                times.shape() == [size],
                Shape,
                "the counts must have shape [{size}], got {:?}",
                times.shape()
            );
            let slices = Offsets::from_lengths(counts.iter().map(|&count| count as usize))?
                .segment_of_each_entry()?;
            self.select_by(&IndexMap::new(slices, size), dim)
        })
    }

    /// The tensor in reverse order along each of `dims`.
    #[track_caller]
    pub fn flip(&self, dims: impl IntList) -> Result<Self> {
        op("flip", "FlipBackward0", &[self], || {
            let dims = dims_of(dims, self.dim())?;
            if !self.is_sparse()
                && self.device().has(Kernel::Flip)
                && !dims.is_empty()
                && !is_tracing()
            {
                let record = Record::new(self.array()?.flipped(&dims)?);
                return record.input(self, [], move |grad, []| grad.flip(&dims[..])).finish();
            }
            dims.into_iter().try_fold(self.clone(), |result, dim| {
                let size = self.shape()[dim];
                let mirror = |list: &Indices| {
                    let place = rule!([list, size], |nth| size - 1 - list.at(nth));
                    Indices::map(list.len(), Below(size), place)
                };
                result.moved_along(dim, mirror, mirror)
            })
        })
    }

    /// The tensor moved on by `shift` along `dim`. What leaves one end comes in at the other.
    #[track_caller]
    pub fn roll(&self, shift: i64, dim: impl Int) -> Result<Self> {
        op("roll", "RollBackward0", &[self], || {
            let (dim, size) = (dim_of(dim, self.dim())?, self.size(dim)?);
            let shift = shift.rem_euclid(size.max(1) as i64) as usize;
            // As one gather, it gives a sparse derivative one list of entries and not two.
            if self.is_sparse() || is_tracing() {
                let moved = |list: &Indices, shift: usize| {
                    let place = rule!([list, shift, size], |nth| (list.at(nth) + shift) % size);
                    Indices::map(list.len(), Below(size), place)
                };
                return self.moved_along(dim, |at| moved(at, shift), |at| moved(at, size - shift));
            }
            let parts = self.split_with_sizes(&[size - shift, shift], dim)?;
            Self::cat(&[&parts[1], &parts[0]], dim)
        })
    }

    /// The tensor with the slices along `dim` moved where `place` lists them, which `source` undoes.
    /// Along a sparse dimension this costs the entries, whatever the size.
    fn moved_along(
        &self,
        dim: usize,
        place: impl Fn(&Indices) -> Result<Indices>,
        source: impl Fn(&Indices) -> Result<Indices>,
    ) -> Result<Self> {
        let size = self.shape()[dim];
        let dense = |x: &Self, dim| {
            let sources = source(&Indices::range(0..size, x.device())?)?;
            x.gather_by(&IndexMap::injective(sources, size), dim)
        };
        match self.is_sparse() {
            true => self.parts()?.along(dim, |pattern| pattern.move_along(dim, place), dense),
            false => dense(self, dim),
        }
    }

    /// The tensor with `value` around it. As in PyTorch, `sizes` holds what comes before and after
    /// the last dimension, then the one before it, and so on. A negative size cuts.
    ///
    /// A sparse tensor takes the value 0 only, and stores no more than before.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// let padded = a.pad([1, 0, 0, 1], 0)?;
    /// assert_eq!(padded.to_dense()?.to_vec::<f32>()?, [0., 1., 2., 0., 0., 0.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn pad(&self, sizes: impl IntList, value: impl Into<Scalar>) -> Result<Self> {
        op("pad", "ConstantPadNdBackward0", &[self], || {
            let (sizes, rank) = (sizes.widen_all(), self.dim());
            let (pairs, []) = sizes.as_chunks::<2>() else {
                bail!(Shape, "needs pairs of sizes, got {sizes:?}")
            };
            ensure!(
                pairs.len() <= rank,
                Shape,
                "got {} pairs of sizes for {rank} dimensions",
                pairs.len()
            );
            let value = value.into().stored_as(self.dtype())?;
            ensure!(
                !self.is_sparse() || value.to_f64() == 0.,
                Layout,
                "a sparse tensor can be padded with 0 only, got {value}; use `to_dense` first"
            );
            let (mut kept, mut corner) = (self.clone(), shape::copy(&vec![0; rank]));
            let mut shape = shape::copy(self.shape());
            for (dim, &pair) in (0..rank).rev().zip(pairs) {
                (kept, corner[dim], shape[dim]) = kept.cut_for_padding(dim, pair)?;
            }
            let grown: Dims = (0..rank).filter(|&dim| shape[dim] > kept.shape()[dim]).collect();
            if self.is_sparse() || grown.len() <= 1 && value.to_f64() == 0. {
                return grown
                    .into_iter()
                    .try_fold(kept, |x, dim| x.padded(dim, corner[dim], shape[dim]));
            }
            kept.framed(corner, &shape, value)
        })
    }

    /// The dense tensor amid `value`, at the coordinates `corner` of a larger `shape`.
    fn framed(&self, corner: Dims, shape: &[usize], value: Scalar) -> Result<Self> {
        let (starts, inner) = (corner.clone(), shape::copy(self.shape()));
        let rule = move |grad: &Self, _: &[Self; 0]| {
            (0..inner.len()).try_fold(grad.clone(), |x, dim| x.narrow(dim, starts[dim], inner[dim]))
        };
        let step = |dim: usize| {
            let so_far = shape::join(&[&shape[..=dim], &self.shape()[dim + 1..]]);
            Step::narrow(&so_far, dim, corner[dim], self.shape()[dim]).t()
        };
        Record::new(self.array()?.framed(&corner, shape, value)?)
            .input(self, [], rule)
            .finish_as(|| Derivative::moves((0..self.dim()).map(step)))
    }

    /// What negative sizes leave along `dim`, where that starts once padded, and the padded size.
    fn cut_for_padding(
        &self,
        dim: usize,
        [before, after]: [i128; 2],
    ) -> Result<(Self, usize, usize)> {
        let kept = self.shape()[dim] as i128 + before.min(0) + after.min(0);
        ensure!(
            kept >= 0,
            Shape,
            "sizes {before} and {after} cut more than dimension {dim} of {:?} has",
            self.shape()
        );
        let sizes: Dims = shape_of([kept, before.max(0), kept + before.max(0) + after.max(0)])?;
        Ok((self.narrow(dim, -before.min(0), sizes[0])?, sizes[1], sizes[2]))
    }
}
