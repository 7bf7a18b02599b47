//! Names, modes, freezing, state and initial values.

use rushlight::nn::{Dropout, Init, Linear, LoadOptions, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Layout, Result, Tensor};

use super::{new_store, random};
use crate::common::{assert_fails, device, flat, tensor};

fn names(named: Vec<(String, Tensor)>) -> Vec<String> {
    named.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn a_scope_sees_its_own_names() -> Result<()> {
    rushlight::manual_seed(0);
    let store = new_store();
    Linear::new(&store.scope("a").scope(0), 2, 2)?;
    store.scope("ab").parameter("w", 1, Init::Ones)?;
    let steps = store.scope("a").buffer("steps", &tensor(0i64))?;
    assert_eq!(names(store.named_parameters()), ["a.0.weight", "a.0.bias", "ab.w"]);
    assert_eq!(names(store.scope("a").named_parameters()), ["0.weight", "0.bias"]);
    assert_eq!(names(store.named_buffers()), ["a.steps"]);
    assert!(store.get("a.steps")?.is(&steps) && steps.dtype() == DType::I64);

    assert_fails(store.parameter("ab.w", 1, Init::Ones), &["\"ab.w\" is taken", "scope"]);
    assert_fails(store.scope("").parameter("w", 1, Init::Ones), &["empty"]);
    assert_fails(store.get("w"), &["\"w\""]);
    assert_fails(Linear::new(&ParamStore::new(DType::I32, device()), 1, 1), &["floating-point"]);
    assert_fails(Linear::new(&store, 1 << 40, 1 << 40), &["Linear::new"]);
    Ok(())
}

#[test]
fn frozen_parameters_and_kept_states_do_not_change() -> Result<()> {
    let store = new_store();
    let [body, other] =
        ["body.w", "body2.w"].map(|name| store.parameter(name, (), Init::Ones).unwrap());
    let (kept, mut optimizer) = (store.state_dict(), Adam::new(store.parameters(), 0.5));
    store.freeze("body")?;
    optimizer.backward_step(&body.mul(&other)?)?;
    assert_eq!((flat(&body), flat(&kept["body2.w"])), (vec![1.], vec![1.]));
    assert!(flat(&other)[0] < 0.6);

    store.unfreeze("")?;
    optimizer.backward_step(&body.mul(&other)?)?;
    assert!(flat(&body)[0] < 0.6);
    assert_fails(store.freeze("bod"), &["freeze", "\"bod\""]);

    store.load_state_dict(&kept)?;
    optimizer.backward_step(&body.mul(&other)?)?;
    assert_eq!(flat(&kept["body.w"]), [1.]);
    Ok(())
}

#[test]
fn a_failed_load_is_brief_and_names_the_scope_that_would_fit() -> Result<()> {
    let (flat, nested) = (new_store(), new_store());
    for name in 'a'..='l' {
        flat.parameter(&name.to_string(), 1, Init::Zeros)?;
        nested.scope("model").parameter(&name.to_string(), 1, Init::Zeros)?;
    }
    let brief = "\"j\"] and 2 more";
    assert_fails(flat.load_state_dict(&nested.state_dict()), &[brief, "\"model\"", "load_scope"]);
    assert_fails(nested.load_state_dict(&flat.state_dict()), &[brief, "scope(\"model\")"]);
    Ok(())
}

#[test]
fn a_failed_load_lists_every_fault_and_changes_nothing() -> Result<()> {
    rushlight::manual_seed(0);
    let store = new_store();
    let [a, ..] = ["a", "b", "c"].map(|name| store.parameter(name, [1, 2], Init::Zeros).unwrap());
    let given = tensor([[0f32, 3.]]).to_layout(Layout::Csr)?;
    let mut state = [("a", given), ("b", random(2)), ("d", random(1))]
        .map(|(name, x)| (name.to_owned(), x))
        .into();
    let faults = ["\"b\" must have shape [1, 2], got [2]", "missing [\"c\"]", "unexpected [\"d\"]"];
    assert_fails(store.load_state_dict(&state), &faults);
    let lenient = || LoadOptions::new().strict(false);
    assert_fails(store.load_state_dict_with(&state, lenient()), &faults[..1]);
    assert_eq!(flat(&a), [0., 0.]);

    state.remove("b");
    let report = store.load_state_dict_with(&state, lenient())?;
    assert_eq!(report.missing(), ["b", "c"]);
    assert_eq!(report.unexpected(), ["d"]);
    assert_eq!((flat(&a), a.dtype(), a.layout()), (vec![0., 3.], DType::F64, Layout::Csr));
    Ok(())
}

#[test]
fn dropout_follows_the_mode() -> Result<()> {
    rushlight::manual_seed(0);
    let (store, x) = (new_store(), random(100));
    let dropout = Dropout::new(&store.scope("inner"), 0.5)?;
    assert!(flat(&dropout.forward(&x)?).contains(&0.));
    store.set_training(false);
    assert_eq!(flat(&dropout.forward(&x)?), flat(&x));
    assert_fails(Dropout::new(&store, f64::NAN), &["between 0 and 1"]);
    Ok(())
}

#[test]
fn initialisers_have_their_moments() -> Result<()> {
    rushlight::manual_seed(0);
    // The fan-in is 100 and the fan-out 400.
    let sample = |init: Init| init.sample([100, 25, 4], DType::F64, device());
    for (init, mean, variance) in [
        (Init::Constant(3.), 3., 0.),
        (Init::Uniform(1., 7.), 4., 3.),
        (Init::Normal(-1., 2.), -1., 4.),
        (Init::XavierUniform, 0., 0.004),
        (Init::XavierNormal, 0., 0.004),
        (Init::KaimingUniform, 0., 0.02),
        (Init::KaimingNormal, 0., 0.02),
    ] {
        let values = sample(init)?;
        assert!(
            (flat(&values.mean_all()?)[0] - mean).abs() <= 0.04 * f64::sqrt(variance),
            "{init:?}"
        );
        assert!((flat(&values.var_all()?)[0] - variance).abs() <= 0.06 * variance, "{init:?}");
    }
    assert_fails(sample(Init::Uniform(1., 0.)), &["lower one first"]);
    assert_fails(sample(Init::Normal(0., -1.)), &["at least 0"]);
    assert_fails(Init::XavierNormal.sample(3, DType::F64, device()), &["two dimensions"]);
    Ok(())
}
