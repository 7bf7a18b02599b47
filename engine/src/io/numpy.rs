//! NumPy's `.npy` arrays, and the `.npz` archives of them.

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use rushlight_dense::{bail, ensure, error};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::bytes::{self, Stored};
use super::file::{self, Output};
use super::{NO_DTYPE, Named, Wanted, try_collect, within};
use crate::maps::try_map_of;
use crate::{DType, Error, Result, Tensor};

/// NumPy's type codes, without the byte order.
const TYPES: [(&str, Stored); 12] = [
    ("b1", Stored::Native(DType::Bool)),
    ("u1", Stored::Native(DType::U8)),
    ("i4", Stored::Native(DType::I32)),
    ("i8", Stored::Native(DType::I64)),
    ("f2", Stored::Native(DType::F16)),
    ("f4", Stored::Native(DType::F32)),
    ("f8", Stored::Native(DType::F64)),
    ("i1", Stored::I8),
    ("i2", Stored::I16),
    ("u2", Stored::U16),
    ("u4", Stored::U32),
    ("u8", Stored::U64),
];

const STRUCTURED: &str = "a structured array is not a tensor; save each field as an array";

/// The tensor in the bytes of an `.npy` file.
pub(super) fn read_array(file: &[u8]) -> Result<Tensor> {
    let (header, data) = split_header(file)?;
    let npyz::DType::Plain(kind) = header.dtype() else { bail!(Format, "{STRUCTURED}") };
    let code = kind.to_string();
    let Some(&(_, stored)) = TYPES.iter().find(|(known, _)| *known == &code[1..]) else {
        let contents = match kind.type_char().to_str() {
            "c" => "complex numbers",
            "O" => "pickled objects",
            "S" | "U" => "text",
            "m" | "M" => "times",
            _ => "elements",
        };
        bail!(Format, "holds {contents} of type {code}, {NO_DTYPE}");
    };
    let mut swapped;
    let data = if kind.endianness() == Endianness::Big {
        swapped = try_collect(data.iter().copied())?;
        swapped.chunks_mut(stored.size()).for_each(<[u8]>::reverse);
        &swapped
    } else {
        data
    };
    let mut shape: Vec<_> = header.shape().iter().map(|&size| size as usize).collect();
    if header.order() == Order::C {
        return bytes::to_tensor(data, stored, &shape);
    }
    shape.reverse();
    let reversed: Vec<_> = (0..shape.len()).rev().collect();
    bytes::to_tensor(data, stored, &shape)?.permute(reversed)?.contiguous()
}

