//! A broken line that turns a percentage of use into a score.

use super::super::prelude::*;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShapePoint {
    utilization: i64,
    score: i64,
}

impl ShapePoint {
    pub const FALLING: [Self; 2] = [Self { utilization: 0, score: 10 }, Self { utilization: 100, score: 0 }];
}

/// The score at each whole percentage.
pub struct ScoreShape(pub [i64; 101]);

impl ScoreShape {
    /// `field` is where the points stand, for errors.
    pub fn new(points: &[ShapePoint], field: &str) -> Result<Self, ArgumentError> {
        for (index, point) in points.iter().enumerate() {
            let rises = index == 0 || points[index - 1].utilization < point.utilization;
            let utilization = format!("{field}[{index}].utilization");
            require((0..=100).contains(&point.utilization), &utilization, "must be from 0 to 100")?;
            require(rises, utilization, "must be higher than the one before")?;
            require((0..=10).contains(&point.score), format!("{field}[{index}].score"), "must be from 0 to 10")?;
        }
        Ok(Self(std::array::from_fn(|utilization| interpolate(points, utilization as i64))))
    }
}

fn interpolate(shape: &[ShapePoint], at: i64) -> i64 {
    let scaled = |point: &ShapePoint| point.score * MAX_SCORE / 10;
    match shape.iter().position(|point| at <= point.utilization) {
        Some(0) => scaled(&shape[0]),
        Some(index) => {
            let (from, to) = (&shape[index - 1], &shape[index]);
            scaled(from) + (scaled(to) - scaled(from)) * (at - from.utilization) / (to.utilization - from.utilization)
        }
        None => shape.last().map_or(0, scaled),
    }
}
