//! Collects a kernel's arguments and starts it.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::array::walk;
use crate::driver::{BLOCK, Entry, Gpu, Token};
use crate::{Array, DType, Device, Result, Scalar, error};

/// The threads that run in step.
pub const WARP: usize = 32;

/// The most words of a [table](Launch::table). All parameters together may take 32,764 bytes.
pub(crate) const TABLE_WORDS: usize = 4000;

/// One call of a kernel. Arguments are added in the order of the C++ function's parameters.
///
/// ```text
/// KERNEL scale(auto* out, const auto* x, f64 factor, i64 len) {
///     if (i64 i = thread_index(); i < len) store(out[i], widen(x[i]) * factor);
/// }
///
/// let launch = Launch::new(include_str!("scale.cu"), "scale");
/// unsafe { launch.output(&mut out).input(&x).real(2.).int(len).run(len) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Launch<'a> {
    entry: Entry,
    /// The bits of each parameter.
    words: SmallVec<[u64; 24]>,
    /// Those of the arrays, which stay borrowed until the kernel is issued.
    devices: SmallVec<[Device; 8]>,
    arrays: std::marker::PhantomData<&'a Array>,
}

impl<'a> Launch<'a> {
    /// A call of `function`, which the CUDA C++ in `source` defines.
    pub fn new(source: &'static str, function: &'static str) -> Self {
        let entry = Entry { source, function, contracts: true, tokens: SmallVec::new() };
        Self { entry, words: SmallVec::new(), devices: SmallVec::new(), arrays: Default::default() }
    }

    /// Rounds after each operation, so that a formula gives the same bits in any kernel.
    pub(crate) fn exactly(mut self) -> Self {
        self.entry.contracts = false;
        self
    }

    fn token(mut self, token: Token) -> Self {
        self.entry.tokens.push(token);
        self
    }

    fn parameter(mut self, token: Token, word: u64) -> Self {
        self.words.push(word);
        self.token(token)
    }

    fn pointer(mut self, token: Token, array: &Array) -> Self {
        self.devices.push(array.device());
        self.parameter(token, array.address())
    }

    /// A template argument that is the type of `dtype`.
    pub(crate) fn dtype(self, dtype: DType) -> Self {
        self.token(Token::Type(dtype))
    }

    /// A template argument that is a number or a truth value. Each value is compiled anew.
    pub fn constant(self, value: impl Into<usize>) -> Self {
        self.token(Token::Constant(value.into()))
    }

    /// A `const T*` to the elements of a contiguous array.
    pub fn input(self, array: &'a Array) -> Self {
        assert!(array.is_contiguous());
        self.strided(array)
    }

    /// A `const T*` to the first element of an array of any strides.
    pub(crate) fn strided(self, array: &'a Array) -> Self {
        self.pointer(Token::Input(array.dtype()), array)
    }

    /// Like [`input`](Self::input), or `nullptr`.
    pub fn optional(self, array: Option<&'a Array>) -> Self {
        match array {
            Some(array) => self.input(array),
            None => self.code("nullptr"),
        }
    }

    /// A `lists::List` of the elements of a vector of integers.
    pub fn list(self, array: &'a Array) -> Self {
        self.group("lists::List", |fields| fields.input(array).int(array.numel()))
    }

    /// A value whose `[i]` is the element at row-major position `i` of `array`, broadcast to `shape`.
    pub(crate) fn broadcast(self, array: &'a Array, shape: &[usize]) -> Self {
        let runs = walk::runs(shape, &array.strides_in(shape));
        match runs[..] {
            [(_, 1)] => self.strided(array),
            _ => self.group("Strided", |launch| launch.strided(array).runs(&runs)),
        }
    }

    /// A `Runs`, which turns row-major positions into offsets.
    pub(crate) fn runs(self, runs: &[(usize, usize)]) -> Self {
        let last: usize = runs.iter().map(|&(size, stride)| size.saturating_sub(1) * stride).sum();
        let index = Index::below(walk::count(runs).max(last));
        self.group("Runs", |launch| {
            let add = |launch: Self, &(size, stride)| launch.bits(index.divisor(size)).int(stride);
            runs.iter().fold(launch.code(index.zero()), add)
        })
    }

