//! The ways to store a tensor.

use std::fmt;

/// How a tensor stores its elements.
///
/// ```text
/// 0 1 2     Coo: indices [[0, 0, 1], [1, 2, 0]]       values [1, 2, 3]
/// 3 0 0     Csr: crow [0, 2, 3]     col [1, 2, 0]     values [1, 2, 3]
///           Csc: ccol [0, 1, 2, 3]  row [1, 0, 0]     values [3, 1, 2]
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Dense: every element is stored.
    Strided,
    /// A list of coordinates, in any order. Duplicates add up.
    Coo,
    /// Compressed rows.
    Csr,
    /// Compressed columns.
    Csc,
    /// Compressed rows of dense blocks of this height and width.
    Bsr([usize; 2]),
    /// Compressed columns of dense blocks of this height and width.
    Bsc([usize; 2]),
}

impl Layout {
    /// Whether this is CSR, CSC, BSR or BSC.
    pub fn is_compressed(self) -> bool {
        !matches!(self, Self::Strided | Self::Coo)
    }

    /// The height and width of a block, for BSR and BSC.
    pub fn block(self) -> Option<[usize; 2]> {
        match self {
            Self::Bsr(block) | Self::Bsc(block) => Some(block),
            _ => None,
        }
    }

    /// The size of what one index names: a block, or a single element.
    pub(crate) fn cell(self) -> [usize; 2] {
        self.block().unwrap_or([1, 1])
    }

    /// The compressed axis and the other one, with 0 for rows and 1 for columns.
    #[doc(hidden)]
    pub fn axes(self) -> [usize; 2] {
        if matches!(self, Self::Csc | Self::Bsc(_)) { [1, 0] } else { [0, 1] }
    }

    /// The layout of the result of an op that can split a block.
    #[doc(hidden)]
    pub fn unblocked(self) -> Self {
        match self {
            Self::Bsr(_) => Self::Csr,
            Self::Bsc(_) => Self::Csc,
            other => other,
        }
    }

    /// The layout of the transpose.
    pub(crate) fn transposed(self) -> Self {
        match self {
            Self::Csr => Self::Csc,
            Self::Csc => Self::Csr,
            Self::Bsr([height, width]) => Self::Bsc([width, height]),
            Self::Bsc([height, width]) => Self::Bsr([width, height]),
            other => other,
        }
    }

    /// PyTorch's names for the compressed and the plain index array.
    #[doc(hidden)]
    pub fn index_names(self) -> [&'static str; 2] {
        [["crow_indices", "col_indices"], ["ccol_indices", "row_indices"]][self.axes()[0]]
    }
}

/// PyTorch's name for the layout, such as `sparse_csr`.
impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Strided => "strided",
            Self::Coo => "sparse_coo",
            Self::Csr => "sparse_csr",
            Self::Csc => "sparse_csc",
            Self::Bsr(_) => "sparse_bsr",
            Self::Bsc(_) => "sparse_bsc",
        })
    }
}
