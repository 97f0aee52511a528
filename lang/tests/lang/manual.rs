//! The programs in the manual.

use tegula_lang::Options;

#[test]
fn the_manual_s_programs_check_cleanly() {
    for page in ["language.md", "std.md", "training.md"] {
        let text = std::fs::read_to_string(format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let programs: Vec<_> = text.split("```").filter_map(|block| block.strip_prefix("tg\n")).collect();
        assert!(!programs.is_empty());
        for program in programs {
            let found = crate::load(program).unwrap().check(&Options::default());
            assert!(found.is_empty(), "{page}: {found}");
        }
    }
}
