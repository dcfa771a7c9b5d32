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

#[test]
fn every_page_and_every_link_between_pages_works_in_rustdoc() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let guide = fs::read_to_string(root.join("src/guide.rs")).unwrap();
    let files = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.extension().unwrap() == "md") {
        let page = fs::read_to_string(&path).unwrap();
        assert!(guide.contains(&format!(" = {:?};", path.file_name().unwrap())), "{path:?}");
        assert!(!page.contains(".md)") && !page.contains(".md#"), "{path:?} has an inline link");
        for (label, file) in
            page.lines().filter_map(|line| line.strip_prefix('[')?.split_once("]: "))
        {
            assert!(guide.contains(&format!(" {label} = {file:?};")), "{path:?}: {label}");
        }
    }
}
