use super::*;
use crate::moments::Moments;

const WIDTH: usize = 256;
const TOKENS: usize = 4096;

fn normal(random: &mut fastrand::Rng) -> f32 {
    (0..12).map(|_| random.f32()).sum::<f32>() - 6.0
}

/// Inputs with a column for each token, whose neighbours correlate by `likeness`, and weights with one row of zeros.
struct Layer {
    inputs: Vec<f32>,
    weights: Mat<f32>,
}

impl Layer {
    fn new(rows: usize, likeness: f32) -> Self {
        let mut random = fastrand::Rng::with_seed(7);
        // Walsh functions are exactly unrelated. Random inputs are related by chance, which rounding makes use of.
        let walsh = |at: usize| if ((at / WIDTH) & (at % WIDTH)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
        let mut inputs = Vec::from_iter((0..TOKENS * WIDTH).map(walsh));
        for at in (0..inputs.len()).filter(|at| at % WIDTH > 0) {
            inputs[at] += likeness * inputs[at - 1];
        }
        let weights = Mat::from_fn(rows, WIDTH, |row, _| if row == 3 { 0.0 } else { normal(&mut random) });
        Self { inputs, weights }
    }

    fn rounded(&self, dtype: DType, is_centred: bool, coupling: Option<&Coupling>) -> Mat<f32> {
        let device = brisq_cpu::plugin().open(0, &[]).unwrap();
        let mut moments = Moments::new(WIDTH, 0);
        moments.add(&device, &self.inputs, &[]).unwrap();
        moments.flush(&device).unwrap();
        let doubt = Doubt { independent: 0.0, alike: 0.01 };
        let metric = Metric::new(&moments.finish(1).unwrap().0, dtype.block_len(), doubt, is_centred).unwrap();

        let rows = self.weights.nrows();
        let mut bytes = vec![0; dtype.bytes_for(rows * WIDTH).unwrap()];
        metric.round(self.weights.as_ref(), dtype, coupling, &mut bytes).unwrap();
        let stored = brisq_quant::decode_to_vec(dtype, &bytes).unwrap();
        MatRef::from_row_major_slice(&stored, rows, WIDTH).to_owned()
    }

    fn results(&self, weights: &Mat<f32>, is_centred: bool) -> Mat<f32> {
        let mut inputs = self.inputs.clone();
        if is_centred {
            centring::centre(&mut inputs);
        }
        weights * MatRef::from_column_major_slice(&inputs, WIDTH, TOKENS)
    }
}

/// The share of the products' energy that rounding loses, in an odd number of rows.
fn loss(dtype: DType, likeness: f32, is_centred: bool) -> f32 {
    let layer = Layer::new(45, likeness);
    let rounded = layer.rounded(dtype, is_centred, None);
    assert!(rounded.row(3).iter().all(|&weight| weight == 0.0));
    let exact = layer.results(&layer.weights, false);
    (layer.results(&rounded, is_centred) - &exact).squared_norm_l2() / exact.squared_norm_l2()
}

#[test]
fn unrelated_inputs_cost_what_theory_says() {
    // For a normal distribution the best two levels lose 1 - 2/π, and the best four 0.1175 (Max, 1960).
    assert!((loss(DType::Q1_0, 0.0, false) - 0.3634).abs() < 0.02);
    let lopsided = loss(DType::Q2_0, 0.0, false);
    let centred = loss(DType::Q2_0, 0.0, true);
    assert!(centred < 0.1175 && (0.11..0.13).contains(&lopsided), "{centred} {lopsided}");
}

#[test]
fn feedback_makes_use_of_related_inputs() {
    // Each input then has only 1 - 0.9² of its variance to itself.
    for dtype in [DType::Q2_0, DType::Q4_0, DType::Q2_K, DType::Q3_K, DType::Q4_K, DType::IQ4_XS] {
        let related = loss(dtype, 0.9, false);
        let unrelated = loss(dtype, 0.0, false);
        assert!(related < 0.6 * unrelated, "{dtype}: {related} against {unrelated}");
    }
}

#[test]
fn after_descent_hardly_any_one_weight_has_a_better_level() {
    let layer = Layer::new(45, 0.7);
    let rounded = layer.rounded(DType::Q1_0, false, None);
    let inputs = MatRef::from_column_major_slice(&layer.inputs, WIDTH, TOKENS);
    let moments = inputs * inputs.transpose();
    let slopes = (&layer.weights - &rounded) * &moments;
    // Flipping a weight `q` changes the cost by `4·q·(slope + q·moment)`.
    let gains = |row, col| {
        let weight: f32 = rounded[(row, col)];
        f32::from(weight * (slopes[(row, col)] + 1.05 * weight * moments[(col, col)]) < 0.0)
    };
    let share = Mat::from_fn(45, WIDTH, gains).sum() / (45 * WIDTH) as f32;
    assert!(share < 0.002, "{share}");
}

#[test]
fn rows_make_up_for_each_other_in_the_directions_that_matter() {
    let rows = 200;
    let layer = Layer::new(rows, 0.0);
    let mut random = fastrand::Rng::with_seed(8);
    let directions = Mat::from_fn(8, rows, |_, _| normal(&mut random));
    let coupling = Coupling::new((directions.transpose() * &directions).as_ref()).unwrap();
    for dtype in [DType::Q2_0, DType::Q4_K] {
        let cost = |coupling| {
            let errors = layer.rounded(dtype, false, coupling) - &layer.weights;
            (&directions * layer.results(&errors, false)).squared_norm_l2()
        };
        // Only the last of seven groups of rows has none after it.
        assert!(cost(Some(&coupling)) < 0.3 * cost(None), "{dtype}");
    }
}
