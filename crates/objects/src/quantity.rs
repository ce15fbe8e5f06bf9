//! Kubernetes quantities, such as `250m` and `1.5Gi`.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const MAX_NANOS: i128 = i64::MAX as i128 * NANOS_PER_UNIT;

/// An exact amount in billionths. Like Kubernetes, it rounds finer amounts up and stops at 2^63 - 1 units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity: write a number with an optional suffix such as m, k, M, G, Ki, Mi or Gi")]
pub struct InvalidQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub const fn from_units(units: i64) -> Self {
        Self(units as i128 * NANOS_PER_UNIT)
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis as i128 * 1_000_000)
    }

    pub fn from_nanos(nanos: i128) -> Self {
        Self(nanos.clamp(-MAX_NANOS, MAX_NANOS))
    }

    pub fn nanos(self) -> i128 {
        self.0
    }

    /// Whole units, rounded away from zero.
    pub fn units(self) -> i64 {
        self.rounded(NANOS_PER_UNIT)
    }

    /// Thousandths, rounded away from zero.
    pub fn millis(self) -> i64 {
        self.rounded(1_000_000)
    }

    fn rounded(self, step: i128) -> i64 {
        let size = i64::try_from(self.0.unsigned_abs().div_ceil(step.unsigned_abs())).unwrap_or(i64::MAX);
        if self.0 < 0 { -size } else { size }
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_nanos(self.0 + other.0)
    }
}

/// A suffix as powers of ten and of two.
fn scale(suffix: &str) -> Option<(i64, u32)> {
    Some(match suffix {
        "n" => (-9, 0),
        "u" => (-6, 0),
        "m" => (-3, 0),
        "" => (0, 0),
        "k" => (3, 0),
        "M" => (6, 0),
        "G" => (9, 0),
        "T" => (12, 0),
        "P" => (15, 0),
        "E" => (18, 0),
        "Ki" => (0, 10),
        "Mi" => (0, 20),
        "Gi" => (0, 30),
        "Ti" => (0, 40),
        "Pi" => (0, 50),
        "Ei" => (0, 60),
        _ => (suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 0),
    })
}

/// `digits` × 10^`tens` × 2^`twos`, rounded up. Long arithmetic on the digits keeps any length exact.
fn scaled(digits: impl DoubleEndedIterator<Item = u8>, tens: i64, twos: u32) -> u128 {
    let (mut total, mut inexact, mut carry, mut place) = (0u128, false, 0u128, tens);
    let mut digits = digits.rev().peekable();
    while digits.peek().is_some() || carry > 0 {
        carry += u128::from(digits.next().unwrap_or(0)) << twos;
        let digit = carry % 10;
        carry /= 10;
        if place < 0 {
            inexact |= digit > 0;
        } else if digit > 0 {
            let weight = 10u128.saturating_pow(u32::try_from(place).unwrap_or(u32::MAX));
            total = total.saturating_add(weight.saturating_mul(digit));
        }
        place += 1;
    }
    total.saturating_add(inexact.into())
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let invalid = || InvalidQuantity(text.to_owned());
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if number.is_empty() || fraction.contains('.') {
            return Err(invalid());
        }
        let (tens, twos) = scale(suffix).ok_or_else(invalid)?;
        let nanos = match (whole.parse::<u64>(), fraction, u32::try_from(tens + 9)) {
            (Ok(whole), "", Ok(tens)) => (u128::from(whole) << twos).saturating_mul(10u128.saturating_pow(tens)),
            _ => {
                let digits = whole.bytes().chain(fraction.bytes()).map(|byte| byte - b'0');
                scaled(digits, tens + 9 - fraction.len() as i64, twos)
            }
        };
        let nanos = i128::try_from(nanos).unwrap_or(i128::MAX);
        Ok(Self::from_nanos(if trimmed.starts_with('-') { -nanos } else { nanos }))
    }
}

/// The shortest exact spelling with a binary or a fractional suffix.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let binary = ["Ei", "Pi", "Ti", "Gi", "Mi", "Ki", ""].into_iter().zip((0..=6).rev());
        let mut steps = binary
            .map(|(suffix, power)| (suffix, NANOS_PER_UNIT << (10 * power)))
            .chain([("m", 1_000_000), ("u", 1_000)]);
        match steps.find(|(_, step)| self.0 % step == 0) {
            _ if self.0 == 0 => f.write_str("0"),
            Some((suffix, step)) => write!(f, "{}{suffix}", self.0 / step),
            None => write!(f, "{}n", self.0),
        }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct QuantityVisitor;

        impl Visitor<'_> for QuantityVisitor {
            type Value = Quantity;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity such as 500m or 2Gi")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Quantity, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_i64<E: Error>(self, units: i64) -> Result<Quantity, E> {
                Ok(Quantity::from_units(units))
            }

            fn visit_u64<E: Error>(self, units: u64) -> Result<Quantity, E> {
                Ok(Quantity::from_units(units.try_into().unwrap_or(i64::MAX)))
            }

            fn visit_f64<E: Error>(self, units: f64) -> Result<Quantity, E> {
                self.visit_str(&units.to_string())
            }

            fn visit_unit<E: Error>(self) -> Result<Quantity, E> {
                Ok(Quantity::ZERO)
            }
        }

        deserializer.deserialize_any(QuantityVisitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_parses_exactly() {
        for (text, nanos) in [
            ("100m", 100_000_000),
            ("0.1", 100_000_000),
            (".5", 500_000_000),
            ("+2.", 2_000_000_000),
            ("-1k", -1_000_000_000_000),
            ("1.5Gi", 1_610_612_736_000_000_000),
            ("0.001Ki", 1_024_000_000),
            ("12e-3", 12_000_000),
            ("1E3", 1_000_000_000_000),
            ("0.1n", 1),
            ("1e-2000000000", 1),
            ("0e2000000000", 0),
            ("1e2000000000", MAX_NANOS),
            ("18446744073709551615Ei", MAX_NANOS),
            ("1.00000000000000000000000000000000000000000001", 1_000_000_001),
        ] {
            assert_eq!(text.parse(), Ok(Quantity(nanos)), "{text}");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["", "1GB", "1K", "Gi", "1.2.3", "1 Gi", "1e", "--1", "1e1.5"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn rounding_goes_up_and_display_round_trips() {
        let quantity: Quantity = "1500u".parse().unwrap();
        assert_eq!((quantity.millis(), quantity.units()), (2, 1));
        for text in ["0", "3", "1536Mi", "250m", "1500u", "7n", "-2Gi"] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), text);
        }
    }
}
