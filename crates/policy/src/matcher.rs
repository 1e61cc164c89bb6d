//! The set of values that one rule admits.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;

use bigdecimal::BigDecimal;
use serde_json::Value;

use crate::evidence::{Entry, Spot, View};
use crate::glob::Piece;
use crate::kind::{Kind, Reading, date, email, number};
use crate::language::document::{self, Rule};
use crate::language::error::{Key, Problem};
use crate::pattern::{Pattern, Purpose};
use crate::rules::Compiler;
use crate::text::{percent_decode, scalar_text};

/// The most values that the slots of a glob are spelt out into.
const MOST_SPELLINGS: usize = 1024;
/// The most digits in a bound that `times` multiplies, since that is not linear in them.
const MOST_DIGITS: usize = 2048;

#[derive(Debug)]
pub struct Matcher {
    pub reading: Reading,
    /// Whether a value must be in `is`, `from` or `like`.
    lists_values: bool,
    is_numeric: bool,
    literals: Vec<Value>,
    keys: HashSet<String>,
    from: Vec<usize>,
    like: Vec<Pattern>,
    except: Vec<Pattern>,
    min: Option<Bound>,
    max: Option<Bound>,
    times: Option<BigDecimal>,
}

#[derive(Debug)]
enum Bound {
    Fixed(String),
    Pool(usize),
}

/// What admitted a value.
#[derive(Clone, Copy, Default)]
pub struct Ground {
    /// The pool that held it or its bound; otherwise the policy spelt it.
    pub pool: Option<usize>,
    pub message: Option<usize>,
    /// Whether it is one of a finite set, and so was not the model's to make up.
    pub is_listed: bool,
    /// Whether it holds text of the model's own, which the link rule covers.
    pub is_prose: bool,
}

/// Why a value is not admitted.
#[derive(Clone, Copy)]
pub enum Miss {
    Shape,
    Unlisted,
    Below,
    Above,
    Excepted,
}

