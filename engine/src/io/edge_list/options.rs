//! What a caller can say about an edge list.

use crate::DType;

/// The options of [`load_edge_list_with`](super::load_edge_list_with). What is not set is found
/// from the file.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct EdgeListOptions {
    pub(super) separator: Option<char>,
    pub(super) skip_lines: usize,
    pub(super) comments: Option<bool>,
    pub(super) header: Option<bool>,
    pub(super) columns: Option<[usize; 2]>,
    pub(super) weight_column: Option<Option<usize>>,
    pub(super) decimal_comma: Option<bool>,
    pub(super) dtype: Option<DType>,
    pub(super) text_ids: bool,
    pub(super) keep_ids: bool,
    pub(super) bipartite: Option<bool>,
}

impl EdgeListOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The ASCII character between two cells. A space stands for any run of spaces and tabs.
    pub fn separator(self, separator: char) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// How many lines at the top to pass over, whatever they hold.
    pub fn skip_lines(self, skip_lines: usize) -> Self {
        Self { skip_lines, ..self }
    }

    /// Whether `#` and `%` start comments.
    pub fn comments(self, comments: bool) -> Self {
        Self { comments: Some(comments), ..self }
    }

    /// Whether the first row names the columns. With `false`, no row is taken for a title either.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// The columns, counted from 0, of the source and the target.
    pub fn columns(self, source: usize, target: usize) -> Self {
        Self { columns: Some([source, target]), ..self }
    }

    /// The column of the weights, or `None` to read none. Other columns are then ignored.
    pub fn weight_column(self, column: Option<usize>) -> Self {
        Self { weight_column: Some(column), ..self }
    }

    /// Whether weights are written like `0,5`.
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma: Some(decimal_comma), ..self }
    }

    /// The floating-point dtype of the weights. Default: `F32`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Whether ids are text even if they look like numbers, so that `007` is not `7`.
    pub fn text_ids(self, text_ids: bool) -> Self {
        Self { text_ids, ..self }
    }

    /// Whether each id is its node's number, as it must be to index a matrix of features. There are
    /// then nodes from 0 to the largest id, also those that no edge has. Default: false.
    pub fn keep_ids(self, keep_ids: bool) -> Self {
        Self { keep_ids, ..self }
    }

    /// Whether sources and targets are different kinds of node, such as users and items, and are
    /// numbered apart.
    pub fn bipartite(self, bipartite: bool) -> Self {
        Self { bipartite: Some(bipartite), ..self }
    }
}
