//! One tensor from several.

use rushlight_dense::{Lazy, ensure, shape};
use rushlight_sparse::Pattern;

use super::Parts;
use crate::args::dim_of;
use crate::tensor::{Derivative, Record, op, tensors};
use crate::{DType, Int, Result, Tensor};

impl Tensor {
    /// The tensors one after another along `dim`. They agree in all other sizes.
    ///
    /// If any is sparse, the result has the layout of the first that is, and a dense one counts as
    /// storing all its elements.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 0.], [0., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// let wide = Tensor::cat(&[&a, &a], 1)?;
    /// assert_eq!(wide.col_indices()?.to_vec::<i64>()?, [0, 2, 1, 3]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn cat(list: &[impl AsRef<Self>], dim: impl Int) -> Result<Self> {
        Self::concatenate(tensors(list), dim.widen())
    }

    #[track_caller]
    fn concatenate(list: Vec<&Self>, dim: i128) -> Result<Self> {
        op("cat", "CatBackward0", &list, || {
            let dtype = joint_dtype(&list)?;
            let (first, dim) = (list[0].shape(), dim_of(dim, list[0].dim())?);
            for (index, other) in list.iter().map(|tensor| tensor.shape()).enumerate() {
                ensure!(
                    other.len() == first.len()
                        && &shape::resized(other, dim, first[dim])[..] == first,
                    Shape,
                    "tensor {index} has shape {other:?} and tensor 0 has {first:?}; only dimension {dim} may differ"
                );
            }
            if list.iter().any(|tensor| tensor.is_sparse()) {
                return cat_sparse(&list, &[dim], dtype);
            }
            let arrays = list.iter().map(|tensor| tensor.dense()?.to_dtype(dtype));
            let mut record = Record::new(Lazy::cat(&arrays.collect::<Result<Vec<_>>>()?, dim)?);
            let mut start = 0;
            for &tensor in &list {
                let len = tensor.shape()[dim];
                record = record.input(tensor, [], move |grad, []| grad.narrow(dim, start, len));
                start += len;
            }
            record.finish_as(|| {
                Derivative::Join(dim, list.iter().map(|it| it.shape()[dim]).collect())
            })
        })
    }

    /// The tensors, all of one shape, along a new dimension `dim`.
    #[track_caller]
    pub fn stack(list: &[impl AsRef<Self>], dim: impl Int) -> Result<Self> {
        let list = tensors(list);
        op("stack", "StackBackward0", &list, || {
            for (index, other) in list.iter().map(|tensor| tensor.shape()).enumerate() {
                let first = list[0].shape();
                ensure!(
                    other == first,
                    Shape,
                    "tensor {index} has shape {other:?} and tensor 0 has {first:?}"
                );
            }
            Self::cat(
                &list.iter().map(|tensor| tensor.unsqueeze(dim)).collect::<Result<Vec<_>>>()?,
                dim,
            )
        })
    }
}

/// The promoted dtype of at least one tensor, all on one device.
pub(crate) fn joint_dtype(list: &[&Tensor]) -> Result<DType> {
    ensure!(!list.is_empty(), Argument, "needs at least one tensor");
    list.iter().try_for_each(|tensor| list[0].device().expect_same(tensor.device()))?;
    Ok(list.iter().fold(DType::Bool, |dtype, tensor| dtype.promote(tensor.dtype())))
}

/// Joins tensors of one rank along one dense dimension, or along several sparse ones at once.
pub(crate) fn cat_sparse(list: &[&Tensor], dims: &[usize], dtype: DType) -> Result<Tensor> {
    let dense_dim = list.iter().map(|tensor| tensor.dense_dim()).min().unwrap_or(0);
    let leader =
        list.iter().find_map(|tensor| tensor.as_sparse()).expect("a sparse operand").pattern;
    let mut all = Vec::new();
    for tensor in list {
        let parts = tensor.to_dtype(dtype)?.parts()?.with_dense_dim(dense_dim)?;
        let layout = if tensor.is_sparse() { parts.pattern.layout() } else { leader.layout() };
        all.push(parts.apply(|pattern| pattern.fit_to(layout, leader.index_dtype()))?);
    }

    let joined = if let Some(dim) = all[0].values_dim(dims[0]) {
        let mut pattern = all[0].pattern.clone();
        for parts in &all[1..] {
            pattern = pattern.union(&parts.pattern)?.pattern;
        }
        let values = all.iter().map(|parts| parts.values.transfer(&parts.pattern.onto(&pattern)?));
        Parts { values: Tensor::cat(&values.collect::<Result<Vec<_>>>()?, dim)?, pattern }
    } else {
        let plan = Pattern::cat(&all.iter().map(|parts| &parts.pattern).collect::<Vec<_>>(), dims)?;
        let values = Tensor::cat(&all.iter().map(|parts| &parts.values).collect::<Vec<_>>(), 0)?;
        Parts { values: values.transfer(&plan.transfer)?, pattern: plan.pattern }
    };
    // The first operand alone may have had to fall back to COO where the whole need not.
    match joined.pattern.layout().is_compressed() {
        true => joined,
        false => joined
            .apply(|pattern| pattern.fit_to(leader.layout().unblocked(), leader.index_dtype()))?,
    }
    .build()
}
