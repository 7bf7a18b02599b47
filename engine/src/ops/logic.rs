//! Truth values. Every element but zero counts as true.

use rushlight_dense::Fold;

use super::elementwise::on_any_layouts;
use crate::tensor::call;
use crate::{DType, IntList, Result, Tensor};

impl Tensor {
    fn truth(&self) -> Result<Self> {
        self.detach().to_dtype(DType::Bool)
    }

    /// Whether each element is zero. Dense only.
    #[track_caller]
    pub fn logical_not(&self) -> Result<Self> {
        call("logical_not", || self.eq(false))
    }

    /// Whether both are true.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([1f32, 5., 9.], Device::Cpu)?;
    /// let between = x.gt(2)?.logical_and(&x.lt(8)?)?;
    /// assert_eq!(between.to_vec::<bool>()?, [false, true, false]);
    /// assert!(between.any_all()?.item::<bool>()?);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn logical_and(&self, other: &Self) -> Result<Self> {
        call("logical_and", || self.truth()?.mul(other.truth()?))
    }

    /// Whether either is true.
    #[track_caller]
    pub fn logical_or(&self, other: &Self) -> Result<Self> {
        call("logical_or", || on_any_layouts(&self.truth()?, &other.truth()?, &|a, b| a.add(b)))
    }

    /// Whether exactly one is true.
    #[track_caller]
    pub fn logical_xor(&self, other: &Self) -> Result<Self> {
        call("logical_xor", || self.truth()?.ne(other.truth()?))
    }

    fn quantify(&self, dims: impl IntList, keepdim: bool, every: bool) -> Result<Self> {
        self.truth()?.reduce(&dims, keepdim, &|x, over| {
            over.check_defined(f64::from(every))?;
            let trues = Self::constant(over.fold(x, Fold::Sum)?);
            if every { trues.to_dtype(DType::F64)?.eq(over.count) } else { trues.ne(0) }
        })
    }
}

macro_rules! quantifiers {
    ($($name:ident, $keepdim:ident, $all:ident, $every:literal, $which:literal;)*) => {
        impl Tensor {$(
            #[doc = concat!("Whether ", $which, " element over `dims` is true.")]
            #[track_caller]
            pub fn $name(&self, dims: impl IntList) -> Result<Self> {
                call(stringify!($name), || self.quantify(dims, false, $every))
            }

            #[doc = concat!("Whether ", $which, " element over `dims` is true, keeping those with size 1.")]
            #[track_caller]
            pub fn $keepdim(&self, dims: impl IntList) -> Result<Self> {
                call(stringify!($keepdim), || self.quantify(dims, true, $every))
            }

            #[doc = concat!("Whether ", $which, " element of the tensor is true.")]
            #[track_caller]
            pub fn $all(&self) -> Result<Self> {
                call(stringify!($all), || self.quantify((), false, $every))
            }
        )*}
    };
}

quantifiers! {
    any, any_keepdim, any_all, false, "any";
    all, all_keepdim, all_all, true, "every";
}
