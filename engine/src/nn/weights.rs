//! The builders that hand a layer's tensors to its function.

use rushlight_dense::ensure;

use crate::{Result, Tensor};

/// Declares a builder whose `new` takes the tensors that are always needed. Each other one has a
/// setter, so a later release can add more.
macro_rules! weights {
    (
        $(#[$doc:meta])*
        $name:ident {
            $(#[$new_doc:meta])*
            new($($needed:ident),+);
            $($(#[$optional_doc:meta])* $optional:ident;)*
        }
    ) => {
        $(#[$doc])*
        ///
        /// It shares the tensors that it is given: they get the gradients, and it sees their updates.
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            $($needed: Tensor,)+
            $($optional: Option<Tensor>,)*
        }

        impl $name {
            $(#[$new_doc])*
            pub fn new($($needed: &Tensor),+) -> Self {
                Self { $($needed: $needed.clone(),)+ $($optional: None,)* }
            }
            $(
                $(#[$optional_doc])*
                pub fn $optional(self, $optional: &Tensor) -> Self {
                    Self { $optional: Some($optional.clone()), ..self }
                }
            )*
        }
    };
}

pub(super) use weights;

/// Fails unless the tensor called `name` is absent or has the shape `expected`.
pub(super) fn check_shape<'a>(
    name: &str,
    tensor: impl Into<Option<&'a Tensor>>,
    expected: &[usize],
) -> Result<()> {
    let Some(given) = tensor.into().map(Tensor::shape) else { return Ok(()) };
    ensure!(given == expected, Shape, "{name} must have shape {expected:?}, got {given:?}");
    Ok(())
}

/// The outputs and inputs of the weight called `name`.
pub(super) fn sizes_of(name: &str, weight: &Tensor) -> Result<[usize; 2]> {
    let given = weight.shape();
    ensure!(given.len() == 2, Shape, "{name} must be [out, in], got {given:?}");
    Ok([given[0], given[1]])
}
