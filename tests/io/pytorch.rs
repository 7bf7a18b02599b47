//! The files of `torch.save`.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use rushlight::nn::{Linear, Module, ParamStore};
use rushlight::{DType, Layout, Result, Tensor, io};
use zip::write::{SimpleFileOptions, ZipWriter};

use super::binary::MATRIX;
use super::{fixture, with_file};
use crate::common::{assert_fails, device, flat, tensor};

fn part(scope: &str) -> Result<BTreeMap<String, Tensor>> {
    io::load_scope(fixture("tensors.pt"), scope, device())
}

/// Loads an archive with this pickle, and one storage of four bytes.
fn load_pickle(pickle: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("a/data.pkl", pickle), ("a/data/0", &[1, 2, 3, 4])] {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes)?;
    }
    with_file("a.pt", archive.finish().unwrap().into_inner(), |path| io::load_all(path, device()))
}

#[test]
fn every_dtype_is_read() -> Result<()> {
    use DType::*;
    let tensors = part("dtypes")?;
    for (dtype, names) in [
        (U8, "uint8"),
        (I32, "int8 int16 int32 uint16"),
        (I64, "int64 uint32 uint64"),
        (F16, "float16"),
        (BF16, "bfloat16"),
        (F32, "float32"),
        (F64, "float64"),
    ] {
        for name in names.split(' ') {
            assert_eq!(tensors[name].dtype(), dtype, "{name}");
            assert_eq!(flat(&tensors[name]), MATRIX.as_flattened(), "{name}");
        }
    }
    assert_eq!(tensors["bool"], tensor(MATRIX).ne(0)?);
    Ok(())
}

#[test]
fn views_of_one_storage_are_read() -> Result<()> {
    let views = part("views")?;
    for (name, shape, values) in [
        ("tail", &[3][..], &[9., 10., 11.][..]),
        ("transposed", &[3, 2], &[0., 3., 1., 4., 2., 5.]),
        ("stepped", &[2, 2], &[5., 7., 9., 11.]),
        ("windows", &[3, 2], &[0., 1., 1., 2., 2., 3.]),
        ("expanded", &[2, 2], &[4., 4., 5., 5.]),
        ("negated", &[2], &[-1., -2.]),
        ("scalar", &[], &[7.]),
        ("empty", &[0, 3], &[]),
    ] {
        assert_eq!((views[name].shape(), &flat(&views[name])[..]), (shape, values), "{name}");
    }
    Ok(())
}

#[test]
fn every_layout_is_read() -> Result<()> {
    let (layouts, others) = (part("layouts")?, part("others")?);
    let alone = io::load(fixture("one.pt"), device())?;
    for (a, layout) in [
        (&layouts["coo"], Layout::Coo),
        (&layouts["csr"], Layout::Csr),
        (&layouts["csc"], Layout::Csc),
        (&layouts["bsr"], Layout::Bsr([2, 1])),
        (&layouts["bsc"], Layout::Bsc([1, 2])),
        (&others["hybrid"], Layout::Coo),
        (&others["noted"], Layout::Strided),
        (&alone, Layout::Csr),
    ] {
        assert_eq!((a.layout(), &flat(a)[..]), (layout, MATRIX.as_flattened()));
    }
    assert_eq!(others["hybrid"].dense_dim(), 1);
    assert_eq!(flat(&others["repeats"].raw_values()?), [1., 2., 3.]);
    assert_eq!(flat(&others["repeats"]), [2., 4.]);
    assert_eq!(flat(&others["batched"]), flat(&tensor(MATRIX).mul(tensor([[[1.]], [[2.]]]))?));
    Ok(())
}

#[test]
fn unsorted_indices_are_sorted_and_their_repeats_added() -> Result<()> {
    let all = io::load_all(fixture("unsorted.pt"), device())?;
    let found = Vec::from_iter(all.iter().map(|(name, a)| (&name[..], a.layout(), flat(a))));
    let expected = [
        ("blocks", Layout::Bsr([1, 2]), vec![3., 4., 1., 2., 0., 0., 12., 14.]),
        ("hybrid", Layout::Csc, vec![3., 4., 0., 0., 1., 2., 12., 14.]),
        ("product", Layout::Csr, vec![1., 1., 2., 0.]),
    ];
    assert_eq!(found, expected);
    assert_eq!(all["blocks"].col_indices()?.dtype(), DType::I32);
    Ok(())
}

