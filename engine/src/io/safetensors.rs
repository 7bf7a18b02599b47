//! safetensors files. A sparse tensor is several arrays there, and an entry in the [`Manifest`].
//!
//! Users keep these files, so every release reads all earlier versions. `docs/files.md` describes
//! the format.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;

use rushlight_dense::{Array, bail, ensure, error};
use safetensors::tensor::{TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bytes::{self, Stored};
use super::{NO_DTYPE, Named, Wanted, sparse_from_arrays, within};
use crate::maps::map_of;
use crate::{DType, Error, Layout, Result, Tensor};

const VERSION: u64 = 1;

/// The manifest's key in the metadata.
const MANIFEST: &str = "rushlight";

/// The key of the metadata in the header.
const METADATA: &str = "__metadata__";

/// The longest header that the `safetensors` library reads.
const MOST_HEADER_BYTES: usize = 100_000_000;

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

/// The tensors in the bytes of a file whose names are `wanted`.
pub(super) fn read(file: &[u8], wanted: Wanted) -> Result<Named> {
    let (_, header) = SafeTensors::read_metadata(file).map_err(malformed)?;
    let manifest = header.metadata().as_ref().and_then(|metadata| metadata.get(MANIFEST));
    let sparse = manifest.map(|json| parse_manifest(json)).transpose()?;

    let file = SafeTensors::deserialize(file).map_err(malformed)?;
    let mut arrays = map_of(file.iter());
    let mut tensors = Named::new();
    for (name, entry) in sparse.into_iter().flat_map(|manifest| manifest.sparse) {
        let take = |part: &String| {
            let missing = || error!(Format, "tensor {name:?}: {part:?} is missing");
            arrays.remove(&part[..]).ok_or_else(missing)
        };
        let parts: Vec<_> = entry.arrays.iter().map(take).collect::<Result<_>>()?;
        ensure!(!arrays.contains_key(&name[..]), Format, "two tensors are named {name:?}");
        if wanted(&name) {
            let tensor = within(format_args!("tensor {name:?}"), assemble(entry, &parts))?;
            tensors.insert(name, tensor);
        }
    }
    for (name, view) in arrays.iter().filter(|(name, _)| wanted(name)) {
        tensors.insert((*name).into(), within(format_args!("tensor {name:?}"), to_tensor(view))?);
    }
    Ok(tensors)
}

fn to_tensor(view: &TensorView) -> Result<Tensor> {
    match TYPES.iter().find(|(dtype, _)| *dtype == view.dtype()) {
        Some(&(_, stored)) => bytes::to_tensor(view.data(), stored, view.shape()),
        None => bail!(Format, "is of type {}, {NO_DTYPE}", view.dtype()),
    }
}

fn parse_manifest(json: &str) -> Result<Manifest> {
    let unreadable =
        |cause| error!(Format, "its {MANIFEST} metadata is malformed: {cause}").caused_by(cause);
    let manifest: serde_json::Value = serde_json::from_str(json).map_err(unreadable)?;
    if let Some(version) = manifest["version"].as_u64().filter(|&version| version > VERSION) {
        bail!(
            Format,
            "has format version {version}, and this release reads up to {VERSION}; upgrade"
        );
    }
    serde_json::from_value(manifest).map_err(unreadable)
}

/// A sparse tensor from its arrays.
fn assemble(entry: SparseEntry, parts: &[TensorView]) -> Result<Tensor> {
    let arrays: Vec<_> = parts.iter().map(to_tensor).collect::<Result<_>>()?;
    sparse_from_arrays(&entry.layout, &arrays, entry.shape)
}

/// Writes CPU tensors.
pub(super) fn write(out: &mut impl Write, tensors: &Named) -> Result<()> {
    let is_reserved = tensors.contains_key(METADATA);
    ensure!(!is_reserved, Argument, "safetensors reserves the name {METADATA:?}; use another");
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
    write_arrays(out, &manifest, &arrays)
}

/// The library's writer would copy all the data first, and put the metadata in a random order,
/// where equal tensors should give equal files.
fn write_arrays(
    out: &mut impl Write,
    manifest: &Manifest,
    arrays: &BTreeMap<String, Array>,
) -> Result<()> {
    // Hugging Face's loaders require the key `format`.
    let metadata = json!({ "format": "pt", MANIFEST: json!(manifest).to_string() });
    let (mut header, mut end) = (map_of([(METADATA, metadata)]), 0);
    // With the widest elements first, each array is aligned.
    let mut arrays = Vec::from_iter(arrays);
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().size_in_bytes()));
    for (name, array) in &arrays {
        let own = Stored::Native(array.dtype());
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, stored)| *stored == own) else {
            bail!(DType, "safetensors has no {}", array.dtype());
        };
        let data_offsets = (end, end + array.as_bytes().len());
        header.insert(name, json!(TensorInfo { dtype, shape: array.shape().into(), data_offsets }));
        end = data_offsets.1;
    }
    let mut header = json!(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    ensure!(header.len() <= MOST_HEADER_BYTES, Argument, "the names take more than 100 MB");
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    Ok(arrays.iter().try_for_each(|(_, array)| out.write_all(array.as_bytes()))?)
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

fn malformed(cause: SafeTensorError) -> Error {
    error!(Format, "is not a whole, valid safetensors file: {cause}").caused_by(cause)
}
