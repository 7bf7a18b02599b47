//! Starts the calling test again, as the ranks of a job.

use std::process::Command;

use rushlight::Result;
use rushlight::distributed::{self, World};

const ARGUMENT: &str = "RUSHLIGHT_TEST_JOB";
const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/distributed/openmpi.conf");
const FINISHED: &str = "a rank has finished";

/// In a rank, runs `body` on the job's argument and exits. In the test itself, does nothing.
pub fn as_rank(body: impl FnOnce(&World, &str) -> Result<()>) {
    if let Ok(argument) = std::env::var(ARGUMENT) {
        distributed::run(|world| body(world, &argument)).unwrap();
        println!("{FINISHED}");
        std::process::exit(0);
    }
}

/// Runs `body` on every rank of a job of each of these sizes.
pub fn on_ranks(sizes: &[usize], body: impl FnOnce(&World) -> Result<()>) {
    as_rank(|world, _| body(world));
    sizes.iter().for_each(|&ranks| succeeds(ranks, ""));
}

/// Asserts that every rank gets to its end.
pub fn succeeds(ranks: usize, argument: &str) {
    let (status, printed) = launch(ranks, argument);
    assert_eq!((status, printed.matches(FINISHED).count()), (0, ranks), "{printed}");
}

/// Asserts that the job ends by itself with `status`, having printed each of `words`.
pub fn fails(ranks: usize, argument: &str, status: i32, words: &[&str]) {
    let (got, printed) = launch(ranks, argument);
    assert_eq!((got, printed.contains(FINISHED)), (status, false), "{printed}");
    words.iter().for_each(|word| assert!(printed.contains(word), "no {word:?} in: {printed}"));
}

/// The job's exit status and output. One rank starts without a launcher.
fn launch(ranks: usize, argument: &str) -> (i32, String) {
    let test = std::thread::current().name().expect("tests run on named threads").to_owned();
    let program = std::env::current_exe().unwrap();
    let mut command = Command::new(if ranks == 1 { program.as_path() } else { "mpirun".as_ref() });
    if ranks > 1 {
        // A job that hangs gets the status 110.
        command.args(["--allow-run-as-root", "--timeout", "240", "-n", &ranks.to_string()]);
        command.arg(&program);
    }
    // Launchers that start at once would race to make one folder.
    let scratch = tempfile::tempdir().unwrap();
    let output = command
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env(ARGUMENT, argument)
        .env("OMPI_MCA_mca_base_param_files", SETTINGS)
        .env("OMPI_MCA_orte_tmpdir_base", scratch.path())
        .output()
        .expect("Open MPI's `mpirun` is installed");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.code().unwrap_or(-1), printed)
}