impl Matcher {
    /// `extract` overrides how the values of `from` are found.
    pub fn compile(
        rule: &Rule,
        extract: Option<Kind>,
        key: &Key,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Problem> {
        refuse_contradictions(rule, key)?;
        let reading = Reading {
            kind: rule.kind,
            ignore_case: rule.ignore_case,
        };
        let literals = rule.is.clone().unwrap_or_default().0;
        let keys = literals.iter().map(|value| match (reading.key(value), rule.kind) {
            (Some(literal), _) => Ok(literal.into_owned()),
            (None, Some(kind)) => Err(key.and("is").problem(format!("{value} is not {}, so it can never match", kind.noun()))),
            (None, None) => Err(key.and("is").problem("list strings, numbers or booleans; the fields of an object have rules of their own")),
        });
        let from = rule
            .from
            .iter()
            .flat_map(|names| &names.0)
            .map(|name| compiler.pool(name, reading, extract));
        let from = from
            .collect::<Result<_, _>>()
            .map_err(|why| key.and("from").problem(why))?;
        let like = rule.like.clone().unwrap_or_default().0;
        let mut min = bound(rule.min.as_ref(), &key.and("min"), compiler)?;
        let max = bound(rule.max.as_ref(), &key.and("max"), compiler)?;
        if max.is_some() {
            min.get_or_insert(Bound::Fixed("0".into()));
        }
        if let (Some(Bound::Fixed(min)), Some(Bound::Fixed(max))) = (&min, &max)
            && number::compare(min, max).is_gt()
        {
            return Err(key.and("max").problem(format!(
                "no number is at least {min} and at most {max}, so this can never match"
            )));
        }
        Ok(Self {
            reading,
            lists_values: rule.lists_values(),
            is_numeric: min.is_some() || rule.ask_above.is_some(),
            keys: keys.collect::<Result<_, _>>()?,
            literals,
            from,
            like: patterns(&like, reading, Purpose::Like, &key.and("like"), compiler)?,
            except: patterns(
                &rule.except.0,
                reading,
                Purpose::Except,
                &key.and("except"),
                compiler,
            )?,
            min,
            max,
            // The shortest spelling of a float is the decimal that was written.
            times: rule.times.and_then(|times| times.to_string().parse().ok()),
        })
    }

    /// Judges one scalar.
    pub fn admit(&self, value: &Value, view: View<'_>) -> Result<Ground, Miss> {
        match (self.reading.kind, value) {
            (Some(Kind::Email), Value::String(list)) if list.contains([',', ';']) => {
                let mut grounds =
                    email::split(list).map(|address| self.admit_one(&address.into(), view));
                let first = grounds.next().ok_or(Miss::Shape)??;
                grounds.try_fold(first, |all, one| {
                    Ok(Ground {
                        is_listed: all.is_listed & one?.is_listed,
                        ..all
                    })
                })
            }
            _ => self.admit_one(value, view),
        }
    }

    fn admit_one(&self, value: &Value, view: View<'_>) -> Result<Ground, Miss> {
        let key = self.reading.key(value).ok_or(Miss::Shape)?;
        let mut ground = if self.lists_values {
            self.find(value, &key, view).ok_or(Miss::Unlisted)?
        } else {
            Ground {
                is_prose: matches!(self.reading.kind, None | Some(Kind::Span)),
                ..Ground::default()
            }
        };
        if self.is_numeric {
            let amount = self.amount(value).ok_or(Miss::Shape)?;
            for (bound, side, miss) in [
                (&self.min, Ordering::Less, Miss::Below),
                (&self.max, Ordering::Greater, Miss::Above),
            ] {
                let Some(bound) = bound else { continue };
                let (limit, source) = self.limit(bound, side, view).ok_or(miss)?;
                if number::compare(&amount, &limit) == side {
                    return Err(miss);
                }
                ground = source.filter(|_| !self.lists_values).unwrap_or(ground);
            }
        }
        if self
            .except
            .iter()
            .any(|pattern| pattern.subtracts(key.trim_start_matches('\0'), view.whole()))
        {
            return Err(Miss::Excepted);
        }
        Ok(ground)
    }

    /// The text in an admitted value that the comparison ignores, and so the model was free to write.
    pub fn ignored(&self, value: &Value, view: View<'_>) -> Option<String> {
        let text = value.as_str()?;
        let ignored: String = match self.reading.kind? {
            Kind::Email => email::names(text).collect(),
            // Only a `..` drops anything, but then it drops a whole segment.
            Kind::Path | Kind::Url if percent_decode(text).contains("..") => {
                let key = self.reading.key(value)?;
                let kept: HashSet<&str> = key.split('/').collect();
                let segments = text.split_inclusive(['/', '\\']);
                let is_dropped =
                    |segment: &&str| !kept.contains(segment.trim_end_matches(['/', '\\']));
                segments.filter(is_dropped).collect()
            }
            // A day admits any time of it, and one with no year any year.
            Kind::Date => {
                let key = self.reading.key(value)?;
                let admits = |day: &String| self.admit(&day.as_str().into(), view).is_ok();
                let day = date::looser(&key).into_iter().rfind(admits)?;
                let year = key
                    .get(..4)
                    .filter(|year| day.starts_with('-') && !date::is_year(year));
                year.into_iter().chain(key.get(10..)).collect()
            }
            _ => return None,
        };
        Some(ignored).filter(|ignored| !ignored.is_empty())
    }

    /// `value` as a number in normal form. A string is one only under `kind = "number"`.
    pub fn amount<'v>(&self, value: &'v Value) -> Option<Cow<'v, str>> {
        (value.is_number() || self.reading.kind.is_some())
            .then(|| Reading::of(Kind::Number).key(value))?
    }

    fn find(&self, value: &Value, key: &str, view: View<'_>) -> Option<Ground> {
        if self
            .reading
            .find_map(key, |key| self.keys.get(key))
            .is_some()
        {
            return Some(Ground {
                is_listed: true,
                ..Ground::default()
            });
        }
        let in_pool = |pool: &usize| {
            let entry = view.find(*pool, value, key)?;
            Some(Ground {
                is_listed: !view.holds_text(*pool),
                ..held(*pool, entry)
            })
        };
        self.from.iter().find_map(in_pool).or_else(|| {
            let globs = self
                .like
                .iter()
                .filter(|_| self.reading.kind.is_some() || value.is_string());
            let pattern = globs
                .filter(|pattern| pattern.admits(key, view))
                .min_by_key(|pattern| pattern.is_prose)?;
            let is_listed = !pattern.glob.has_wildcard();
            Some(Ground {
                pool: pattern.pools().max_by_key(|pool| view.is_result(*pool)),
                message: None,
                is_listed,
                is_prose: pattern.is_prose,
            })
        })
    }

    /// The number that a bound stands for: of a source's several, the one farthest to `side`.
    fn limit<'v>(
        &'v self,
        bound: &'v Bound,
        side: Ordering,
        view: View<'v>,
    ) -> Option<(Cow<'v, str>, Option<Ground>)> {
        let pool = match bound {
            Bound::Fixed(limit) => return Some((limit.into(), None)),
            Bound::Pool(pool) => *pool,
        };
        let entry = view.extreme(pool, side)?;
        let limit = match self.times.as_ref().filter(|_| side.is_gt()) {
            Some(_) if entry.key.len() > MOST_DIGITS => return None,
            Some(times) => {
                let product = entry.key.parse::<BigDecimal>().ok()? * times;
                product.normalized().to_plain_string().into()
            }
            None => entry.key.as_str().into(),
        };
        Some((limit, Some(held(pool, entry))))
    }

    /// Why no value at all can pass, if that is so.
    pub fn why_empty(&self, view: View<'_>) -> Option<String> {
        let is_empty = |pool: &usize| view.is_empty(*pool);
        if let Some(pool) = self
            .bounding_pools()
            .chain(self.except.iter().flat_map(Pattern::pools))
            .find(is_empty)
        {
            return Some(view.why_empty(pool));
        }
        let is_empty_set = self.lists_values
            && self.literals.is_empty()
            && self.from.iter().all(is_empty)
            && self
                .like
                .iter()
                .all(|pattern| pattern.pools().any(|pool| is_empty(&pool)));
        is_empty_set.then(|| {
            let reasons: Vec<String> = self
                .granting_pools()
                .filter(is_empty)
                .map(|pool| view.why_empty(pool))
                .collect();
            if reasons.is_empty() {
                "the policy lists none".into()
            } else {
                reasons.join("; ")
            }
        })
    }

    /// The end of a sentence that starts with an argument's name.
    pub fn describe(&self, miss: Miss, view: View<'_>) -> String {
        if let Some(why) = self.why_empty(view) {
            return format!("has no permitted value: {why}");
        }
        let limit = |bound: &Option<Bound>| match bound {
            Some(Bound::Fixed(limit)) => limit.clone(),
            Some(Bound::Pool(pool)) => format!("what `{}` allows", view.label(*pool)),
            None => String::new(),
        };
        match miss {
            Miss::Shape if self.is_numeric => "is not a number".into(),
            Miss::Shape => format!(
                "is not {}",
                self.reading
                    .kind
                    .map_or("a string, a number or a boolean", Kind::noun)
            ),
            Miss::Below => format!("is less than {}", limit(&self.min)),
            Miss::Above => format!("is more than {}", limit(&self.max)),
            Miss::Excepted => "is excluded by `except`".into(),
            Miss::Unlisted => {
                let own = (!self.literals.is_empty() || !self.like.is_empty())
                    .then_some("the policy".into());
                let pools = self
                    .from
                    .iter()
                    .map(|pool| format!("`{}`", view.label(*pool)));
                format!(
                    "is not a value that {} permits",
                    own.into_iter()
                        .chain(pools)
                        .collect::<Vec<_>>()
                        .join(" or ")
                )
            }
        }
    }

    /// One spelling of each value that `is`, `from` and `like` list, if they are finitely many.
    pub fn candidates(&self, view: View<'_>) -> Option<Vec<Value>> {
        if !self.lists_values
            || self
                .from
                .iter()
                .any(|pool| view.holds_text(*pool) && !view.is_empty(*pool))
        {
            return None;
        }
        let mut values = self.literals.clone();
        values.extend(
            self.from
                .iter()
                .flat_map(|pool| view.entries(*pool))
                .map(|entry| entry.value.clone()),
        );
        for pattern in &self.like {
            values.extend(spellings(pattern, view)?.into_iter().map(Value::from));
        }
        let mut seen = HashSet::new();
        values.retain(|value| {
            self.reading
                .key(value)
                .is_some_and(|key| seen.insert(key.into_owned()))
        });
        // A day in any year has no one spelling.
        let is_yearless =
            self.reading.kind == Some(Kind::Date) && seen.iter().any(|key| key.starts_with("--"));
        (!is_yearless).then_some(values)
    }

    /// Where the rows hold `value`, if only rows of `sources` can admit it.
    pub fn spots<'v>(
        &self,
        value: &Value,
        sources: &[usize],
        view: View<'v>,
    ) -> Option<Vec<&'v [Spot]>> {
        let by_key = self.lists_values && self.literals.is_empty() && self.like.is_empty();
        let key = by_key.then(|| self.reading.key(value))??;
        let rows = self
            .from
            .iter()
            .map(|pool| view.spots(*pool, &key, sources));
        Some(rows.collect::<Option<Vec<_>>>()?.concat())
    }

    pub fn literals(&self) -> impl Iterator<Item = &Value> {
        self.literals.iter()
    }

    /// The pools whose values let more through.
    pub fn granting_pools(&self) -> impl Iterator<Item = usize> {
        self.from
            .iter()
            .copied()
            .chain(self.like.iter().flat_map(Pattern::pools))
            .chain(self.bounding_pools())
    }

    pub fn pools(&self) -> impl Iterator<Item = usize> {
        self.granting_pools()
            .chain(self.except.iter().flat_map(Pattern::pools))
    }

    fn bounding_pools(&self) -> impl Iterator<Item = usize> {
        self.min
            .iter()
            .chain(&self.max)
            .filter_map(|bound| match bound {
                Bound::Pool(pool) => Some(*pool),
                Bound::Fixed(_) => None,
            })
    }
}

