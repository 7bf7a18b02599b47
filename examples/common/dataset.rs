//! A graph that is ready for node classification.

use std::collections::BTreeMap;
use std::path::Path;

use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Error, ErrorKind, Generator, Layout, Result, Tensor, io, nn};

/// The training and validation nodes of each class, for a file with no split (Shchur et al. 2018).
const PER_CLASS: [usize; 2] = [20, 30];

/// A graph, its nodes' features, and three sets of labelled nodes.
#[derive(Debug)]
pub struct Dataset {
    /// Symmetric, as CSR.
    pub adjacency: Tensor,
    /// The absolute values in each row add up to 1.
    pub features: Tensor,
    /// The number of classes.
    pub classes: usize,
    /// The nodes that the loss sees.
    pub train: Split,
    /// The nodes that pick the best epoch. Without any, the last one counts.
    pub val: Option<Split>,
    /// The nodes that are scored once, at the end.
    pub test: Split,
}

/// Some nodes, and their classes.
#[derive(Debug)]
pub struct Split {
    /// The nodes' ids.
    pub nodes: Tensor,
    /// Their classes.
    pub labels: Tensor,
}

impl Split {
    /// The cross-entropy of these nodes, from the `logits` of all.
    pub fn loss(&self, logits: &Tensor) -> Result<Tensor> {
        nn::cross_entropy(&logits.index_select(0, &self.nodes)?, &self.labels)
    }

    /// The share of these nodes whose class has the largest logit.
    pub fn accuracy(&self, logits: &Tensor) -> Result<f64> {
        let predicted = logits.index_select(0, &self.nodes)?.argmax(-1)?;
        predicted.eq(&self.labels)?.to_dtype(DType::F64)?.mean_all()?.item()
    }
}

impl Dataset {
    /// Reads a graph file. One with no split gets a random one, which is the same on every run.
    pub fn load(path: &Path, device: Device) -> Result<Self> {
        let graph = io::load_graph(path, device)?;
        let labels = graph.labels().to_vec()?;
        let splits = match [graph.train(), graph.val(), graph.test()] {
            [None, None, None] => random_splits(&labels)?,
            given => {
                let [train, val, test] = given.map(|ids| ids.map_or(Ok(vec![]), Tensor::to_vec));
                [train?, val?, test?]
            }
        };
        Self::new(graph.adjacency(), graph.features(), &labels, splits)
    }

    /// `splits` lists the training, validation and test nodes. Those with no label are left out.
    pub(crate) fn new(
        adjacency: &Tensor,
        features: &Tensor,
        labels: &[i64],
        splits: [Vec<i64>; 3],
    ) -> Result<Self> {
        let device = adjacency.device();
        let [train, val, test] = splits.map(|mut nodes| -> Result<Option<Split>> {
            nodes.retain(|&node| labels[node as usize] >= 0);
            let labels = nodes.iter().map(|&node| labels[node as usize]).collect();
            let vector = |list: Vec<i64>| Tensor::from_vec(list, -1, device);
            if nodes.is_empty() {
                return Ok(None);
            }
            Ok(Some(Split { nodes: vector(nodes)?, labels: vector(labels)? }))
        });
        let (Some(train), Some(test)) = (train?, test?) else {
            let message = "the graph needs labelled nodes both to train on and to test on";
            return Err(Error::new(ErrorKind::Argument, message));
        };
        let adjacency = sparse::to_undirected(&adjacency.to_dtype(DType::F32)?, Reduce::Max)?;
        Ok(Self {
            adjacency: adjacency.to_layout(Layout::Csr)?,
            features: features.to_dtype(DType::F32)?.normalize(1., 1)?,
            classes: labels.iter().max().map_or(0, |&last| last as usize + 1),
            train,
            val: val?,
            test,
        })
    }
}

/// A class too small for [`PER_CLASS`] gives a third of its nodes to each set.
fn random_splits(labels: &[i64]) -> Result<[Vec<i64>; 3]> {
    let order = Generator::new(0).scope(|| Tensor::randperm(labels.len(), Device::Cpu))?;
    let mut classes = BTreeMap::<i64, Vec<i64>>::new();
    for node in order.to_vec::<i64>()? {
        classes.entry(labels[node as usize]).or_default().push(node);
    }
    let [mut train, mut val, mut test] = [vec![], vec![], vec![]];
    for mut nodes in classes.into_values() {
        let size = nodes.len();
        train.extend(nodes.drain(..PER_CLASS[0].min(size.div_ceil(3))));
        val.extend(nodes.drain(..PER_CLASS[1].min(size / 3)));
        test.extend(nodes);
    }
    Ok([train, val, test])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_split_is_balanced_and_disjoint() -> Result<()> {
        let labels: Vec<i64> = (0..106).map(|node| i64::from(node >= 100)).collect();
        let splits = random_splits(&labels)?;
        assert_eq!(splits.each_ref().map(Vec::len), [22, 32, 52]);
        let mut all = splits.concat();
        all.sort();
        assert!(all.into_iter().eq(0..106));
        Ok(())
    }

    #[test]
    fn the_karate_club_has_its_78_friendships_both_ways() -> Result<()> {
        assert_eq!(crate::karate::club(Device::Cpu)?.adjacency.nnz()?, 2 * 78);
        Ok(())
    }

    #[test]
    fn a_graph_with_no_labelled_test_node_is_refused() -> Result<()> {
        let eye = sparse::eye(2, Layout::Csr, DType::F32, Device::Cpu)?;
        let error = Dataset::new(&eye, &eye, &[0, -1], [vec![0], vec![], vec![1]]).unwrap_err();
        assert!(error.to_string().contains("labelled nodes"));
        Ok(())
    }
}
