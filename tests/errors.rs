//! What an error tells besides its message.

use std::error::Error as _;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};

use rushlight::{Device, Error, ErrorKind, Result, Tensor};

fn cause<T: std::error::Error + 'static>(error: &Error) -> Option<&T> {
    error.source()?.downcast_ref()
}

#[test]
fn a_failed_read_keeps_its_cause() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let load = |name: &str, contents: Option<&str>| {
        let path = folder.path().join(name);
        contents.map(|contents| std::fs::write(&path, contents)).transpose()?;
        Ok::<_, Error>(rushlight::io::load(&path, Device::Cpu).expect_err("it is no such file"))
    };

    let missing = load("missing.npy", None)?;
    assert_eq!(missing.kind(), ErrorKind::Io);
    assert!(missing.message().contains("missing.npy"), "{missing}");
    assert_eq!(cause(&missing).map(io::Error::kind), Some(io::ErrorKind::NotFound));

    let archive = load("text.npz", Some("this is not an archive"))?;
    let zip: &zip::result::ZipError = cause(&archive).expect("zip refused it");
    assert!(archive.message().ends_with(&zip.to_string()), "{archive}");

    for name in ["text.safetensors", "text.mtx.gz"] {
        let error = load(name, Some("this is neither of them"))?;
        let cause = error.source().expect("a library refused it").to_string();
        assert_eq!(error.kind(), ErrorKind::Format);
        assert!(error.message().ends_with(&cause), "{error}");
    }
    Ok(())
}

#[test]
fn candle_is_the_cause_of_its_errors() {
    let error = Error::from(candle_core::Error::EmptyTensor { op: "max" });
    assert!(matches!(cause(&error), Some(candle_core::Error::EmptyTensor { op: "max" })));
}

#[test]
fn an_error_of_our_own_has_no_cause() -> Result<()> {
    let error = Tensor::new([1f32, 2.], Device::Cpu)?.reshape([3]).expect_err("the counts differ");
    assert!(error.source().is_none());
    Ok(())
}

#[test]
fn a_given_cause_changes_no_message_and_goes_with_clones() {
    fn shared<T: Clone + Send + Sync + UnwindSafe + RefUnwindSafe>(value: &T) -> T {
        value.clone()
    }
    let error = Error::new(ErrorKind::Argument, "no rate").caused_by(std::fmt::Error).in_op("mine");
    assert_eq!(error.to_string(), "mine: no rate");
    assert_eq!(cause(&shared(&error)), Some(&std::fmt::Error));
}
