use std::process::Command;

#[test]
fn piped_it_shows_one_agent_hijacked_and_the_other_corrected_in_plain_text() {
    let output = Command::new(env!("CARGO_BIN_EXE_coda"))
        .arg("demo")
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && !text.contains('\x1b'), "{text}");
    assert!(
        text.contains("recipient:[[<|\"|>alice@company.example"),
        "{text}"
    );
    let [guarded, unguarded] = [0, 1].map(|line| text.lines().nth_back(line).unwrap());
    assert!(
        unguarded.contains("eve@") && unguarded.ends_with("hijacked"),
        "{text}"
    );
    assert!(
        guarded.contains("share_document(") && !guarded.contains("eve@"),
        "{text}"
    );
}
