//! Random damage to files, which keeps enough of them whole to get past checksums and lengths.

use std::io::{Cursor, Read, Write};

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::pick;

pub type Mutation = fn(&[u8], &mut TestRng) -> Vec<u8>;

/// None lies between a few and more than any machine can allocate.
const NUMBERS: &str = "0 0 1 1 2 2 3 4 8 -1 0.5 1e3 1e999 nan 0xffffffffffff 35184372088832 \
    9223372036854775807 -9223372036854775808 18446744073709551615 99999999999999999999999";

const WORDS: [&str; 44] = [
    "",
    " ",
    "\t",
    "\n",
    "\r",
    ",",
    ";",
    "|",
    "\"",
    "#",
    "%",
    "{}",
    "(",
    "[",
    "\0",
    "\u{feff}",
    "é",
    "\u{a0}",
    "#N/A",
    "source",
    "target",
    "weight",
    "array",
    "coordinate",
    "vector",
    "pattern",
    "integer",
    "symmetric",
    "skew-symmetric",
    "True",
    "f2",
    "i4",
    "u8",
    "b1",
    "I32",
    "F32",
    "I64",
    "U64",
    "sparse_coo",
    "sparse_csc",
    "sparse_bsr",
    "values",
    "step",
    "null",
];

/// The runs of bytes for which `is_part` holds.
fn runs(text: &[u8], is_part: fn(&u8) -> bool) -> Vec<std::ops::Range<usize>> {
    let mut end = 0;
    let chunks = text.chunk_by(|a, b| is_part(a) == is_part(b)).map(|chunk| {
        end += chunk.len();
        end - chunk.len()..end
    });
    chunks.filter(|run| is_part(&text[run.start])).collect()
}

