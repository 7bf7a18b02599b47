//! Printouts, byte for byte against PyTorch's.

mod expect;

use rushlight::{DType, Device, Layout, LayoutOptions, PrintOptions, Result, Tensor};
use serde::Deserialize;

use crate::common::{LAYOUTS, device, in_own_process, tensor};

/// The dtype that PyTorch calls `name`.
fn dtype_named(name: &str) -> DType {
    match name.trim_start_matches("torch.") {
        "bool" => DType::Bool,
        "uint8" => DType::U8,
        "int32" => DType::I32,
        "int64" => DType::I64,
        "float16" => DType::F16,
        "bfloat16" => DType::BF16,
        "float32" => DType::F32,
        "float64" => DType::F64,
        other => panic!("{other} is no dtype"),
    }
}

/// A case of `record.py`.
#[derive(Deserialize)]
struct Case {
    /// Repeated to fill the shape. As text, since JSON has no NaN.
    cycle: String,
    shape: Vec<usize>,
    dtype: String,
    layout: String,
    dense_dim: usize,
    /// 0 for none, 1 for a leaf, 2 for a result.
    grad: u8,
    options: (usize, usize, usize, usize, Option<bool>),
    text: String,
}

impl Case {
    fn print(&self) -> Result<String> {
        let cycle = self.cycle.split(' ').map(|number| number.parse::<f64>().unwrap());
        let numbers = cycle.cycle().take(self.shape.iter().product()).collect();
        let layout = LAYOUTS.into_iter().find(|layout| layout.to_string() == self.layout);
        let mut x = Tensor::from_vec(numbers, &self.shape, device())?
            .to_dtype(dtype_named(&self.dtype))?
            .to_layout_with(
                layout.unwrap_or(Layout::Strided),
                LayoutOptions::new().dense_dim(self.dense_dim),
            )?
            .requires_grad_(self.grad > 0)?;
        if self.grad == 2 {
            x = x.mul(1)?;
        }
        let (precision, threshold, edgeitems, linewidth, sci_mode) = self.options;
        let options =
            PrintOptions::new().precision(precision).threshold(threshold).edgeitems(edgeitems);
        let options = options.linewidth(linewidth).device_label(Device::Cpu);
        Ok(x.to_string_with(sci_mode.map_or(options, |mode| options.sci_mode(mode))))
    }
}

#[test]
fn recorded_printouts_are_reproduced() -> Result<()> {
    let lines = include_str!("pytorch.jsonl").lines();
    let cases: Vec<Case> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(cases.len() > 200);
    for case in cases {
        let text = case.print()?;
        assert!(text == case.text, "with {:?}, got\n{text}\nand not\n{}", case.options, case.text);
    }
    Ok(())
}

#[test]
fn a_huge_tensor_prints_from_its_edges() -> Result<()> {
    let huge = tensor(7i64).expand([1usize << 30, 1 << 30])?;
    let row = "[7, 7,  ..., 7, 7]";
    let expected =
        format!("tensor([{row},\n        {row},\n        ...,\n        {row},\n        {row}])");
    assert_eq!(huge.to_string_with(PrintOptions::short().device_label(Device::Cpu)), expected);
    assert!(huge.to_string_with(PrintOptions::full()).contains("out of memory"));
    Ok(())
}

#[test]
fn options_can_be_set_for_all_tensors() -> Result<()> {
    in_own_process(|| {
        let x = Tensor::new([0.12345f32], Device::Cpu)?;
        rushlight::set_printoptions(PrintOptions::new().precision(2));
        assert_eq!(x.to_string(), "tensor([0.12])");
        assert_eq!(format!("{x:.1} {x:?}"), "tensor([0.1]) tensor([0.12])");
        Ok(())
    })
}
