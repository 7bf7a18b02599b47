//! The one error type of rushlight.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, a rank or a dimension does not fit.
    Shape,
    /// A dtype does not fit.
    DType,
    /// A device is missing or failed, or operands are on different ones.
    Device,
    /// A layout can't do or hold what was asked.
    Layout,
    /// An index is out of range or out of order.
    Index,
    /// Any other argument is invalid.
    Argument,
    /// The memory can't be had, or a size is beyond a stated limit.
    OutOfMemory,
    /// A gradient can't be computed.
    Autograd,
    /// A check of values or gradients failed.
    Check,
    /// A numerical method failed.
    Numerical,
    /// A file's contents are malformed or unsupported.
    Format,
    /// The operating system refused to read or write.
    Io,
    /// Another rank of a distributed job failed.
    Distributed,
}

/// Names the op that failed, the shapes or the entry at fault, and the way out.
///
/// The message is complete by itself. Where the operating system or another library failed, its error
/// is also the [`source`](std::error::Error::source).
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    op: Option<&'static str>,
    message: String,
    /// It is never changed, so no panic can leave it broken.
    cause: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

impl Error {
    /// An error with a message of your own, for use in hooks and custom ops.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, op: None, message: message.into(), cause: None }))
    }

    /// The error with `cause` as its [`source`](std::error::Error::source). The message stays as it is.
    #[must_use]
    pub fn caused_by(mut self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.cause = Some(Arc::new(AssertUnwindSafe(cause.into())));
        self
    }

    /// An error of the same kind and cause with another `message`, and no op blamed as yet.
    #[doc(hidden)]
    #[must_use]
    pub fn reworded(&self, message: String) -> Self {
        Self(Box::new(Details { op: None, message, cause: self.0.cause.clone(), ..*self.0 }))
    }

    /// What the error is about.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The op or graph node that failed.
    pub fn op(&self) -> Option<&'static str> {
        self.0.op
    }

    /// The message, without the op's name.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Blames `op`, unless another op is blamed already.
    #[must_use]
    pub fn in_op(mut self, op: &'static str) -> Self {
        self.0.op.get_or_insert(op);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.op {
            Some(op) => write!(f, "{op}: {}", self.0.message),
            None => f.write_str(&self.0.message),
        }
    }
}

// `unwrap` and a `main` that returns an error print this form, so it is the readable one.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause.as_ref()?.0.as_ref())
    }
}

pub(crate) fn out_of_memory(count: usize, size: usize) -> Error {
    let gibibytes = count as f64 * size as f64 / f64::from(1 << 30);
    crate::error!(
        OutOfMemory,
        "out of memory: can't allocate {count} elements ({gibibytes:.1} GiB)"
    )
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string()).caused_by(error)
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::new(ErrorKind::Device, format!("candle failed: {error}")).caused_by(error)
    }
}

/// An [`Error`] of the given kind, with a formatted message.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}
