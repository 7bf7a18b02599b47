//! Zachary's karate club: 34 members, their 78 friendships, and the two clubs that they split into.
//!
//! W. W. Zachary, "An Information Flow Model for Conflict and Fission in Small Groups", Journal of
//! Anthropological Research 33 (1977), as listed by NetworkX's `karate_club_graph`.

use rushlight::{DType, Device, Layout, Result, Tensor, sparse};

use crate::Dataset;

/// Each member's friends with a lower number.
#[rustfmt::skip]
const FRIENDS: [&[i64]; 34] = [
    &[], &[0], &[0, 1], &[0, 1, 2], &[0], &[0], &[0, 4, 5], &[0, 1, 2, 3], &[0, 2], &[2],
    &[0, 4, 5], &[0], &[0, 3], &[0, 1, 2, 3], &[], &[], &[5, 6], &[0, 1], &[], &[0, 1], &[],
    &[0, 1], &[], &[], &[], &[23, 24], &[], &[2, 23, 24], &[2], &[23, 26], &[1, 8],
    &[0, 24, 25, 28], &[2, 8, 14, 15, 18, 20, 22, 23, 29, 30, 31],
    &[8, 9, 13, 14, 15, 18, 19, 20, 22, 23, 26, 27, 28, 29, 30, 31, 32],
];

/// Those who followed the officer, member 33. The others followed the instructor, member 0.
const OFFICERS_CLUB: [i64; 17] =
    [9, 14, 15, 18, 20, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33];

/// The task is to tell each member's club from those of the two leaders alone.
pub(crate) fn club(device: Device) -> Result<Dataset> {
    let size = FRIENDS.len();
    let pairs = (0..).zip(FRIENDS).flat_map(|(one, all)| all.iter().map(move |&two| [one, two]));
    let edge_index = Tensor::from_vec(pairs.flatten().collect(), (-1, 2), device)?.t()?;
    let adjacency = sparse::from_edge_index(&edge_index, None, [size, size])?;
    let features = sparse::eye(size, Layout::Csr, DType::F32, device)?;
    let labels = (0..size as i64).map(|member| i64::from(OFFICERS_CLUB.contains(&member)));
    let splits = [vec![0, 33], vec![], (1..33).collect()];
    Dataset::new(&adjacency, &features, &labels.collect::<Vec<_>>(), splits)
}
