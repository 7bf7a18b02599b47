//! NumPy, SciPy and safetensors files.

use std::fs;

use rushlight::{DType, Layout, LayoutOptions, Result, Tensor, io};

use super::{fixture, with_file};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

pub const MATRIX: [[f64; 4]; 4] =
    [[1., 2., 0., 0.], [0., 3., 0., 0.], [0., 0., 0., 4.], [5., 0., 0., 0.]];

fn load(name: &str, contents: impl AsRef<[u8]>) -> Result<Tensor> {
    with_file(name, contents, |path| io::load(path, device()))
}

fn round_trip(name: &str, tensor: &Tensor) -> Result<Tensor> {
    with_file(name, "", |path| io::save(path, tensor).and_then(|()| io::load(path, device())))
}

#[test]
fn reads_what_scipy_writes() -> Result<()> {
    for (name, layout) in [
        ("coo.npz", Layout::Coo),
        ("dia.npz", Layout::Coo),
        ("coo_3d.npz", Layout::Coo),
        ("csr_1d.npz", Layout::Coo),
        ("csr.npz", Layout::Csr),
        ("csc.npz", Layout::Csc),
        ("bsr.npz", Layout::Bsr([2, 1])),
        ("csr_unsorted.npz", Layout::Csr),
        ("csc_unsorted.npz", Layout::Csc),
        ("bsr_unsorted.npz", Layout::Bsr([2, 1])),
    ] {
        let a = io::load(fixture(name), device())?;
        assert_eq!((a.layout(), &flat(&a)[..]), (layout, MATRIX.as_flattened()), "{name}");
    }
    // Its diagonals are longer than the matrix, and hold numbers outside it.
    let a = io::load(fixture("dia_padded.npz"), device())?;
    assert_eq!((a.nnz()?, flat(&a)), (3, vec![0., 2., 0., 5., 0., 3.]));
    Ok(())
}

#[test]
fn reads_what_numpy_and_pytorch_write() -> Result<()> {
    let arrays = io::load_all(fixture("dtypes.npz"), device())?;
    assert_eq!(arrays.len(), 14);
    for (name, array) in &arrays {
        assert_eq!(
            (array.shape(), &flat(array)[..]),
            (&[4, 4][..], MATRIX.as_flattened()),
            "{name}"
        );
    }
    let dtypes = ["u2", "u4", "f2", ">f8"].map(|name| arrays[name].dtype());
    assert_eq!(dtypes, [DType::I32, DType::I64, DType::F16, DType::F64]);
    assert_fails(io::load(fixture("dtypes.npz"), device()), &["14 tensors", "load_all"]);
    assert_fails(io::load(fixture("complex.npy"), device()), &["complex numbers"]);
    assert_fails(io::load_all(fixture("graph.npz"), device()), &["class_names", "pickled"]);
    assert_fails(io::load_all(fixture("text.npz"), device()), &["text", "`io::load_named`"]);
    assert_eq!(flat(&io::load_named(fixture("text.npz"), "x", device())?), MATRIX.as_flattened());
    assert_fails(io::load_named(fixture("text.npz"), "y", device()), &["\"y\"", "\"x\""]);
    assert_eq!(flat(&io::load_named(fixture("torch.safetensors"), "steps", device())?), [7.]);

    let state = io::load_all(fixture("torch.safetensors"), device())?;
    assert_eq!(state["fc.weight"].dtype(), DType::BF16);
    assert_eq!(flat(&state["fc.weight"]), MATRIX.as_flattened());
    assert_eq!(state["mask"].to_vec::<bool>()?, tensor(MATRIX).gt(2.)?.to_vec::<bool>()?);
    assert_eq!((state["steps"].dim(), state["steps"].item::<i64>()?), (0, 7));
    Ok(())
}