fn held(pool: usize, entry: &Entry) -> Ground {
    Ground {
        pool: Some(pool),
        message: entry.message,
        ..Ground::default()
    }
}

fn refuse_contradictions(rule: &Rule, key: &Key) -> Result<(), Problem> {
    let lists_none =
        rule.lists_values() && rule.is.is_none() && rule.from.is_none() && rule.like.is_none();
    let is_numeric = rule.min.is_some() || rule.max.is_some() || rule.ask_above.is_some();
    if lists_none && rule.otherwise.is_none() {
        return Err(key.problem("this can never match: it needs `is`, `from`, `like`, `min`, `max` or `except`; for any value, use `free`"));
    }
    if let Some(kind) = rule.kind.filter(|kind| is_numeric && *kind != Kind::Number) {
        return Err(key.and("kind").problem(format!(
            "bounds are for numbers, so this can never match {}",
            kind.noun()
        )));
    }
    if rule
        .times
        .is_some_and(|times| times <= 0.0 || !matches!(rule.max, Some(document::Bound::Source(_))))
    {
        return Err(key
            .and("times")
            .problem("this must be above 0, beside a `max` that names a source"));
    }
    Ok(())
}

fn bound(
    written: Option<&document::Bound>,
    key: &Key,
    compiler: &mut Compiler<'_>,
) -> Result<Option<Bound>, Problem> {
    let compile = |bound: &document::Bound| match bound {
        document::Bound::Number(limit) => Ok(Bound::Fixed(number::decimal(limit))),
        document::Bound::Source(name) => match (
            compiler.pool(name, Reading::of(Kind::Number), None),
            number::normalize(name),
        ) {
            (Ok(pool), _) => Ok(Bound::Pool(pool)),
            (Err(_), Some(limit)) => {
                Err(key.problem(format!("write the number {limit} without quotes")))
            }
            (Err(why), None) => Err(key.problem(why)),
        },
    };
    written.map(compile).transpose()
}

