//! The course of a container's use over the period, coarse enough to keep for every container.

use serde::Serialize;

use super::Period;

/// Three hours each, in a week.
const STRETCHES: usize = 56;

/// The highest sample of any pod in each of the period's equal stretches, the oldest first. `None` where there is none.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Curve(Vec<Option<f32>>);

impl Curve {
    pub(super) fn add(&mut self, period: Period, seconds_ago: i64, value: f64) {
        self.0.resize(STRETCHES, None);
        let stretches_ago = (seconds_ago * STRETCHES as i64 / period.seconds().max(1)) as usize;
        let peak = &mut self.0[STRETCHES - 1 - stretches_ago.min(STRETCHES - 1)];
        *peak = Some(peak.unwrap_or(0.0).max(value as f32));
    }
}

#[cfg(test)]
mod tests {
    use saihai_objects::Time;

    use super::*;

    #[test]
    fn each_stretch_has_its_highest_sample() {
        let (period, mut curve) = (Period::ending(Time(1000), 560), Curve::default());
        [(0, 1.0), (9, 3.0), (5, 2.0), (559, 7.0)].into_iter().for_each(|(ago, value)| curve.add(period, ago, value));
        assert_eq!([0, 1, 55].map(|stretch| curve.0[stretch]), [Some(7.0), None, Some(3.0)]);
    }
}
