//! The archives of `scipy.sparse.save_npz`.

use rushlight_dense::{bail, ensure};

use super::file::Output;
use super::numpy::{self, Archive};
use super::{MOST_DIMS, Named, compressed, try_collect};
use crate::args::shape_of;
use crate::maps::map_of;
use crate::{DType, Device, Layout, Pattern, Result, Tensor};

/// SciPy's name for the layout, if it wrote the archive.
pub(super) fn format_of(archive: &mut Archive) -> Option<String> {
    archive.text("format").filter(|_| archive.has("shape"))
}

/// The matrix whose arrays have names that start with `prefix`.
pub(super) fn read(archive: &mut Archive, format: &str, prefix: &str) -> Result<Tensor> {
    let has_coords = archive.has("coords");
    let mut array = |name: &str| archive.tensor(&format!("{prefix}{name}"));
    let (shape, data) = (array("shape")?, array("data")?);
    ensure!(shape.numel()? <= MOST_DIMS, Format, "the shape has more than {MOST_DIMS} sizes");
    let shape = shape_of(shape.to_vec::<i64>()?)?;
    let layout = match (format, data.shape()) {
        ("coo", [_]) if has_coords => return Tensor::sparse_coo(&array("coords")?, &data, shape),
        ("coo", [_]) => {
            let indices = Tensor::stack(&[array("row")?, array("col")?], 0)?;
            return Tensor::sparse_coo(&indices, &data, shape);
        }
        // Of our layouts, only COO holds a vector.
        ("csr", &[nnz]) if shape.len() == 1 => {
            let is_one_row = array("indptr")?.to_vec::<i64>()? == [0, nnz as i64];
            ensure!(is_one_row, Format, "the indptr of a vector must be [0, {nnz}]");
            return Tensor::sparse_coo(&array("indices")?.unsqueeze(0)?, &data, shape);
        }
        ("csr", [_]) => Layout::Csr,
        ("csc", [_]) => Layout::Csc,
        ("bsr", &[_, height, width]) if height * width > 0 => Layout::Bsr([height, width]),
        ("dia", [_, _]) => return from_diagonals(&data, &array("offsets")?, &shape),
        ("coo" | "csr" | "csc" | "bsr" | "dia", sizes) => {
            bail!(Format, "the data of a {format} matrix can't have shape {sizes:?}")
        }
        _ => bail!(Format, "SciPy's {format:?} format is not supported; save its `tocsr()`"),
    };
    let (pointers, plain) = (array("indptr")?, array("indices")?);
    let dtype = pointers.dtype().promote(plain.dtype());
    let arrays = [pointers.to_dtype(dtype)?, plain.to_dtype(dtype)?, data];
    compressed::in_any_order(&arrays, &|arrays| {
        let pattern = Pattern::compressed(layout, &arrays[0], &arrays[1], &shape[..])?;
        Tensor::from_pattern(&pattern, &arrays[2])
    })
}

/// A COO matrix from DIA, where `data[k, j]` lies in column `j` and row `j - offsets[k]`. Zeros pad
/// the diagonals, so SciPy does not count them as entries.
fn from_diagonals(data: &Tensor, offsets: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let &[height, width] = shape else { bail!(Format, "a dia matrix can't have shape {shape:?}") };
    let (diagonals, len) = (data.shape()[0], data.shape()[1]);
    ensure!(
        offsets.shape() == [diagonals],
        Format,
        "each of {diagonals} diagonals needs an offset"
    );
    let (offsets, is_set) =
        (offsets.to_vec::<i64>()?, data.to_dtype(DType::Bool)?.to_vec::<bool>()?);
    let entry = |place: usize| {
        let column = place % len;
        let row = usize::try_from((column as i64).checked_sub(offsets[place / len])?).ok()?;
        (is_set[place] && row < height && column < width).then_some([row, column, place])
    };
    let entries = (0..is_set.len()).filter_map(entry).flatten().map(|index| index as i64);
    let entries = try_collect(entries)?;
    let entries = Tensor::from_slice(&entries, [entries.len() / 3, 3], Device::Cpu)?.t()?;
    let values = data.flatten_all()?.index_select(0, &entries.select(0, 2)?)?;
    Tensor::sparse_coo(&entries.narrow(0, 0, 2)?, &values, shape)?.coalesce()
}

/// Writes a sparse CPU tensor.
pub(super) fn write(out: &mut Output, tensor: &Tensor) -> Result<()> {
    ensure!(
        tensor.sparse_dim() == tensor.dim() && tensor.dim() > 0,
        Layout,
        "SciPy needs all dimensions sparse, but {} of shape {:?} are; use .safetensors",
        tensor.sparse_dim(),
        tensor.shape()
    );
    // SciPy has neither BSC nor half precision.
    let a = match tensor.layout() {
        Layout::Bsc(block) => tensor.to_layout(Layout::Bsr(block))?,
        _ => tensor.clone(),
    };
    let dtype = if a.dtype().is_float() { a.dtype().promote(DType::F32) } else { a.dtype() };
    let (format, mut arrays) = match a.layout() {
        Layout::Coo if a.dim() == 2 => {
            let indices = a.raw_indices()?;
            ("coo", vec![("row", indices.select(0, 0)?), ("col", indices.select(0, 1)?)])
        }
        Layout::Coo => ("coo", vec![("coords", a.raw_indices()?)]),
        Layout::Csc => ("csc", vec![("indptr", a.ccol_indices()?), ("indices", a.row_indices()?)]),
        layout => (
            if layout == Layout::Csr { "csr" } else { "bsr" },
            vec![("indptr", a.crow_indices()?), ("indices", a.col_indices()?)],
        ),
    };
    let sizes: Vec<_> = a.shape().iter().map(|&size| size as i64).collect();
    arrays.push(("shape", Tensor::new(sizes, Device::Cpu)?));
    arrays.push(("data", a.raw_values()?.to_dtype(dtype)?));
    // A `coo_array` and its like, since only those may have other than two dimensions.
    arrays.push(("_is_array", Tensor::new(true, Device::Cpu)?));
    let named: Named = map_of(arrays.into_iter().map(|(name, array)| (name.into(), array)));
    numpy::write_archive(out, &named, &[("format", format)])
}
