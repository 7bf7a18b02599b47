//! Patterns from users' index arrays. Everything that kernels later trust is checked here.

use rushlight_dense::Extent::Below;
use rushlight_dense::shape::{self, MAX_SIZE};
use rushlight_dense::{
    Answer, Array, Backend, DType, Device, Indices, MAX_ENTRIES, Offsets, Result, bail, ensure,
    is_sorted, rule,
};

use super::{Pattern, Storage};
use crate::Layout;

impl Pattern {
    /// A COO pattern from `[sparse_dim, nnz]` indices in any order, duplicates too.
    pub fn coo(indices: &Array, shape: &[usize]) -> Result<Self> {
        Self::coo_by(indices, shape, |dim| dim)
    }

    /// [`coo`](Self::coo) for `indices` that have each dimension in the row that `row_of` names.
    pub fn coo_by(indices: &Array, shape: &[usize], row_of: fn(usize) -> usize) -> Result<Self> {
        check_sizes(shape)?;
        let all = integers("indices", indices)?;
        let &[rank, len] = indices.shape() else {
            bail!(Shape, "indices must be 2-D, [sparse_dim, nnz], got shape {:?}", indices.shape());
        };
        ensure!(
            rank == shape.len(),
            Shape,
            "the first dimension of indices must be sparse_dim, {}, got {rank}",
            shape.len()
        );
        Indices::check_len(len)?;
        let given: Vec<_> = (0..rank)
            .map(|dim| Indices::unchecked(all.narrow(0, row_of(dim) * len, len)))
            .collect();
        let strays = given.iter().zip(shape).map(|(list, &size)| first_stray(list, size));
        let found = Answer::get_all(strays.chain([disorder(&given, len)]).collect::<Result<_>>()?)?;
        let lists = given.iter().zip(shape).enumerate().map(|(dim, (list, &size))| {
            let entry = found[dim];
            if entry < len {
                let (value, fault) = stray_at(list, entry)?;
                bail!(
                    Index,
                    "index {value} of entry {entry} {fault} for dimension {dim} of size {size}"
                );
            }
            copy_of(list, size)
        });
        Ok(Self::listing(lists.collect::<Result<_>>()?, len, shape, found[rank] == len))
    }

    /// A COO pattern from a list of `len` coordinates for each dimension, all in range.
    ///
    /// A GPU is not asked whether they happen to be in order; see [`checked`](Self::checked).
    pub fn from_coordinates(lists: Vec<Indices>, len: usize, shape: &[usize]) -> Self {
        lists.iter().zip(shape).for_each(|(list, &size)| list.assert_within(Below(size)));
        let coalesced = is_sorted(&Vec::from_iter(&lists), len, true);
        Self::listing(lists, len, shape, coalesced)
    }

    /// [`from_coordinates`](Self::from_coordinates) for one who knows whether they are `coalesced`.
    pub(crate) fn listing(
        lists: Vec<Indices>,
        len: usize,
        shape: &[usize],
        coalesced: bool,
    ) -> Self {
        for (list, &size) in lists.iter().zip(shape) {
            assert_eq!(list.len(), len);
            list.assert_within(Below(size));
        }
        let storage = Storage::Coordinates { lists, len, coalesced };
        Self::new(Layout::Coo, shape.into(), DType::I64, storage)
    }

    /// The same entries in a pattern that is coalesced if they are in order, on a GPU too.
    pub fn checked(&self) -> Result<Self> {
        if self.is_coalesced() || self.home() == Device::Cpu {
            return Ok(self.clone());
        }
        let coalesced = self.view("checked", &[], || {
            let (lists, len) = (self.all_coordinates()?, self.entries());
            let is_ordered = disorder(&lists, len)?.get()? == len;
            Ok(is_ordered.then(|| Self::listing(lists, len, self.shape(), true)))
        })?;
        Ok(coalesced.unwrap_or_else(|| self.clone()))
    }

