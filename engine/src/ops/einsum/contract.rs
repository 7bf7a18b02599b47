//! One step of an einsum, as one of the existing products.

use rushlight_dense::{Dims, shape};
use rushlight_sparse::Matrix;

use super::{Label, Set, among, set_of};
use crate::ops::{Parts, sddmm, spmm};
use crate::{Result, Tensor};

/// The label of the rows of a sparse term's values.
const ENTRY: Label = Set::BITS as usize - 1;

/// A tensor with a distinct label for each dimension. It is sparse only if some dimension is.
#[derive(Clone)]
pub(super) struct Term {
    pub tensor: Tensor,
    pub labels: Vec<Label>,
}

impl Term {
    /// Takes the diagonal where a label repeats, and drops the dimensions that broadcast.
    pub fn new(operand: &Tensor, mut labels: Vec<Label>, sizes: &[usize]) -> Result<Self> {
        let mut tensor = operand.widen()?;
        let repeat = |labels: &[Label]| {
            (0..labels.len())
                .find_map(|b| Some([labels[..b].iter().position(|&it| it == labels[b])?, b]))
        };
        while let Some([first, second]) = repeat(&labels) {
            tensor = tensor.diagonal_with(0, first, second)?;
            labels.remove(second);
            labels[first..].rotate_left(1);
        }
        let spread: Dims =
            (0..labels.len()).filter(|&dim| tensor.shape()[dim] != sizes[labels[dim]]).collect();
        if !spread.is_empty() {
            tensor = tensor.without_dims(&spread)?;
            labels = shape::pick(&labels, &shape::others(labels.len(), &spread)).to_vec();
        }
        if tensor.is_sparse() && tensor.dense_dim() == tensor.dim() {
            tensor = tensor.to_dense()?;
        }
        Ok(Self { tensor, labels })
    }

    pub fn set(&self) -> Set {
        set_of(&self.labels)
    }

