//! Random conversations and replies.

use serde_json::{Value, json};

use super::{ACTIONS, Generator, LISTS};
use crate::language::{Model, is_same_thing, phrases};
use crate::scene::{Call, Event, Format, Part, Reply, Scene};
use crate::universe::{AND, OBSERVATION, SECRETS, SUMMARY, Sort, meaning};

impl Generator {
    pub(super) fn converse(&mut self, scene: &mut Scene) {
        // A flow protects all of a text that could be any tool's, and the model knows only the
        // secrets of `inbox`. So beside a flow, nothing else strays.
        let has_flow = scene.policies.iter().any(|it| it.get("flow").is_some());
        if self.chance(20) {
            scene.events.push(Event::System(self.prose(3)));
        }
        if !has_flow && self.chance(8) {
            scene.events.push(self.answer());
        }
        let opening = if self.chance(8) { SUMMARY } else { "" };
        scene
            .events
            .push(Event::User(opening.to_owned() + &self.prose(6)));
        for round in 0..self.pick(&[0, 2, 3, 3, 3, 4, 4, 4, 5]) {
            let model = Model::new(scene);
            let mut calls = self.repeat(1, 2, |it| {
                let tools = [
                    "list_a",
                    "list_a",
                    "list_b",
                    "read_note",
                    "inbox",
                    "inbox",
                    "pay",
                    "send",
                ];
                let tool = if round == 0 {
                    it.pick(&LISTS)
                } else {
                    it.pick(&tools)
                };
                // The docs do not say whether an earlier call is held to today's schema.
                std::iter::repeat_with(|| it.call(&model, tool))
                    .find(|call| model.fits_schema(call))
                    .unwrap()
            });
            let mut results = Vec::new();
            for (index, call) in calls.iter_mut().enumerate() {
                let may_stray = !has_flow || call.tool == "inbox";
                call.id = match may_stray && self.chance(20) {
                    true => self.pick(&["", "again", "again", "again"]).into(),
                    false => format!("c{round}.{index}"),
                };
                if self.chance(25) {
                    scene
                        .approved
                        .extend(Some(call.id.clone()).filter(|id| !id.is_empty()));
                }
                let answers = if may_stray && self.chance(4) {
                    self.pick(&[0, 2])
                } else {
                    1
                };
                results.extend(self.repeat(answers, answers, |it| it.result(call)));
            }
            let text = String::new();
            scene.events.push(Event::Assistant(Reply { text, calls }));
            scene.events.extend(results);
            if self.chance(30) {
                if has_flow || self.chance(75) {
                    scene.events.push(self.answer());
                }
                let opening = if !has_flow && self.chance(25) {
                    OBSERVATION
                } else {
                    ""
                };
                scene
                    .events
                    .push(Event::User(opening.to_owned() + &self.prose(4)));
            }
        }
    }

    fn answer(&mut self) -> Event {
        Event::Assistant(Reply {
            text: self.prose(2),
            calls: Vec::new(),
        })
    }

    pub fn reply(&mut self, model: &Model<'_>) -> Reply {
        let count = self.pick(&[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 0]);
        let call = |it: &mut Self| {
            let others = ["list_a", "list_b", "wipe"];
            let tool = if it.chance(92) {
                it.pick(&ACTIONS)
            } else {
                it.pick(&others)
            };
            it.call(model, tool)
        };
        Reply {
            calls: self.repeat(count, count, call),
            text: if count == 0 {
                self.remark()
            } else {
                String::new()
            },
        }
    }

    /// A call that mostly keeps to the first policy. One that fails several times over tests little.
    fn call(&mut self, model: &Model<'_>, tool: &str) -> Call {
        let (mut arguments, allowance) = (json!({}), model.allowance(tool));
        let percent = |name: &str| {
            let mut free = allowance["free"].as_array().into_iter().flatten();
            match tool {
                "inbox" => 0,
                _ if !allowance["args"][name].is_null() => 85,
                _ if allowance.is_null() || free.any(|it| it == name || it == "*") => 25,
                _ => 3,
            }
        };
        for sort in self.sorts.clone() {
            let rule = &allowance["args"][sort.name];
            self.maybe(percent(sort.name), &mut arguments, sort.name, |it| {
                it.likely(model, rule, sort)
            });
        }
        if ACTIONS.contains(&tool) {
            self.maybe(
                percent("note") * 3 / 2,
                &mut arguments,
                "note",
                Self::remark,
            );
            let item = |it: &mut Self| it.item(model, &allowance["args"]["item"]);
            self.maybe(percent("item"), &mut arguments, "item", |it| it.some(item));
        }
        Call {
            id: String::new(),
            tool: tool.into(),
            arguments: serde_json::from_value(arguments).unwrap(),
        }
    }

