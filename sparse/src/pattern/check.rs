//! Patterns from users' index arrays. Everything that kernels later trust is checked here.

use rushlight_dense::shape::{self, MAX_SIZE};
use rushlight_dense::{
    Array, DType, Device, Indices, Ints, Offsets, Result, bail, ensure, threads,
};

use super::{Pattern, Storage};
use crate::Layout;

impl Pattern {
    /// A COO pattern from `[sparse_dim, nnz]` indices in any order, duplicates too.
    pub fn coo(indices: &Array, shape: &[usize]) -> Result<Self> {
        check_sizes(shape)?;
        let (device, indices) = (indices.device(), host_integers("indices", indices)?);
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
        let ints = Ints::of(&indices);
        let lists = shape.iter().enumerate().map(|(dim, &size)| {
            let coordinate = |entry: usize| ints.at(dim * len + entry);
            if let Some(entry) = threads::position(len, |entry| coordinate(entry) >= size) {
                let value = ints.signed(dim * len + entry);
                let fault =
                    if value < 0 { "is negative, so out of range" } else { "is out of range" };
                bail!(
                    Index,
                    "index {value} of entry {entry} {fault} for dimension {dim} of size {size}"
                );
            }
            // With a copy there, a GPU also does the sorting that coalescing needs.
            let list = Indices::from_fn(len, size, coordinate)?;
            list.on(device).map(|_| list)
        });
        Ok(Self::from_coordinates(lists.collect::<Result<_>>()?, len, shape))
    }

    /// A COO pattern from a list of `len` coordinates for each dimension, all in range.
    pub fn from_coordinates(lists: Vec<Indices>, len: usize, shape: &[usize]) -> Self {
        for (list, &size) in lists.iter().zip(shape) {
            assert_eq!(list.len(), len);
            list.assert_within(rushlight_dense::Extent::Below(size));
        }
        let coalesced = rushlight_dense::is_sorted(&Vec::from_iter(&lists), len, true);
        let storage = Storage::Coordinates { lists, len, coalesced };
        Self::new(Layout::Coo, shape.into(), DType::I64, storage)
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
        let (pointers, plain) =
            (host_integers(pointers_name, pointers)?, host_integers(plain_name, plain)?);
        ensure!(
            pointers.dtype() == plain.dtype(),
            DType,
            "{pointers_name} and {plain_name} must have one dtype, got {} and {}",
            pointers.dtype(),
            plain.dtype()
        );
        let batch = &shape[..shape.len() - 2];
        let nnz = plain.shape().last().copied().unwrap_or(0);
        for (name, array, len) in [(pointers_name, &pointers, lines + 1), (plain_name, &plain, nnz)]
        {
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

        let offsets = check_pointers(pointers_name, &pointers, nnz)?;
        check_plain(plain_name, &plain, &offsets, bound)?;
        let ints = Ints::of(&plain);
        let list = Indices::from_fn(plain.numel(), bound, |cell| ints.at(cell))?;
        let storage = Storage::Compressed { offsets, plain: list, nnz };
        Ok(Self::new(layout, shape.into(), plain.dtype(), storage))
    }
}

pub(crate) fn check_sizes(shape: &[usize]) -> Result<()> {
    let fits = shape.iter().all(|&size| size <= MAX_SIZE);
    ensure!(fits, Shape, "a size in {shape:?} is above the limit of {MAX_SIZE}");
    Ok(())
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

fn host_integers(name: &str, array: &Array) -> Result<Array> {
    let dtype = array.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "{name} must be integers, i32 or i64, got {dtype}"
    );
    array.to_device(Device::Cpu)?.contiguous()
}

/// The element at row-major `position`, as in `col_indices[1, 4] = 7`.
fn describe(name: &str, array: &Array, position: usize) -> String {
    let place = shape::unravel(position, array.shape());
    format!("{name}{place:?} = {}", Ints::of(array).signed(position))
}

/// The pointers of all batches as one list of offsets.
fn check_pointers(name: &str, pointers: &Array, nnz: usize) -> Result<Offsets> {
    let (ints, len) = (Ints::of(pointers), pointers.shape()[pointers.rank() - 1]);
    let (batches, lines) = (pointers.numel() / len, len - 1);
    for first in (0..batches).map(|batch| batch * len) {
        let at = |line: usize| describe(name, pointers, first + line);
        ensure!(ints.at(first) == 0, Index, "{}, but pointers must start at 0", at(0));
        let falls = |line: usize| ints.signed(first + line) > ints.signed(first + line + 1);
        if let Some(line) = threads::position(lines, falls) {
            bail!(Index, "{} and {}, but pointers must not decrease", at(line), at(line + 1));
        }
        let ends_right = ints.at(first + lines) == nnz;
        ensure!(ends_right, Index, "{}, but pointers must end at nnz, which is {nnz}", at(lines));
    }
    Offsets::from_fn(batches * lines, |line| match line.checked_div(lines) {
        Some(batch) if batch < batches => batch * nnz + ints.at(line + batch),
        _ => batches * nnz,
    })
}

fn check_plain(name: &str, plain: &Array, offsets: &Offsets, bound: usize) -> Result<()> {
    let ints = Ints::of(plain);
    if let Some(cell) = threads::position(plain.numel(), |cell| ints.at(cell) >= bound) {
        let fault =
            if ints.signed(cell) < 0 { "is negative, so out of range" } else { "is out of range" };
        bail!(Index, "{} {fault} for size {bound}", describe(name, plain, cell));
    }
    let bounds = offsets.list().ints();
    let disorder =
        |line: usize| bounds.span(line).skip(1).find(|&at| ints.at(at - 1) >= ints.at(at));
    let line = threads::position(offsets.count(), |line| disorder(line).is_some());
    if let Some(cell) = line.and_then(disorder) {
        let fault =
            if ints.at(cell - 1) == ints.at(cell) { "is repeated" } else { "is not sorted" };
        bail!(
            Index,
            "{} {fault}: a compressed layout needs rising indices between two pointers; \
             `sparse_coo` takes any order and duplicates",
            describe(name, plain, cell)
        );
    }
    Ok(())
}