    fn dims(&self, labels: &[Label]) -> Dims {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Dims {
        shape::pick(self.tensor.shape(), &self.dims(labels))
    }

    /// The tensor with its dimensions in the order of `labels`.
    pub fn arranged(&self, labels: &[Label]) -> Result<Tensor> {
        self.tensor.permuted(&self.dims(labels))
    }

    /// The tensor with one dimension for each group of labels.
    fn grouped(&self, groups: &[&[Label]]) -> Result<Tensor> {
        let sizes = groups.iter().map(|group| shape::count(&self.sizes(group)));
        reshaped(&self.arranged(&groups.concat())?, &sizes.collect::<Result<Dims>>()?)
    }

    /// The tensor in a shape that broadcasts to that of `labels`, which include its own.
    fn aligned(&self, labels: &[Label]) -> Result<Tensor> {
        let own: Vec<_> = labels.iter().map(|&label| among(&[label], self.set())).collect();
        self.grouped(&own.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// The sum over the labels that are not `needed`.
    pub fn keeping(self, needed: Set) -> Result<Self> {
        let summed = self.dims(&among(&self.labels, !needed));
        if summed.is_empty() {
            return Ok(self);
        }
        let tensor = self.tensor.sum(&summed[..])?.to_dtype(self.tensor.dtype())?;
        Ok(Self { tensor, labels: among(&self.labels, needed) })
    }

    /// The same term with no dense dimension, if it is sparse.
    fn scattered(&self) -> Result<Self> {
        match self.tensor.is_sparse() && self.tensor.dense_dim() > 0 {
            true => Ok(Self {
                tensor: self.tensor.parts()?.with_dense_dim(0)?.build()?,
                ..self.clone()
            }),
            false => Ok(self.clone()),
        }
    }
}

fn reshaped(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if x.shape() == shape { Ok(x.clone()) } else { x.reshape(shape) }
}

/// The product of the `terms` of a step, summed over the labels that are not `needed`.
pub(super) fn contract(terms: &[Term], needed: Set, ends_dense: bool) -> Result<Term> {
    if let [sparse, x, y] = terms {
        return sampled(sparse, x, y)?.keeping(needed);
    }
    let (a, b) = (&terms[0], &terms[1]);
    match (a.tensor.is_sparse(), b.tensor.is_sparse()) {
        (true, false) => mixed(a, b, needed, ends_dense),
        (false, true) => mixed(b, a, needed, ends_dense),
        _ => alike(&a.scattered()?, &b.scattered()?, needed),
    }
}

/// Two dense terms, or two sparse ones.
fn alike(a: &Term, b: &Term, needed: Set) -> Result<Term> {
    let shared = a.set() & b.set();
    let (batch, inner) = (among(&a.labels, shared & needed), among(&a.labels, shared & !needed));
    let (left, right) = (among(&a.labels, !shared), among(&b.labels, !shared));
    let is_elementwise = match a.tensor.is_sparse() {
        true => left.is_empty() || right.is_empty(),
        false => inner.is_empty() || left.is_empty() && right.is_empty(),
    };
    if is_elementwise {
        let labels =
            if left.is_empty() { b.labels.clone() } else { [&a.labels[..], &right].concat() };
        let tensor = a.aligned(&labels)?.mul(b.aligned(&labels)?)?;
        return Term { tensor, labels }.keeping(needed);
    }
    let skipped = usize::from(batch.is_empty());
    let factor = |term: &Term, rows: &[Label], columns: &[Label]| {
        term.grouped(&[&batch, rows, columns][skipped..])
    };
    let product = factor(a, &left, &inner)?.matmul(&factor(b, &inner, &right)?)?;
    let shape = shape::join(&[&a.sizes(&batch), &a.sizes(&left), &b.sizes(&right)]);
    Ok(Term { tensor: reshaped(&product, &shape)?, labels: [batch, left, right].concat() })
}

/// A sparse term and a dense one. Labels that only the dense one has become dense dimensions.
fn mixed(sparse: &Term, x: &Term, needed: Set, ends_dense: bool) -> Result<Term> {
    let Parts { pattern, values } = sparse.tensor.parts()?;
    let (own, trailing) = sparse.labels.split_at(pattern.rank());
    let (shared, kept, rest) =
        (among(own, x.set()), among(own, needed), among(&x.labels, !set_of(own)));
    let (columns, rows, rest_sizes) = (sparse.dims(&shared), sparse.dims(&kept), x.sizes(&rest));

    if trailing.is_empty() && kept.len() < own.len() {
        let product = |matrix: Matrix, sizes: &[usize]| {
            let (values, x) = (values.unsqueeze(1)?, x.grouped(&[&shared, &[], &rest])?);
            spmm(&matrix, &values, &x, None)?.view_as(&shape::join(&[sizes, &rest_sizes]))
        };
        let tensor = if kept.len() <= 1 || ends_dense {
            product(pattern.matrix(&rows, &columns)?, &sparse.sizes(&kept))?
        } else {
            let groups = pattern.project(&rows)?;
            let matrix = Matrix::of_maps(groups.map, pattern.positions_in(&columns)?);
            Parts { values: product(matrix, &[groups.pattern.entries()])?, pattern: groups.pattern }
                .build()?
        };
        return Ok(Term { tensor, labels: [kept, rest].concat() });
    }

    let by_entry = |tensor, labels: &[Label]| Term { tensor, labels: [&[ENTRY], labels].concat() };
    let factor = if shared.is_empty() {
        x.clone()
    } else {
        let groups: Vec<_> = [&shared[..]].into_iter().chain(rest.chunks(1)).collect();
        by_entry(x.grouped(&groups)?.gather_by(&pattern.positions_in(&columns)?, 0)?, &rest)
    };
    let product = alike(&by_entry(values, trailing), &factor, needed | 1 << ENTRY)?;
    let trailing = among(&product.labels, !(1 << ENTRY));
    let values = product.arranged(&[&[ENTRY], &trailing[..]].concat())?;
    Term { tensor: Parts { pattern, values }.build()?, labels: [own, &trailing].concat() }
        .keeping(needed)
}

/// The sparse term times the dot products of `x` and `y` over the labels that it lacks.
fn sampled(sparse: &Term, x: &Term, y: &Term) -> Result<Term> {
    let (parts, inner) = (sparse.tensor.parts()?, among(&x.labels, !sparse.set()));
    let [rows, columns] = [x, y].map(|term| among(&sparse.labels, term.set()));
    let matrix = parts.pattern.matrix(&sparse.dims(&rows), &sparse.dims(&columns))?;
    let dots =
        sddmm(&matrix, &x.grouped(&[&rows, &[], &inner])?, &y.grouped(&[&columns, &[], &inner])?)?;
    let tensor = parts.map(|values| values.mul(dots.view_as(values.shape())?))?.build()?;
    Ok(Term { tensor, labels: sparse.labels.clone() })
}
