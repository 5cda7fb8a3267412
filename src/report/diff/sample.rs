//! Tells a change in a histogram of durations from noise, by Welch's and Yuen's t-tests.

/// A histogram's buckets are nearly this wide, so it cannot show that the noise is any less.
pub(super) const RESOLUTION: f64 = 0.01;

/// With fewer durations from each process, a test that finds no change proves little.
pub(super) const ENOUGH: f64 = 5.;

/// The share of the durations that a trimmed mean leaves out at each end.
const TRIMMED: f64 = 0.1;

/// Durations from one report.
#[derive(Clone, Default)]
pub(super) struct Sample {
    /// Each bucket's duration and count, shortest first.
    buckets: Vec<(f64, f64)>,
    pub(super) count: f64,
    pub(super) sum_ns: f64,
    processes: f64,
    /// The part of the variance that is a lasting difference between ranks, and no noise.
    pub(super) variance_of_ranks: f64,
}

/// The typical durations of two samples, and the largest difference that chance explains.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub(super) ns: [f64; 2],
    pub(super) noise_ns: f64,
    pub(super) has_few: bool,
}

#[derive(Clone, Copy)]
struct Estimate {
    mean_ns: f64,
    variance: f64,
    /// The ranks of a job run in step, so their durations count as one.
    independent: f64,
    degrees_of_freedom: f64,
}

impl Sample {
    pub(super) fn add(&mut self, buckets: &[(u64, u64)], sum_ns: u64, processes: f64) {
        self.buckets.extend(buckets.iter().map(|&(ns, count)| (ns as f64, count as f64)));
        self.buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.count = count_of(&self.buckets);
        self.sum_ns += sum_ns as f64;
        self.processes = processes;
    }

    pub(super) fn mean_ns(&self) -> f64 {
        self.sum_ns / self.count.max(1.)
    }

    /// Longer durations are outliers: a quarter above the median, and nine median deviations,
    /// which are six standard deviations of a normal distribution.
    pub(super) fn outlier_ns(&self) -> f64 {
        let median_ns = at_rank(&self.buckets, self.count / 2.);
        let deviation = |&(ns, count): &(f64, f64)| ((ns - median_ns).abs(), count);
        let mut deviations = Vec::from_iter(self.buckets.iter().map(deviation));
        deviations.sort_by(|a, b| a.0.total_cmp(&b.0));
        median_ns + (median_ns / 4.).max(9. * at_rank(&deviations, self.count / 2.))
    }

    pub(super) fn outliers(&self) -> f64 {
        let limit_ns = self.outlier_ns();
        self.buckets.iter().filter(|bucket| bucket.0 > limit_ns).map(|bucket| bucket.1).sum()
    }

    /// `known_ns` has the outliers' exact durations. Unless it has all, the sum gets less exact.
    pub(super) fn drop_outliers(&mut self, known_ns: &[f64]) {
        let (limit_ns, outliers) = (self.outlier_ns(), self.outliers());
        self.buckets.retain(|bucket| bucket.0 <= limit_ns);
        self.count -= outliers;
        self.sum_ns = match known_ns.len() as f64 == outliers {
            true => self.sum_ns - known_ns.iter().sum::<f64>(),
            false => sum_of(&self.buckets),
        };
    }

    fn estimate(&self) -> Estimate {
        let variance = squared_deviations(&self.buckets) / (self.count - 1.).max(1.);
        Estimate {
            mean_ns: self.mean_ns(),
            variance: (variance - self.variance_of_ranks).max(0.),
            independent: (self.count / self.processes.max(1.)).max(1.),
            degrees_of_freedom: self.count - 1.,
        }
    }

    fn trimmed_estimate(&self) -> Estimate {
        let cut = (self.count * TRIMMED).floor().max(1.);
        let kept = self.count - 2. * cut;
        let [low, high] = [cut + 1., self.count - cut].map(|rank| at_rank(&self.buckets, rank));
        let clamped =
            Vec::from_iter(self.buckets.iter().map(|&(ns, count)| (ns.max(low).min(high), count)));
        Estimate {
            mean_ns: (sum_of(&clamped) - cut * (low + high)) / kept,
            variance: squared_deviations(&clamped) / (kept - 1.),
            independent: (kept / self.processes.max(1.)).max(1.),
            degrees_of_freedom: kept - 1.,
        }
    }
}

