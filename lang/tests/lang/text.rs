//! Files as people save them.

use tegula_lang::{Options, Program};

use crate::{load, refusal};

#[test]
fn a_byte_order_mark_and_any_line_ends_change_nothing() {
    let text = "// é\npipeline p(x: f32[2]) -> (y: f32) {\n\tlet y = x[2];\n}\n";
    let message = |text: &str| load(text).unwrap().check(&Options::default()).to_string();
    assert!(message(text).contains("--> test.tg:3:12"));
    for ends in ["\r\n", "\r"] {
        assert_eq!(message(&format!("\u{feff}{}", text.replace('\n', ends))), message(text));
    }
}

#[test]
fn a_character_that_only_looks_right_is_named_unless_it_is_in_a_comment_or_string() {
    for (c, name) in [
        ('\u{a0}', "U+00A0, a no-break space"),
        ('\u{200b}', "U+200B, a zero-width space"),
        ('\u{200c}', "U+200C, a zero-width non-joiner"),
        ('\u{200d}', "U+200D, a zero-width joiner"),
        ('\u{202e}', "U+202E, an invisible character"),
        ('\u{3164}', "U+3164, an invisible character"),
        ('\u{fe0f}', "U+FE0F, an invisible character"),
        ('\u{feff}', "U+FEFF, a byte order mark"),
        ('’', "U+2019, a smart single quote"),
    ] {
        for text in
            [format!("dim N{c}M;"), format!("dim {c}N;"), format!("dim{c}N;"), format!("dim N = 1{c};")]
        {
            assert!(refusal(load(&text)).contains(name), "{text:?}");
        }
        assert!(load(&format!("// {c}\n/* {c} */ weights \"{c}\";")).is_ok());
    }
}

#[test]
fn a_keyword_with_a_combining_accent_is_a_name() {
    assert!(load("dim in\u{303}; dim for\u{301}a;").is_ok());
}

#[test]
fn other_encodings_are_refused_at_their_first_fault() {
    let message = |bytes: Vec<u8>| refusal(Program::load(&vec![("a.tg", bytes)], "a.tg".as_ref()));
    for text in ["\u{feff}dim N;", "dim N;"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert!(
                message(text.encode_utf16().flat_map(order).collect()).contains("as UTF-8, not as UTF-16")
            );
        }
    }
    let latin = message(b"dim N;\r// caf\xe9".into());
    assert!(latin.contains("this is not UTF-8 text") && latin.contains("--> a.tg:2:7"), "{latin}");
    assert!(load("// \u{fffd}").is_ok());
}
