//! Neighbouring elements that a thread loads or stores with one instruction.

use super::Launch;
use crate::Array;
use crate::array::walk;

/// The most that one thread loads at once.
const PACK_BYTES: usize = 16;

/// The most elements in a pack of an elementwise kernel, each of which compiles its formula again.
const MAX_LEN: usize = 8;

/// The most elements in a `Pack` such that rows of `width` in all `arrays` are whole, aligned packs.
pub fn pack_len(width: usize, arrays: &[&Array]) -> usize {
    let limits =
        arrays.iter().map(|array| array.offset() | (PACK_BYTES / array.dtype().size_in_bytes()));
    1 << limits.fold(width, |all, limit| all | limit).trailing_zeros()
}

/// Whether each pack of `len` positions along `runs` is an aligned one in memory, or one element.
pub(crate) fn reads_packs(offset: usize, runs: &[(usize, usize)], len: usize) -> bool {
    let Some((&(size, stride), outer)) = runs.split_last() else { return false };
    let starts = outer.iter().fold(offset, |all, run| all | run.1);
    (outer.is_empty() || size.is_multiple_of(len))
        && (stride == 0 || stride == 1 && starts.is_multiple_of(len))
}

/// How an elementwise kernel shares out its positions: a pack for each thread while whole ones
/// last, then single elements. Only the dtypes decide what is compiled.
#[derive(Clone, Copy)]
pub(crate) struct Packs {
    positions: usize,
    len: usize,
    count: usize,
}

impl Packs {
    /// Whole packs of the `arrays`, broadcast to `shape`, if all can be read that way.
    pub(crate) fn of<'a>(shape: &[usize], arrays: impl Iterator<Item = &'a Array> + Clone) -> Self {
        Self::new(shape.iter().product(), arrays.clone()).provided(|len| {
            let runs = |x: &Array| walk::runs(shape, &x.strides_in(shape));
            arrays.into_iter().all(|x| reads_packs(x.offset(), &runs(x), len))
        })
    }

    /// The longest packs that the dtypes of the `arrays` allow, not yet checked against their strides.
    pub(crate) fn new<'a>(positions: usize, arrays: impl Iterator<Item = &'a Array>) -> Self {
        let len = arrays.map(|x| PACK_BYTES / x.dtype().size_in_bytes()).fold(MAX_LEN, usize::min);
        Self { positions, len, count: positions / len }
    }

    /// These packs if their length `fits`, and else single elements.
    pub(crate) fn provided(self, fits: impl FnOnce(usize) -> bool) -> Self {
        if fits(self.len) { self } else { Self { count: 0, ..self } }
    }

    pub(crate) fn threads(self) -> usize {
        self.positions - self.count * (self.len - 1)
    }
}

impl Launch<'_> {
    /// The template argument and the two parameters that `for_own_pack` takes.
    pub(crate) fn packs(self, packs: Packs) -> Self {
        self.constant(packs.len).int(packs.positions).int(packs.count)
    }
}
