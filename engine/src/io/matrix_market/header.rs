//! The banner and the line of sizes.

use rushlight_dense::{bail, ensure, error};

use crate::Result;
use crate::io::text::{quoted, whole_number};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub(super) struct Banner {
    /// 2 for a matrix, 1 for a vector.
    pub rank: usize,
    pub is_sparse: bool,
    pub field: Field,
    pub symmetry: Symmetry,
}

/// The words of a line. A spreadsheet puts its own separator between them, and may quote them.
pub(super) fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"'))
        .filter(|word| !word.is_empty())
}

impl Banner {
    pub fn parse(line: &str) -> Result<Self> {
        let lower = line.to_lowercase();
        let words: Vec<_> = words(&lower).take(6).collect();
        let ["%%matrixmarket" | "%matrixmarket", object, format, field, symmetry] = words[..]
        else {
            bail!(
                Format,
                "the file must be UTF-8 text that starts with a banner like \
                 \"%%MatrixMarket matrix coordinate real general\", got {}",
                quoted(line)
            );
        };
        let unknown =
            |what, word, known| error!(Format, "the {what} {} is not {known}", quoted(word));
        let banner = Self {
            rank: match object {
                "matrix" => 2,
                "vector" => 1,
                _ => return Err(unknown("object", object, "matrix or vector")),
            },
            is_sparse: match format {
                "coordinate" => true,
                "array" => false,
                _ => return Err(unknown("format", format, "coordinate or array")),
            },
            field: match field {
                "real" | "double" => Field::Real,
                "integer" | "unsigned-integer" => Field::Integer,
                "pattern" => Field::Pattern,
                "complex" => bail!(Format, "the matrix is complex, and there is no complex dtype"),
                _ => return Err(unknown("field", field, "real, integer or pattern")),
            },
            symmetry: match symmetry {
                "general" => Symmetry::General,
                "symmetric" | "hermitian" => Symmetry::Symmetric,
                "skew-symmetric" => Symmetry::Skew,
                _ => return Err(unknown("symmetry", symmetry, "general or (skew-)symmetric")),
            },
        };
        let has_values = banner.field != Field::Pattern;
        ensure!(banner.is_sparse || has_values, Format, "an array can't be a pattern");
        Ok(banner)
    }

    /// The shape, and how many entries the file claims to list.
    pub fn parse_sizes(&self, words: &[&str]) -> Result<(Vec<usize>, u128)> {
        let expected = self.rank + usize::from(self.is_sparse);
        let size = |word: &&str| usize::try_from(whole_number(word)?).ok();
        let sizes: Option<Vec<_>> = words.iter().map(size).collect();
        let Some(sizes) = sizes.filter(|sizes| sizes.len() == expected) else {
            bail!(
                Format,
                "the sizes must be {expected} integers from 0 to {}, got {}",
                i64::MAX,
                quoted(&words.join(" "))
            );
        };
        let (shape, side) = (&sizes[..self.rank], sizes[0] as u128);
        ensure!(
            self.symmetry == Symmetry::General || shape == [sizes[0]; 2],
            Format,
            "only a square matrix can have a symmetry, not shape {shape:?}"
        );
        let entries = match self.symmetry {
            _ if self.is_sparse => sizes[self.rank] as u128,
            Symmetry::General => shape.iter().map(|&size| size as u128).product(),
            Symmetry::Symmetric => side * (side + 1) / 2,
            Symmetry::Skew => side * side.saturating_sub(1) / 2,
        };
        Ok((shape.to_vec(), entries))
    }
}
