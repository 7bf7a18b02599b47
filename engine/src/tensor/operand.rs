//! Tensors as arguments: owned or borrowed, or a plain number in place of one.

use crate::{Scalar, Tensor, bf16, f16};

/// An operand of an elementwise op: a tensor, owned or borrowed, or a plain number.
///
/// A number never widens a floating-point tensor: `x.mul(0.5)` has the dtype of `x`.
#[derive(Clone, Debug)]
pub struct Operand(pub(crate) Tensor);

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self(tensor)
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Self {
        Self(tensor.clone())
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Operand {
            fn from(number: $type) -> Self {
                Self(Tensor::number(number.into()))
            }
        }
    )*};
}

numbers!(Scalar, bool, u8, u32, i32, i64, usize, f16, bf16, f32, f64);

/// The tensors of a list that may hold them owned or borrowed.
pub(crate) fn tensors(list: &[impl AsRef<Tensor>]) -> Vec<&Tensor> {
    list.iter().map(AsRef::as_ref).collect()
}