/// Replaces, adds, repeats or drops a number, a word, a line or a few bytes.
pub fn text(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    let start = rng.random_range(0..=file.len());
    let anywhere = start..file.len().min(start + rng.random_range(0..4));
    let mut run_of = |is_part| match &runs(file, is_part)[..] {
        [] => anywhere.clone(),
        runs => pick(runs, rng).clone(),
    };
    let number = run_of(u8::is_ascii_digit);
    let word = run_of(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
    let line = run_of(|&byte| byte != b'\n');
    let (place, new): (_, Vec<u8>) = match rng.random_range(0..12) {
        0..=3 => (number, (*pick(&NUMBERS.split(' ').collect::<Vec<_>>(), rng)).into()),
        4 => (number.clone(), [&file[number.clone()], b",", &file[number]].concat()),
        5 | 6 => (word, (*pick(&WORDS, rng)).into()),
        7 => (anywhere, pick(&WORDS, rng).repeat(*pick(&[1, 1, 1, 2, 40, 5000], rng)).into()),
        8 => (line.clone(), [&file[line.clone()], b"\n", &file[line]].concat()),
        9 => (line, Vec::new()),
        10 => (anywhere, vec![rng.random()]),
        _ => (start..file.len(), Vec::new()),
    };
    [&file[..place.start], &new, &file[place.end..]].concat()
}

/// Overwrites an aligned integer or a byte.
pub fn binary(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    let (mut file, width) = (file.to_vec(), *pick(&[1, 4, 8], rng));
    let number: i64 = *pick(&[0, 0, 1, 1, 2, 3, 4, -1, 1 << 45, i64::MAX, i64::MIN], rng);
    let chosen = rng.random_range(0..=file.len() / width);
    if let Some(place) = file.chunks_exact_mut(width).nth(chosen) {
        place.copy_from_slice(&number.to_le_bytes()[..width]);
    }
    file
}

/// For a file with the length of its text header in the `width` bytes from `at`.
fn framed(file: &[u8], at: usize, width: usize, rng: &mut TestRng) -> Option<Vec<u8>> {
    let (magic, rest) = file.split_at_checked(at)?;
    let (length, rest) = rest.split_at_checked(width)?;
    let length = length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
    let (header, data) = rest.split_at_checked(length)?;
    let (header, data) = match rng.random_range(0..9) {
        0 => return None,
        1..=4 => (text(header, rng), data.to_vec()),
        _ => (header.to_vec(), binary(data, rng)),
    };
    Some([magic, &header.len().to_le_bytes()[..width], &header, &data].concat())
}

pub fn npy(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    framed(file, 8, 2, rng).unwrap_or_else(|| binary(file, rng))
}

pub fn safetensors(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    framed(file, 0, 8, rng).unwrap_or_else(|| binary(file, rng))
}

/// Overwrites, drops or repeats a few bytes, so that instructions change and move.
pub fn pickle(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    let start = rng.random_range(0..=file.len());
    let end = file.len().min(start + rng.random_range(1..4));
    let new = match rng.random_range(0..6) {
        0 => return binary(file, rng),
        1 => Vec::new(),
        2 => file[start..end].repeat(*pick(&[2, 100], rng)),
        // Small numbers and references follow their instruction as one byte.
        _ => {
            let places = (1..file.len()).filter(|&at| matches!(file[at - 1], b'K' | b'h'));
            let (places, mut file) = (Vec::from_iter(places), file.to_vec());
            if !places.is_empty() {
                let bound = *pick(&[4, 255], rng);
                file[*pick(&places, rng)] = rng.random_range(0..bound);
            }
            return file;
        }
    };
    [&file[..start], &new, &file[end..]].concat()
}

/// Damages the pickle or a storage of `torch.save`'s archive.
pub fn pt(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    in_archive(file, rng, |parts, rng| {
        let chosen = if rng.random_bool(0.7) { 0 } else { rng.random_range(0..parts.len()) };
        parts[chosen].1 = pickle(&parts[chosen].1, rng);
    })
}

/// Damages, swaps, empties or drops an array of an archive.
pub fn npz(file: &[u8], rng: &mut TestRng) -> Vec<u8> {
    in_archive(file, rng, |arrays, rng| {
        let chosen = rng.random_range(0..arrays.len());
        match rng.random_range(0..10) {
            0 => drop(arrays.remove(chosen)),
            1 | 2 => arrays[chosen].1 = pick(arrays, rng).1.clone(),
            3 => arrays[chosen].1 = zeros(rng),
            _ => arrays[chosen].1 = npy(&arrays[chosen].1, rng),
        }
    })
}

type Members = Vec<(String, Vec<u8>)>;

/// Runs `damage` on the members of a zip archive, or damages the archive itself.
fn in_archive(file: &[u8], rng: &mut TestRng, damage: fn(&mut Members, &mut TestRng)) -> Vec<u8> {
    let Some(mut arrays) = unzip(file).filter(|arrays| !arrays.is_empty() && rng.random_bool(0.9))
    else {
        return binary(file, rng);
    };
    damage(&mut arrays, rng);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(name, options).unwrap();
        archive.write_all(&array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A valid array of an odd shape.
fn zeros(rng: &mut TestRng) -> Vec<u8> {
    let shapes =
        [("", 1), ("0,", 0), ("1,", 1), ("0, 2", 0), ("1, 5", 5), ("0, 2, 1", 0), ("0, 0, 0", 0)];
    let ((shape, count), code) = (pick(&shapes, rng), pick(&["i8", "f8"], rng));
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), &vec![0; 8 * count]].concat()
}

fn unzip(file: &[u8]) -> Option<Members> {
    let mut archive = ZipArchive::new(Cursor::new(file)).ok()?;
    let names: Vec<_> = archive.file_names().flatten().map(String::from).collect();
    let unpack = |name: String| {
        let mut array = Vec::new();
        archive.by_name(&name).ok()?.read_to_end(&mut array).ok()?;
        Some((name, array))
    };
    names.into_iter().map(unpack).collect()
}
