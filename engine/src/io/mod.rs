//! Tensors, graphs and checkpoints in files. The extension picks the format.
//!
//! | Extension | Format | Holds |
//! | --- | --- | --- |
//! | `.safetensors` | safetensors | named tensors of every layout and dtype |
//! | `.npz` | NumPy, SciPy | named dense tensors, or one sparse matrix |
//! | `.npy` | NumPy | one dense tensor |
//! | `.mtx`, `.mtx.gz` | Matrix Market | one matrix, dense or sparse |
//! | `.pt`, `.pth` | `torch.save`, only read | tensors of every layout, in nested dicts and lists |
//!
//! ```
//! use rushlight::{Device, Layout, Tensor, io};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("a.npz");
//! let a = Tensor::new([[0f64, 2.], [3., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
//! io::save(&path, &a)?; // for scipy.sparse.load_npz
//! assert_eq!(io::load(&path, Device::Cpu)?.values()?.to_vec::<f64>()?, [2., 3.]);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! Every save is atomic: if it fails or the program dies, the old file is whole.

mod bytes;
mod checkpoint;
mod compressed;
mod edge_list;
mod file;
mod graph;
mod labeled_graph;
mod matrix_market;
mod numpy;
mod pytorch;
mod safetensors;
mod scipy;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

pub use checkpoint::Checkpoint;
pub use edge_list::{EdgeList, EdgeListOptions, NodeIds, load_edge_list, load_edge_list_with};
pub use labeled_graph::{LabeledGraph, load_graph};
use rushlight_dense::memory::{try_reserve, try_with_capacity};
use rushlight_dense::{bail, ensure};

use crate::maps::{map_of, try_map_of};
use crate::tensor::call;
use crate::{Device, Result, Tensor};

type Named = BTreeMap<String, Tensor>;

/// Is asked about each name in a file, and says whether to read that tensor.
type Wanted<'a> = &'a mut dyn FnMut(&str) -> bool;

/// The most dimensions that NumPy allows, and so any list of sizes in a file.
const MOST_DIMS: usize = 64;

/// The name of a tensor that was saved without one.
const UNNAMED: &str = "tensor";

const NO_DTYPE: &str = "for which there is no dtype; `io::load_named` reads a file's other arrays";

const ONLY_READ: &str = "files with this extension are only read; PyTorch reads .safetensors too";

/// The only tensor in a file.
#[track_caller]
pub fn load(path: impl AsRef<Path>, device: Device) -> Result<Tensor> {
    let path = path.as_ref();
    with_file("io::load", path, || {
        let tensors = read(path)?;
        let names: Vec<_> = tensors.keys().take(8).collect();
        match names[..] {
            [name] => tensors[name].to_device(device),
            _ => bail!(
                Format,
                "holds {} tensors, not one, starting with {names:?}; use `io::load_all`",
                tensors.len()
            ),
        }
    })
}

/// Every tensor in a file, by name. One that the file gives no name is called `tensor`.
#[track_caller]
pub fn load_all(path: impl AsRef<Path>, device: Device) -> Result<BTreeMap<String, Tensor>> {
    let path = path.as_ref();
    with_file("io::load_all", path, || all_to_device(read(path)?, device))
}

/// The tensor of this name in a file, whose other arrays may be of any type, such as text.
#[track_caller]
pub fn load_named(path: impl AsRef<Path>, name: &str, device: Device) -> Result<Tensor> {
    let path = path.as_ref();
    with_file("io::load_named", path, || {
        read_picked(path, name, |found| (found == name).then_some(found))?[name].to_device(device)
    })
}

/// The tensors whose names start with `scope` and a dot, under the rest of their names: the part
/// `model` of a PyTorch checkpoint, say, or the `encoder` of a model. The others may be of any type.
#[track_caller]
pub fn load_scope(
    path: impl AsRef<Path>,
    scope: &str,
    device: Device,
) -> Result<BTreeMap<String, Tensor>> {
    let (path, prefix) = (path.as_ref(), format!("{scope}."));
    with_file("io::load_scope", path, || {
        all_to_device(read_picked(path, &prefix, |name| name.strip_prefix(&prefix))?, device)
    })
}

/// Writes one tensor to a file.
#[track_caller]
pub fn save(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    let path = path.as_ref();
    with_file("io::save", path, || {
        let (format, tensor) = (Format::of(path)?, on_host(tensor)?);
        file::replace(path, |out| match format {
            Format::MatrixMarket => {
                file::compress_for(path, out, |out| matrix_market::write(out, &tensor))
            }
            Format::Npy => numpy::write_array(out, &tensor),
            Format::Npz if tensor.is_sparse() => scipy::write(out, &tensor),
            Format::Npz => numpy::write_archive(out, &[(UNNAMED.into(), tensor)].into(), &[]),
            Format::PyTorch => bail!(Argument, "{ONLY_READ}"),
            Format::Safetensors => safetensors::write(out, &[(UNNAMED.into(), tensor)].into()),
        })
    })
}

