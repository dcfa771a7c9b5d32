//! Each part of the source depends only on the parts before it.

use std::fs;
use std::path::Path;

const PARTS: [&str; 6] = ["core", "limits", "protocol", "providers", "layers", "integration"];

fn check(path: &Path, allowed: &[&str]) {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|entry| check(&entry.unwrap().path(), allowed));
    }
    let source = fs::read_to_string(path).unwrap();
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        for used in line.split("crate::").skip(1) {
            assert!(allowed.iter().any(|part| used.starts_with(part)), "{path:?}: {line}");
        }
    }
}

#[test]
fn no_part_depends_on_a_later_one_or_imports_through_the_root() {
    for (index, part) in PARTS.iter().enumerate() {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part), &PARTS[..=index]);
    }
}
