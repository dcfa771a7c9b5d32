//! Writes out the recipes that the tests run, so that they test what the manual shows.

use std::{env, fs, path::Path};

fn main() {
    println!("cargo::rerun-if-changed=../docs/clients.md");
    let page = fs::read_to_string("../docs/clients.md").unwrap();
    for name in ["Qdrant", "Chroma"] {
        let section = page.split_once(&format!("## {name}")).unwrap().1;
        let code = section.split("```").nth(1).unwrap().trim_start_matches("rust");
        fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join(name), code).unwrap();
    }
}