impl Comparison {
    /// `risk` is how often chance may exceed the noise in one direction.
    pub(super) fn of_means(samples: &[Sample; 2], risk: f64) -> Self {
        Self::new(samples.each_ref().map(Sample::estimate), risk)
    }

    /// `None` with too few durations to leave any out.
    pub(super) fn of_trimmed_means(samples: &[Sample; 2], risk: f64) -> Option<Self> {
        let is_enough = samples.iter().all(|sample| sample.count >= ENOUGH);
        is_enough.then(|| Self::new(samples.each_ref().map(Sample::trimmed_estimate), risk))
    }

    pub(super) fn change_ns(&self) -> f64 {
        self.ns[1] - self.ns[0]
    }

    pub(super) fn is_beyond_noise(&self) -> bool {
        self.change_ns().abs() > self.noise_ns
    }

    fn new([old, new]: [Estimate; 2], risk: f64) -> Self {
        let noise_ns = match [old, new].map(|side| side.degrees_of_freedom >= 1.) {
            // Of two single durations, any difference may be chance.
            [false, false] => (new.mean_ns - old.mean_ns).abs(),
            [true, true] => {
                let [a, b] = [old, new].map(|side| side.variance / side.independent);
                let spread = a * a / old.degrees_of_freedom + b * b / new.degrees_of_freedom;
                let degrees = if spread > 0. { (a + b).powi(2) / spread } else { 1. };
                student_t(risk, degrees) * (a + b).sqrt()
            }
            // A single duration is taken to vary as the other side's do.
            [is_old, _] => {
                let many = if is_old { old } else { new };
                let variance = many.variance * (1. + 1. / many.independent);
                student_t(risk, many.degrees_of_freedom) * variance.sqrt()
            }
        };
        Self {
            ns: [old.mean_ns, new.mean_ns],
            noise_ns: noise_ns.max(RESOLUTION * old.mean_ns),
            has_few: old.independent.min(new.independent) < ENOUGH,
        }
    }
}

/// Of durations with their counts.
pub(super) fn variance(buckets: &[(f64, f64)]) -> f64 {
    squared_deviations(buckets) / count_of(buckets).max(1.)
}

fn count_of(buckets: &[(f64, f64)]) -> f64 {
    buckets.iter().map(|bucket| bucket.1).sum()
}

fn sum_of(buckets: &[(f64, f64)]) -> f64 {
    buckets.iter().map(|(ns, count)| ns * count).sum()
}

fn squared_deviations(buckets: &[(f64, f64)]) -> f64 {
    let mean_ns = sum_of(buckets) / count_of(buckets).max(1.);
    buckets.iter().map(|(ns, count)| (ns - mean_ns).powi(2) * count).sum()
}

/// The duration at this place in the order, counted from 1.
fn at_rank(buckets: &[(f64, f64)], rank: f64) -> f64 {
    let mut counted = 0.;
    let found = buckets.iter().find(|bucket| {
        counted += bucket.1;
        counted >= rank
    });
    found.map_or(0., |bucket| bucket.0)
}

/// The value that Student's t exceeds with the probability `tail`, which is at most a half.
fn student_t(tail: f64, degrees: f64) -> f64 {
    if degrees < 2. {
        return (std::f64::consts::PI * (0.5 - tail)).tan();
    }
    if degrees < 3. {
        return (1. - 2. * tail) / (2. * tail * (1. - tail)).sqrt();
    }
    // Hastings's approximation of the normal quantile, and then Gleason's of t from that.
    let r = (-2. * tail.ln()).sqrt();
    let z = r
        - (2.515517 + r * (0.802853 + r * 0.010328))
            / (1. + r * (1.432788 + r * (0.189269 + r * 0.001308)));
    (degrees * (z * z * (degrees - 1.5) / (degrees - 1.).powi(2)).exp_m1()).sqrt()
}

#[cfg(test)]
mod tests {
    use super::student_t;

    #[test]
    fn quantiles_of_t_match_the_tables() {
        for (tail, degrees, expected) in [
            (0.025, 1., 12.706),
            (0.025, 2., 4.303),
            (0.025, 3., 3.182),
            (0.025, 10., 2.228),
            (0.0005, 5., 6.869),
            (0.0005, 40., 3.551),
            (0.025, 1e9, 1.960),
        ] {
            let found = student_t(tail, degrees);
            assert!((found / expected - 1.).abs() < 0.04, "{found} for {expected}");
        }
    }
}