#[test]
fn a_nested_checkpoint_gets_dotted_names_in_both_formats() -> Result<()> {
    for name in ["run.pt", "run_old.pth"] {
        let all = io::load_all(fixture(name), device())?;
        let expected = [
            ("again.a__to__b.0", &[0.][..]),
            ("coo", MATRIX.as_flattened()),
            ("first.a__to__b.0", &[0.]),
            ("model.bias", &[3.]),
            ("model.weight", &[1., 2.]),
            ("optimizer.betas", &[0.5, 2.]),
            ("optimizer.lr", &[0.25]),
            ("optimizer.state.0.step", &[7.]),
            ("seen", &[-(2f64.powi(40))]),
        ];
        let found = Vec::from_iter(all.iter().map(|(name, it)| (&name[..], flat(it))));
        assert_eq!(found, expected.map(|(name, values)| (name, values.to_vec())));

        let store = ParamStore::new(DType::F32, device());
        let model = Linear::new(&store, 2, 1)?;
        store.load_state_dict(&io::load_scope(fixture(name), "model", device())?)?;
        assert_eq!(flat(&model.forward(&tensor([[10f32, 100.]]))?), [213.]);
    }
    Ok(())
}

#[test]
fn what_is_refused_is_named() -> Result<()> {
    let path = fixture("refused.pt");
    for (name, cause) in [
        ("args", "argparse.Namespace"),
        ("whole", "torch.nn.modules.linear.Linear"),
        ("complex", "ComplexFloatStorage"),
        ("eight", "float8_e4m3fn"),
        ("quantised", "_rebuild_qtensor"),
        ("overlapping", "100000000 elements of 400"),
        ("outside", "5"),
    ] {
        assert_fails(io::load_named(&path, name, device()), &["refused.pt", name, cause]);
    }
    assert_fails(io::load_all(&path, device()), &["args", "`io::load_scope`"]);
    assert_eq!(io::load_scope(&path, "model", device())?.len(), 2);
    assert_fails(io::load_scope(&path, "mode", device()), &["\"mode.\"", "model.weight"]);
    assert_fails(with_file("a.pt", "<html>", |path| io::load(path, device())), &["`torch.save`"]);
    Ok(())
}

#[test]
fn a_crafted_pickle_gets_a_quick_error() -> Result<()> {
    let view = |offset: u8, size: u8, stride: u8| {
        let storage = b"ctorch._utils\n_rebuild_tensor\n((Nctorch\nByteStorage\nU\x010NK\x04tQ";
        let rest = [b'K', offset, b'K', size, 0x85, b'K', stride, 0x85, b't', b'R', b'.'];
        load_pickle(&[&storage[..], &rest].concat())
    };
    assert_eq!(flat(&view(1, 2, 2)?["tensor"]), [2., 4.]);
    for outside in [view(4, 1, 1), view(0, 5, 1), view(1, 2, 3)] {
        assert_fails(outside, &["leaves its storage of 4"]);
    }
    for (pickle, cause) in [
        (b"cbuiltins\nprint\n)R.".to_vec(), "builtins.print"),
        // A list that holds itself, 100,000 nested tuples, and 50 that each hold the last twice.
        (b"]q\x00h\x00a.".to_vec(), "nested"),
        ([&b"N"[..], &[0x85; 100_000], b"."].concat(), "nested"),
        ([&b"N"[..], &b"q\x00h\x00\x86".repeat(50), b"."].concat(), "too many times"),
        (b"X\xff\xff\xff\xffabc".to_vec(), "cut short"),
        (b"}(U\x03a.bK\x01U\x01a}U\x01bK\x02su.".to_vec(), "two tensors"),
    ] {
        assert_fails(load_pickle(&pickle), &["a.pt", cause]);
    }
    Ok(())
}
