//! Gives the nodes of a sample new numbers from 0.

use std::ops::Range;

use rushlight_dense::memory::{try_filled, try_reserve};
use rushlight_dense::{Answer, Backend, Device, Indices, Result, sort_order};

/// The table has a slot for every node once that is at most so many for each one that may come.
/// More would save more probes, and clear more memory.
const DIRECT: usize = 16;

/// Numbers nodes in the order in which they appear, in time and memory that follow the sample.
pub struct Numbering {
    pub(super) bound: usize,
    /// The node that has each number, if a GPU does the numbering. The rest is then empty.
    pub(super) on_gpu: Option<Indices>,
    ids: Vec<i32>,
    /// A node's number plus 1, or 0: at its id if there are `bound` slots, else in a hash table.
    slots: Vec<i32>,
}

impl Numbering {
    /// Works on `device`, and starts with `seeds`, which are below `bound`. A repeated seed has a
    /// number for each time, and is later known by the first.
    pub fn new(seeds: &Indices, bound: usize, device: Device) -> Result<Self> {
        let (seeds, mut ids) = (seeds.to_device(device)?.narrowed()?, vec![]);
        let on_gpu = match device.backend() {
            Backend::Cpu => {
                try_reserve(&mut ids, seeds.len())?;
                ids.extend(seeds.narrow());
                None
            }
            Backend::Cuda => Some(seeds),
        };
        Ok(Self { bound, on_gpu, ids, slots: vec![] })
    }

    /// [`new`](Self::new) without seeds.
    pub fn empty(bound: usize, device: Device) -> Result<Self> {
        Self::new(&Indices::zeros(0, device)?, bound, device)
    }

    /// How many numbers are given out.
    pub fn count(&self) -> usize {
        self.on_gpu.as_ref().map_or(self.ids.len(), Indices::len)
    }

    /// The nodes that have these `numbers`.
    pub fn nodes(&self, numbers: Range<usize>) -> Result<Indices> {
        match &self.on_gpu {
            Some(ids) => Ok(ids.slice(numbers)),
            None => Indices::build(numbers.len(), |list| list.copy_from_slice(&self.ids[numbers])),
        }
    }

    /// The node that has each number.
    pub fn list(&self) -> Result<Indices> {
        self.nodes(0..self.count())
    }

    /// The same nodes, numbered in the order of their ids.
    pub fn sorted(mut self) -> Result<Self> {
        if let Some(ids) = &mut self.on_gpu {
            *ids = ids.reordered(sort_order(&[(ids, self.bound)], ids.len())?.as_ref())?;
        }
        self.ids.sort_unstable();
        Ok(Self { slots: vec![], ..self })
    }

    /// The numbers of `nodes`. New ones get the next.
    pub fn number(&mut self, nodes: &Indices) -> Result<Indices> {
        match &mut self.on_gpu {
            Some(ids) => Ok(super::cuda::number(ids, self.bound, nodes, Answer::known(0))?.0),
            None => self.number_on_host(nodes.clone().narrowed()?.narrow()),
        }
    }

    fn number_on_host(&mut self, nodes: &[i32]) -> Result<Indices> {
        self.make_room(nodes.len())?;
        let mut count = self.ids.len();
        self.ids.resize(count + nodes.len(), 0);
        let (ids, slots) = (&mut self.ids[..], &mut self.slots[..]);
        let is_direct = slots.len() == self.bound;
        let numbers = Indices::build(nodes.len(), |numbers| {
            for (number, &node) in numbers.iter_mut().zip(nodes) {
                let place = if is_direct { node as usize } else { probe(slots, ids, node) };
                // No branch, since whether a node is new can't be predicted.
                let is_new = slots[place] == 0;
                ids[count] = node;
                count += usize::from(is_new);
                slots[place] += count as i32 & -i32::from(is_new);
                *number = slots[place] - 1;
            }
        });
        self.ids.truncate(count);
        numbers
    }

    fn make_room(&mut self, more: usize) -> Result<()> {
        let most = self.ids.len() + more;
        Indices::check_len(most)?;
        try_reserve(&mut self.ids, more)?;
        if self.slots.len() == self.bound || self.slots.len() >= 2 * most {
            return Ok(());
        }
        let is_direct = self.bound <= DIRECT * most;
        let len = if is_direct { self.bound } else { (2 * most).next_power_of_two() };
        self.slots = try_filled(0, len)?;
        for (number, &node) in self.ids.iter().enumerate().rev() {
            let place = if is_direct { node as usize } else { probe(&self.slots, &self.ids, node) };
            self.slots[place] = number as i32 + 1;
        }
        Ok(())
    }
}

/// The slot that holds `node`, or the empty one that would.
#[inline]
fn probe(slots: &[i32], ids: &[i32], node: i32) -> usize {
    let hash = (node as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut place = (hash >> (u64::BITS - slots.len().ilog2())) as usize;
    while slots[place] != 0 && ids[slots[place] as usize - 1] != node {
        place = (place + 1) & (slots.len() - 1);
    }
    place
}
