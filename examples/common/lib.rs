//! What the examples share: flags, data sets, training loops and pictures.

mod dataset;
mod fetch;
mod karate;
mod picture;
mod ranks;
mod training;

use std::path::PathBuf;

pub use dataset::{Dataset, Split};
use indicatif::{ProgressBar, ProgressStyle};
pub use picture::{Panel, side_by_side};
pub use ranks::{DeviceChoice, on_all_ranks, report, train_on_batches};
use rushlight::Result;
use rushlight::distributed::World;
pub use training::{Plan, fit, mean_over_seeds, mean_over_seeds_of};

/// The flags of the examples that classify a graph's nodes.
#[derive(Clone, Debug, clap::Args)]
pub struct Flags {
    /// A graph file in the gnn-benchmark layout [default: Zachary's karate club]
    #[arg(long, value_name = "FILE.npz")]
    pub data: Option<PathBuf>,
    /// A public graph to download into the cache folder, once
    #[arg(long, value_enum, conflicts_with = "data")]
    dataset: Option<fetch::Public>,
    /// Where downloads are kept
    #[arg(long, value_name = "FOLDER", default_value = "datasets")]
    cache: PathBuf,
    /// Where downloads come from
    #[arg(long, value_name = "URL", default_value = fetch::ORIGIN)]
    mirror: String,
    /// cpu, cuda for a GPU of each rank's own, or cuda:N
    #[arg(long, default_value = "cpu")]
    pub device: DeviceChoice,
    /// The seed of the weights, dropout and sampling
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Train this many times, with the seeds from --seed on, and report the mean
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    pub runs: u64,
}

impl Flags {
    /// The data set that the flags ask for.
    pub fn load(&self) -> Result<Dataset> {
        self.load_on(&World::single())
    }

    /// The data set, on the device of this rank.
    pub fn load_on(&self, world: &World) -> Result<Dataset> {
        let device = self.device.for_rank(world.local_rank());
        match (&self.data, self.dataset) {
            (Some(path), _) => Dataset::load(path, device),
            (None, Some(name)) => {
                Dataset::load(&fetch::cached(name.file(), &self.mirror, &self.cache)?, device)
            }
            (None, None) => karate::club(device),
        }
    }
}

/// A bar on standard error, shown only in a terminal.
pub fn progress_bar(len: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}");
    ProgressBar::new(len as u64).with_style(style.expect("the template is valid"))
}
