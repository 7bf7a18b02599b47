//! The top-level modules of each crate depend one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The code in a file, or in all files of a folder, without comments. `super::` that leads to the
/// crate's root from this `depth` is written as `crate::`.
fn code(path: &Path, depth: usize) -> String {
    if path.is_dir() {
        let inner = |path: &Path| code(path, depth + usize::from(!path.ends_with("mod.rs")));
        return fs::read_dir(path).unwrap().map(|entry| inner(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().filter(|_| path.extension().is_some_and(|it| it == "rs"));
    let lines = lines.map(|line| line.split_once("//").map_or(line, |(code, _)| code));
    lines.collect::<Vec<_>>().join(" ").replace(&"super::".repeat(depth), "crate::")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The first name of each path in `text`, which starts with one path or a list of them in braces.
fn first_names(text: &str) -> Vec<&str> {
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        if at == 0 || depth == 1 && c == ',' {
            names.extend(text[at..].split('}').next().and_then(|rest| words(rest).next()));
        }
        if depth == 0 {
            break;
        }
    }
    names
}

/// For each top-level module, the others that it imports from, also by way of `lib.rs`.
fn imports(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let paths = fs::read_dir(source).unwrap().map(|entry| entry.unwrap().path());
    let mut modules: BTreeMap<String, String> = paths
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), code(&path, 1)))
        .collect();
    let root = modules.remove("lib").unwrap();
    let home = |name: &str| {
        let mut exports = root.split(';').filter_map(|item| Some(item.split_once("use ")?.1));
        let export = exports.find(|paths| words(paths).any(|word| word == name));
        let home = if modules.contains_key(name) { name } else { words(export?).next()? };
        modules.contains_key(home).then(|| home.to_owned())
    };
    let imported = |(module, code): (&String, &String)| {
        let homes = code.split("crate::").skip(1).flat_map(first_names).filter_map(home);
        (module.clone(), homes.filter(|home| home != module).collect())
    };
    modules.iter().map(imported).collect()
}

#[test]
fn modules_import_in_no_circle() {
    for name in ["dense", "sparse", "engine"] {
        let mut left =
            imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{name}/src")));
        assert!(left.values().any(|used| !used.is_empty()), "no import was found in {name}");
        while let Some(lowest) = left.keys().find(|module| left[*module].is_empty()).cloned() {
            left.remove(&lowest);
            for used in left.values_mut() {
                used.remove(&lowest);
            }
        }
        assert!(left.is_empty(), "in {name}, these are in a circle or rest on one: {left:#?}");
    }
}
