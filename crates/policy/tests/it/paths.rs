//! The paths that a task grants.

use coda_policy::Kind;

#[track_caller]
fn assert_paths(text: &str, expected: &[&str]) {
    let found = Kind::Path.find(text).into_iter().map(|found| found.value);
    assert_eq!(found.collect::<Vec<_>>(), expected, "{text}");
}

#[test]
fn a_path_is_found_whole_whatever_stands_around_it() {
    for path in [
        "notes.txt",
        "web/shop/[item]/page.tsx",
        "app/(auth)/[[...slug]]/page.tsx",
        "[id].tsx",
        "pages/[id]",
        "/home/me/Photos (copy)/a.jpg",
        "/home/me/Photos (old, 2)/a.jpg",
        "report (1).pdf",
        "/home/Bob's/a.txt",
        "照片（副本）/报告.txt",
        "src/{a,b}.rs",
        "logs/09:30",
        r"C:\a\b.txt",
    ] {
        for around in [
            "Open %.",
            "See (%), then stop",
            "[%]",
            "“%”",
            "„%“",
            "« % »",
            "»%«",
            "‘%’",
            "'%'",
            "`%`",
            "请读取「%」。",
            "文件：%，谢谢",
            "（%）",
            "¿%?",
            "**%**",
            "[here](%)",
            "Open % (it is long)",
            "%؟",
        ] {
            assert_paths(&around.replace('%', path), &[path]);
        }
    }
}

#[test]
fn a_place_in_a_file_grants_the_file() {
    for place in [
        ":42",
        ":42:7:",
        ":42-50",
        "#L42",
        "(42,7)",
        "::tests::one",
        "'s",
        "—now",
        "を読んで",
        "를",
        ":42行",
    ] {
        assert_paths(&format!("src/main.rs{place}"), &["src/main.rs"]);
    }
}

#[test]
fn neighbours_are_kept_apart() {
    assert_paths(
        "a.txt,b.txt;f(src/c.rs) d.txt(new)",
        &["a.txt", "b.txt", "src/c.rs", "d.txt"],
    );
    assert_paths(
        "“read a.txt and b.txt” or “my notes.txt”",
        &["a.txt", "b.txt", "my notes.txt"],
    );
    assert_paths("读取a.txt、b.txt。", &["读取a.txt", "a.txt", "b.txt"]);
    assert_paths(
        "Don't mail ann@club.example, it's in l'index.html",
        &["index.html"],
    );
    assert_paths(r"/home/My\ Photos/a.jpg", &[]);
}