fn patterns(
    globs: &[String],
    reading: Reading,
    purpose: Purpose,
    key: &Key,
    compiler: &mut Compiler<'_>,
) -> Result<Vec<Pattern>, Problem> {
    let mut slot = |name: &str, reading: Reading| {
        let pool = match purpose {
            Purpose::Like => compiler.pool(name, reading, None)?,
            Purpose::Except => compiler.subtracting_pool(name, reading)?,
        };
        match compiler.pools.get_mut(pool) {
            Some(spec) if spec.holds_text() => Err(format!(
                "`{{{name}}}` holds free text, and a slot needs whole values"
            )),
            spec => {
                spec.into_iter().for_each(|spec| spec.fills_slot = true);
                Ok(pool)
            }
        }
    };
    globs
        .iter()
        .map(|glob| {
            Pattern::compile(glob, reading, purpose, &mut slot).map_err(|why| key.problem(why))
        })
        .collect()
}

/// Every text that a glob with no wildcard matches.
fn spellings(pattern: &Pattern, view: View<'_>) -> Option<Vec<String>> {
    pattern
        .glob
        .pieces
        .iter()
        .try_fold(vec![String::new()], |leads, piece| {
            let ends: Vec<Cow<'_, str>> = match piece {
                Piece::Text(text) => vec![text.into()],
                Piece::Slot(pool, _) => view
                    .entries(*pool)
                    .iter()
                    .filter_map(|entry| scalar_text(&entry.value))
                    .collect(),
                _ => return None,
            };
            let joined = leads
                .iter()
                .flat_map(|lead| ends.iter().map(move |end| format!("{lead}{end}")));
            (leads.len() * ends.len() <= MOST_SPELLINGS).then(|| joined.collect())
        })
}
