//! `+`, `-`, `*` and `/`. Each gives a `Result`, and takes one on either side, so they chain.

use std::ops;

use crate::{Operand, Result, Tensor};

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        operators!(@tensor $trait $method: Tensor);
        operators!(@tensor $trait $method: &Tensor);
        operators!(@number $trait $method: f64);
        operators!(@number $trait $method: i32);
    )*};
    (@tensor $trait:ident $method:ident: $tensor:ty) => {
        impl<T: Into<Operand>> ops::$trait<T> for $tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: T) -> Result<Tensor> {
                Tensor::$method(&self, other)
            }
        }

        impl ops::$trait<Result<Tensor>> for $tensor {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: Result<Tensor>) -> Result<Tensor> {
                Tensor::$method(&self, other?)
            }
        }

        impl ops::$trait<$tensor> for Result<Tensor> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: $tensor) -> Self {
                Tensor::$method(&self?, other)
            }
        }
    };
    (@number $trait:ident $method:ident: $number:ty) => {
        operators!(@number $trait $method: $number, Tensor);
        operators!(@number $trait $method: $number, &Tensor);
    };
    (@number $trait:ident $method:ident: $number:ty, $tensor:ty) => {
        impl ops::$trait<$tensor> for $number {
            type Output = Result<Tensor>;

            #[track_caller]
            fn $method(self, other: $tensor) -> Result<Tensor> {
                Tensor::$method(&Tensor::number(self.into()), other)
            }
        }
    };
}

// One float and one integer type on the left: with more, `(2. * &x)?` could not infer its literal.
operators!(Add add, Sub sub, Mul mul, Div div);

impl ops::Neg for Tensor {
    type Output = Result<Self>;

    #[track_caller]
    fn neg(self) -> Result<Self> {
        Self::neg(&self)
    }
}

impl ops::Neg for &Tensor {
    type Output = Result<Tensor>;

    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}
