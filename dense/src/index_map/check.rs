//! Maps from a user's integers, which are checked on the way.

use super::IndexMap;
use crate::cuda::Launch;
use crate::{
    Array, Backend, DType, Extent, Indices, Ints, Result, bail, ensure, fault, shape, threads,
};

impl IndexMap {
    /// A map from a user's integers, in row-major order. Fails on one outside `0..bound`;
    /// on a GPU, the next read fails instead.
    pub fn from_index(index: &Array, bound: usize) -> Result<Self> {
        Self::remembered(index, "rows", &[bound], || Self::checked(index, bound))
    }

    /// The class of each of the `labels`. The label `ignored` has none, and a stray one fails as in
    /// [`from_index`](Self::from_index).
    pub fn of_labels(labels: &Array, classes: usize, ignored: i64) -> Result<Self> {
        Self::remembered(labels, "classes", &[classes, ignored as usize], || {
            check_index_type(labels)?;
            let sources = match labels.device().backend() {
                Backend::Cpu => check_labels(&labels.contiguous()?, classes, ignored)?,
                Backend::Cuda => {
                    check_on_gpu(labels, classes, &[(1, 0)], 1, classes, Some(ignored))?
                }
            };
            Ok(Self::partial(sources, classes))
        })
    }

    /// Likewise for `[batch, inner]` labels, each one's element among `[batch, classes, inner]` scores.
    pub fn elements_of_labels(labels: &Array, scores: [usize; 3], ignored: i64) -> Result<Self> {
        check_index_type(labels)?;
        let ([batch, classes, inner], count) = (scores, shape::count(&scores)?);
        assert_eq!(labels.numel(), batch * inner);
        let sources = match labels.device().backend() {
            Backend::Cpu => {
                let map = Self::of_labels(labels, classes, ignored)?;
                let list = map.sources().ints();
                Indices::from_fn(batch * inner, count, |at| match list.at(at) {
                    Indices::NONE => Indices::NONE,
                    class => (at / inner * classes + class) * inner + at % inner,
                })?
            }
            Backend::Cuda => {
                let starts = [(batch, classes * inner), (inner, 1)];
                check_on_gpu(labels, classes, &starts, inner, count, Some(ignored))?
                    .known_distinct()
            }
        };
        Ok(Self::injective(sources, count))
    }

    fn checked(index: &Array, bound: usize) -> Result<Self> {
        check_index_type(index)?;
        let sources = match index.device().backend() {
            Backend::Cpu => {
                let index = check_index(index, bound)?;
                let ints = Ints::of(&index);
                Indices::from_fn(index.numel(), bound, |target| ints.at(target))?
            }
            Backend::Cuda => check_on_gpu(index, bound, &[(1, 0)], 1, bound, None)?,
        };
        Ok(Self::new(sources, bound))
    }

    /// The map of `gather`: each element of `index` names the element of a contiguous array of
    /// `shape` that has its coordinates, but its value at `dim`.
    pub fn from_index_along(index: &Array, shape: &[usize], dim: usize) -> Result<Self> {
        let arguments = shape::join(&[index.shape(), shape, &[dim, shape.len()]]);
        Self::remembered(index, "elements", &arguments, || Self::checked_along(index, shape, dim))
    }

    fn checked_along(index: &Array, shape: &[usize], dim: usize) -> Result<Self> {
        check_index_type(index)?;
        let bound = shape::count(shape)?;
        let mut strides = shape::row_major_strides(shape);
        let step = std::mem::take(&mut strides[dim]);
        let runs = crate::array::walk::runs(index.shape(), &strides);
        match index.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                let mut sizes = index.shape().iter().zip(shape).enumerate();
                assert!(sizes.all(|(at, (picked, size))| at == dim || picked <= size));
                let sources = check_on_gpu(index, shape[dim], &runs, step, bound, None)?;
                // One pick along `dim`, as for labels, names no element twice: its sum needs no sort.
                return Ok(match index.shape()[dim] {
                    1 => Self::injective(sources.known_distinct(), bound),
                    _ => Self::new(sources, bound),
                });
            }
        }
        let index = check_index(index, shape[dim])?;
        let ints = Ints::of(&index);
        let source = |target: usize| {
            let (mut rest, mut source) = (target, ints.at(target) * step);
            for &(size, stride) in runs[1..].iter().rev() {
                (rest, source) = (rest / size, source + rest % size * stride);
            }
            source + rest * runs[0].1
        };
        Ok(Self::new(Indices::from_fn(index.numel(), bound, source)?, bound))
    }
}

fn check_index_type(index: &Array) -> Result<()> {
    let dtype = index.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "an index must be i32 or i64, got {dtype}"
    );
    Indices::check_len(index.numel())
}

/// `index`, contiguous, if all its elements are in `0..bound`.
fn check_index(index: &Array, bound: usize) -> Result<Array> {
    let index = index.contiguous()?;
    let ints = Ints::of(&index);
    if let Some(position) = threads::position(index.numel(), |position| ints.at(position) >= bound)
    {
        let (value, place) = (ints.signed(position), shape::unravel(position, index.shape()));
        bail!(Index, "index {value} (at {place:?}) is out of range for size {bound}");
    }
    Ok(index)
}

/// For each element of a user's `index`, a position below `bound`: its offset in `starts`, plus
/// `step` times its value, which should be below `size`. If it isn't, the next read fails.
/// The value `ignored` gives "no position".
fn check_on_gpu(
    index: &Array,
    size: usize,
    starts: &[(usize, usize)],
    step: usize,
    bound: usize,
    ignored: Option<i64>,
) -> Result<Indices> {
    let (len, device) = (index.numel(), index.device());
    // There would be no valid position to go on with.
    ensure!(size > 0 || len == 0, Index, "every index is out of range for size 0");
    let mut sources = Array::empty(&[len], Indices::dtype_for(bound), device)?;
    let launch = Launch::new(include_str!("check.cu"), "check_index").output(&mut sources);
    let launch = launch.broadcast(index, index.shape()).runs(starts).int(step).int(size).int(len);
    let launch = launch.int(ignored.is_some().into()).bits(ignored.unwrap_or(0) as u64);
    // SAFETY: a thread writes its own source, and a valid one whatever the index holds.
    unsafe {
        fault::run_checking(launch, device, len)?;
        Ok(Indices::adopt(sources, Extent::new(bound, ignored.is_some())))
    }
}

/// The class of each of the contiguous `labels` on the CPU.
fn check_labels(labels: &Array, classes: usize, ignored: i64) -> Result<Indices> {
    let list = Ints::of(labels);
    let is_stray = |at| list.signed(at) != ignored && list.at(at) >= classes;
    if let Some(at) = threads::position(labels.numel(), is_stray) {
        let (label, place) = (list.signed(at), shape::unravel(at, labels.shape()));
        bail!(Index, "label {label} (at {place:?}) is out of range for {classes} classes");
    }
    let class = |at| if list.signed(at) == ignored { Indices::NONE } else { list.at(at) };
    Indices::from_fn(labels.numel(), classes, class)
}
