//! The generated parser is committed, because lalrpop is slow to build.

use std::fs;
use std::path::Path;

#[test]
fn the_generated_parser_is_current() {
    let syntax = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/syntax");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("grammar.lalrpop");
    fs::copy(syntax.join("grammar.lalrpop"), &scratch).unwrap();
    lalrpop::Configuration::new().force_build(true).emit_whitespace(false).process_file(&scratch).unwrap();
    let generated = fs::read_to_string(scratch.with_extension("rs")).unwrap();
    if std::env::var_os("UPDATE_PARSER").is_some() {
        fs::write(syntax.join("grammar.rs"), &generated).unwrap();
    }
    let committed = fs::read_to_string(syntax.join("grammar.rs")).unwrap();
    assert!(committed == generated, "run this test with UPDATE_PARSER=1");
}
