//! A built-in target gives one schedule on every machine, so a change to it shows up in review.

#[test]
fn edges_on_a_laptop() -> Result<(), tegula::Error> {
    insta::assert_snapshot!(tegula::Compiler::new().target("laptop").compile_file("../edges.tg")?.schedule());
    Ok(())
}
