use super::*;

const PLAIN: Settings = Settings { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, ..Settings::DEFAULT };

fn sampler(settings: Settings) -> Sampler {
    Sampler { settings, bias: Vec::new(), random: Random::new(Some(7)) }
}

/// The filters as they are defined: on a sorted softmax of the whole vocabulary.
fn shortlist_by_definition(logits: &[f32], settings: Settings) -> Vec<u32> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order.truncate(if settings.top_k == 0 { logits.len() } else { settings.top_k });
    let weight = |token: usize| f64::from(logits[token]).exp();
    let total: f64 = order.iter().map(|&token| weight(token)).sum();
    let (mut kept, mut sum) = (Vec::new(), 0.0);
    for &token in &order {
        if weight(token) >= weight(order[0]) * f64::from(settings.min_p) {
            kept.push(token as u32);
        }
        sum += weight(token) / total;
        if settings.top_p < 1.0 && sum >= f64::from(settings.top_p) {
            break;
        }
    }
    kept.sort_unstable();
    kept
}

#[test]
fn shortlists_follow_the_definition() {
    let mut random = Random::new(Some(1));
    let mut below = |limit: usize| (random.fraction() * limit as f64) as usize;
    for _ in 0..400 {
        // Coarse steps make ties, which the lower token wins.
        let logits: Vec<f32> = (0..=below(700)).map(|_| below(200) as f32 * 0.061 - 5.0).collect();
        let settings = Settings {
            top_k: [0, 1, 5, 40, 10_000][below(5)],
            top_p: [0.0, 0.37, 0.951, 1.0][below(4)],
            min_p: [0.0, 0.05, 1.0][below(3)],
            ..PLAIN
        };
        let mut kept = Vec::new();
        sampler(settings).shortlist(&logits, &mut kept).unwrap();
        let mut kept: Vec<u32> = kept.iter().map(|candidate| candidate.token).collect();
        kept.sort_unstable();
        assert_eq!(kept, shortlist_by_definition(&logits, settings), "{settings:?}");
    }
}

#[test]
fn temperature_comes_after_the_filters() {
    let logits = [0.1_f32, 0.6, 0.3].map(f32::ln);
    let (mut sampler, mut scratch) = (sampler(Settings { temperature: 0.5, top_p: 0.75, ..PLAIN }), Scratch::default());
    let mut counts = [0_u32; 3];
    for _ in 0..10_000 {
        counts[sampler.sample(&logits, &[], None, &mut scratch).unwrap() as usize] += 1;
    }
    // 0.36 to 0.09 is 80% to 20%, with a standard deviation of 40 draws.
    assert!(counts[0] == 0 && counts[1].abs_diff(8000) < 160, "{counts:?}");
}

#[test]
fn penalties_count_recent_tokens() {
    let settings =
        Settings { repeat_penalty: 2.0, presence_penalty: 0.5, frequency_penalty: 0.25, repeat_last_n: 3, ..PLAIN };
    let mut logits = [4.0, 4.0, -1.0, 4.0];
    sampler(settings).adjust(&mut logits, &[0, 1, 2, 1], &mut Vec::new());
    assert_eq!(logits, [4.0, 1.0, -2.75, 4.0]);
}

#[test]
fn bans_come_from_the_bias_the_endings_and_the_mask() {
    let options =
        Sampling { temperature: Some(0.0), logit_bias: vec![(1, -9.0)], ignore_eos: true, ..Sampling::default() };
    let mut sampler = Sampler::new(PLAIN, &options, 4, &[0]).unwrap();
    let mut sample = |banned: &[usize]| {
        let mut mask = |logits: &mut [f32]| {
            banned.iter().for_each(|&token| logits[token] = f32::NEG_INFINITY);
            Ok(())
        };
        sampler.sample(&[4.0, 3.0, 2.0, 1.0], &[], Some(&mut mask), &mut Scratch::default())
    };
    assert_eq!(sample(&[]), Ok(2));
    assert_eq!(sample(&[2]), Ok(3));
    assert!(sample(&[1, 2, 3]).unwrap_err().to_string().contains("banned"));
}

#[test]
fn a_nan_anywhere_is_an_error() {
    for (place, settings) in [(0, PLAIN), (250, Settings::DEFAULT), (299, Settings { temperature: 0.0, ..PLAIN })] {
        let mut logits: Vec<f32> = (0..300).map(|token| -token as f32).collect();
        logits[place] = f32::NAN;
        let error = sampler(settings).sample(&logits, &[], None, &mut Scratch::default()).unwrap_err();
        assert!(error.to_string().contains("NaN"));
    }
}

#[test]
fn invalid_options_are_refused() {
    let cases: [fn(&mut Sampling); 7] = [
        |options| options.temperature = Some(-1.0),
        |options| options.top_p = Some(1.5),
        |options| options.min_p = Some(f32::NAN),
        |options| options.repeat_penalty = Some(0.0),
        |options| options.presence_penalty = Some(f32::INFINITY),
        |options| options.logit_bias = vec![(4, 1.0)],
        |options| options.logit_bias = vec![(0, f32::NAN)],
    ];
    for case in cases {
        let mut options = Sampling::default();
        case(&mut options);
        assert!(Sampler::new(PLAIN, &options, 4, &[]).is_err(), "{options:?}");
    }
}

#[test]
fn the_models_settings_replace_the_defaults() {
    let mut metadata = brisq_formats::Metadata::new();
    metadata.set("general.sampling.temp", 0.5_f32);
    metadata.set("general.sampling.top_k", 20_i32);
    let settings = Settings::of_model(&metadata).with(&Sampling { top_k: Some(3), ..Sampling::default() }).unwrap();
    assert_eq!((settings.temperature, settings.top_k, settings.top_p), (0.5, 3, 0.95));
}

#[test]
fn logprobs_are_of_the_whole_vocabulary() {
    let logits = [1.0_f32, 5.0, 4.0].map(f32::ln);
    let (chosen, top) = Scratch::default().logprobs(&logits, 0, 1).unwrap();
    assert!((chosen.exp() - 0.1).abs() < 1e-6);
    assert!(top.len() == 1 && top[0].token == 1 && (top[0].logprob.exp() - 0.5).abs() < 1e-6);
}
