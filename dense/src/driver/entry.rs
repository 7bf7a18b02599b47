//! The `__global__` function through which a kernel is called with arguments of given types.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::DType;

/// Threads per block, as in `prelude.cuh`.
pub const BLOCK: usize = 256;

/// A part of a kernel's call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Token {
    /// A template argument that is a type.
    Type(DType),
    /// A template argument that is a number.
    Constant(usize),
    /// A parameter that points to elements to read.
    Input(DType),
    /// A parameter that points to elements to write.
    Output(DType),
    /// An `i64` parameter.
    Int,
    /// A `double` parameter.
    Real,
    /// A parameter of this many words.
    Table(usize),
    /// An argument in C++.
    Code(Cow<'static, str>),
    /// Starts the arguments of this struct or function with this bracket.
    Open(&'static str, char),
    /// Ends them.
    Close(char),
}

/// Equal entries share their compiled code.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) source: &'static str,
    pub(crate) function: &'static str,
    /// Whether a product and a sum may be joined into one instruction that rounds once.
    pub(crate) contracts: bool,
    pub(crate) tokens: SmallVec<[Token; 24]>,
}

// The source is long, and follows from the function's name.
impl std::hash::Hash for Entry {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.function, &self.tokens).hash(state);
    }
}

#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
impl Entry {
    pub(super) fn name(&self) -> String {
        format!("{}_kernel", self.function)
    }

    /// Where each parameter starts among the words of a launch.
    pub(super) fn parameter_starts(&self) -> impl Iterator<Item = usize> {
        let lengths = self.tokens.iter().filter_map(|token| match *token {
            Token::Input(_) | Token::Output(_) | Token::Int | Token::Real => Some(1),
            Token::Table(len) => Some(len),
            _ => None,
        });
        lengths.scan(0, |next, len| Some(std::mem::replace(next, *next + len)))
    }

    /// One line of C++.
    pub(super) fn definition(&self) -> String {
        let (mut template, mut parameters) = (Vec::new(), Vec::new());
        let mut parameter = |declared: &str| {
            let name = format!("p{}", parameters.len());
            parameters.push(format!("{declared} {name}"));
            name + ", "
        };
        let mut arguments = String::new();
        for token in &self.tokens {
            match *token {
                Token::Type(dtype) => template.push(type_name(dtype)),
                Token::Constant(value) => template.push(value.to_string()),
                Token::Input(dtype) => {
                    arguments += &parameter(&format!("const {}* __restrict__", type_name(dtype)));
                }
                Token::Output(dtype) => {
                    arguments += &parameter(&format!("{}* __restrict__", type_name(dtype)));
                }
                Token::Int => arguments += &parameter("i64"),
                Token::Real => arguments += &parameter("f64"),
                Token::Table(len) => {
                    let table = parameter(&format!("const __grid_constant__ Words<{len}>"));
                    arguments += &table.replace(", ", ".at, ");
                }
                Token::Code(ref code) => arguments += &format!("{code}, "),
                Token::Open(name, bracket) => arguments += &format!("{name}{bracket}"),
                Token::Close(bracket) => {
                    arguments = format!("{}{bracket}, ", arguments.trim_end_matches(", "))
                }
            }
        }
        let template = match template.is_empty() {
            true => String::new(),
            false => format!("<{}>", template.join(", ")),
        };
        format!(
            "extern \"C\" __global__ void __launch_bounds__({BLOCK}) {}({}) {{ {}{template}({}); }}\n",
            self.name(),
            parameters.join(", "),
            self.function,
            arguments.trim_end_matches(", "),
        )
    }
}

/// The prelude names its types as dtypes are printed.
fn type_name(dtype: DType) -> String {
    dtype.to_string()
}
