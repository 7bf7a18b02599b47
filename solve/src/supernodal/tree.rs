//! The shape of the factors of a matrix whose pattern is taken as symmetric.

use std::ops::Range;

use faer::sparse::linalg::SupernodalThreshold;
use faer::sparse::linalg::cholesky::supernodal::SymbolicSupernodalCholesky;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
    factorize_symbolic_cholesky,
};
use faer::{MatMut, MatRef, Side};

use crate::{Result, Structure, collected, filled, out_of_memory};

/// The steps of an elimination, in supernodes: runs of steps that touch the same later ones.
pub(crate) struct Tree {
    symbolic: SymbolicCholesky<usize>,
    /// The step that eliminates each row, and each column.
    pub steps: [Vec<usize>; 2],
    /// The supernode of each step.
    owners: Vec<usize>,
    /// Where the values of each supernode start, and where the last ones end.
    offsets: Vec<usize>,
    /// Where each entry of the matrix lies among the values.
    pub places: Vec<usize>,
}

/// A supernode. Its values are, each in columns: the square block of its own steps, the block below
/// that, and the transpose of the block to its right.
pub(crate) struct Node<'a> {
    pub steps: Range<usize>,
    /// The later steps that it touches, rising.
    pub later: &'a [usize],
    pub values: Range<usize>,
}

impl Node<'_> {
    pub fn blocks<'a>(&self, values: &'a [f64]) -> [MatRef<'a, f64>; 3] {
        let (width, height) = (self.steps.len(), self.later.len());
        let (square, rest) = values.split_at(width * width);
        let (below, right) = rest.split_at(width * height);
        [(square, width), (below, height), (right, height)]
            .map(|(values, rows)| MatRef::from_column_major_slice(values, rows, width))
    }

    pub fn blocks_mut<'a>(&self, values: &'a mut [f64]) -> [MatMut<'a, f64>; 3] {
        let (width, height) = (self.steps.len(), self.later.len());
        let (square, rest) = values.split_at_mut(width * width);
        let (below, right) = rest.split_at_mut(width * height);
        [(square, width), (below, height), (right, height)]
            .map(|(values, rows)| MatMut::from_column_major_slice_mut(values, rows, width))
    }

    /// Where the column of one of its steps starts in each block.
    pub fn columns(&self, step: usize) -> [usize; 3] {
        let (width, height, column) = (self.steps.len(), self.later.len(), step - self.steps.start);
        let below = self.values.start + width * width + column * height;
        [self.values.start + column * width, below, below + width * height]
    }
}

impl Tree {
    /// For these steps of the rows and the columns, or else for an order that limits fill.
    pub fn new(structure: &Structure, given: Option<[&[usize]; 2]>) -> Result<Self> {
        let size = structure.size();
        let [mut low, mut high] = [
            filled(0, structure.sources.len() + size)?,
            filled(0, structure.sources.len() + size)?,
        ];
        let moved = |(row, column): (usize, usize)| {
            given.map_or((row, column), |[rows, columns]| (rows[row], columns[column]))
        };
        let positions = structure.positions().map(moved).chain((0..size).map(|at| (at, at)));
        for (entry, (row, column)) in positions.enumerate() {
            (low[entry], high[entry]) = (row.min(column), row.max(column));
        }
        let upper = Structure::new([size; 2], &low, &high)?;
        drop((low, high));

        let ordering = given.map_or(SymmetricOrdering::Amd, |_| SymmetricOrdering::Identity);
        let params = CholeskySymbolicParams {
            supernodal_flop_ratio_threshold: SupernodalThreshold(-1.),
            ..Default::default()
        };
        let symbolic =
            factorize_symbolic_cholesky((*upper.columns).as_ref(), Side::Upper, ordering, params);
        let symbolic = symbolic.map_err(out_of_memory)?;
        let steps = |side: usize| match given {
            Some(given) => collected(given[side].iter().copied()),
            None => collected(symbolic.perm().expect("an ordering").arrays().1.iter().copied()),
        };
        let (steps, owners) = ([steps(0)?, steps(1)?], filled(0, size)?);
        let mut tree = Self { symbolic, steps, owners, offsets: vec![], places: vec![] };

        tree.offsets = filled(0, tree.len() + 1)?;
        for index in 0..tree.len() {
            let Node { steps, later, .. } = tree.node(index);
            let len = steps.len() * (steps.len() + 2 * later.len());
            tree.offsets[index + 1] = tree.offsets[index] + len;
            tree.owners[steps].fill(index);
        }
        let mut places = filled(0, structure.sources.len())?;
        for (entry, (row, column)) in structure.positions().enumerate() {
            places[entry] = tree.place(tree.steps[0][row], tree.steps[1][column]);
        }
        Ok(Self { places, ..tree })
    }

    fn supernodes(&self) -> &SymbolicSupernodalCholesky<usize> {
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Supernodal(supernodes) => supernodes,
            SymbolicCholeskyRaw::Simplicial(_) => unreachable!("any matrix passes the threshold"),
        }
    }

    /// The number of supernodes.
    pub fn len(&self) -> usize {
        self.supernodes().n_supernodes()
    }

    /// The number of values.
    pub fn storage(&self) -> usize {
        self.offsets[self.len()]
    }

    #[inline]
    pub fn node(&self, index: usize) -> Node<'_> {
        let supernodes = self.supernodes();
        Node {
            steps: supernodes.supernode_begin()[index]..supernodes.supernode_end()[index],
            later: supernodes.supernode(index).pattern(),
            values: self.offsets[index]..self.offsets[index + 1],
        }
    }

    /// Where the entry in the row and the column of these steps lies among the values.
    pub fn place(&self, row: usize, column: usize) -> usize {
        let (first, last) = (row.min(column), row.max(column));
        let node = self.node(self.owners[first]);
        if last < node.steps.end {
            return node.columns(column)[0] + row - node.steps.start;
        }
        let block = if row > column { 1 } else { 2 };
        node.columns(first)[block] + node.later.partition_point(|&step| step < last)
    }

    /// Cuts `later` into runs that belong to one supernode each. `visit` gets that supernode, the
    /// run, and where the steps after the run are among the supernode's own later ones.
    pub fn for_each_run(
        &self,
        later: &[usize],
        rows: &mut Vec<usize>,
        mut visit: impl FnMut(&Node, Range<usize>, &[usize]),
    ) {
        let mut start = 0;
        while start < later.len() {
            let owner = self.node(self.owners[later[start]]);
            let end = start + later[start..].partition_point(|&step| step < owner.steps.end);
            let mut at = 0;
            rows.clear();
            rows.extend(later[end..].iter().map(|&step| {
                if owner.later[at] != step {
                    at += owner.later[at..].partition_point(|&other| other < step);
                }
                at += 1;
                at - 1
            }));
            visit(&owner, start..end, rows);
            start = end;
        }
    }
}
