//! Kills a process while it saves.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rushlight::io::Checkpoint;
use rushlight::nn::ParamStore;
use rushlight::optim::Sgd;
use rushlight::{DType, Device, Result, Tensor};

use super::{PATIENCE, effort};

/// Set in the child, to the file that it saves.
const TARGET: &str = "RUSHLIGHT_TEST_SAVES_TO";
const LEN: usize = 1 << 20;

/// A checkpoint of a few megabytes, in which every number is `epoch`.
fn checkpoint(epoch: usize) -> Result<Checkpoint> {
    let store = ParamStore::new(DType::F32, Device::Cpu);
    store.parameter_from("w", &Tensor::full(LEN, epoch, DType::F32, Device::Cpu)?)?;
    let checkpoint = Checkpoint::new(&store, &Sgd::new(store.parameters(), 0.1));
    Ok(checkpoint.with("epoch", &Tensor::new(epoch as f32, Device::Cpu)?))
}

fn assert_whole(path: &Path) -> Result<()> {
    let loaded = Checkpoint::load(path)?;
    assert_eq!(loaded.model()["w"].eq(loaded.get("epoch")?)?.sum_all()?.item::<i64>()?, LEN as i64);
    Ok(())
}

fn drafts(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "partial")).collect()
}

#[test]
fn a_killed_save_leaves_a_whole_file_and_a_draft_that_is_cleared_later() -> Result<()> {
    let started = Instant::now();
    if let Some(path) = std::env::var_os(TARGET) {
        // It ends by itself if the parent fails.
        let mut epochs = (1..).take_while(|_| started.elapsed() < PATIENCE);
        return epochs.try_for_each(|epoch| checkpoint(epoch)?.save(&path));
    }
    let folder = tempfile::tempdir()?;
    let (folder, path) = (folder.path(), folder.path().join("run.safetensors"));
    checkpoint(0)?.save(&path)?;

    // A draft that stays shows that the kill came in the middle of a save.
    let name = std::thread::current().name().expect("tests run on named threads").to_owned();
    let mut kills = 0;
    while drafts(folder).len() < 5 * effort() {
        let (before, started) = (drafts(folder).len(), Instant::now());
        let mut command = Command::new(std::env::current_exe()?);
        let mut child =
            command.args([&name, "--exact"]).env(TARGET, &path).stdout(Stdio::null()).spawn()?;
        while drafts(folder).len() == before {
            assert!(started.elapsed() < PATIENCE, "the child never began to save");
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_millis(kills % 8 * 3));
        child.kill()?;
        assert!(!child.wait()?.success());
        kills += 1;
        assert_whole(&path)?;
    }
    println!("{kills} kills, {} of them during a save", drafts(folder).len());

    // A young draft may be another process's, and a user's own file is never ours to remove.
    let (left, own) = (drafts(folder), folder.join("notes.partial"));
    fs::write(&own, "mine")?;
    for old in left[1..].iter().chain([&own]) {
        let long_ago = SystemTime::now() - Duration::from_hours(2);
        File::options().write(true).open(old)?.set_modified(long_ago)?;
    }
    checkpoint(0)?.save(&path)?;
    assert!(left[0].exists() && own.exists());
    assert_eq!(fs::read_dir(folder)?.count(), 3);
    Ok(())
}

#[test]
fn saves_that_race_leave_a_whole_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = &folder.path().join("run.safetensors");
    std::thread::scope(|scope| {
        for epoch in 0..4 {
            let round = move |_| checkpoint(epoch)?.save(path).and_then(|()| assert_whole(path));
            scope.spawn(move || (0..3 * effort()).try_for_each(round).unwrap());
        }
    });
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);
    Ok(())
}
