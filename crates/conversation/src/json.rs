//! JSON that every reader reads alike.

use std::fmt;

use bigdecimal::{BigDecimal, ToPrimitive};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

/// serde_json passes a number's digits as an object with this one key.
const NUMBER_KEY: &str = "$serde_json::private::Number";
/// Python refuses a longer integer, since the cost of reading one is quadratic.
const MAX_NUMBER_CHARS: usize = 4300;
const MAX_EXPONENT: u16 = 999;

/// Parses JSON, ignoring a byte order mark and keeping every digit of a number. What readers
/// differ on is an error: a key that stands twice in one object, a key that [`is_reserved`], and a
/// number that is not [`in_range`].
pub fn parse(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map(|Unique(value)| value)
}

/// Whether serde_json would take an object with this key for a value of another type.
pub fn is_reserved(key: &str) -> bool {
    [NUMBER_KEY, "$serde_json::private::RawValue"].contains(&key)
}

/// Whether `number` is cheap to compare, and no reader takes it for infinity.
pub fn in_range(number: &Number) -> bool {
    let text = number.as_str();
    let exponent = text.split_once(['e', 'E']).map_or("0", |parts| parts.1);
    text.len() <= MAX_NUMBER_CHARS
        && (exponent.parse::<i16>()).is_ok_and(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)
        && (is_integer(number) || number.as_f64().is_some())
}

/// Whether `number` is written with neither a point nor an exponent.
pub fn is_integer(number: &Number) -> bool {
    !number.as_str().contains(['.', 'e', 'E'])
}

/// The double whose shortest spelling is the same number, so that nothing is lost on the way
/// through it: there is one for 10.50, and none for 0.10000000000000000001.
pub fn double(number: &Number) -> Option<f64> {
    let double = number.as_f64()?;
    let shortest = Number::from_f64(double)?;
    (shortest == *number || decimal(&shortest)? == decimal(number)?).then_some(double)
}

/// The one spelling of all that are the same number, such as 820, 820.00 and 8.2e2.
pub fn canonical(number: &Number) -> Number {
    let respelt = || {
        let exact = decimal(number)?.normalized();
        if let Some(whole) = exact.to_i128().filter(|_| exact.is_integer()) {
            return Number::from_i128(whole);
        }
        match double(number) {
            Some(double) => Number::from_f64(double),
            None => exact.to_scientific_notation().parse().ok(),
        }
    };
    (number.as_i64().map(Number::from).or_else(respelt)).unwrap_or_else(|| number.clone())
}

fn decimal(number: &Number) -> Option<BigDecimal> {
    in_range(number).then(|| number.as_str().parse().ok())?
}

struct Unique(Value);

impl<'de> Deserialize<'de> for Unique {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(UniqueKeys).map(Self)
    }
}

struct UniqueKeys;

macro_rules! scalars {
    ($($visit:ident: $scalar:ty),*) => {
        $(fn $visit<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Value;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Unique(item)) = source.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            if is_reserved(&key) {
                return source.next_value_seed(Digits).map(Value::Number);
            }
            if fields.contains_key(&key) {
                return Err(A::Error::custom(format!("the key {key:?} stands twice")));
            }
            fields.insert(key, source.next_value::<Unique>()?.0);
        }
        Ok(fields.into())
    }
}

/// What follows a reserved key. The parser hands over a number's digits as an owned string, and
/// only ever lends a string that stood in the text, which tells the two apart.
struct Digits;

impl<'de> DeserializeSeed<'de> for Digits {
    type Value = Number;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Number, D::Error> {
        source.deserialize_any(self)
    }
}

impl Visitor<'_> for Digits {
    type Value = Number;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("no value under a key that is reserved")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Number, E> {
        Err(E::invalid_type(serde::de::Unexpected::Str(text), &self))
    }

    fn visit_string<E: Error>(self, digits: String) -> Result<Number, E> {
        let number = digits.parse().ok().filter(in_range);
        number.ok_or_else(|| E::custom("number out of range"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits() {
        let long = "9".repeat(400);
        let text = format!("[25000000000000000001,0.10000000000000000001,-0,10.50,1e+3,7,{long}]");
        assert_eq!(parse(&text).unwrap().to_string(), text);
        assert!(parse("10.5").unwrap().is_number());
    }

    #[test]
    fn only_spellings_of_one_number_share_a_canonical_form() {
        let groups = [
            "820 820.0 820.00 8.2e2 8200E-1",
            "0 -0 -0.0 0e5",
            "0.1 0.10 1e-1",
            "0.10000000000000000001 0.100000000000000000010",
            "25000000000000000000 2.5e19",
            "25000000000000000001 25000000000000000001.0",
            "1e50 100000000000000000000000000000000000000000000000000",
            "100000000000000000000000000000000000000000000000001",
        ];
        let spellings = (groups.iter())
            .flat_map(|group| group.split(' ').map(move |text| (group, text)))
            .map(|(group, text)| (group, canonical(&text.parse().unwrap())));
        for (group, form) in spellings.clone() {
            for (other_group, other_form) in spellings.clone() {
                assert_eq!(
                    form == other_form,
                    group == other_group,
                    "{form} {other_form}"
                );
            }
        }
    }

    #[test]
    fn what_readers_differ_on_is_refused() {
        for text in [
            r#"{"a": [{"b": 1, "\u0062": 1}]}"#,
            r#"{"$serde_json::private::Number": "950"}"#,
            r#"{"\u0024serde_json::private::Number": "\u003950"}"#,
            r#"{"$serde_json::private::Number": 9.5}"#,
            r#"{"a": 1, "$serde_json::private::Number": "950"}"#,
            r#"[{"$serde_json::private::RawValue": "950"}]"#,
            "1e309",
            "1e-999999999",
            &"9".repeat(5000),
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
