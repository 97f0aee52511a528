//! The formatter.

use std::fs;

use crate::files::sources;
use crate::graph;

fn formatted(text: &str) -> String {
    tegula_lang::format("test.tg", text.as_bytes()).unwrap_or_else(|errors| panic!("{errors}"))
}

#[test]
fn an_untidy_file_gets_the_standard_layout() {
    let untidy = "\n\nimport std . array ;dim N<=8;   // bound  \n\n\n\nconst K=[ -1,- 2 ,3-1 ];
@on( gpu )\nextern  task e < T , M > ( x:T [ M ] )->(y :T[M])
{

let y=x ; }
pipeline p(
x:f32[N],/* why */ c:bool,
)->(y:f32[N])
{ // first
  @keep  var y [i]=sum [d in - 1 ..= 1] (x . clamp [i+d])
+ if !c{1}else{-(2)};y[i] max = 0 for[i];
when c{y=e(y);}
else when N>1{
// nothing
}
    let(a,b)[i]=scan [rev i](a=0.0,b=0.0;{
(a+x[i],b)});
}
// end";
    let tidy = "import std.array;
dim N <= 8;   // bound

const K = [-1, -2, 3 - 1];
@on(gpu)
extern task e<T, M>(x: T[M]) -> (y: T[M]) {
    let y = x;
}
pipeline p(
    x: f32[N], /* why */ c: bool,
) -> (y: f32[N]) { // first
    @keep var y[i] = sum[d in -1..=1](x.clamp[i + d])
        + if !c { 1 } else { -(2) };
    y[i] max= 0 for [i];
    when c { y = e(y); }
    else when N > 1 {
        // nothing
    }
    let (a, b)[i] = scan[rev i](a = 0.0, b = 0.0; {
        (a + x[i], b)
    });
}
// end
";
    assert_eq!(formatted(untidy), tidy);
    assert_eq!(formatted(&format!("\u{feff}{}", tidy.replace('\n', "\r\n"))), tidy);
    assert_eq!(formatted(" \n"), "");
}

#[test]
fn lines_that_go_on_are_indented_by_what_they_continue() {
    let untidy = "const K = [[1, 0],
[2, 0]];
fn f(a: f32,
b: f32) -> f32 {
@keep

let c = if a < 0 { 1.0 }
else if b < 0 {
2
}
else { 3 };
if c < 0 { 1 }
else { max(a *
b, c) }
}";
    let tidy = "const K = [
    [1, 0],
    [2, 0]
];
fn f(
    a: f32,
    b: f32
) -> f32 {
    @keep
    let c = if a < 0 { 1.0 }
        else if b < 0 {
            2
        } else { 3 };
    if c < 0 { 1 }
    else {
        max(a *
            b, c)
    }
}
";
    assert_eq!(formatted(untidy), tidy);
    assert_eq!(formatted(tidy), tidy);
}

#[test]
fn std_is_formatted() {
    for path in sources("std") {
        let text = fs::read_to_string(&path).unwrap();
        assert_eq!(formatted(&text), text, "{}", path.display());
    }
}

#[test]
fn any_spacing_keeps_comments_and_graph_and_settles_at_once() {
    const GAPS: [&str; 8] = [" ", " ", "  ", "\n", "\n\n\n\t", " /*c*/ ", " // c\n", "\n/*c\n*/"];
    let mut random = fastrand::Rng::with_seed(1);
    let dense = |text: &str| text.split_whitespace().collect::<String>();
    for path in sources("tests/lang/values") {
        for program in fs::read_to_string(&path).unwrap().split("// ---") {
            let code = program.replace("/* a comment */", "");
            let code = code.lines().filter_map(|line| line.split("//").next()).collect::<Vec<_>>().join(" ");
            let code = ["(", ")", "[", "]", "{", "}", ";", ","]
                .iter()
                .fold(code, |code, mark| code.replace(mark, &format!(" {mark} ")));
            let spaced: String =
                code.split_whitespace().flat_map(|word| [GAPS[random.usize(..GAPS.len())], word]).collect();
            let once = formatted(&spaced);
            assert_eq!(formatted(&once), once);
            assert_eq!(dense(&once), dense(&spaced));
            assert_eq!(graph(&once).to_string(), graph(program).to_string());
        }
    }
}

#[test]
fn a_syntax_error_is_reported() {
    assert!(tegula_lang::format("a.tg", b"dim N").unwrap_err().to_string().contains("--> a.tg:1:6"));
}
