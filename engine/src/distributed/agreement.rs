//! Making sure that all ranks are about to do the same thing.
//!
//! MPI hangs, or mixes up messages, when ranks disagree. So every collective call opens with the
//! same message of 8 bytes: a digest of its name and of all that decides what it will send.

use std::hash::{DefaultHasher, Hash, Hasher};

use rushlight_dense::{bail, ensure};
use serde::{Deserialize, Serialize};

use super::World;
use crate::Result;
use crate::tensor::call;

/// Phrases that follow "rank 1 has", and must be the same on all ranks.
pub(super) type Facts = Vec<String>;

#[derive(Hash, Serialize, Deserialize)]
struct Claim {
    step: String,
    facts: Result<Facts, String>,
}

/// Equal for equal values in all processes of one program.
pub(super) fn digest(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl World {
    /// The frame of the collective call `name`. A failure of `check` is an error on all ranks. One
    /// of `exchange` leaves them out of step, so it ends the job.
    #[track_caller]
    pub(super) fn collective<R>(
        &self,
        name: &'static str,
        check: impl FnOnce() -> Result<Facts>,
        exchange: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        call(name, || {
            self.agree(name, check())?;
            self.or_end_job(exchange().map_err(|error| error.in_op(name)))
        })
    }

    /// Fails on all ranks, unless all are at `step` with the same `facts`.
    pub(super) fn agree(&self, step: &str, facts: Result<Facts>) -> Result<()> {
        let failure = facts.as_ref().err().cloned();
        let own = Claim { step: step.into(), facts: facts.map_err(|error| error.to_string()) };
        let digests = self.gather(&[digest(&own)]);
        let claims = match digests.iter().all(|&digest| digest == digests[0]) {
            true => vec![],
            false => self.or_end_job(self.gather_claims(&own))?,
        };
        failure.map_or_else(|| compare(&claims), Err)
    }

    fn gather_claims(&self, own: &Claim) -> Result<Vec<Claim>> {
        let json = serde_json::to_vec(own).map_err(std::io::Error::from)?;
        let claim_of = |(rank, len): (usize, u64)| {
            let mut json = json.clone();
            json.resize(len as usize, 0);
            self.copy_bytes(rank, &mut json);
            Ok(serde_json::from_slice(&json).map_err(std::io::Error::from)?)
        };
        self.gather(&[json.len() as u64]).into_iter().enumerate().map(claim_of).collect()
    }
}

/// Fails on the first rank that failed or differs from rank 0.
fn compare(claims: &[Claim]) -> Result<()> {
    let mut expected = None;
    for (rank, Claim { step, facts }) in claims.iter().enumerate() {
        ensure!(
            *step == claims[0].step,
            Argument,
            "rank 0 is at {}, but rank {rank} is at {step}; all ranks must make the same calls, \
             also one that has no samples left",
            claims[0].step
        );
        let facts = match facts {
            Ok(facts) => facts,
            Err(failure) => bail!(Distributed, "rank {rank} failed: {failure}"),
        };
        let expected = *expected.get_or_insert(facts);
        for place in 0..expected.len().max(facts.len()) {
            let [first, other] =
                [expected, facts].map(|facts| facts.get(place).map_or("nothing more", |fact| fact));
            ensure!(
                first == other,
                Argument,
                "rank 0 has {first}, but rank {rank} has {other}; give all ranks the same"
            );
        }
    }
    Ok(())
}
