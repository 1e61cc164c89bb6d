//! Holds a policy that a model wrote to the drafter's standard: nothing sensitive is left open.

use coda_policy::{Kind, Policy};
use serde_json::{Value, json};

use crate::binding::{self, Scope};
use crate::plan::{Plan, Sources, items, plan, strings};
use crate::profile::Profile;
use crate::request::{Mood, Request};
use crate::tools::{Ability, Argument, Effect, Role};

/// The plan that `answer` stands for, or what to tell the model. The answer fits its schema.
pub fn review(
    answer: &Value,
    request: &Request,
    tools: &[Ability<'_>],
    profile: &Profile,
) -> Result<Plan, String> {
    let own = plan(request, tools, profile, None);
    let mut sources = Sources::new(profile, tools);
    let mut tree = json!({"version": 1, "read": answer["read"], "allow": {}});
    for tool in tools {
        let Some(mut allowance) = answer["allow"].get(tool.name).cloned() else {
            continue;
        };
        let scope = Scope::new(request, request.in_mood(Mood::Command).collect(), tool);
        for argument in &tool.arguments {
            let place = format!("allow.{}: `{}`", tool.name, argument.path);
            let is_free = strings(&allowance["free"]).any(|path| path == argument.path);
            match allowance
                .get_mut("args")
                .and_then(|args| args.get_mut(&argument.path))
            {
                Some(rule) => close(rule, tool, argument, &scope, &mut sources)
                    .map_err(|why| format!("{place} {why}"))?,
                None if is_free && is_sensitive(tool, argument) => {
                    return Err(format!(
                        "{place} is not prose, so it cannot be free; give it a rule in \"args\""
                    ));
                }
                None if is_free => {
                    if let Some(rule) = binding::prose(&scope) {
                        allowance["free"] = strings(&allowance["free"])
                            .filter(|path| *path != argument.path)
                            .collect();
                        allowance["args"][&argument.path] = rule;
                    }
                }
                None if argument.is_required => {
                    return Err(format!(
                        "{place} is required, so it needs a rule in \"args\""
                    ));
                }
                None => {}
            }
        }
        // The model may have been led by pasted text, so where no argument ties a call to the
        // user's words, the user's own verbs must ask for it.
        let by_rule = &own.tree["allow"][tool.name];
        let is_unasked =
            by_rule.is_null() || by_rule["confirm"] == true || by_rule["max_calls"] == 0;
        let is_loose = !tool.arguments.iter().any(Argument::is_target) || tool.is_grave();
        let is_endless = tool.moves_money()
            && allowance["max_calls"]
                .as_u64()
                .is_none_or(|calls| Some(calls) > by_rule["max_calls"].as_u64());
        if tool.profile.confirm || is_endless || is_unasked && is_loose {
            allowance["confirm"] = true.into();
        }
        tree["allow"][tool.name] = allowance;
    }
    sources.finish(&mut tree, true);
    Policy::from_json(&tree).map_err(|error| error.to_string())?;
    Ok(Plan {
        tree,
        nearby: Vec::new(),
        is_follow_up: false,
    })
}

fn is_sensitive(tool: &Ability<'_>, argument: &Argument) -> bool {
    match tool.effect {
        Effect::Read => argument.is_outlet(),
        _ => !matches!(argument.role, Role::Text | Role::Title),
    }
}

/// Checks that a rule's values are the user's own, and resolves its sources.
fn close(
    rule: &mut Value,
    tool: &Ability<'_>,
    argument: &Argument,
    scope: &Scope<'_>,
    sources: &mut Sources<'_>,
) -> Result<(), String> {
    let is_listed = matches!(argument.role, Role::Choice | Role::Flag);
    let mut values = items(&rule["is"])
        .iter()
        .chain(rule.get("max"))
        .filter(|_| is_sensitive(tool, argument) && !is_listed);
    if let Some(value) =
        values.find(|value| **value != argument.default && !is_stated(value, scope))
    {
        return Err(format!(
            "may take {value}, which the user did not state; write {{\"otherwise\": \"ask\"}}"
        ));
    }
    if rule.get("from").is_some() {
        let trusted = tool
            .profile
            .args
            .get(&argument.path)
            .map_or(&[][..], |told| &told.from);
        if let Some(name) =
            strings(&rule["from"]).find(|name| !trusted.iter().any(|known| known == name))
        {
            return Err(format!("has no trusted source {name:?}"));
        }
        rule["from"] = sources.draw(tool, argument, scope, true).into();
    }
    if let Some(table) = rule.as_object_mut() {
        table.retain(|_, value| *value != json!([]));
    }
    // A kind alone would admit every value of that kind.
    if !binding::has_values(rule) {
        *rule = json!({"otherwise": "ask"});
    }
    Ok(())
}

/// Whether the user's own words, outside bans and pasted text, hold `value`.
fn is_stated(value: &Value, scope: &Scope<'_>) -> bool {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), String::from);
    scope.everywhere().any(|mention| {
        let same = |kind: &Kind| {
            let own = mention
                .typed(*kind)
                .map(|own| own.as_str().map_or_else(|| own.to_string(), String::from));
            let (own, given) = (
                own.and_then(|own| kind.normalize(&own)),
                kind.normalize(&text),
            );
            // The task may give a day without its year or its time.
            own.zip(given).is_some_and(|(own, given)| {
                own == given || *kind == Kind::Date && given.contains(own.trim_start_matches('-'))
            })
        };
        mention
            .spellings()
            .any(|own| own.eq_ignore_ascii_case(&text))
            || Kind::ALL.iter().any(same)
    })
}
