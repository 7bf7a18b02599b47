//! What users' closures return.

use crate::Tensor;

/// One tensor, or a `Vec` or array of them.
pub trait Outputs: Sized + 'static {
    /// The tensors, in order.
    #[doc(hidden)]
    fn into_tensors(self) -> Vec<Tensor>;

    /// The inverse of [`into_tensors`](Self::into_tensors).
    #[doc(hidden)]
    fn from_tensors(tensors: Vec<Tensor>) -> Self;
}

impl Outputs for Vec<Tensor> {
    fn into_tensors(self) -> Vec<Tensor> {
        self
    }

    fn from_tensors(tensors: Vec<Tensor>) -> Self {
        tensors
    }
}

impl<const N: usize> Outputs for [Tensor; N] {
    fn into_tensors(self) -> Vec<Tensor> {
        self.into()
    }

    fn from_tensors(tensors: Vec<Tensor>) -> Self {
        tensors.try_into().expect("as many as `into_tensors` gave")
    }
}

impl Outputs for Tensor {
    fn into_tensors(self) -> Vec<Tensor> {
        vec![self]
    }

    fn from_tensors(tensors: Vec<Tensor>) -> Self {
        let [tensor] = Outputs::from_tensors(tensors);
        tensor
    }
}
