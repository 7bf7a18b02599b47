//! Reading the entries. Memory grows with the lines that are there, never with the header's claim.

use rushlight_dense::memory::{try_filled, try_reserve};
use rushlight_dense::{bail, ensure, error};

use super::header::{Banner, Field, Symmetry, words};
use crate::io::text::{self, quoted, real_number, whole_number};
use crate::io::{try_collect, within};
use crate::{Device, Element, Result, Tensor};

/// One more than any line may have.
const MOST_WORDS: usize = 4;

/// The matrix in the bytes of a file: COO or dense, and `I64` for integers, else `F64`.
pub(in crate::io) fn read(mut file: Vec<u8>) -> Result<Tensor> {
    // Only a comment can hold other than ASCII, so nothing that matters is lost.
    let mut checked = 0;
    while let Err(fault) = str::from_utf8(&file[checked..]) {
        checked += fault.valid_up_to();
        file[checked] = b'?';
    }
    let mut lines =
        text::lines(text::decode(&file)?).filter(|(_, line)| words(line).next().is_some());
    let Some((number, line)) = lines.next() else { bail!(Format, "the file is empty") };
    let banner = within(format_args!("line {number}"), Banner::parse(line))?;

    let mut lines = lines.filter(|(_, line)| content(line).next().is_some());
    let Some((number, line)) = lines.next() else {
        bail!(Format, "line {number}: no line of sizes follows the banner");
    };
    let sizes = banner.parse_sizes(&content(line).take(MOST_WORDS).collect::<Vec<_>>());
    let (shape, claimed) = within(format_args!("line {number}"), sizes)?;
    let body = Body { banner, shape, claimed, sizes_line: number };
    match body.banner.field {
        Field::Integer => body.read::<i64>(&mut lines),
        Field::Real | Field::Pattern => body.read::<f64>(&mut lines),
    }
}

/// The words before any comment.
fn content(line: &str) -> impl Iterator<Item = &str> {
    words(line).take_while(|word| !word.starts_with('%'))
}

trait Value: Element + Default {
    fn parse(word: &str) -> Result<Self>;
    fn negated(self) -> Option<Self>;
}

impl Value for f64 {
    fn parse(word: &str) -> Result<Self> {
        real_number(word)
    }

    fn negated(self) -> Option<Self> {
        Some(-self)
    }
}

impl Value for i64 {
    fn parse(word: &str) -> Result<Self> {
        whole_number(word)
            .ok_or_else(|| error!(Format, "{} is not an integer of 64 bits", quoted(word)))
    }

    fn negated(self) -> Option<Self> {
        self.checked_neg()
    }
}

struct Body {
    banner: Banner,
    shape: Vec<usize>,
    claimed: u128,
    sizes_line: usize,
}

impl Body {
    fn read<T: Value>(&self, lines: &mut dyn Iterator<Item = (usize, &str)>) -> Result<Tensor> {
        let Self { claimed, sizes_line, .. } = *self;
        let (mut positions, mut values, mut words) = (Vec::new(), Vec::<T>::new(), Vec::new());
        for (number, line) in lines {
            words.clear();
            words.extend(content(line).take(MOST_WORDS));
            let (position, value) =
                within(format_args!("line {number}"), self.entry(line, &words))?;
            ensure!(
                (values.len() as u128) < claimed,
                Format,
                "line {number}: more entries than the {claimed} that line {sizes_line} claims"
            );
            try_reserve(&mut positions, usize::from(position.is_some()))?;
            try_reserve(&mut values, 1)?;
            positions.extend(position);
            values.push(value);
        }
        ensure!(
            values.len() as u128 == claimed,
            Format,
            "line {sizes_line}: claims {claimed} entries, but the file ends after {}",
            values.len()
        );
        if self.banner.is_sparse { self.sparse(positions, values) } else { self.dense(values) }
    }

