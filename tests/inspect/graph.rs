use rushlight::autograd::CustomOp;
use rushlight::nn::{Linear, Module, ParamStore};
use rushlight::{DType, Device, Layout, Result, Tensor};

use super::{leaf, line_below};
use crate::common::device;

#[test]
fn the_tree_shows_each_node_once() -> Result<()> {
    let a = Tensor::new([[0f32, 2.], [3., 4.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    let x = Tensor::new([[1f32], [2.]], Device::Cpu)?.requires_grad_(true)?;
    let hidden = a.requires_grad_(true)?.matmul(&x)?.tanh()?;
    let loss = hidden.add(hidden.mul(&x)?)?.sum_all()?;
    let expected = "\
SumBackward0 [] f32
└─ AddBackward0 [2, 1] f32
   ├─ #1 TanhBackward0 [2, 1] f32, saves 8 B
   │  └─ MmBackward0 [2, 1] f32, saves 20 B
   │     ├─ AccumulateGrad [2, 2] f32 sparse_csr nnz=3
   │     └─ #2 AccumulateGrad [2, 1] f32
   └─ MulBackward0 [2, 1] f32, saves 16 B
      ├─ #1 (above)
      └─ #2 (above)
7 nodes, 44 B saved";
    assert_eq!(loss.graph().locations(false).to_string(), expected);
    let dot = loss.graph().to_dot();
    assert_eq!((dot.matches("[label=").count(), dot.matches(" -> ").count()), (7, 8));

    loss.backward()?;
    assert_eq!(loss.graph().saved_bytes(), 0);
    assert!(loss.detach().graph().to_string().starts_with("no graph"));
    assert_eq!(loss.detach().graph().to_dot().matches("label").count(), 0);
    Ok(())
}

#[test]
fn nodes_know_their_inputs_and_their_line() -> Result<()> {
    let (w, line) = (leaf([1f32, 2.]), line_below(1));
    let loss = w.mul(2)?.var_all()?;
    let product = loss.grad_fn().unwrap().next_functions().remove(0).unwrap();
    let inputs = product.next_functions();
    assert_eq!((product.name(), inputs[1].clone()), ("MulBackward0", None));
    assert_eq!(inputs[0].as_ref().unwrap().name(), "AccumulateGrad");
    let text = loss.graph().to_string();
    assert!(text.lines().take(2).all(|row| row.ends_with(&format!("({line})"))), "{text}");
    assert_eq!(text.contains("cuda"), device() != Device::Cpu);
    Ok(())
}

#[test]
fn a_huge_graph_is_cut_with_a_note() -> Result<()> {
    let mut y = leaf(1f32);
    for _ in 0..20_000 {
        y = y.add(&y)?;
    }
    let graph = y.graph();
    assert_eq!(graph.nodes().len(), 20_001);
    for text in [graph.to_string(), graph.to_dot()] {
        assert!(text.contains("19901 older nodes are not shown") && text.lines().count() < 400);
    }
    assert!(graph.max_nodes(0).to_string().contains("20001 older nodes"));
    Ok(())
}

#[test]
fn users_names_stay_text() -> Result<()> {
    let name = "a\"]; b -> c [\\N &lt;\n\u{1b}é";
    let op = CustomOp::new(name, |t| t[0].neg(), |context| Ok([context.grad(0)?.neg()?]));
    let graph = op.apply(&[leaf(1f32)])?.graph();
    assert!(graph.to_dot().contains(r#"label="a\"]; b -> c [\\N &amp;lt;\\n\\u{1b}é\n[] f32"#));
    assert_eq!(graph.to_string().lines().count(), 3);
    Ok(())
}

#[test]
fn parameters_are_named_and_unreached_ones_listed() -> Result<()> {
    rushlight::manual_seed(0);
    let store = ParamStore::new(DType::F32, device());
    let [cut, used, _frozen] =
        ["cut", "used", "frozen"].map(|name| Linear::new(&store.scope(name), 2, 2).unwrap());
    store.freeze("frozen")?;
    let hidden = cut.forward(&Tensor::ones([1, 2], DType::F32, device())?)?.detach();
    let graph = rushlight::autograd::checkpoint(move |t| used.forward(&t[0]), &[&hidden])?.graph();
    assert_eq!(graph.unreached_parameters(&store), ["cut.weight", "cut.bias"]);
    assert!(graph.to_string().contains("AccumulateGrad \"used.bias\" [2] f32"), "{graph}");
    assert_eq!(hidden.graph().unreached_parameters(&store).len(), 4);
    Ok(())
}
