//! Checks the labels of a loss, once for each tensor of them.

use rushlight_dense::{IndexMap, Indices, Ints, bail, ensure, shape, threads};

use crate::{DType, Device, Result, Tensor};

/// The labels of scores whose classes lie along `dim`.
#[derive(Clone)]
pub(super) struct Labels {
    pub(super) given: Tensor,
    /// The label that counts for nothing.
    pub(super) ignored: i64,
    pub(super) dim: usize,
    /// Each label's class, unless it is ignored.
    pub(super) classes: IndexMap,
}

/// Each label's element among the scores, and how many have one.
#[derive(Clone)]
pub(super) struct Elements {
    pub(super) map: IndexMap,
    pub(super) counted: Tensor,
}

rushlight_dense::footprint!(Elements: map);

/// The dimension of the classes.
pub(super) fn class_dim(scores: &Tensor) -> Result<usize> {
    let rank = scores.dense()?.rank();
    ensure!(rank > 0, Shape, "the input must be [classes] or [batch, classes, ...], got a scalar");
    Ok(usize::from(rank > 1))
}

impl Labels {
    pub(super) fn new(labels: &Tensor, scores: &Tensor, ignored: i64) -> Result<Self> {
        let (dim, sizes) = (class_dim(scores)?, scores.shape());
        let (expected, given) =
            (shape::pick(sizes, &shape::others(sizes.len(), &[dim])), labels.shape());
        ensure!(
            given == &expected[..],
            Shape,
            "an input of shape {sizes:?} needs labels of shape {expected:?}, got {given:?}"
        );
        ensure!(
            matches!(labels.dense()?.dtype(), DType::I32 | DType::I64),
            DType,
            "labels must be i32 or i64, got {}; use `to_dtype`",
            labels.dtype()
        );
        scores.device().expect_same(labels.device())?;
        let (all, count) = (labels.array()?, sizes[dim]);
        let classes = IndexMap::remembered(&all, "classes", &[count, ignored as usize], || {
            if all.device() != Device::Cpu {
                return IndexMap::classes_of_gpu_labels(&all, count, ignored);
            }
            let all = all.contiguous()?;
            let list = Ints::of(&all);
            let is_stray = |at| list.signed(at) != ignored && list.at(at) >= count;
            if let Some(at) = threads::position(all.numel(), is_stray) {
                let (label, place) = (list.signed(at), shape::unravel(at, given));
                bail!(Index, "label {label} (at {place:?}) is out of range for {count} classes");
            }
            let class = |at| if list.signed(at) == ignored { Indices::NONE } else { list.at(at) };
            Ok(IndexMap::partial(Indices::from_fn(all.numel(), count, class)?, count))
        })?;
        let given = if labels.as_leaf().is_some() { labels.detach() } else { labels.clone() };
        Ok(Self { given, ignored, dim, classes })
    }

    /// Whether each label counts.
    pub(super) fn counts(&self) -> Result<Tensor> {
        self.given.to_dtype(DType::I64)?.ne(self.ignored)
    }

    /// The labels' elements among `scores`.
    pub(super) fn elements(&self, scores: &Tensor) -> Result<Elements> {
        let around @ [batch, classes, inner] = shape::around(scores.shape(), self.dim);
        let key = shape::join(&[&around, &[self.ignored as usize]]);
        Tensor::remembered(&self.given, &key, || {
            let counted = self.counts()?.sum_all()?;
            if scores.device() != Device::Cpu {
                let map =
                    IndexMap::elements_of_gpu_labels(&self.given.array()?, around, self.ignored)?;
                return Ok(Elements { map, counted });
            }
            let (list, count) = (self.classes.sources().ints(), batch * classes * inner);
            let sources = Indices::from_fn(batch * inner, count, |at| match list.at(at) {
                Indices::NONE => Indices::NONE,
                class => (at / inner * classes + class) * inner + at % inner,
            })?;
            Ok(Elements { map: IndexMap::injective(sources, count), counted })
        })
    }
}
