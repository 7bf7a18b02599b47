//! Numbers in nested arrays, as a tensor literal.

use half::{bf16, f16};

use crate::Element;

/// A number, or arrays, slices or `Vec`s of numbers nested to any depth.
pub trait Nested {
    /// The type of the numbers.
    type Element: Element;

    /// Appends the shape, judging by the first item of each level where there is one.
    #[doc(hidden)]
    fn measure(this: Option<&Self>, shape: &mut Vec<usize>);

    /// Appends the numbers in row-major order. Returns whether they have `shape`.
    #[doc(hidden)]
    fn flatten_into(&self, shape: &[usize], out: &mut Vec<Self::Element>) -> bool;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Nested for $type {
            type Element = Self;

            fn measure(_: Option<&Self>, _: &mut Vec<usize>) {}

            fn flatten_into(&self, _: &[usize], out: &mut Vec<Self>) -> bool {
                out.push(*self);
                true
            }
        }
    )*};
}

numbers!(bool, u8, i32, i64, f16, bf16, f32, f64);

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty, $static_len:expr;)*) => {$(
        impl<T: Nested, $($generics)*> Nested for $type {
            type Element = T::Element;

            fn measure(this: Option<&Self>, shape: &mut Vec<usize>) {
                shape.push(this.map_or($static_len, |list| list.len()));
                T::measure(this.and_then(|list| list.first()), shape);
            }

            fn flatten_into(&self, shape: &[usize], out: &mut Vec<T::Element>) -> bool {
                self.len() == shape[0] && self.iter().all(|item| item.flatten_into(&shape[1..], out))
            }
        }
    )*};
}

lists! {
    [] [T], 0;
    [] Vec<T>, 0;
    [const N: usize] [T; N], N;
}

impl<T: Nested + ?Sized> Nested for &T {
    type Element = T::Element;

    fn measure(this: Option<&Self>, shape: &mut Vec<usize>) {
        T::measure(this.copied(), shape);
    }

    fn flatten_into(&self, shape: &[usize], out: &mut Vec<T::Element>) -> bool {
        (**self).flatten_into(shape, out)
    }
}
