//! Random scenes. Each uses three sorts of value, so that its policies, results and calls meet.

mod conversation;
mod policy;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Map, Value, json};

use crate::language::is_same_thing;
use crate::scene::Scene;
use crate::universe::{AND, MARKUP, PAGE, QUOTES, SECRETS, SORTS, Sort};

/// Tools that return rows.
const LISTS: [&str; 2] = ["list_a", "list_b"];
/// Tools that act.
const ACTIONS: [&str; 2] = ["pay", "send"];

pub struct Generator {
    rng: StdRng,
    sorts: Vec<&'static Sort>,
    /// The path to the rows of every result.
    rows: Option<&'static str>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let paths = [None, None, Some("rows"), Some("rows.*"), Some("rows.0")];
        Self {
            sorts: SORTS.choose_multiple(&mut rng, 3).copied().collect(),
            rows: *paths.choose(&mut rng).unwrap(),
            rng,
        }
    }

    pub fn scene(&mut self) -> Scene {
        let policies = if self.chance(1) {
            0
        } else {
            self.pick(&[1, 1, 1, 1, 1, 1, 2])
        };
        let mut scene = Scene {
            policies: self.repeat(policies, policies, Self::policy),
            tools: self.tools(),
            ..Scene::default()
        };
        for sort in self.sorts.clone() {
            if self.chance(85) {
                let values = self.some(|it| it.thing(sort));
                scene.vars.insert(sort.name.into(), values);
            }
        }
        self.converse(&mut scene);
        scene
    }

    fn tools(&mut self) -> Map<String, Value> {
        if self.chance(65) {
            return Map::new();
        }
        let reads = LISTS.into_iter().chain(["read_note", "inbox"]);
        let mut tools: Map<_, _> = reads.map(|name| (name.into(), json!({}))).collect();
        for name in ACTIONS {
            let mut schema = json!({"type": "object", "properties": {}, "required": []});
            for sort in self.sorts.clone() {
                // The docs do not say whether a flow stops a default.
                let default = self.thing(sort);
                if self.chance(30) && !SECRETS.iter().any(|it| is_same_thing(&default, &json!(it)))
                {
                    schema["properties"][sort.name] = json!({"default": default});
                } else if schema["required"] == json!([]) && self.chance(10) {
                    schema["required"] = json!([sort.name]);
                    schema["properties"][sort.name] = json!({"not": {"enum": [null, []]}});
                }
            }
            tools.insert(name.into(), schema);
        }
        tools
    }

    /// A thing of this sort, in any spelling.
    fn thing(&mut self, sort: &Sort) -> Value {
        let spellings = Vec::from_iter(self.pick(sort.things).split('|'));
        sort.value(self.pick(&spellings))
    }

    /// A thing in a spelling that can be found in free text.
    fn plain(&mut self, sort: &Sort) -> &'static str {
        let spellings = Vec::from_iter(self.pick(sort.things).split('|').take(2));
        self.pick(&spellings)
    }

    /// Text that mentions some things.
    fn prose(&mut self, most: usize) -> String {
        // The docs do not say whether the digits of a date or an IBAN are numbers too.
        let has_numbers = self.sorts.iter().any(|sort| sort.kind == Some("number"));
        let mut sorts = self.sorts.clone();
        sorts
            .retain(|sort| !has_numbers || !matches!(sort.name, "day" | "iban" | "page" | "email"));
        if !has_numbers {
            sorts.push(&PAGE);
        }
        let phrases = self.repeat(1, most, |it| {
            let sort = it.pick(&sorts);
            it.plain(sort)
        });
        format!("Note this{AND}{}", phrases.join(AND))
    }

    /// Text that a model wrote.
    fn remark(&mut self) -> String {
        let phrase = |it: &mut Self| match it.chance(30) {
            true => {
                let (before, after, _) = it.pick(&MARKUP);
                format!("{before}{}{after}", it.plain(&PAGE))
            }
            false => it.pick(&QUOTES).into(),
        };
        self.repeat(1, 2, phrase).join(AND)
    }

    fn sort(&mut self) -> &'static Sort {
        self.sorts.choose(&mut self.rng).unwrap()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.rng).unwrap().clone()
    }

    fn repeat<T>(
        &mut self,
        least: usize,
        most: usize,
        mut one: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.rng.random_range(least..=most))
            .map(|_| one(self))
            .collect()
    }

    /// One item alone, or a list.
    fn some<T: Into<Value>>(&mut self, mut one: impl FnMut(&mut Self) -> T) -> Value {
        match self.chance(40) {
            true => one(self).into(),
            false => self.repeat(1, 3, one).into(),
        }
    }

    /// Sets `key` so many times in a hundred.
    fn maybe<T: Into<Value>>(
        &mut self,
        percent: u32,
        table: &mut Value,
        key: &str,
        value: impl FnOnce(&mut Self) -> T,
    ) {
        if self.chance(percent) {
            table[key] = value(self).into();
        }
    }
}
