//! Checks the labels of a loss, once for each tensor of them.

use rushlight_dense::{IndexMap, ensure, shape};

use crate::{DType, Result, Tensor};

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
        let classes = IndexMap::of_labels(&labels.array()?, sizes[dim], ignored)?;
        let given = labels.detach();
        Ok(Self { given, ignored, dim, classes })
    }

    /// Whether each label counts.
    pub(super) fn counts(&self) -> Result<Tensor> {
        self.given.to_dtype(DType::I64)?.ne(self.ignored)
    }

    /// The labels' elements among `scores`.
    pub(super) fn elements(&self, scores: &Tensor) -> Result<Elements> {
        let (labels, around) = (self.given.array()?, shape::around(scores.shape(), self.dim));
        labels.remembered(
            "elements of labels",
            &shape::join(&[&around, &[self.ignored as usize]]),
            || {
                let counted = Tensor::constant(self.counts()?.sum_all()?.array()?);
                Ok(Elements {
                    map: IndexMap::elements_of_labels(&labels, around, self.ignored)?,
                    counted,
                })
            },
        )
    }
}
