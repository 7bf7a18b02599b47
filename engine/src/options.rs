//! The builders that hold what a plain call leaves at its default, and checks of their numbers.

use rushlight_dense::ensure;

use crate::Result;

/// Declares a builder. Each line is `name: Type = default;`, or
/// `name(Given => convert): Type = default;` if the setter takes another type than is stored.
macro_rules! options {
    (@given $stored:ty) => { $stored };
    (@given $stored:ty, $given:ty) => { $given };
    (@store $value:ident) => { $value };
    (@store $value:ident, $convert:expr) => { $convert($value) };
    (
        $(#[$doc:meta])*
        $name:ident {$(
            $(#[$field_doc:meta])*
            $vis:vis $field:ident $(($given:ty => $convert:expr))?: $stored:ty = $default:expr;
        )*}
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            $($vis $field: $stored,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }
            $(
                $(#[$field_doc])*
                pub fn $field(mut self, $field: options!(@given $stored $(, $given)?)) -> Self {
                    self.$field = options!(@store $field $(, $convert)?);
                    self
                }
            )*
        }
    };
}

pub(crate) use options;

/// Fails unless the setting `name` is between 0 and 1.
pub(crate) fn check_share(name: &str, value: f64) -> Result<()> {
    ensure!((0. ..=1.).contains(&value), Argument, "{name} must be between 0 and 1, got {value}");
    Ok(())
}

/// Fails unless the setting `name` is finite and at least 0.
pub(crate) fn check_amount(name: &str, value: f64) -> Result<()> {
    let is_valid = value.is_finite() && value >= 0.;
    ensure!(is_valid, Argument, "{name} must be finite and at least 0, got {value}");
    Ok(())
}

/// Stores what a setter has borrowed.
pub(crate) fn kept<T: Clone>(value: &T) -> Option<T> {
    Some(value.clone())
}
