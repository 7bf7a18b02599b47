//! What a tensor holds, apart from any graph.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use rushlight_dense::memory::Footprint;
use rushlight_dense::{Array, Dims, Lazy, shape};
use rushlight_sparse::{Pattern, Plan, Transfer};

use crate::{DType, Device, Layout, Result, Scalar};

#[derive(Clone)]
pub(crate) enum Data {
    Dense(Lazy),
    Sparse(Sparse),
    /// An operand that has no device, and yields to any tensor's dtype of its kind.
    Number(Scalar),
}

/// A pattern, and values with a row for each of its entries.
#[derive(Clone)]
pub(crate) struct Sparse {
    pub(crate) pattern: Pattern,
    pub(crate) values: Lazy,
    /// For a pattern that isn't coalesced, the values once it is.
    coalesced_values: Option<Arc<OnceLock<Array>>>,
}

impl Sparse {
    pub(crate) fn new(pattern: Pattern, values: impl Into<Lazy>) -> Self {
        let values = values.into();
        assert_eq!(values.shape()[0], pattern.entries());
        let coalesced_values = (!pattern.is_coalesced()).then(Arc::default);
        Self { pattern, values, coalesced_values }
    }

    /// The sizes of the dense dimensions.
    pub(crate) fn dense_shape(&self) -> &[usize] {
        &self.values.shape()[1..]
    }

    /// The values in the shape that users see.
    pub(crate) fn shown_values(&self) -> Result<Lazy> {
        self.values.reshape(&shape::join(&[&self.pattern.values_shape(), self.dense_shape()]))
    }

    /// What `build` derives from the pattern and the values. It is freed with those values.
    pub(crate) fn remembered<T: Any + Clone + Footprint + Send>(
        &self,
        name: &'static str,
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let arguments = shape::join(&[&[self.pattern.id()], self.dense_shape()]);
        self.values.array()?.remembered(name, &arguments, build)
    }

    /// The same tensor with sorted entries and no duplicates.
    pub(crate) fn coalesced(self) -> Result<Self> {
        let Some(cache) = &self.coalesced_values else { return Ok(self) };
        let Plan { pattern, transfer } = self.pattern.coalesce()?;
        let values = match (cache.get(), transfer) {
            (Some(values), _) => values.clone(),
            (None, Transfer::Gather(map)) => map.gather(&self.values.array()?, 0)?,
            (None, Transfer::Sum(map)) => self.values.sum_by(&map, 0)?.array()?,
            (None, _) => self.values.array()?,
        };
        Ok(Self::new(pattern, cache.get_or_init(|| values).clone()))
    }
}

impl Data {
    #[inline(always)]
    pub(crate) fn shape(&self) -> Dims {
        match self {
            Self::Dense(array) => array.dims(),
            Self::Sparse(sparse) => shape::join(&[sparse.pattern.shape(), sparse.dense_shape()]),
            Self::Number(_) => Dims::new(),
        }
    }

    /// The array that holds the numbers.
    #[inline]
    pub(crate) fn stored(&self) -> Option<&Lazy> {
        match self {
            Self::Dense(array) | Self::Sparse(Sparse { values: array, .. }) => Some(array),
            Self::Number(_) => None,
        }
    }

    /// The data with its numbers computed.
    pub(crate) fn computed(mut self) -> Result<Self> {
        if let Self::Dense(array) | Self::Sparse(Sparse { values: array, .. }) = &mut self {
            array.array_mut()?;
        }
        Ok(self)
    }

    pub(crate) fn pattern(&self) -> Option<&Pattern> {
        if let Self::Sparse(sparse) = self { Some(&sparse.pattern) } else { None }
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Dense(array) | Self::Sparse(Sparse { values: array, .. }) => array.dtype(),
            Self::Number(number) => number.dtype(),
        }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.stored().map_or(Device::Cpu, Lazy::device)
    }

    pub(crate) fn layout(&self) -> Layout {
        self.pattern().map_or(Layout::Strided, Pattern::layout)
    }

    pub(crate) fn stored_bytes(&self) -> usize {
        self.stored().map_or(0, Lazy::stored_bytes)
    }
}

impl From<Array> for Data {
    fn from(array: Array) -> Self {
        Self::Dense(array.into())
    }
}

impl From<Lazy> for Data {
    fn from(array: Lazy) -> Self {
        Self::Dense(array)
    }
}

impl From<Sparse> for Data {
    fn from(sparse: Sparse) -> Self {
        Self::Sparse(sparse)
    }
}
