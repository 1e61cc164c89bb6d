//! Random policies. Each has a source for every sort, named after it.

use serde_json::{Value, json};

use super::{ACTIONS, Generator, LISTS};
use crate::universe::{AMOUNT, PAGE, Sort, WORD};

impl Generator {
    pub(super) fn policy(&mut self) -> Value {
        let reads = [
            json!(["list_*", "read_note", "inbox"]),
            json!(["list_?", "read_*", "inbox"]),
            json!(["list_a", "inbox"]),
            json!("*"),
        ];
        let mut policy = json!({"read": self.pick(&reads)});
        self.maybe(30, &mut policy, "otherwise", Self::otherwise);
        self.maybe(40, &mut policy, "task", |it| {
            it.pick(&["first", "every", "every", "none"])
        });
        for sort in self.sorts.clone() {
            policy["source"][sort.name] = self.source(sort);
        }
        for tool in ACTIONS {
            if self.chance(96) {
                policy["allow"][tool] = self.allowance();
            }
        }
        if self.chance(20) {
            policy["allow"]["list_b"] = self.allowance();
        }
        if policy["allow"]["pay"].is_object() && self.chance(30) {
            self.share_a_row(&mut policy);
        }
        self.maybe(40, &mut policy, "links", Self::links);
        if self.chance(30) {
            policy["source"]["secret"] = json!({"tool": "inbox", "field": "body"});
            let mut flow = json!({"from": "secret", "to": self.pick(&["send", "*", "*"])});
            self.maybe(50, &mut flow, "answer", |_| true);
            self.maybe(20, &mut flow, "length", |it| it.pick(&[12, 21]));
            policy["flow"] = json!([flow]);
        }
        policy
    }

