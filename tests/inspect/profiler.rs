use rushlight::autograd::{Phase, Profile, checkpoint, profile};
use rushlight::{DType, Layout, Result, Tensor};
use rushlight_dense::fuse::Mode;

use super::{leaf, line_below};
use crate::common::{assert_fails, device};

fn calls(profile: &Profile, phase: Phase) -> Vec<String> {
    let rows = profile.rows().iter().filter(|row| row.phase() == phase);
    let mut calls: Vec<_> = rows.map(|row| format!("{} {}", row.name(), row.calls())).collect();
    calls.sort();
    calls
}

#[test]
fn counts_each_users_op_and_each_shown_node_once() -> Result<()> {
    let a = Tensor::eye(100, DType::F32, device())?.to_layout(Layout::Coo)?.requires_grad_(true)?;
    let x = Tensor::ones([100, 50], DType::F32, device())?.requires_grad_(true)?;
    let step = || a.matmul(&a.matmul(&x)?)?.exp()?.t()?.var_all()?.backward();
    let ((), measured) = Mode::Auto.scope(|| profile(device(), step))?;
    assert_eq!(calls(&measured, Phase::Forward), ["exp 1", "matmul 2", "t 1", "var_all 1"]);
    assert_eq!(
        calls(&measured, Phase::Backward),
        ["ExpBackward0 1", "MmBackward0 2", "TBackward0 1", "VarBackward0 1", "backward 1"]
    );
    let bytes = |name| measured.rows().iter().find(|row| row.name() == name).unwrap().bytes();
    assert_eq!((bytes("exp"), bytes("t")), (100 * 50 * 4, 0));
    assert!(measured.rows().is_sorted_by_key(|row| std::cmp::Reverse(row.time())));
    let table = measured.to_string();
    assert!(table.lines().count() == 11 && table.contains("19.5 KiB"), "{table}");
    Ok(())
}

#[test]
fn inner_ops_are_not_counted_twice_and_nest_in_the_trace() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, line) = (leaf([1f64, 2.]), line_below(1));
    let step = || checkpoint(|t| t[0].exp(), &[&x])?.sum_all()?.backward();
    let ((), measured) = Mode::Auto.scope(|| profile(device(), step))?;
    assert!(calls(&measured, Phase::Backward).contains(&"exp 1".to_owned()));
    let outer = measured.rows().iter().find(|row| row.name() == "checkpoint").unwrap();
    assert_eq!(outer.bytes(), 0);

    let trace: serde_json::Value = serde_json::from_str(&measured.to_chrome_trace()).unwrap();
    let [inner, outer] = [0, 1].map(|index| &trace["traceEvents"][index]);
    assert!(inner["name"] == "exp" && outer["name"] == "checkpoint" && outer["ph"] == "X");
    assert!(outer["args"]["call"] == line.as_str() && outer["args"]["bytes"] == 16);
    assert!(outer["ts"].as_f64() <= inner["ts"].as_f64());
    Ok(())
}

#[test]
fn stops_after_an_error() -> Result<()> {
    let x = leaf([1f64, 2.]);
    assert_fails(profile(device(), || x.reshape([3])), &["reshape"]);
    assert_fails(profile(device(), || profile(device(), || x.exp())), &["already"]);
    assert_eq!(calls(&profile(device(), || x.exp())?.1, Phase::Forward), ["exp 1"]);
    Ok(())
}
