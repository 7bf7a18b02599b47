//! Holding links back from a graph, to predict them.

use rushlight_dense::memory::try_filled;
use rushlight_dense::{IndexMap, Indices, ensure};
use rushlight_sparse::sampling::SplitMix;

use super::{Graph, draw_negatives, link_labels, share_of};
use crate::options::{check_amount, check_share, options};
use crate::random::next_stream;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`Graph::split_links_with`].
    LinkSplitOptions {
        /// Whether `u -> v` and `v -> u` are two links, of which one may be held back while the
        /// other stays. Default: false.
        directed: bool = false;
        /// The negative pairs for each link to predict. Default: 1.
        neg_sampling_ratio: f64 = 1.;
        /// If above 0, training predicts only this share of its links, and its graph lacks them.
        /// Default: 0.
        disjoint_train_ratio: f64 = 0.;
    }
}

/// One part of [`Graph::split_links`]: a graph for the model to see, and pairs for it to score.
#[derive(Clone, Debug)]
pub struct LinkSet {
    graph: Graph,
    edges: Tensor,
    positive: Tensor,
    negative: Tensor,
    edge_label_index: Tensor,
    edge_label: Tensor,
}

impl LinkSet {
    /// The edges that carry messages, with their attributes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The links to predict, as `[2, links]`: sources, then targets.
    pub fn positive(&self) -> &Tensor {
        &self.positive
    }

    /// The id of each of those among the whole graph's edges, to look up a rating or a time.
    pub fn edges(&self) -> &Tensor {
        &self.edges
    }

    /// Pairs that are no link in the whole graph, nor negative in another part.
    pub fn negative(&self) -> &Tensor {
        &self.negative
    }

    /// The positive pairs and then the negative ones.
    pub fn edge_label_index(&self) -> &Tensor {
        &self.edge_label_index
    }

    /// An `F32` 1 for each positive pair, and then a 0 for each negative one.
    pub fn edge_label(&self) -> &Tensor {
        &self.edge_label
    }
}

impl Graph {
    /// Splits the links at random into sets for training, validation and testing, where the last
    /// two get the shares `val` and `test`.
    ///
    /// All edges between two nodes are one link, whatever their direction, so no repeat or reverse
    /// gives a held-back link away. Training and validation see the training links, and testing
    /// sees the validation links too. Self-loops are always seen, and never predicted.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor, graph};
    /// let points = Tensor::arange(0, 11, DType::F32, Device::Cpu)?.unsqueeze(1)?;
    /// let path = graph::radius(&points, 1.5, None)?; // 10 links, each as two edges
    /// let [train, _val, test] = path.split_links(0.1, 0.2)?;
    /// assert_eq!((train.graph().num_edges(), test.graph().num_edges()), (14, 16));
    /// assert_eq!(test.edge_label().to_vec::<f32>()?, [1., 1., 0., 0.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn split_links(&self, val: f64, test: f64) -> Result<[LinkSet; 3]> {
        self.split_links_with(val, test, LinkSplitOptions::new())
    }

    /// [`split_links`](Self::split_links) with options.
    #[track_caller]
    pub fn split_links_with(
        &self,
        val: f64,
        test: f64,
        options: LinkSplitOptions,
    ) -> Result<[LinkSet; 3]> {
        call("split_links", || {
            check_share("val", val)?;
            check_share("test", test)?;
            check_share("disjoint_train_ratio", options.disjoint_train_ratio)?;
            check_amount("neg_sampling_ratio", options.neg_sampling_ratio)?;
            let (links, rng) =
                (self.links(options.directed)?, &mut SplitMix::new(next_stream(), 0));
            let (count, [val, test]) =
                (links.count(), [val, test].map(|it| share_of(links.count(), it)));
            ensure!(
                val + test < count,
                Argument,
                "holding back {val} and {test} of the {count} links leaves none to train on"
            );
            let train = count - val - test;

            // Links go in a random order, and the sets are stretches of that.
            let (ranks, [sources, targets]) = (rng.permutation(count)?, self.ends_on_host()?);
            let ends = [sources.sources().ints(), targets.sources().ints()];
            let rank_of_edge = Indices::from_fn(self.num_edges(), count, |edge| {
                links
                    .find(ends[0].at(edge), ends[1].at(edge))
                    .map_or(Indices::NONE, |link| ranks[link])
            })?;
            let representatives = one_edge_of_each(&rank_of_edge, count, rng)?;

            let least = usize::from(options.disjoint_train_ratio > 0.);
            let unseen = share_of(train, options.disjoint_train_ratio).max(least);
            let predicted = [
                0..if unseen > 0 { unseen } else { train },
                train..train + val,
                train + val..count,
            ];
            let seen = [unseen..train, 0..train, 0..train + val];
            let wanted =
                predicted.each_ref().map(|it| share_of(it.len(), options.neg_sampling_ratio));
            let total = wanted.into_iter().fold(0, usize::saturating_add);
            let negatives = draw_negatives(&links, total, "lower `neg_sampling_ratio`")?;
            let negatives = negatives.to_device(self.device)?.split_with_sizes(&wanted, 1)?;

            let (edge_index, rank) = (self.edge_index()?, rank_of_edge.ints());
            let set = |nth: usize| -> Result<_> {
                let is_seen =
                    |edge| rank.at(edge) == Indices::NONE || seen[nth].contains(&rank.at(edge));
                let kept = Indices::filter(self.num_edges(), is_seen)?;
                let edges =
                    Tensor::of_ids(&representatives.slice(predicted[nth].clone()), self.device)?;
                let (positive, negative) = (predicted[nth].len(), wanted[nth]);
                let pairs =
                    Tensor::cat(&[&edge_index.index_select(1, &edges)?, &negatives[nth]], 1)?;
                Ok(LinkSet {
                    graph: self.pick(&IndexMap::injective(kept, self.num_edges()))?,
                    positive: pairs.narrow(1, 0, positive)?,
                    negative: pairs.narrow(1, positive, negative)?,
                    edge_label_index: pairs,
                    edge_label: link_labels(positive, negative, self.device)?,
                    edges,
                })
            };
            Ok([set(0)?, set(1)?, set(2)?])
        })
    }
}

/// For each of `count` links, a random one of its edges, so that their direction tells nothing.
fn one_edge_of_each(link_of_edge: &Indices, count: usize, rng: &mut SplitMix) -> Result<Indices> {
    let (mut chosen, mut met) = (try_filled(0, count)?, try_filled(0, count)?);
    for (edge, link) in link_of_edge.iter().enumerate().filter(|&(_, link)| link != Indices::NONE) {
        met[link] += 1;
        if rng.below(met[link]) == 0 {
            chosen[link] = edge;
        }
    }
    Indices::from_slice(&chosen, link_of_edge.len())
}
