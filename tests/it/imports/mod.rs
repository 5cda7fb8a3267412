//! The shape of `src`: no import circle, and each part uses only the parts below it.

mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::support::repo_path;
use modules::{Import, imports_of};

/// Each part may use `base`, the parts beside its name, and whatever those may use.
const PARTS: &[(&str, &[&str])] = &[
    ("base", &[]),
    ("sys", &[]),
    ("spans", &[]),
    ("hsa", &["sys"]),
    ("roctx", &["sys", "spans"]),
    ("capture", &["roctx"]),
    ("roctx_layer", &["capture"]),
    ("record", &[]),
    ("report", &["record"]),
    ("export", &["report", "sys"]),
    ("rocprof", &["export"]),
    ("metrics", &["report", "sys"]),
    ("activity/source", &["hsa", "record"]),
    ("activity/events", &["report", "spans", "sys"]),
    ("activity/attribution", &["activity/events", "capture"]),
    ("activity/process.rs", &["report", "sys"]),
    (
        "activity/pipeline",
        &["activity/source", "activity/attribution", "activity/process.rs", "export", "metrics"],
    ),
    ("activity", &["activity/pipeline", "rocprof"]),
    ("thread_trace", &["sys"]),
    ("run", &["rocprof", "export"]),
    ("self_test", &["activity"]),
    ("fuzz.rs", &["activity", "roctx_layer", "thread_trace"]),
    ("lib.rs", &["fuzz.rs", "run", "self_test"]),
];

fn part_of(file: &Path) -> &'static (&'static str, &'static [&'static str]) {
    let part = PARTS.iter().find(|part| file.starts_with(part.0));
    part.unwrap_or_else(|| panic!("{} is in none of the parts", file.display()))
}

fn may_use(user: &str, used: &str) -> bool {
    let below = part_of(user.as_ref()).1;
    used == user || used == "base" || below.iter().any(|part| may_use(part, used))
}

fn forbidden(imports: &BTreeSet<Import>) -> Vec<String> {
    let is_forbidden = |it: &&Import| !may_use(part_of(&it.from).0, part_of(&it.to).0);
    imports.iter().filter(is_forbidden).map(Import::to_string).collect()
}

/// The imports that lie on a circle among the files and folders of some folder.
fn circular(imports: &BTreeSet<Import>) -> Vec<String> {
    // An import counts between the two entries of the innermost folder that holds both its ends.
    let entries = |it: &Import| -> [PathBuf; 2] {
        let shared = it.from.iter().zip(&it.to).take_while(|(from, to)| from == to).count();
        [&it.from, &it.to].map(|file| file.iter().take(shared + 1).collect())
    };
    let mut uses = BTreeMap::<PathBuf, BTreeSet<PathBuf>>::new();
    for [from, to] in imports.iter().map(entries) {
        uses.entry(from).or_default().insert(to);
    }
    let is_circular = |it: &&Import| {
        let [from, to] = entries(it);
        let (mut reached, mut next) = (BTreeSet::new(), vec![&to]);
        while let Some(entry) = next.pop() {
            next.extend(uses.get(entry).into_iter().flatten().filter(|it| reached.insert(*it)));
        }
        reached.contains(&from)
    };
    imports.iter().filter(is_circular).map(Import::to_string).collect()
}

#[test]
fn there_is_no_circle() {
    let found = circular(&imports_of(&repo_path("src")));
    assert!(found.is_empty(), "these imports form circles:\n{}", found.join("\n"));
}

#[test]
fn each_part_uses_only_those_below_it() {
    let found = forbidden(&imports_of(&repo_path("src")));
    assert!(found.is_empty(), "`PARTS` does not allow these:\n{}", found.join("\n"));
}

#[test]
fn both_checks_see_through_groups_globs_macros_and_reexports() {
    let folder = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod base; mod report; mod sys; pub use report::Report;"),
        ("base/mod.rs", "mod a; mod b; mod c; pub use a::A; pub use self::{b::B as Two, c::*};"),
        ("base/a.rs", "use super::{Two, c}; pub struct A;"),
        ("base/b.rs", "use super::*; pub struct B(A);"),
        ("base/c.rs", "/// [`crate::Report`]\n#[cfg(test)] mod tests { use crate::base::A; }"),
        ("report/mod.rs", "pub struct Report;"),
        ("sys/mod.rs", r#"#[cfg_attr(unix, path = "os/unix.rs")] mod os;"#),
        ("sys/os/unix.rs", "mod inner { fn f() { dbg!(super::super::super::Report); } }"),
    ] {
        std::fs::create_dir_all(folder.path().join(file).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let imports = imports_of(folder.path());
    let circle = ["base/a.rs uses B of base/b.rs", "base/b.rs uses A of base/a.rs"];
    assert_eq!(circular(&imports), circle);
    assert_eq!(forbidden(&imports), ["sys/os/unix.rs uses Report of report/mod.rs"]);
}