    /// A `Divisor` of `size`, for so many `positions`.
    pub(crate) fn divisor(self, size: usize, positions: usize) -> Self {
        let index = Index::below(positions.max(size));
        self.group("Divisor", |launch| launch.code(index.zero()).bits(index.divisor(size)))
    }

    /// A `T*` to the elements of a [writable](Array::is_writable) array.
    pub fn output(self, array: &'a mut Array) -> Self {
        array.mark_written();
        self.pointer(Token::Output(array.dtype()), array)
    }

    /// An `i64`.
    pub fn int(self, value: usize) -> Self {
        self.bits(value as u64)
    }

    /// An `i64` with these bits.
    pub(crate) fn bits(self, value: u64) -> Self {
        self.parameter(Token::Int, value)
    }

    /// An `f64`.
    pub fn real(self, value: f64) -> Self {
        self.parameter(Token::Real, value.to_bits())
    }

    /// An `f64` or an `i64`, whichever holds `value`.
    pub(crate) fn scalar(self, value: Scalar) -> Self {
        match value {
            Scalar::Float(value) => self.real(value),
            _ => self.bits(value.to_i64() as u64),
        }
    }

    /// A `const u64*` to a copy of `words`, which travels with the launch. So one kernel can work on
    /// many arrays of `device`, given their addresses, with nothing to upload.
    pub(crate) fn table(mut self, words: &[u64], device: Device) -> Self {
        assert!(words.len() <= TABLE_WORDS);
        // A few sizes, since each is compiled anew and all of it is copied.
        let len = [256, 1024].into_iter().find(|&len| len >= words.len()).unwrap_or(TABLE_WORDS);
        self.words.extend(words.iter().copied().chain(std::iter::repeat(0)).take(len));
        self.devices.push(device);
        self.token(Token::Table(len))
    }

    /// An argument written in C++, such as a lambda.
    pub(crate) fn code(self, code: impl Into<Cow<'static, str>>) -> Self {
        self.token(Token::Code(code.into()))
    }

    /// The struct `name`, built from the arguments that `fields` adds.
    pub fn group(self, name: &'static str, fields: impl FnOnce(Self) -> Self) -> Self {
        fields(self.token(Token::Open(name, '{'))).token(Token::Close('}'))
    }

    /// What the function `name` returns for the arguments that `arguments` adds.
    pub(crate) fn call(self, name: &'static str, arguments: impl FnOnce(Self) -> Self) -> Self {
        arguments(self.token(Token::Open(name, '('))).token(Token::Close(')'))
    }

    /// Issues the kernel on its arrays' GPU and does not wait for it. `threads` is rounded up to
    /// whole blocks; with none, nothing is launched.
    ///
    /// # Safety
    /// With these arguments, the kernel stays within its arrays and its threads don't race.
    pub unsafe fn run(self, threads: usize) -> Result<()> {
        let device = self.devices[0];
        self.devices.iter().try_for_each(|&other| device.expect_same(other))?;
        let blocks = i32::try_from(threads.div_ceil(BLOCK)).map_err(|_| {
            error!(OutOfMemory, "{threads} threads are more than {device} can start")
        })?;
        if blocks == 0 {
            return Ok(());
        }
        // SAFETY: the caller's word.
        unsafe { Gpu::of(device)?.launch(&self.entry, &self.words, blocks as u32) }
    }
}

/// The type in which a kernel works out positions. A GPU has no instructions for 64-bit ones.
#[derive(Clone, Copy)]
enum Index {
    U32,
    I64,
}

impl Index {
    fn below(bound: usize) -> Self {
        if bound < 1 << 31 { Self::U32 } else { Self::I64 }
    }

    fn zero(self) -> &'static str {
        match self {
            Self::U32 => "u32()",
            Self::I64 => "i64()",
        }
    }

    /// `size`, and above a 32-bit one the factor that divides by it (Granlund and Montgomery 1994).
    fn divisor(self, size: usize) -> u64 {
        let size = size.max(1) as u64;
        match self {
            Self::U32 => (((size.next_power_of_two() - size) << 32) / size + 1) << 32 | size,
            Self::I64 => size,
        }
    }
}