    /// A compressed pattern of `shape`, which is the batch sizes, the rows and the columns.
    pub fn compressed(
        layout: Layout,
        pointers: &Array,
        plain: &Array,
        shape: &[usize],
    ) -> Result<Self> {
        ensure!(layout.is_compressed(), Layout, "{layout} is not a compressed layout");
        let [lines, bound] = check_cells(layout, shape)?;
        let [pointers_name, plain_name] = layout.index_names();
        let [pointer_list, plain_list] =
            [Given::new(pointers_name, pointers)?, Given::new(plain_name, plain)?];
        ensure!(
            pointers.dtype() == plain.dtype(),
            DType,
            "{pointers_name} and {plain_name} must have one dtype, got {} and {}",
            pointers.dtype(),
            plain.dtype()
        );
        let batch = &shape[..shape.len() - 2];
        let nnz = plain.shape().last().copied().unwrap_or(0);
        for (name, array, len) in [(pointers_name, pointers, lines + 1), (plain_name, plain, nnz)] {
            let expected = shape::join(&[batch, &[len]]);
            ensure!(
                array.shape() == &expected[..],
                Shape,
                "{name} must have shape {expected:?} for size {shape:?}, got {:?}",
                array.shape()
            );
        }
        let [height, width] = layout.cell();
        Indices::check_len(plain.numel().saturating_mul(height * width))?;

        let offsets = pointer_list.as_offsets(nnz)?;
        let storage =
            Storage::Compressed { plain: plain_list.as_plain(&offsets, bound)?, offsets, nnz };
        Ok(Self::new(layout, shape.into(), plain.dtype(), storage))
    }
}

pub(crate) fn check_sizes(shape: &[usize]) -> Result<()> {
    let fits = shape.iter().all(|&size| size <= MAX_SIZE);
    ensure!(fits, Shape, "a size in {shape:?} is above the limit of {MAX_SIZE}");
    Ok(())
}

/// `preferred`, unless the indices of `shape` don't fit in it.
pub(crate) fn index_dtype_for(preferred: DType, shape: &[usize]) -> DType {
    if shape.iter().all(|&size| size <= MAX_ENTRIES) { preferred } else { DType::I64 }
}

/// The number of cells along the compressed axis and along the other one.
pub(crate) fn check_cells(layout: Layout, shape: &[usize]) -> Result<[usize; 2]> {
    check_sizes(shape)?;
    let Some((batch, &[rows, columns])) = shape.split_last_chunk() else {
        bail!(Layout, "{layout} needs two sparse dimensions, got {shape:?}; use the COO layout");
    };
    shape::count(batch)?;
    let cell @ [height, width] = layout.cell();
    ensure!(
        height > 0 && width > 0 && rows % height == 0 && columns % width == 0,
        Shape,
        "blocks of {height}x{width} don't tile a {rows}x{columns} matrix"
    );
    Indices::check_len(height.saturating_mul(width))?;
    Ok(layout.axes().map(|axis| [rows, columns][axis] / cell[axis]))
}

/// The elements of a user's index array, as a vector.
fn integers(name: &str, array: &Array) -> Result<Array> {
    let dtype = array.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "{name} must be integers, i32 or i64, got {dtype}"
    );
    array.contiguous()?.reshape(&[array.numel()])
}

fn first_stray(list: &Indices, size: usize) -> Result<Answer> {
    Answer::first(list.len(), rule!([list, size], |nth| list.at(nth) >= size))
}

/// The element at `position`, which is out of range, and the words for that.
fn stray_at(list: &Indices, position: usize) -> Result<(isize, &'static str)> {
    let value = Answer::element(list, position).get()?.cast_signed();
    Ok((value, if value < 0 { "is negative, so out of range" } else { "is out of range" }))
}

fn copy_of(list: &Indices, size: usize) -> Result<Indices> {
    Indices::map(list.len(), Below(size), rule!([list], |nth| list.at(nth)))
}

/// Less than `len`, unless the entries rise strictly.
fn disorder(keys: &[Indices], len: usize) -> Result<Answer> {
    match Indices::home_of(keys).backend() {
        Backend::Cpu => {
            Ok(Answer::known(if is_sorted(&Vec::from_iter(keys), len, true) { len } else { 0 }))
        }
        Backend::Cuda => Answer::first(len, rule!([keys], |entry| !keys.rises(entry))),
    }
}

