//! The grammar for editors.

use std::collections::BTreeSet;

use serde_json::Value;

#[test]
fn the_textmate_grammar_has_the_compiler_s_words() {
    let grammar: Value =
        serde_json::from_str(include_str!("../../../editors/vscode/tegula.tmLanguage.json")).unwrap();
    for (kind, words) in tegula_lang::vocabulary() {
        let rule = &grammar["repository"][kind];
        let rules = rule["patterns"].as_array().map_or(std::slice::from_ref(rule), Vec::as_slice);
        // A rule's words are the alternatives of its capturing group.
        let groups = rules.iter().flat_map(|rule| rule["match"].as_str().unwrap().split('(').skip(1));
        let lists = groups
            .filter(|group| group.starts_with(char::is_alphabetic))
            .filter_map(|group| group.split(')').next());
        let listed: BTreeSet<&str> = lists.flat_map(|list| list.split('|')).collect();
        assert_eq!(listed, words.into_iter().collect(), "{kind}");
    }
}
