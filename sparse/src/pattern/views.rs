//! Views of a pattern that don't depend on its layout. Each is built once.

use rushlight_dense::{Dims, Groups, IndexMap, Offsets, Result, shape};

use super::{Pattern, Storage, ravel};
use crate::Layout;

impl Pattern {
    /// The pattern whose views serve this one too, and `dims` as that one numbers them.
    pub(crate) fn view_owner(&self, dims: &[usize]) -> (Self, Dims) {
        // Transposing keeps the order of the entries, unless there are blocks.
        match self.transpose_of().filter(|_| self.layout().block().is_none()) {
            None => (self.clone(), dims.into()),
            Some(origin) => {
                let rows = self.batch_dim();
                let swap = |&dim: &usize| if dim < rows { dim } else { 2 * rows + 1 - dim };
                (origin, dims.iter().map(swap).collect())
            }
        }
    }

    /// Maps each entry to its row-major position in a dense array of the dimensions `dims`.
    pub fn positions_in(&self, dims: &[usize]) -> Result<IndexMap> {
        let (owner, dims) = self.view_owner(dims);
        owner.view("positions", &dims, || owner.build_positions(&dims))
    }

    fn build_positions(&self, dims: &[usize]) -> Result<IndexMap> {
        let sizes = shape::pick(self.shape(), dims);
        let bound = shape::count(&sizes)?;
        let lists = dims.iter().map(|&dim| self.coordinates(dim)).collect::<Result<Vec<_>>>()?;
        let mut positions = ravel(&lists, &sizes, self.entries(), self.home())?;
        if self.is_row_major() && dims.iter().copied().eq(0..dims.len()) {
            positions = positions.assume_sorted();
        }
        Ok(match self.offsets_of(dims) {
            Some(offsets) => IndexMap::grouped(positions, Groups { offsets, members: None }),
            _ if dims.len() == self.rank() && self.is_coalesced() => {
                IndexMap::injective(positions, bound)
            }
            _ => IndexMap::new(positions, bound),
        })
    }

    /// Whether the entries are distinct, and sorted by their coordinates.
    pub(crate) fn is_row_major(&self) -> bool {
        self.is_coalesced() && matches!(self.layout(), Layout::Coo | Layout::Csr)
    }

    /// The stored offsets, if they group single entries by their positions in `dims`.
    pub(crate) fn offsets_of(&self, dims: &[usize]) -> Option<Offsets> {
        let Storage::Compressed { offsets, .. } = self.storage() else { return None };
        let lines = (0..self.batch_dim()).chain([self.batch_dim() + self.layout().axes()[0]]);
        (self.layout().block().is_none() && lines.eq(dims.iter().copied())).then(|| offsets.clone())
    }
}
