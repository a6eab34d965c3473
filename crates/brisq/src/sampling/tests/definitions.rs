//! DRY, XTC, typical-p, top-n-sigma and the order of samplers, against their definitions.

use super::*;

/// The expected probabilities come from a calculation of the definitions in Python, in double precision.
#[test]
fn samplers_run_in_the_given_order() {
    let logits = [2.0, -1.0, 3.0, 0.5, 2.5, 1.0, -3.0, 1.5];
    let options = Sampling {
        typical_p: Some(0.5),
        top_n_sigma: Some(1.0),
        xtc_probability: Some(1.0),
        xtc_threshold: Some(0.12),
        temperature: Some(2.0),
        top_k: Some(5),
        repeat_penalty: Some(1.5),
        presence_penalty: Some(0.3),
        dry_multiplier: Some(0.8),
        dry_sequence_breakers: Some(Vec::new()),
        ..Sampling::default()
    };
    for (letters, expected) in [
        ("y", [0.1863, 0.0, 0.5065, 0.0, 0.3072, 0.0, 0.0, 0.0]),
        ("s", [0.1674, 0.0, 0.4551, 0.0, 0.276, 0.0, 0.0, 0.1015]),
        ("x", [0.4436, 0.0221, 0.0, 0.099, 0.0, 0.1632, 0.003, 0.2691]),
        ("ty", [0.3265, 0.0, 0.0, 0.0, 0.4192, 0.0, 0.0, 0.2543]),
        ("ts", [0.2122, 0.0, 0.3499, 0.0, 0.2725, 0.0, 0.0, 0.1653]),
        ("ks", [0.0, 0.0, 0.6225, 0.0, 0.3775, 0.0, 0.0, 0.0]),
        ("tx", [0.0, 0.1032, 0.0, 0.2184, 0.0, 0.2804, 0.038, 0.3601]),
        ("xy", [0.5065, 0.0, 0.0, 0.0, 0.0, 0.1863, 0.0, 0.3072]),
        ("yx", [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
        ("et", [0.2137, 0.032, 0.184, 0.101, 0.1557, 0.1296, 0.0175, 0.1665]),
        ("te", [0.2254, 0.029, 0.167, 0.1065, 0.1414, 0.1367, 0.0185, 0.1755]),
        ("dt", [0.1661, 0.0248, 0.2738, 0.0784, 0.2132, 0.1007, 0.0136, 0.1293]),
        ("td", [0.1674, 0.0168, 0.276, 0.0791, 0.215, 0.1015, 0.0137, 0.1304]),
        ("kte", [0.2664, 0.0, 0.1974, 0.0, 0.1671, 0.1616, 0.0, 0.2075]),
    ] {
        let options = Sampling { samplers: Some(SamplerKind::from_letters(letters).unwrap()), ..options.clone() };
        let mut weights = [0.0; 8];
        for candidate in filtered(sampler(&options).filters, &logits, &[2, 4, 1, 2, 4]) {
            weights[candidate.token as usize] = candidate.weight(0.0);
        }
        let found = weights.map(|weight| weight / weights.iter().sum::<f64>());
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{letters}: {found:?}");
    }
}

#[test]
fn banned_tokens_are_no_part_of_the_deviation() {
    // The deviation of 0, 1 and 2 is 0.816.
    let filters = sampler(&Sampling { top_n_sigma: Some(1.3), ..plain() }).filters;
    let kept = filtered(filters, &[0.0, f32::NEG_INFINITY, 1.0, 2.0], &[]);
    assert_eq!(Vec::from_iter(kept.iter().map(|candidate| candidate.token)), [2, 3]);
}

#[test]
fn xtc_acts_by_chance_and_apart_from_the_draw() {
    let logits = [0.5_f32, 0.45, 0.05].map(f32::ln);
    let draws = || {
        let mut sampler = sampler(&Sampling { xtc_probability: Some(0.3), ..plain() });
        let mut scratch = Scratch::default();
        Vec::from_iter((0..10_000).map(|_| sampler.sample(&logits, after(&[]), None, &mut scratch).unwrap()))
    };
    let tokens = draws();
    assert_eq!(tokens, draws());
    // The first token has half of the 70% of steps that XTC leaves alone, with a standard deviation of 48 draws.
    let count = tokens.iter().filter(|&&token| token == 0).count();
    assert!(count.abs_diff(3500) < 190, "{count}");
}

/// DRY's penalty on `token`, by trying every length of a repeat. The multiplier is 0.5 and the base 2.
fn dry_by_definition(window: &[u32], token: u32, allowed: usize, breakers: &[&str], text_before: &str) -> f32 {
    let text = |tokens: &[u32]| String::from_iter(tokens.iter().map(|&token| WORDS[token as usize]));
    let count_breakers = |tokens: &[u32]| -> usize {
        let text = text_before.to_owned() + &text(tokens);
        breakers.iter().map(|breaker| text.matches(breaker).count()).sum()
    };
    if breakers.iter().any(|breaker| text(&[token]).contains(breaker)) {
        return 0.0;
    }
    let repeats = |&length: &usize| {
        let (earlier, end) = window.split_at(window.len() - length);
        let lengthened = [end, &[token]].concat();
        // Even an empty repeat needs a token before it.
        let places = &window[usize::from(length == 0)..];
        count_breakers(earlier) == count_breakers(window) && places.windows(length + 1).any(|old| old == lengthened)
    };
    (allowed..window.len()).rfind(repeats).map_or(0.0, |length| 0.5 * 2_f32.powi((length - allowed) as i32))
}

#[test]
fn dry_follows_its_definition_as_the_history_grows() {
    let mut random = Random::new(Some(2));
    let mut below = |limit: usize| (random.fraction() * limit as f64) as usize;
    let phrases: [&[u32]; 8] = [&[0], &[0], &[0, 1], &[0, 1, 2], &[0, 1, 2, 3], &[4], &[5, 6, 7], &[5, 6]];
    let mut penalised = 0;
    for _ in 0..100 {
        let breakers = [&[][..], &["\n"], &["User:", "d"]][below(3)];
        let allowed = below(4);
        let last_n = [3, 10, usize::MAX][below(3)];
        let options = Sampling {
            dry_multiplier: Some(0.5),
            dry_base: Some(2.0),
            dry_allowed_length: Some(allowed),
            dry_penalty_last_n: Some(last_n),
            dry_sequence_breakers: Some(breakers.iter().map(ToString::to_string).collect()),
            ..plain()
        };
        let mut dry = sampler(&options).filters.remove(0);
        let tokens = Vec::from_iter((0..12).flat_map(|_| phrases[below(8)]).copied());
        for len in 1..=tokens.len() {
            let mut scratch = Scratch::default();
            let mut candidates = Candidates::new(&[0.0; 8], None, &mut scratch).unwrap();
            dry.apply(&mut candidates, after(&tokens[..len])).unwrap();
            let (before, window) = tokens[..len].split_at(len.saturating_sub(last_n));
            let before = String::from_iter(before.iter().map(|&token| WORDS[token as usize]));
            for candidate in candidates.list().unwrap() {
                let expected = dry_by_definition(window, candidate.token, allowed, breakers, &before);
                assert_eq!(-candidate.logit, expected, "{candidate:?} after {window:?} with {options:?}");
                penalised += usize::from(expected > 0.0);
            }
        }
    }
    assert!(penalised > 500, "{penalised}");
}

/// Comparing each place with the end afresh would take 10^11 steps here.
#[test]
fn dry_takes_a_long_repeat_and_bans_no_token() {
    let options = Sampling { dry_multiplier: Some(0.8), dry_penalty_last_n: Some(usize::MAX), ..Sampling::default() };
    let tokens = vec![0; 500_000];
    let mut sampler = sampler(&options);
    let mut sample = |logits: &[f32]| sampler.sample(logits, after(&tokens), None, &mut Scratch::default());
    assert_eq!(sample(&[90.0, 0.0]), Ok(1));
    assert_eq!(sample(&[90.0, f32::NEG_INFINITY]), Ok(0));
}

#[test]
fn samplers_have_llama_cpps_names_and_letters() {
    let names = "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature";
    let default = Settings::default().complete(&Sampling::default()).unwrap().samplers.unwrap();
    assert_eq!(Vec::from_iter(default.iter().map(|kind| kind.name())).join(";"), names);
    assert_eq!(SamplerKind::from_letters("edskypmxta").unwrap(), default);
    let others = ["Penalties", "DRY", "top-n-sigma", "topk", "tfs_z", "typical_p", "nucleus", "min-p", "xtc", "temp"];
    assert_eq!(SamplerKind::from_names(others).unwrap(), default);
    assert!(SamplerKind::from_name("temprature").is_err() && SamplerKind::from_letters("kz").is_err());
}
