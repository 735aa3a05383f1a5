//! The shape of every crate's source: no import circles, each type's methods in one file, and no retired names.

mod rules;
mod source;

use std::{fs, path::Path};

use source::Source;

#[test]
fn every_crate_keeps_the_rules() {
    let mut faults = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates")).unwrap() {
        let entry = entry.unwrap();
        let source = Source::load(&|file| fs::read_to_string(entry.path().join("src").join(file)).ok());
        faults.extend(rules::all(&source).iter().map(|fault| format!("{}: {fault}", entry.file_name().display())));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn faults(files: &[(&str, &str)]) -> Vec<String> {
    rules::all(&Source::load(&|file| files.iter().find(|(name, _)| *name == file).map(|(_, text)| (*text).to_owned())))
}

/// The faults of a crate in which `a.rs` uses `b.rs`, and `b.rs` has this as well.
fn faults_with(text: &str) -> Vec<String> {
    faults(&[
        ("lib.rs", "mod a; mod b; mod compat; pub use a::{A, a}; pub use self::b::*;"),
        ("a.rs", "pub struct A(crate::B); impl A {} pub fn a() {}"),
        ("b.rs", &format!("pub struct B; {text}")),
        ("compat.rs", "pub type Layout = crate::A; impl crate::A {}"),
    ])
}

#[test]
fn a_circle_is_found_however_the_name_is_reached() {
    for (text, name) in [
        ("use crate::a::A;", "A"),
        ("use super::A as Other;", "A"),
        ("use crate::a::{self as other}; fn f(_: other::A) {}", "A"),
        ("use crate::*; fn f(_: A) {}", "A"),
        ("pub use crate::A; fn f() { A::new(); }", "A"),
        ("fn f() { crate::a(); }", "a"),
        ("fn f() { assert!(&crate::A::new().is_ok()); }", "A"),
        ("mod inline { use super::super::A; }", "A"),
    ] {
        let circle = format!("import circle:\n    a.rs uses b.rs: B\n    b.rs uses a.rs: {name}");
        assert_eq!(faults_with(text), [circle], "{text}");
    }
}

#[test]
fn re_exports_tests_doc_links_and_compat_are_free() {
    for text in [
        "pub use crate::A;",
        "#[cfg(test)] mod tests { use crate::A; impl A {} struct Layout; }",
        "/// Unlike [`crate::A`], it is no `Layout`.\nstruct C;",
        "pub use crate::compat::Layout;",
        "use crate::*; fn f() { assert!(B.a()); }",
    ] {
        assert_eq!(faults_with(text), [""; 0], "{text}");
    }
}

#[test]
fn folders_form_circles_and_so_does_a_folders_own_file() {
    let faults = faults(&[
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a/mod.rs", "mod x; mod y; struct Own(x::X); pub use y::Y;"),
        ("a/x.rs", "pub struct X(super::Own, crate::b::B);"),
        ("a/y.rs", "pub struct Y;"),
        ("b.rs", "pub struct B(crate::c::C);"),
        ("c.rs", "pub struct C(crate::a::Y);"),
    ]);
    let expected = [
        "import circle:\n    a/ uses b.rs: B\n    b.rs uses c.rs: C\n    c.rs uses a/: Y",
        "import circle:\n    a/mod.rs uses a/x.rs: X\n    a/x.rs uses a/mod.rs: Own",
    ];
    assert_eq!(faults, expected);
}

#[test]
fn a_type_has_its_methods_in_one_file_unless_it_is_a_stateless_client() {
    let faults = faults(&[
        ("lib.rs", "mod a; mod b; pub use a::*;"),
        ("a.rs", "pub struct A<T>(T); impl<T> A<T> {} pub struct Aws; impl Aws {} struct State; impl State {}"),
        ("b.rs", "impl crate::A<u8> {} impl crate::Aws {} struct State; impl State {}"),
    ]);
    assert_eq!(faults, [r#"A has methods in {"a.rs", "b.rs"}"#]);
    assert_eq!(faults_with("impl Clone for B {} impl B {} impl B {}"), [""; 0]);
}

#[test]
fn a_retired_name_is_found_in_code_imports_and_macros() {
    for text in ["struct Tenant;", "use other::Tenant as Pod;", "fn f() { vec![Tenant::new()]; }"] {
        assert_eq!(faults_with(text), ["b.rs has the retired name Tenant"], "{text}");
    }
}
