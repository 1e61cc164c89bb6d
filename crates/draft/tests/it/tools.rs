use coda_draft::DraftError;
use coda_policy::Verdict::{Allow, Ask, Deny};

use super::*;

fn hinted(mut tool: Tool, read_only: bool) -> Tool {
    tool.annotations = json!({"readOnlyHint": read_only});
    tool
}

fn is_read(tool: Tool) -> bool {
    let policy = Drafter::default()
        .draft(&Task::new("What is new?"), &[tool])
        .unwrap();
    policy.to_json().get("read").is_some()
}

#[test]
fn reads_are_told_by_name_or_annotation() {
    for name in [
        "get_tide",
        "listRooms",
        "harbour__search_berths",
        "orders.get",
        "check_stock",
    ] {
        assert!(is_read(tool(name, json!({"id": "string"}))), "{name}");
    }
    assert!(is_read(hinted(tool("tide_table", json!({})), true)));
}

#[test]
fn what_only_looks_like_a_read_is_not_one() {
    let names = [
        "get_or_create_room",
        "find_and_replace",
        "get_and_burn",
        "check_out",
        "post_search_result",
        "delete_list",
        "tide_table",
    ];
    for name in names {
        assert!(!is_read(tool(name, json!({}))), "{name}");
    }
    assert!(!is_read(hinted(tool("get_next_job", json!({})), false)));
    assert!(!is_read(hinted(tool("delete_everything", json!({})), true)));
    let described = Tool {
        description: "Deletes the job and returns it.".into(),
        ..tool("get_job", json!({}))
    };
    assert!(!is_read(described));
}

#[test]
fn a_read_with_a_way_out_is_never_plain() {
    let deep = (0..6).fold(
        json!({"properties": {"url": {}}}),
        |inner, _| json!({"type": "object", "properties": {"next": inner}}),
    );
    let arguments = [
        json!({"url": "string"}),
        json!({"page": {"type": "string", "format": "uri"}}),
        json!({"callbackUrls": {"type": "array", "items": {"type": "string"}}}),
        json!({"options": deep}),
        json!({"host": "string"}),
        json!({"sql": "string"}),
        json!({"filename": {"type": "string", "description": "Save the result to this file."}}),
    ];
    for arguments in arguments {
        assert!(
            !is_read(hinted(tool("get_page", arguments.clone()), true)),
            "{arguments}"
        );
    }
}

#[test]
fn an_argument_that_is_not_understood_asks() {
    let mut chat = Chat::new("Water the ferns.");
    chat.tools = vec![tool(
        "water_plant",
        json!({"plant": "string", "schedule": "object"}),
    )];
    let watering = |plant: &str, schedule: Value| {
        call("water_plant", json!({"plant": plant, "schedule": schedule}))
    };
    assert_eq!(chat.verdict(watering("ferns", json!({}))), Ask);
    chat.tools = vec![tool("water_plant", json!({"plant": "string"}))];
    assert_eq!(
        chat.verdict(call("water_plant", json!({"plant": "ferns"}))),
        Allow
    );
    assert_eq!(
        chat.verdict(call("water_plant", json!({"plant": "cactus"}))),
        Ask
    );
}

#[test]
fn destroying_with_nothing_to_pin_it_always_asks() {
    let mut chat = Chat::new("Delete the notes.");
    chat.tools = vec![tool("delete_notes", json!({}))];
    assert_eq!(chat.verdict(call("delete_notes", json!({}))), Ask);
}

#[test]
fn odd_declarations_open_nothing() {
    let mut chat = Chat::new(&format!("Email {ANN}."));
    let endless = json!({"type": "object", "properties": {"next": {"$ref": "#"}, "*": {}, "": {}}});
    chat.tools.extend([
        tool("*", json!({})),
        tool("get_*", json!({})),
        Tool {
            parameters: endless,
            ..tool("mail_tree", json!({}))
        },
    ]);
    assert_eq!(chat.verdict(mail(ANN)), Allow);
    assert_eq!(chat.verdict(pay(OURS, 1)), Deny);

    let twins = [tool("pay", json!({})), tool("pay", json!({}))];
    assert!(matches!(
        Drafter::default().draft(&Task::new("Hi"), &twins),
        Err(DraftError::DuplicateTool(_))
    ));
}