#[test]
fn every_format_gives_back_the_matrix() -> Result<()> {
    let names = ["a.mtx", "a.mtx.gz", "a.npz", "A.NPZ", "a.safetensors"];
    let matrices =
        [tensor(MATRIX).div(3)?.narrow(1, 0, 2)?, Tensor::zeros([0, 2], DType::F32, device())?];
    for dense in matrices {
        for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
            for name in names {
                let back = round_trip(name, &dense.to_layout(layout)?.requires_grad_(true)?)?;
                assert_eq!((back.shape(), flat(&back)), (dense.shape(), flat(&dense)), "{name}");
                assert_eq!(back.is_sparse(), layout != Layout::Strided, "{name}");
            }
        }
    }
    Ok(())
}

#[test]
fn every_dtype_survives() -> Result<()> {
    use DType::*;
    for dtype in [Bool, U8, I32, I64, F16, BF16, F32, F64] {
        let x = tensor(MATRIX).to_dtype(dtype)?.t()?;
        for name in ["x.npy", "x.npz", "x.safetensors"] {
            let back = round_trip(name, &x)?;
            let expected = if dtype == BF16 && name.contains(".np") { F32 } else { dtype };
            assert_eq!((back.dtype(), flat(&back)), (expected, flat(&x)), "{name}");
        }
    }
    Ok(())
}

#[test]
fn safetensors_keeps_batches_dense_dimensions_and_duplicates() -> Result<()> {
    let dense = tensor(MATRIX).reshape([1, 4, 4, 1])?.mul(tensor([[[[1., 2.]]], [[[3., 4.]]]]))?;
    let options = LayoutOptions::new().dense_dim(1).index_dtype(DType::I32);
    let duplicates = Tensor::sparse_coo(&tensor([[1i64, 0, 1]]), &tensor([1f32, 2., 3.]), [2])?;
    let layouts = LAYOUTS.map(|layout| dense.to_layout_with(layout, options).unwrap());
    for a in layouts.iter().chain([&duplicates]) {
        let back = round_trip("a.safetensors", a)?;
        assert_eq!((back.to_string(), back.pattern()?), (a.to_string(), a.pattern()?));
    }
    assert_fails(round_trip("a.npz", &layouts[1]), &["SciPy", ".safetensors"]);
    assert_fails(round_trip("a.mtx", &layouts[1]), &["[2, 4, 4, 2]", ".safetensors"]);
    Ok(())
}

#[test]
fn names_stay_text() -> Result<()> {
    let names = ["a", "a.values", "a.values_", "", "\"}\n\\", "../é/x.npy", "format", "shape"];
    for (file, layout) in [("x.safetensors", Layout::Csr), ("x.npz", Layout::Strided)] {
        let value = |n: usize| tensor([[n as f32 + 1.]]);
        let layouts = [layout, Layout::Strided];
        let named =
            (0..names.len()).map(|n| (names[n], value(n).to_layout(layouts[n % 2]).unwrap()));
        let back = with_file(file, "", |path| {
            io::save_all(path, named)?;
            io::load_all(path, device())
        })?;
        assert_eq!(back.len(), names.len());
        for (n, name) in names.iter().enumerate() {
            assert_eq!(flat(&back[*name]), flat(&value(n)), "{name:?} in {file}");
        }
    }
    let save = |names: &[&str]| {
        let named = names.iter().map(|name| (name, tensor(1f32)));
        with_file("x.safetensors", "", |path| io::save_all(path, named))
    };
    assert_fails(save(&["a", "a"]), &["two tensors", "\"a\""]);
    assert_fails(save(&["__metadata__"]), &["reserves"]);
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file_and_no_other() -> Result<()> {
    with_file("x.npz", "old", |path| {
        let named = [("a", tensor(MATRIX)), ("b", tensor(MATRIX).to_layout(Layout::Csr)?)];
        assert_fails(io::save_all(path, named), &["io::save_all", "x.npz", "\"b\"", "sparse_csr"]);
        assert_eq!(fs::read(path)?, b"old");
        assert_eq!(fs::read_dir(path.parent().unwrap())?.count(), 1);
        Ok(())
    })?;
    assert_fails(round_trip("x.pt", &tensor(1f32)), &["x.pt", "extension", ".safetensors"]);
    let folder = tempfile::Builder::new().suffix(".npy").tempdir()?;
    assert_fails(io::save(&folder, &tensor(1f32)), &["not a regular file"]);
    assert_fails(io::save(fixture("none/x.npy"), &tensor(1f32)), &["x.npy"]);
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_respects_links_and_read_only_files() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [file, link, latest, circle] =
        ["x.npy", "link.npy", "latest.npy", "circle.npy"].map(|name| folder.path().join(name));
    for (to, from) in [("x.npy", &link), ("link.npy", &latest), ("circle.npy", &circle)] {
        std::os::unix::fs::symlink(to, from)?;
    }
    // The links lead to no file at first.
    for value in [1., 2.] {
        io::save(&latest, &tensor(value))?;
        assert!(link.is_symlink() && latest.is_symlink());
        assert_eq!(flat(&io::load(&file, device())?), [value]);
    }
    assert_fails(io::save(&circle, &tensor(3.)), &["loop"]);

    let mut permissions = fs::metadata(&file)?.permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&file, permissions)?;
    for path in [&file, &latest] {
        assert_fails(io::save(path, &tensor(3.)), &["read-only"]);
    }
    assert_eq!(flat(&io::load(&file, device())?), [2.]);
    assert_eq!(fs::read_dir(&folder)?.count(), 4);
    Ok(())
}