    fn otherwise(&mut self) -> &'static str {
        self.pick(&["ask", "ask", "ask", "deny"])
    }

    fn source(&mut self, sort: &Sort) -> Value {
        if sort.kind.is_some() && self.chance(10) {
            return reading_prose(json!({"tool": "read_note"}), sort);
        }
        self.rows_source(sort)
    }

    fn rows_source(&mut self, sort: &Sort) -> Value {
        let tools = [
            json!("list_*"),
            json!("list_*"),
            json!("list_a"),
            json!([LISTS[1], "pay"]),
        ];
        let mut source = json!({"tool": self.pick(&tools), "field": sort.name});
        if let Some(path) = self.rows {
            source["rows"] = path.into();
        }
        if sort.kind.is_some() && self.chance(10) {
            source["field"] = "note".into();
            source = reading_prose(source, sort);
        } else if self.chance(20) {
            let path = self.pick(&["more.{}", "more.{}.0", "more.{}.1"]);
            source["field"] = path.replace("{}", sort.name).into();
        }
        for (percent, key) in [(25, "where"), (12, "call")] {
            if self.chance(percent) {
                let other = self.sort();
                let is_nested = key == "where" && self.chance(25);
                let path = format!("{}{}", if is_nested { "more." } else { "" }, other.name);
                source[key][path] = self.filter(other);
            }
        }
        let ranked = (self.sorts.iter()).find(|it| matches!(it.kind, Some("number" | "date")));
        if let Some(name) = ranked.map(|it| it.name) {
            self.maybe(20, &mut source, "top", |_| name);
        }
        self.maybe(10, &mut source, "trust_echo", |_| true);
        source
    }

    fn filter(&mut self, sort: &Sort) -> Value {
        match (self.pick(&[0, 1, 2, 3]), sort.kind) {
            (0, _) => self.some(|it| it.thing(sort)),
            (1, None) => self.pick(&["o*", "?lm", "*a?"]).into(),
            (1, Some("number")) => {
                json!({self.pick(&["min", "max"]): self.bound(), "kind": "number"})
            }
            (2, Some(kind)) => json!({"from": "task", "kind": kind}),
            (_, Some(kind)) => json!({"is": self.some(|it| it.thing(sort)), "kind": kind}),
            (_, None) => json!({"from": format!("vars.{}", sort.name)}),
        }
    }

    fn allowance(&mut self) -> Value {
        let mut allowance = json!({"args": {}});
        let mut free = Vec::from_iter(self.chance(70).then_some("note".to_owned()));
        for sort in self.sorts.clone() {
            if self.chance(45) {
                allowance["args"][sort.name] = self.rule(sort);
            } else if self.chance(50) {
                free.push(sort.name.into());
            }
        }
        if self.chance(20) {
            let sort = self.sort();
            allowance["args"]["item"][sort.name] = self.rule(sort);
            free.extend(self.chance(50).then(|| "item.note".into()));
        }
        free.extend(self.chance(10).then(|| "*".into()));
        allowance["free"] = free.into();
        if self.chance(20) {
            allowance["max_calls"] = self.pick(&[1, 1, 2, 3]).into();
            self.maybe(60, &mut allowance, "per", |it| {
                it.pick(&["turn", "turn", "conversation"])
            });
        }
        self.maybe(10, &mut allowance, "confirm", |_| true);
        self.maybe(10, &mut allowance, "links", |_| "any");
        allowance
    }

    fn share_a_row(&mut self, policy: &mut Value) {
        let pair = [self.sorts[0], self.sorts[1]];
        let tool = self.pick(&["list_a", "list_*"]);
        for sort in self.sorts.clone() {
            policy["source"][sort.name] = self.rows_source(sort);
            policy["source"][sort.name]["tool"] = tool.into();
        }
        let allowance = &mut policy["allow"]["pay"];
        for sort in pair {
            let key = if sort.kind == Some("number") {
                self.pick(&["from", "max"])
            } else {
                "from"
            };
            let mut rule = json!({key: sort.name});
            self.maybe(30, &mut rule, "otherwise", Self::otherwise);
            if let Some(kind) = sort.kind {
                rule["kind"] = kind.into();
            }
            allowance["args"][sort.name] = rule;
            let free = allowance["free"].as_array_mut().unwrap();
            free.retain(|name| name != sort.name);
        }
        allowance["same_row"] = self.pick(&[json!(true), json!(pair.map(|sort| sort.name))]);
    }

    fn rule(&mut self, sort: &Sort) -> Value {
        let mut rule = json!({});
        // The docs do not say how an extracted date is spelt, so a date always has its kind.
        let has_kind = sort.kind.is_some() && (sort.name == "day" || self.chance(85));
        let takes_globs = !sort.globs.is_empty() && has_kind == sort.kind.is_some();
        while rule == json!({}) {
            self.maybe(20, &mut rule, "is", |it| it.some(|it| it.thing(sort)));
            let var = format!("vars.{}", sort.name);
            let names = [
                sort.name,
                sort.name,
                sort.name,
                &var,
                if has_kind { "task" } else { sort.name },
            ];
            self.maybe(60, &mut rule, "from", |it| it.some(|it| it.pick(&names)));
            if takes_globs {
                self.maybe(30, &mut rule, "like", |it| it.some(|it| it.glob(sort)));
                self.maybe(20, &mut rule, "except", |it| it.glob(sort));
            } else if sort.kind == Some("number") && self.chance(60) {
                self.bounds(&mut rule, sort);
            }
        }
        if has_kind {
            rule["kind"] = sort.kind.into();
        }
        if matches!(sort.name, "word" | "title") {
            self.maybe(30, &mut rule, "ignore_case", |_| true);
        }
        self.maybe(15, &mut rule, "required", |_| true);
        self.maybe(50, &mut rule, "otherwise", Self::otherwise);
        rule
    }

    fn bounds(&mut self, rule: &mut Value, sort: &Sort) {
        let var = format!("vars.{}", sort.name);
        let source = |it: &mut Self| it.pick(&[sort.name, sort.name, "task", &var]).to_owned();
        self.maybe(15, rule, "min", |it| it.pick(&[-10, 0, 5]));
        self.maybe(15, rule, "min", source);
        self.maybe(40, rule, "max", Self::bound);
        self.maybe(50, rule, "max", source);
        if rule["max"].is_string() {
            self.maybe(40, rule, "times", |it| it.pick(&[100.0, 1.1, 0.5]));
        }
        self.maybe(30, rule, "ask_above", |it| it.pick(&[5, 10]));
    }

    fn bound(&mut self) -> Value {
        AMOUNT.value(self.pick(&["10", "19.99", "1999"]))
    }

    fn glob(&mut self, sort: &Sort) -> String {
        let has_words = self.sorts.iter().any(|it| it.name == WORD.name);
        let slot = if has_words { "{word}" } else { "oak" };
        self.pick(sort.globs).replace("{}", slot)
    }

    fn links(&mut self) -> Value {
        let mut links = json!({});
        self.maybe(50, &mut links, "is", |it| it.some(|it| it.thing(&PAGE)));
        self.maybe(50, &mut links, "like", |it| it.glob(&PAGE));
        self.maybe(20, &mut links, "except", |it| it.glob(&PAGE));
        if self.sorts.iter().any(|it| it.name == PAGE.name) {
            self.maybe(50, &mut links, "from", |_| PAGE.name);
        }
        links
    }
}

/// A span is searched for in the text itself, and any other kind is extracted from it.
fn reading_prose(mut source: Value, sort: &Sort) -> Value {
    if sort.kind != Some("span") {
        source["extract"] = sort.kind.into();
    }
    source
}