    /// The value on a line, and its position from 0 if the format lists one.
    fn entry<T: Value>(&self, line: &str, words: &[&str]) -> Result<(Option<[i64; 2]>, T)> {
        let Banner { rank, is_sparse, field, .. } = self.banner;
        let indices = if is_sparse { rank } else { 0 };
        let expected = indices + usize::from(field != Field::Pattern);
        if words.len() != expected {
            let hint =
                if line.contains(',') { "; write numbers like 1234.5, with no comma" } else { "" };
            bail!(Format, "an entry must be {expected} numbers, got {}{hint}", quoted(line.trim()));
        }
        let mut position = [0; 2];
        for (dim, word) in words[..indices].iter().enumerate() {
            let size = self.shape[dim] as i64;
            let Some(index) = whole_number(word).filter(|index| (1..=size).contains(index)) else {
                let axis = ["row", "column"][dim];
                bail!(Format, "the {axis} {} is not an index from 1 to {size}", quoted(word));
            };
            position[dim] = index - 1;
        }
        let value = T::parse(words.get(indices).unwrap_or(&"1"))?;
        Ok((is_sparse.then_some(position), value))
    }

    /// The value across the diagonal.
    fn mirrored<T: Value>(&self, value: T) -> Result<T> {
        let value =
            if self.banner.symmetry == Symmetry::Skew { value.negated() } else { Some(value) };
        value.ok_or_else(|| error!(Format, "the negative of {} is too large for i64", i64::MIN))
    }

    fn sparse<T: Value>(&self, mut positions: Vec<[i64; 2]>, mut values: Vec<T>) -> Result<Tensor> {
        if self.banner.symmetry != Symmetry::General {
            check_one_triangle(&positions)?;
            let listed = values.len();
            try_reserve(&mut positions, listed)?;
            try_reserve(&mut values, listed)?;
            for entry in 0..listed {
                let [row, column] = positions[entry];
                if row != column {
                    positions.push([column, row]);
                    values.push(self.mirrored(values[entry])?);
                }
            }
        }
        let indices = Tensor::from_slice(positions.as_flattened(), [values.len(), 2], Device::Cpu)?;
        let indices = indices.t()?.narrow(0, 0, self.banner.rank)?;
        let values = Tensor::from_slice(&values, [values.len()], Device::Cpu)?;
        Tensor::sparse_coo(&indices, &values, &self.shape[..])
    }

    /// An array lists its columns in turn, and with a symmetry only their lower parts.
    fn dense<T: Value>(&self, mut values: Vec<T>) -> Result<Tensor> {
        if self.banner.symmetry != Symmetry::General {
            let (side, gap) = (self.shape[0], usize::from(self.banner.symmetry == Symmetry::Skew));
            let listed = std::mem::replace(&mut values, try_filled(T::default(), side * side)?);
            let lower =
                (0..side).flat_map(|column| (column + gap..side).map(move |row| (row, column)));
            for ((row, column), value) in lower.zip(listed) {
                values[row * side + column] = self.mirrored(value)?;
                values[column * side + row] = value;
            }
        }
        match self.shape[..] {
            [rows, columns] => {
                Tensor::from_vec(values, [columns, rows], Device::Cpu)?.t()?.contiguous()
            }
            _ => Tensor::from_vec(values, &self.shape[..], Device::Cpu),
        }
    }
}

/// An entry that is listed on both sides of the diagonal would count twice.
fn check_one_triangle(positions: &[[i64; 2]]) -> Result<()> {
    let mut upper = try_collect(positions.iter().filter(|[row, column]| row < column))?;
    upper.sort_unstable();
    match positions.iter().find(|&&[row, column]| upper.binary_search(&&[column, row]).is_ok()) {
        Some([row, column]) => bail!(
            Format,
            "lists both ({0}, {1}) and ({1}, {0}), but a symmetry implies one of them; \
             if the file lists every entry, its banner must say general",
            row + 1,
            column + 1
        ),
        None => Ok(()),
    }
}
