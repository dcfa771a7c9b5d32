//! Timing that survives a noisy machine: contenders take turns, and medians are taken over rounds.

/// Each contender's result in each round. The order changes with every round, and one unrecorded
/// round comes first.
pub fn interleave(
    contenders: usize,
    rounds: usize,
    mut run: impl FnMut(usize) -> f64,
) -> Vec<Vec<f64>> {
    let mut results = vec![Vec::new(); contenders];
    let mut order = Vec::from_iter(0..contenders);
    for round in 0..=rounds {
        fastrand::shuffle(&mut order);
        for &contender in &order {
            results[contender].extend(Some(run(contender)).filter(|_| round > 0));
        }
    }
    results
}

/// The median over rounds of `f` of two contenders' results in the same round.
pub fn paired(a: &[f64], b: &[f64], f: fn(f64, f64) -> f64) -> f64 {
    let mut values: Vec<f64> = a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