/// One of a user's index arrays of a compressed layout.
struct Given<'a> {
    name: &'a str,
    shape: &'a [usize],
    list: Indices,
}

impl<'a> Given<'a> {
    fn new(name: &'a str, array: &'a Array) -> Result<Self> {
        Ok(Self { name, shape: array.shape(), list: Indices::unchecked(integers(name, array)?) })
    }

    /// The element at row-major `position`, as in `col_indices[1, 4] = 7`.
    fn describe(&self, position: usize) -> Result<String> {
        let value = Answer::element(&self.list, position).get()?.cast_signed();
        Ok(format!("{}{:?} = {value}", self.name, shape::unravel(position, self.shape)))
    }

    /// The pointers of all batches as one list of offsets.
    fn as_offsets(&self, nnz: usize) -> Result<Offsets> {
        let (list, len, most) = (&self.list, self.shape[self.shape.len() - 1], MAX_SIZE);
        let (batches, lines) = (list.len() / len, len - 1);
        let falls = rule!([list, len, most], |at| {
            let line = if at < len { at } else { at % len };
            let pointer = list.at(at);
            if line == 0 { pointer != 0 } else { pointer < list.at(at - 1) || pointer > most }
        });
        let ends_wrong = rule!([list, len, nnz], |batch| list.at(batch * len + len - 1) != nnz);
        let [at, batch] = Answer::get_each([
            Answer::first(list.len(), falls)?,
            Answer::first(batches, ends_wrong)?,
        ])?;
        if at < list.len() {
            let pointer = self.describe(at)?;
            ensure!(at % len > 0, Index, "{pointer}, but pointers must start at 0");
            bail!(
                Index,
                "{} and {pointer}, but pointers must not decrease",
                self.describe(at - 1)?
            );
        }
        if batch < batches {
            let last = self.describe(batch * len + lines)?;
            bail!(Index, "{last}, but pointers must end at nnz, which is {nnz}");
        }
        let (count, total) = (batches * lines, batches * nnz);
        let bound = rule!([list, lines, nnz, count, total], |line| {
            let batch = if line < lines || line == count { 0 } else { line / lines };
            if line == count { total } else { batch * nnz + list.at(line + batch) }
        });
        Offsets::map(count, total, bound)
    }

    /// A copy of the plain indices, which must be below `bound` and rise between `offsets`.
    fn as_plain(&self, offsets: &Offsets, bound: usize) -> Result<Indices> {
        let (list, len, count) = (&self.list, self.list.len(), offsets.count());
        // Indices may fail to rise only where a line starts.
        let drops = rule!([list], |cell| cell > 0 && list.at(cell - 1) >= list.at(cell));
        let drops_at_start = rule!([list, offsets], |line| {
            let cell = offsets.at(line);
            cell > 0 && cell < offsets.at(line + 1) && list.at(cell - 1) >= list.at(cell)
        });
        let (drops, allowed) = (Answer::sum(len, drops)?, Answer::sum(count, drops_at_start)?);
        let [stray, drops, allowed] =
            Answer::get_each([first_stray(list, bound)?, drops, allowed])?;
        if stray < len {
            bail!(Index, "{} {} for size {bound}", self.describe(stray)?, stray_at(list, stray)?.1);
        }
        if drops > allowed {
            let drops_within = rule!([list, offsets, count], |cell| {
                cell > 0
                    && list.at(cell - 1) >= list.at(cell)
                    && offsets.at(offsets.search(0, count, cell)) != cell
            });
            let cell = Answer::first(len, drops_within)?.get()?;
            let [before, own] =
                Answer::get_each([cell - 1, cell].map(|at| Answer::element(list, at)))?;
            let fault = if before == own { "is repeated" } else { "is not sorted" };
            bail!(
                Index,
                "{} {fault}: a compressed layout needs rising indices between two pointers; \
                 `sparse_coo` takes any order and duplicates",
                self.describe(cell)?
            );
        }
        copy_of(list, bound)
    }
}