/// Writes pairs of a name and a tensor, such as a `state_dict`, to a `.safetensors` file, or
/// dense ones to an `.npz` file.
#[track_caller]
pub fn save_all(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<Tensor>)>,
) -> Result<()> {
    let path = path.as_ref();
    with_file("io::save_all", path, || {
        let mut named = Named::new();
        for (name, tensor) in tensors {
            let name = name.as_ref();
            let is_new = named.insert(name.into(), on_host(tensor.as_ref())?).is_none();
            ensure!(is_new, Argument, "two tensors are named {name:?}");
        }
        match Format::of(path)? {
            Format::Npz => file::replace(path, |out| numpy::write_archive(out, &named, &[])),
            Format::Safetensors => file::replace(path, |out| safetensors::write(out, &named)),
            Format::PyTorch => bail!(Argument, "{ONLY_READ}"),
            _ => bail!(Argument, "this format holds no names; use .safetensors, or `io::save`"),
        }
    })
}

#[derive(Clone, Copy)]
enum Format {
    MatrixMarket,
    Npy,
    Npz,
    PyTorch,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        const ENDINGS: [(&str, Format); 10] = [
            (".safetensors", Format::Safetensors),
            (".npz", Format::Npz),
            (".npy", Format::Npy),
            (".mtx", Format::MatrixMarket),
            (".mtx.gz", Format::MatrixMarket),
            (".pt", Format::PyTorch),
            (".pth", Format::PyTorch),
            (".pth.tar", Format::PyTorch),
            (".ckpt", Format::PyTorch),
            (".bin", Format::PyTorch),
        ];
        match ENDINGS.iter().find(|(ending, _)| file::ends_in(path, ending)) {
            Some(&(_, format)) => Ok(format),
            None => bail!(
                Argument,
                "the extension picks the format, and must be one of {}; edge lists have \
                 `io::load_edge_list`",
                ENDINGS.map(|(ending, _)| ending).join(", ")
            ),
        }
    }
}

/// The tensors of a file, on the CPU.
fn read(path: &Path) -> Result<Named> {
    read_some(path, &mut |_| true)
}

/// Those whose names are `wanted`. The others need not be readable.
fn read_some(path: &Path, wanted: Wanted) -> Result<Named> {
    let only = match Format::of(path)? {
        Format::MatrixMarket => matrix_market::read(file::read(path)?)?,
        Format::Npy => numpy::read_array(&file::read(path)?)?,
        Format::Safetensors => return safetensors::read(&file::read(path)?, wanted),
        Format::PyTorch => return pytorch::read(path, wanted),
        Format::Npz => {
            let mut archive = numpy::Archive::open(path)?;
            match scipy::format_of(&mut archive) {
                Some(format) => scipy::read(&mut archive, &format, "")?,
                None => return archive.tensors(wanted),
            }
        }
    };
    Ok(map_of(wanted(UNNAMED).then(|| (UNNAMED.into(), only))))
}

/// The tensors whose names `rename` takes, under their new names. There must be one.
fn read_picked(path: &Path, what: &str, rename: impl Fn(&str) -> Option<&str>) -> Result<Named> {
    let mut names = Vec::new();
    let tensors = read_some(path, &mut |name| {
        names.extend((names.len() < 8).then(|| name.to_owned()));
        rename(name).is_some()
    })?;
    ensure!(!tensors.is_empty(), Argument, "holds no {what:?}; its names start with {names:?}");
    Ok(map_of(tensors.iter().filter_map(|(name, it)| Some((rename(name)?.into(), it.clone())))))
}

fn all_to_device(tensors: Named, device: Device) -> Result<Named> {
    try_map_of(tensors.into_iter().map(|(name, tensor)| Ok((name, tensor.to_device(device)?))))
}

/// A sparse tensor from its layout's name, its index arrays and then its values.
fn sparse_from_arrays(layout: &str, arrays: &[Tensor], shape: Vec<usize>) -> Result<Tensor> {
    match (layout, arrays) {
        ("sparse_coo", [indices, values]) => Tensor::sparse_coo(indices, values, shape),
        ("sparse_csr", [crow, col, values]) => Tensor::sparse_csr(crow, col, values, shape),
        ("sparse_csc", [ccol, row, values]) => Tensor::sparse_csc(ccol, row, values, shape),
        ("sparse_bsr", [crow, col, values]) => Tensor::sparse_bsr(crow, col, values, shape),
        ("sparse_bsc", [ccol, row, values]) => Tensor::sparse_bsc(ccol, row, values, shape),
        _ => bail!(Format, "there is no layout {layout:?} of {} arrays", arrays.len()),
    }
}

/// `collect`, with an error if the memory can't be had.
fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let items = items.into_iter();
    let mut all = try_with_capacity(items.size_hint().0)?;
    for item in items {
        try_reserve(&mut all, 1)?;
        all.push(item);
    }
    Ok(all)
}

fn on_host(tensor: &Tensor) -> Result<Tensor> {
    tensor.detach().to_device(Device::Cpu)
}

/// Runs the public function `name`, whose errors start with the path.
#[track_caller]
fn with_file<R>(name: &'static str, path: &Path, body: impl FnOnce() -> Result<R>) -> Result<R> {
    call(name, || within(path.display(), body()))
}

/// Says where an error happened.
#[inline]
fn within<R>(place: impl std::fmt::Display, result: Result<R>) -> Result<R> {
    result.map_err(|error| error.reworded(format!("{place}: {}", error.message())))
}
