//! Matrix Market files.

use rushlight::{DType, Layout, Result, Tensor, io};

use super::with_file;
use crate::common::{assert_fails, device, flat, tensor};

fn load(text: impl AsRef<[u8]>) -> Result<Tensor> {
    with_file("a.mtx", text, |path| io::load(path, device()))
}

fn matrix(kind: &str, body: &str) -> Result<Tensor> {
    load(format!("%%MatrixMarket matrix {kind}\n{body}"))
}

#[test]
fn every_kind_gives_its_matrix() -> Result<()> {
    for (kind, body, expected) in [
        ("coordinate real general", "2 2 3\n1 2 .5\n2 1 1D1\n1 2 1", [0., 1.5, 10., 0.]),
        ("coordinate integer symmetric", "2 2 2\n1 1 3\n2 1 -4", [3., -4., -4., 0.]),
        ("coordinate real skew-symmetric", "2 2 1\n2 1 4", [0., -4., 4., 0.]),
        ("coordinate pattern symmetric", "2 2 2\n1 2\n2 2", [0., 1., 1., 1.]),
        ("array real general", "2 2\n1\n2\n3\n4", [1., 3., 2., 4.]),
        ("array integer symmetric", "2 2\n1\n2\n3", [1., 2., 2., 3.]),
        ("array real skew-symmetric", "2 2\n5", [0., -5., 5., 0.]),
    ] {
        let a = matrix(kind, body)?;
        assert_eq!((a.shape(), &flat(&a)[..]), (&[2, 2][..], &expected[..]), "{kind}");
        assert_eq!(a.dtype(), if kind.contains("integer") { DType::I64 } else { DType::F64 });
        assert_eq!(a.layout(), if kind.contains("array") { Layout::Strided } else { Layout::Coo });
    }
    assert_eq!(
        flat(&load("%%MatrixMarket vector coordinate real general\n3 1\n2 7")?),
        [0., 7., 0.]
    );
    Ok(())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() -> Result<()> {
    let clean = "%%MatrixMarket matrix coordinate real general\n% note\n2 2 2\n1 2 0.5\n2 1 3\n";
    for text in [
        format!("\u{feff}{}\x1a", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "  \n\n  ").into(),
        clean.replace(' ', "\t").replace('\n', "\t\t\n").into(),
        clean.replace(' ', ";").replace('\n', ";;\n;;;;\n").into(),
        clean.to_uppercase().into(),
        [clean.as_bytes(), b"% M\xfcller"].concat(),
    ] {
        assert_eq!(flat(&load(&text)?), [0., 0.5, 3., 0.], "{}", text.escape_ascii());
    }
    Ok(())
}

#[test]
fn a_fault_comes_with_its_path_line_and_cause() {
    let general = "coordinate real general";
    for (kind, body, words) in [
        ("coordinate complex general", "1 1 0", ["line 1", "complex"]),
        ("array pattern general", "1 1", ["line 1", "pattern"]),
        (general, "% only this", ["line 1", "sizes"]),
        (general, "2 -2 0", ["line 2", "\"2 -2 0\""]),
        (general, "2 2 1\r\n\r\n0 1 1", ["line 4", "row \"0\" is not an index from 1 to 2"]),
        (general, "2 2 1\n1 1 x", ["line 3", "\"x\" is not a number"]),
        (general, "2 2 1\n1 1 0,5", ["line 3", "no comma"]),
        (general, "2 2 1\n1 1 1e999", ["line 3", "too large"]),
        (general, "2 2 1\n1 1 1\n2 2 1", ["line 4", "more entries"]),
        (general, "2 2 9000000000000000000\n1 1 1", ["line 2", "ends after 1"]),
        ("array real symmetric", "9000000000000 9000000000000\n1", ["line 2", "ends after 1"]),
        ("array real symmetric", "2 3", ["line 2", "square"]),
        ("coordinate integer general", "1 1 1\n1 1 1.5", ["line 3", "not an integer"]),
        ("coordinate real symmetric", "2 2 2\n1 2 1\n2 1 1", ["(2, 1) and (1, 2)", "general"]),
    ] {
        assert_fails(matrix(kind, body), &["io::load", "a.mtx", words[0], words[1]]);
    }
    assert_fails(load(b"\xff\xfe%\0%\0M\0"), &["line 1", "UTF-8"]);
    assert_fails(load(""), &["empty"]);
}

#[test]
fn numbers_are_written_without_loss() -> Result<()> {
    let round_trip =
        |a: &Tensor| with_file("a.mtx", "", |path| io::save(path, a).and(io::load(path, device())));
    let reals = [0.1, 1e-320, f64::MAX, f64::NEG_INFINITY];
    assert_eq!(round_trip(&tensor([reals]))?.to_vec::<f64>()?, reals);
    let integers = [i64::MIN, i64::MAX];
    assert_eq!(round_trip(&tensor([integers]))?.to_vec::<i64>()?, integers);
    Ok(())
}