fn split_header(mut file: &[u8]) -> Result<(NpyHeader, &[u8])> {
    // `npyz` allocates the header's claimed length and multiplies its sizes, both unchecked.
    let text = match *file {
        [0x93, _, _, _, _, _, 1, _, a, b, ref rest @ ..] => {
            rest.get(..u16::from_le_bytes([a, b]).into())
        }
        [0x93, _, _, _, _, _, _, _, a, b, c, d, ref rest @ ..] => {
            rest.get(..u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => bail!(Format, "does not start with the header of a NumPy array"),
    };
    let Some(text) = text else { bail!(Format, "the header claims to be longer than the file") };
    ensure!(text.len() <= u16::MAX.into(), Format, "the header is too long for a plain array's");
    let text = String::from_utf8_lossy(text);
    ensure!(!text.contains("[("), Format, "{STRUCTURED}");
    // Its parser also takes twice as long for each level of brackets. Only a time's unit is in `[]`.
    let is_flat = text.matches(['{', '(']).count() == 2 && text.matches('[').count() <= 1;
    let is_plain = |c: char| c.is_ascii_digit() || c == ',' || c == ' ';
    let sizes = text.split(['(', ')']).nth(1).filter(|sizes| sizes.chars().all(is_plain));
    let Some(sizes) = sizes.filter(|_| is_flat) else {
        bail!(Format, "the header is malformed: it must have one shape of whole numbers");
    };
    let size = |size: &str| size.trim().parse().map_or(1., |size: f64| size.max(1.));
    let elements: f64 = sizes.split(',').map(size).product();
    ensure!(elements < i64::MAX as f64, Format, "the header claims too many elements to count");

    let header = NpyHeader::from_reader(&mut file)
        .map_err(|cause| error!(Format, "the header is malformed: {cause}").caused_by(cause))?;
    Ok((header, file))
}

/// Writes a CPU tensor as an `.npy` file.
pub(super) fn write_array(out: &mut impl Write, tensor: &Tensor) -> Result<()> {
    ensure!(
        !tensor.is_sparse(),
        Layout,
        "a NumPy array can't hold a {} tensor; use .safetensors, or `io::save` it alone as .npz",
        tensor.layout()
    );
    let dtype = if tensor.dtype() == DType::BF16 { DType::F32 } else { tensor.dtype() };
    let Some((code, _)) = TYPES.iter().find(|(_, stored)| *stored == Stored::Native(dtype)) else {
        bail!(DType, "NumPy has no {dtype}; use .safetensors");
    };
    let order = if dtype.size_in_bytes() == 1 { '|' } else { '<' };
    let array = tensor.array()?;
    write_raw(out, &format!("{order}{code}"), tensor.shape(), array.packed(dtype)?.as_bytes())
}

fn write_raw(out: &mut impl Write, code: &str, shape: &[usize], data: &[u8]) -> Result<()> {
    let dtype = npyz::DType::Plain(code.parse().expect("a type code of NumPy's"));
    let shape: Vec<_> = shape.iter().map(|&size| size as u64).collect();
    let header = WriteOptions::new_header_only().dtype(dtype).shape(&shape);
    header.writer(&mut *out).write_header_only()?;
    Ok(out.write_all(data)?)
}

/// Writes an `.npz` file of dense CPU tensors and of short ASCII `texts`.
pub(super) fn write_archive(
    out: &mut Output,
    tensors: &Named,
    texts: &[(&str, &str)],
) -> Result<()> {
    let mut archive = ZipWriter::new(out);
    let options = SimpleFileOptions::default().large_file(true);
    for (name, tensor) in tensors {
        archive.start_file(format!("{name}.npy"), options).map_err(std::io::Error::from)?;
        within(format_args!("tensor {name:?}"), write_array(&mut archive, tensor))?;
    }
    for (name, text) in texts {
        archive.start_file(format!("{name}.npy"), options).map_err(std::io::Error::from)?;
        write_raw(&mut archive, &format!("|S{}", text.len()), &[], text.as_bytes())?;
    }
    archive.finish().map_err(std::io::Error::from)?;
    Ok(())
}

/// An `.npz` file, whose arrays are unpacked when they are asked for.
pub(super) struct Archive(ZipArchive<BufReader<File>>);

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        ZipArchive::new(BufReader::new(File::open(path)?)).map(Self).map_err(damaged)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}.npy")).is_some()
    }

    pub fn tensor(&mut self, name: &str) -> Result<Tensor> {
        let file = self.unpack(name)?;
        within(format_args!("array {name:?}"), read_array(&file))
    }

    /// The start of the ASCII string in the array `name`, if it is one, be it of bytes or of code points.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let file = self.unpack(name).ok()?;
        let (header, data) = split_header(&file).ok()?;
        let is_text = header.dtype().descr().contains(['S', 'U']);
        is_text.then(|| {
            data.iter().filter(|&&byte| byte != 0).take(64).map(|&byte| byte as char).collect()
        })
    }

    /// The arrays whose names are `wanted`.
    pub fn tensors(&mut self, wanted: Wanted) -> Result<Named> {
        let files = self.0.file_names().map(|name| name.map(String::from).map_err(damaged));
        let files: Vec<_> = files.collect::<Result<_>>()?;
        let names = files.iter().filter_map(|file| file.strip_suffix(".npy"));
        try_map_of(
            names.filter(|name| wanted(name)).map(|name| Ok((name.into(), self.tensor(name)?))),
        )
    }

    fn unpack(&mut self, name: &str) -> Result<Vec<u8>> {
        ensure!(self.has(name), Format, "has no array {name:?}");
        file::read_all(self.0.by_name(&format!("{name}.npy")).map_err(damaged)?, 0, damaged)
    }
}

fn damaged(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!(Format, "can't unpack it as an .npz archive: {cause}").caused_by(cause)
}
