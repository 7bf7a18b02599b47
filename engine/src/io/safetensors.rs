//! safetensors files. A sparse tensor is several arrays there, and an entry in the [`Manifest`].
//!
//! Users keep these files, so every release reads all earlier versions. `docs/files.md` describes
//! the format.

use std::collections::BTreeMap;
use std::io::Write;

use rushlight_dense::{Array, bail, ensure, error};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::{Deserialize, Serialize};

use super::bytes::{self, Stored};
use super::{Named, within};
use crate::{DType, Error, Layout, Result, Tensor};

const VERSION: u64 = 1;

/// The manifest's key in the metadata. It is the only key, as several come in a random order, and
/// equal tensors should give equal files.
const MANIFEST: &str = "rushlight";

const TYPES: [(Dtype, Stored); 13] = [
    (Dtype::BOOL, Stored::Native(DType::Bool)),
    (Dtype::U8, Stored::Native(DType::U8)),
    (Dtype::I32, Stored::Native(DType::I32)),
    (Dtype::I64, Stored::Native(DType::I64)),
    (Dtype::F16, Stored::Native(DType::F16)),
    (Dtype::BF16, Stored::Native(DType::BF16)),
    (Dtype::F32, Stored::Native(DType::F32)),
    (Dtype::F64, Stored::Native(DType::F64)),
    (Dtype::I8, Stored::I8),
    (Dtype::I16, Stored::I16),
    (Dtype::U16, Stored::U16),
    (Dtype::U32, Stored::U32),
    (Dtype::U64, Stored::U64),
];

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u64,
    sparse: BTreeMap<String, SparseEntry>,
}

#[derive(Serialize, Deserialize)]
struct SparseEntry {
    layout: String,
    shape: Vec<usize>,
    /// The names of the index arrays and then the values, in the order that constructors take.
    arrays: Vec<String>,
}

/// The tensors in the bytes of a file.
pub(super) fn read(file: &[u8]) -> Result<Named> {
    let (_, header) = SafeTensors::read_metadata(file).map_err(malformed)?;
    let manifest = header.metadata().as_ref().and_then(|metadata| metadata.get(MANIFEST));
    let sparse = manifest.map(|json| parse_manifest(json)).transpose()?;

    let mut tensors = Named::new();
    for (name, view) in SafeTensors::deserialize(file).map_err(malformed)?.iter() {
        let Some(&(_, stored)) = TYPES.iter().find(|(dtype, _)| *dtype == view.dtype()) else {
            bail!(
                Format,
                "tensor {name:?} is of type {}, for which there is no dtype",
                view.dtype()
            );
        };
        let tensor = bytes::to_tensor(view.data(), stored, view.shape());
        tensors.insert(name.into(), within(format_args!("tensor {name:?}"), tensor)?);
    }
    for (name, entry) in sparse.into_iter().flat_map(|manifest| manifest.sparse) {
        let tensor = within(format_args!("tensor {name:?}"), assemble(entry, &mut tensors))?;
        ensure!(!tensors.contains_key(&name), Format, "two tensors are named {name:?}");
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

fn parse_manifest(json: &str) -> Result<Manifest> {
    let unreadable = |cause| error!(Format, "its {MANIFEST} metadata is malformed: {cause}");
    let manifest: serde_json::Value = serde_json::from_str(json).map_err(unreadable)?;
    if let Some(version) = manifest["version"].as_u64().filter(|&version| version > VERSION) {
        bail!(
            Format,
            "has format version {version}, and this release reads up to {VERSION}; upgrade"
        );
    }
    serde_json::from_value(manifest).map_err(unreadable)
}

/// Takes the arrays of a sparse tensor out of `tensors`.
fn assemble(entry: SparseEntry, tensors: &mut Named) -> Result<Tensor> {
    let SparseEntry { layout, shape, arrays } = entry;
    let take = |name| tensors.remove(name).ok_or_else(|| error!(Format, "{name:?} is missing"));
    let arrays: Vec<_> = arrays.iter().map(take).collect::<Result<_>>()?;
    match (&layout[..], &arrays[..]) {
        ("sparse_coo", [indices, values]) => Tensor::sparse_coo(indices, values, shape),
        ("sparse_csr", [crow, col, values]) => Tensor::sparse_csr(crow, col, values, shape),
        ("sparse_csc", [ccol, row, values]) => Tensor::sparse_csc(ccol, row, values, shape),
        ("sparse_bsr", [crow, col, values]) => Tensor::sparse_bsr(crow, col, values, shape),
        ("sparse_bsc", [ccol, row, values]) => Tensor::sparse_bsc(ccol, row, values, shape),
        _ => bail!(Format, "there is no layout {layout:?} of {} arrays", arrays.len()),
    }
}

/// Writes CPU tensors.
pub(super) fn write(out: &mut impl Write, tensors: &Named) -> Result<()> {
    let is_reserved = tensors.contains_key("__metadata__");
    ensure!(!is_reserved, Argument, "safetensors reserves the name \"__metadata__\"; use another");
    let mut manifest = Manifest { version: VERSION, sparse: BTreeMap::new() };
    let mut arrays: BTreeMap<String, Array> = BTreeMap::new();
    for (name, tensor) in tensors {
        if !tensor.is_sparse() {
            arrays.insert(name.clone(), tensor.array()?.contiguous()?);
            continue;
        }
        let (layout, shape) = (tensor.layout().to_string(), tensor.shape().to_vec());
        let mut entry = SparseEntry { layout, shape, arrays: Vec::new() };
        for (part, array) in take_apart(tensor)? {
            let mut key = format!("{name}.{part}");
            while tensors.contains_key(&key) || arrays.contains_key(&key) {
                key.push('_');
            }
            arrays.insert(key.clone(), array.array()?.contiguous()?);
            entry.arrays.push(key);
        }
        manifest.sparse.insert(name.clone(), entry);
    }
    let views = arrays.iter().map(|(name, array)| Ok((name, view(array)?)));
    let views: Vec<_> = views.collect::<Result<_>>()?;
    let json = serde_json::to_string(&manifest).map_err(std::io::Error::from)?;
    let file = safetensors::serialize(views, Some([(MANIFEST.into(), json)].into()));
    Ok(out.write_all(&file.map_err(malformed)?)?)
}

fn take_apart(a: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
    let [pointers, plain] = a.layout().index_names();
    let mut parts = match a.layout() {
        Layout::Coo => vec![("indices", a.raw_indices()?)],
        Layout::Csr | Layout::Bsr(_) => {
            vec![(pointers, a.crow_indices()?), (plain, a.col_indices()?)]
        }
        _ => vec![(pointers, a.ccol_indices()?), (plain, a.row_indices()?)],
    };
    parts.push(("values", a.raw_values()?));
    Ok(parts)
}

fn view(array: &Array) -> Result<TensorView<'_>> {
    let own = Stored::Native(array.dtype());
    let Some(&(dtype, _)) = TYPES.iter().find(|(_, stored)| *stored == own) else {
        bail!(DType, "safetensors has no {}", array.dtype());
    };
    TensorView::new(dtype, array.shape().to_vec(), bytes::of(array)).map_err(malformed)
}

fn malformed(cause: SafeTensorError) -> Error {
    error!(Format, "is not a whole, valid safetensors file: {cause}")
}