#[test]
fn safetensors_files_name_their_format_and_never_vary() -> Result<()> {
    let save = |_| {
        with_file("x.safetensors", "", |path| {
            io::save_all(path, [("a", tensor([1u8])), ("b", tensor([2f64]))])?;
            Ok(fs::read(path)?)
        })
    };
    let files: Vec<_> = (0..10).map(save).collect::<Result<_>>()?;
    assert!(files.iter().all(|file| *file == files[0]));
    let data = files[0].len() - 9;
    let header: serde_json::Value = serde_json::from_slice(&files[0][8..data]).unwrap();
    assert_eq!(header["__metadata__"]["format"], "pt");
    assert_eq!((data % 8, &header["b"]["data_offsets"][0]), (0, &0.into()));
    Ok(())
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    let npy = |shape: &str| {
        let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}, }}\n");
        let length = (header.len() as u16).to_le_bytes();
        load("x.npy", [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), &[0; 8]].concat())
    };
    assert_eq!(flat(&npy("(1,)").unwrap()), [0.]);
    assert_fails(npy("(1000000000000,)"), &["8000000000000 bytes", "8 follow"]);
    assert_fails(npy("(1000000000000, 1000000000000)"), &["too many elements"]);
    assert_fails(npy("(0xffffffffffff, 0xffffffffffff)"), &["malformed"]);
    for (brackets, word) in
        [("[(", "structured"), ("[", "malformed"), ("(", "malformed"), ("{", "malformed")]
    {
        assert_fails(npy(&brackets.repeat(5000)), &[word]);
    }
    assert_fails(load("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{"), &["longer than the file"]);

    let safetensors = |header: &str| {
        load("x.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())
    };
    let huge = r#"{"x":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}"#;
    assert_fails(safetensors(huge), &["not a whole"]);
    let newer = r#"{"__metadata__":{"rushlight":"{\"version\":2}"}}"#;
    assert_fails(safetensors(newer), &["version 2", "upgrade"]);
}

#[test]
fn a_file_that_was_cut_short_is_refused() -> Result<()> {
    for name in ["x.npy", "x.npz", "x.safetensors", "x.mtx.gz"] {
        let whole = with_file(name, "", |path| {
            io::save(path, &tensor([[1f32, 2.]]))?;
            Ok(fs::read(path)?)
        })?;
        for len in 0..whole.len() {
            assert_fails(load(name, &whole[..len]), &["io::load", name]);
        }
    }
    Ok(())
}