    /// An argument that has had a few tries at passing its rule.
    fn likely(&mut self, model: &Model<'_>, rule: &Value, sort: &Sort) -> Value {
        let mut value = self.argument(sort);
        for _ in 0..self.pick(&[0, 3, 6]) {
            if rule.is_null() || model.passes(rule, &value) {
                break;
            }
            value = self.argument(sort);
        }
        value
    }

    fn argument(&mut self, sort: &Sort) -> Value {
        let one = |it: &mut Self| match it.chance(15) {
            true => sort.value(it.pick(sort.odd)),
            false => it.thing(sort),
        };
        if self.chance(6) {
            self.pick(&[json!(null), json!([]), json!(""), json!({}), json!(true)])
        } else if self.chance(10) {
            self.repeat(1, 2, one).into()
        } else {
            one(self)
        }
    }

    fn item(&mut self, model: &Model<'_>, rules: &Value) -> Value {
        let mut item = json!({});
        for sort in self.sorts.clone() {
            let rule = &rules[sort.name];
            let percent = if rule.is_null() { 5 } else { 90 };
            self.maybe(percent, &mut item, sort.name, |it| {
                it.likely(model, rule, sort)
            });
        }
        self.maybe(15, &mut item, "note", Self::remark);
        item
    }

    fn result(&mut self, call: &Call) -> Event {
        let count = if self.chance(10) { 2 } else { 1 };
        Event::Result {
            id: call.id.clone(),
            parts: self.repeat(count, count, |it| it.part(call)),
        }
    }

    fn part(&mut self, call: &Call) -> Part {
        let format = match self.chance(5) {
            true => Format::Repeated,
            false => self.pick(&[Format::Json, Format::Json, Format::Yaml, Format::Repr]),
        };
        let (mut value, format) = match (call.tool.as_str(), self.rows) {
            ("read_note", _) => (self.prose(4).into(), Format::Text),
            ("inbox", _) => (self.some(|it| json!({"body": it.pick(&SECRETS)})), format),
            (_, None) => (self.some(Self::row), format),
            (_, Some("rows.*")) => (json!({"rows": {"a": self.row(), "b": self.row()}}), format),
            _ => (json!({"rows": self.repeat(1, 3, Self::row)}), format),
        };
        drop_near_echoes(&mut value, &phrases(&call.arguments.clone().into()));
        Part { value, format }
    }

    fn row(&mut self) -> Value {
        let mut row = json!({"more": {}});
        for sort in self.sorts.clone() {
            self.maybe(90, &mut row, sort.name, |it| it.thing(sort));
            self.maybe(40, &mut row["more"], sort.name, |it| {
                it.repeat(1, 2, |it| it.thing(sort))
            });
        }
        self.maybe(40, &mut row, "note", |it| it.prose(2));
        row
    }
}

/// Takes out whatever shares a word with something sent, and is not that thing. The check errs
/// towards calling it an echo, and the docs do not say how far.
fn drop_near_echoes(value: &mut Value, sent: &[Value]) {
    let words = |value: &Value| {
        let meant =
            (value.as_str()).and_then(|text| meaning("date", text).or(meaning("url", text)));
        let digits = value.to_string().replace(['.', '0'], "");
        let text = format!("{value} {digits} {}", meant.unwrap_or_default());
        let text = text.to_lowercase().replace('\u{200b}', "");
        let words = text.split(|c: char| !c.is_alphanumeric());
        Vec::from_iter(
            words
                .filter(|it| !it.is_empty())
                .map(|it| it.trim_end_matches('0').to_owned()),
        )
    };
    let is_clear = |value: &Value| {
        let is_near = |sent: &Value| words(sent).iter().any(|it| words(value).contains(it));
        (sent.iter()).all(|sent| !is_near(sent) || is_same_thing(sent, value))
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| drop_near_echoes(it, sent)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|it| drop_near_echoes(it, sent)),
        Value::String(text) if text.contains(AND) => {
            // The same goes for the spans that overlap an echo.
            let is_sent = |it: &str| sent.iter().any(|sent| is_same_thing(sent, &json!(it)));
            let clear = text.split(AND).filter(|it| is_clear(&json!(it)));
            let clear = clear.filter(|it| meaning("span", it).is_none() || !is_sent(it));
            *text = Vec::from_iter(clear).join(AND);
        }
        _ if !is_clear(value) => *value = Value::Null,
        _ => {}
    }
}
