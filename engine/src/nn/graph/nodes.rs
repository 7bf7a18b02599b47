//! The forms in which layers take the nodes' features and their widths.

use rushlight_dense::{bail, ensure};

use super::adjacency::Given;
use crate::ops::check_alike;
use crate::{Result, Tensor};

/// The features that a layer takes: one tensor, or a pair `(of_sources, of_targets)`.
///
/// Each is `[nodes, channels]` in any layout. With one tensor and a matrix that has fewer targets
/// than sources, as in a sampled block, the targets are the first sources.
pub trait Features {
    #[doc(hidden)]
    fn parts(&self) -> (&Tensor, Option<&Tensor>);
}

impl<T: AsRef<Tensor>> Features for &T {
    fn parts(&self) -> (&Tensor, Option<&Tensor>) {
        (T::as_ref(self), None)
    }
}

impl<S: AsRef<Tensor>, T: AsRef<Tensor>> Features for (&S, &T) {
    fn parts(&self) -> (&Tensor, Option<&Tensor>) {
        (self.0.as_ref(), Some(self.1.as_ref()))
    }
}

/// The width of a layer's input: one number, or a pair `(of_sources, of_targets)`.
pub trait Channels: Copy {
    #[doc(hidden)]
    const IS_PAIR: bool;

    #[doc(hidden)]
    fn widths(self) -> [usize; 2];
}

impl Channels for usize {
    const IS_PAIR: bool = false;

    fn widths(self) -> [usize; 2] {
        [self; 2]
    }
}

impl Channels for (usize, usize) {
    const IS_PAIR: bool = true;

    fn widths(self) -> [usize; 2] {
        self.into()
    }
}

/// Features that fit a caller's edges.
pub(super) struct Nodes<'a> {
    pub(super) sources: &'a Tensor,
    /// `None` if the sources' features are all there is.
    pub(super) of_targets: Option<&'a Tensor>,
    edges: Given<'a>,
}

impl<'a> Nodes<'a> {
    pub(super) fn new(x: &'a impl Features, edges: Given<'a>) -> Result<Self> {
        let (sources, targets) = x.parts();
        let [source_count, target_count] = edges.counts()?;
        let check = |x: &Tensor, count: usize, whose: &str| {
            let (given, dtype) = (x.shape(), x.dtype());
            edges.device().expect_same(x.device())?;
            ensure!(x.dim() == 2, Shape, "the features must be [nodes, features], got {given:?}");
            // The edges' weights take the dtype of `x`, so integers would round them.
            ensure!(
                dtype.is_float(),
                DType,
                "the features must be floating-point, got {dtype}; use `to_dtype`"
            );
            ensure!(
                given[0] == count,
                Shape,
                "the features must have a row for each of {count} {whose}, got shape {given:?} for {edges}"
            );
            Ok(())
        };
        check(sources, source_count, "sources")?;
        if let Some(targets) = targets {
            check(targets, target_count, "targets")?;
            check_alike(sources, targets)?;
        }
        let is_own = |targets: &&Tensor| edges.is_bipartite() || !targets.is(sources);
        Ok(Self { sources, of_targets: targets.filter(is_own), edges })
    }

    /// The targets' features.
    pub(super) fn targets(&self) -> Result<Tensor> {
        self.of_targets.cloned().map_or_else(|| self.rows_of_targets(self.sources), Ok)
    }

    /// The targets' features, for a layer that adds them to the sources'.
    pub(super) fn targets_of_the_same_width(&self) -> Result<Tensor> {
        let (targets, channels) = (self.targets()?, self.sources.shape()[1]);
        let given = targets.shape()[1];
        ensure!(
            given == channels,
            Shape,
            "the targets must have the sources' {channels} channels, got {given}"
        );
        Ok(targets)
    }

    /// The targets' rows of `x`, which has one for each source.
    pub(super) fn rows_of_targets(&self, x: &Tensor) -> Result<Tensor> {
        let [sources, targets] = self.edges.counts()?;
        match self.edges {
            _ if !self.edges.is_bipartite() => Ok(x.clone()),
            Given::Matrix(_) if targets < sources => x.narrow(0, 0, targets),
            _ => bail!(
                Shape,
                "the graph is bipartite, with {sources} sources and {targets} targets, and the layer \
                 reads the features of both; give it the pair `(&of_sources, &of_targets)`"
            ),
        }
    }
}
